import subprocess
import sys
import zipfile

import pytest

from tests.support import ROOT

RUN_FROM_WHEEL = """
import sys
sys.path.insert(0, sys.argv.pop(1))
import supervisor.cli
assert supervisor.cli.__file__.startswith(sys.path[0])
supervisor.cli.main()
"""


@pytest.mark.new_home
def test_a_wheel_holds_all_that_it_needs_and_works_from_any_folder(project, tmp_path):
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True)
    with zipfile.ZipFile(next(tmp_path.glob("loop_supervisor-*.whl"))) as wheel:
        wheel.extractall(tmp_path / "installed")
        shipped = set(wheel.namelist())
    for folder, prefix in (("supervisor", ""), ("migrations", "supervisor/"), ("deploy", "supervisor/")):
        files = (path for path in (ROOT / folder).rglob("*") if path.is_file() and "__pycache__" not in path.parts)
        assert {prefix + str(path.relative_to(ROOT)) for path in files} <= shipped
    project.goal(agent={"command": "touch ok"}, check="test -f ok")
    for arguments in (["start"], ["service", "install", "--print"]):
        command = [sys.executable, "-c", RUN_FROM_WHEEL, tmp_path / "installed", *arguments]
        subprocess.run(command, cwd=project.workspace, check=True)
    assert (project.workspace / "ok").exists()
