"""Each real program as a planner. Run by `make test-agents`."""

import json
import re
from pathlib import Path

import pytest

from tests.branches.repository import Repository
from tests.planner.drafts import sound
from tests.real_agents import programs
from tests.real_agents.server import Answer, Server

pytestmark = pytest.mark.real_agents


class Planner(Server):
    """Writes a hollow test to the file that its briefing names, and a real one once it is told why that will not do."""

    def __init__(self, name):
        super().__init__()
        self.name, self.drafts = name, []

    def next_entry(self, request):
        asked = json.dumps(request)
        draft = sound("a") if "passes before any work" in asked else sound("a", "true")
        if draft not in self.drafts:
            self.drafts.append(draft)
            file = Path(re.findall(r"/[\w/.-]+/plan-\w+\.md", asked)[0])
            file.unlink(missing_ok=True)  # some programs will not write over a file that they have not read
            text = draft.strip().replace("\n", "\n+" if self.name == "codex" else "\n")
            self.script = [Answer("Planning.", programs.write_file(self.name, file, text)), Answer("Wrote the plan.")]
        return super().next_entry(request)


@pytest.mark.parametrize("name", programs.NAMES)
def test_a_program_writes_a_plan_and_mends_it(name, tmp_path):
    repo = Repository(tmp_path)
    repo.goal(agent={"preset": name, "model": programs.MODELS[name]}, check="true", plan="PLAN.md")
    with Planner(name) as server:
        run = repo.json("plan", "One file, please", env=programs.environment(name, Path.home(), server.url))
    assert (run["status"], run["iterations"]) == ("succeeded", 2)
    assert run["tokens_used"] > 0
    assert (repo.workspace / "PLAN.md").read_text() == sound("a")
