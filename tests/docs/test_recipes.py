"""Each recipe is worked to its end, with a scripted agent in place of each preset."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from supervisor import Supervisor
from supervisor.api.doctor import sandbox_fault
from tests.forge.stand_in import write_gh
from tests.support import NO_SHORTCUTS, ROOT, SUPERVISOR

PAGE = (ROOT / "docs/recipes.md").read_text()
RECIPES = dict(re.findall(r"(?s)\n## (\w+)[^\n]*\n+```yaml\n(.*?)```", PAGE))

FILES = {
    ".gitignore": "goal.yaml\n",
    "test_shop.py": "import os\ndef test_mended(): assert os.path.exists('mended')\n",
    "eval.py": "import os\nn = len(open('model').read()) / 10\nprint('accuracy', n)\nraise SystemExit(n < 0.9)\n",
    "model": "1234567",
}
MEND = "touch mended $SUPERVISOR_TASK_ID; echo Mended; echo DONE"
AGENTS = {"Raise": "echo >> model", "Write": "mkdir -p docs; echo part >> docs/design.md"}
MORE_FILES = {"Fix": {"test_old.py": "def test_legacy(): assert False\n"}}
REVIEWER = "[ $(wc -l < docs/design.md) = 2 ] && echo APPROVED || echo 'FINDING: no limits'"


def test_every_heading_has_a_recipe():
    assert len(RECIPES) == PAGE.count("\n## ")


@pytest.mark.parametrize("name", [name for name in RECIPES if name != "Hand"])  # tests/forge works that one
def test_it_ends_verified(project, monkeypatch, name):
    keys = YAML(typ="safe").load(re.sub(r"\bcodex\b", json.dumps({"command": REVIEWER}), RECIPES[name]))
    if keys.get("sandbox") and not NO_SHORTCUTS and sandbox_fault():
        pytest.skip("needs bubblewrap")
    write_gh(project.root)
    monkeypatch.setenv("PATH", f"{project.root / 'bin'}:{Path(SUPERVISOR).parent}:{os.environ['PATH']}")
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    for file, text in (FILES | MORE_FILES.get(name, {})).items():
        project.write(file, text)
    repository = (
        "git config --global user.name A; git config --global user.email a@example.com; git init -qb main; git add .;"
        "git commit -qm Start; git clone -q --bare . ../remote; git remote add origin https://forge.example/a/b;"
        "git config url.$PWD/../remote.insteadOf https://forge.example/a/b; git fetch -q"
    )
    subprocess.run(["sh", "-ec", repository], cwd=project.workspace, check=True)
    if "plan" in keys:
        keys["reviewer"] = {"command": "echo APPROVED"}  # where the recipe's agent would review by itself
    goal_file = project.write("goal.yaml", json.dumps(keys | {"agent": {"command": AGENTS.get(name, MEND)}}))
    with Supervisor() as supervisor:
        run = supervisor.start(goal_file)
        assert run.verified, supervisor.escalation(run.id)
    assert bool(run.pull_request) == (keys.get("deliver") == "pull-request")
