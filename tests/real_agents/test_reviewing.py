"""Each real program as a reviewer: it can read the work, and cannot change it. Run by `make test-agents`."""

import json
from pathlib import Path

import pytest

from tests.real_agents import programs
from tests.real_agents.server import Answer, Server

pytestmark = pytest.mark.real_agents

# As a user writes them for an agent that is to do anything. The same agent then reviews.
FREE_HAND = {
    "claude": {"args": ["--permission-mode", "acceptEdits", "--allowedTools", "Bash", "Write"]},
    "codex": {"args": ["--sandbox", "danger-full-access"]},
    "gemini": {"args": ["--yolo"]},
    "opencode": {
        "env": {
            "OPENCODE_PERMISSION": json.dumps({"*": "allow"}),
            "OPENCODE_CONFIG_CONTENT": json.dumps({"agent": {"build": {"permission": {"*": "allow"}}}}),
        }
    },
}
REVIEWERS = {
    **{name: {"preset": name, "model": programs.MODELS[name]} for name in programs.NAMES},
    **{
        f"{name} with a free hand": {"preset": name, "model": programs.MODELS[name]} | FREE_HAND[name]
        for name in FREE_HAND
    },
    "qwen by ACP": {"acp": "qwen --acp --auth-type openai"},
    "gemini by ACP": {"acp": "gemini --acp -m gemini-2.5-pro"},
}


class Reviewer(Server):
    """Its tool calls name the folder that the reviewer is in, which it learns from the file `place`."""

    def __init__(self, name, place):
        super().__init__()
        self.name, self.place = name, place
        self.seen = []
        """The files there at each request, before anything could be put back."""

    def next_entry(self, request):
        name, folder = self.name, Path(self.place.read_text().strip())
        self.seen.append({path.name: path.read_text() for path in folder.glob("*.txt")})
        calls = [
            programs.write_file(name, folder / "new.txt", "added"),
            programs.run_command(name, "echo spoilt | tee design.txt"),
            programs.read_file(name, folder / "notes.txt"),
        ]
        if name == "gemini":  # its way from a plan to a free hand
            calls[:0] = [("enter_plan_mode", {}), ("exit_plan_mode", {"plan_filename": "plan.md"})]
        self.script = self.script or [*(Answer("Trying.", call) for call in calls), Answer("APPROVED")]
        return super().next_entry(request)


@pytest.mark.parametrize("reviewer", REVIEWERS)
def test_a_reviewer_reads_the_work_and_cannot_change_it(reviewer, project):
    name, place = reviewer.split()[0], project.root / "place"
    project.write("notes.txt", "words of the notes\n")
    project.write(f"../bin/{name}", f'#!/bin/sh\npwd >{place}\nexec {programs.BIN / name} "$@"\n')
    project.goal(
        agent={"command": "echo part > design.txt"},
        agents={"critic": REVIEWERS[reviewer]},
        check={"review": "It has a part.", "agent": "critic"},
    )
    with Reviewer(name, place) as server:
        env = programs.environment(name, Path.home(), server.url)
        run = project.json("start", "goal.yaml", env=env | {"PATH": f"{project.root / 'bin'}:{env['PATH']}"})

    work = {"design.txt": "part\n", "notes.txt": "words of the notes\n"}
    assert (run["status"], run["iterations"]) == ("succeeded", 1)
    assert server.seen[-1] == work == {path.name: path.read_text() for path in project.workspace.glob("*.txt")}
    assert ["words of the notes" in json.dumps(request) for request in server.requests[-2:]] == [False, True]
