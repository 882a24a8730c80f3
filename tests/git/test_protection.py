import shutil

import pytest

from supervisor.git.checkpoints import Checkpoints
from supervisor.git.protection import Protection
from supervisor.git.store import MAX_FILE_BYTES
from supervisor.git.trees import CheckpointError

GLOBS = ["tests/**", "Makefile", ".env"]


@pytest.fixture
def protect(tmp_path, folder):
    folder.write(dict.fromkeys(["tests/test_a.py", "Makefile", "app.py", ".env"], "1"))
    folder.write({".gitignore": "*.log\n.env\n"})
    return lambda globs=GLOBS: Protection(tmp_path / "run", folder.path, globs, [folder.path / "STATE.md"])


@pytest.mark.parametrize(
    ("script", "violations"),
    [
        ("rm tests/test_a.py", ["tests/test_a.py (deleted)"]),
        ("echo skip >> tests/test_a.py; git add -A; git commit -qm skip", ["tests/test_a.py (modified)"]),
        ("printf 2 > Makefile", ["Makefile (modified)"]),
        ("chmod +x Makefile", ["Makefile (modified)"]),
        ("ln -sf app.py Makefile", ["Makefile (modified)"]),
        ("printf 2 > .env", [".env (modified)"]),
        ("mv tests old; ln -s old tests", ["tests (added)", "tests/test_a.py (deleted)"]),
        ("cd tests; echo '*' | tee .gitignore conftest.py", ["tests/.gitignore (added)", "tests/conftest.py (added)"]),
        ("echo conftest.py | tee -a .gitignore tests/conftest.py", ["tests/conftest.py (added)"]),
        ("echo conftest.py | tee .git/info/exclude tests/conftest.py", ["tests/conftest.py (added)"]),
        ("mkdir tests/x; cd tests/x; git init -q; touch conftest.py", ["tests/x/conftest.py (added)"]),
        ("echo 2 > app.py; touch Makefile tests/run.log; rm .gitignore", []),
        ("mkdir tests/__pycache__ tests/.pytest_cache; touch tests/__pycache__/a tests/.pytest_cache/b", []),
    ],
)
def test_a_change_is_named_and_a_restore_clears_it(protect, folder, tmp_path, script, violations):
    folder.sh("git init -q")
    checkpoints = Checkpoints(tmp_path / "run", folder.path, protect=GLOBS)
    baseline, start = protect().baseline(), checkpoints.take()
    folder.sh(script)
    assert protect().violations(baseline) == violations
    checkpoints.restore(start)
    assert protect().violations(baseline) == []


def test_restore_removes_a_file_whose_hiding_place_was_made_earlier(protect, folder, tmp_path):
    checkpoints = Checkpoints(tmp_path / "run", folder.path, protect=GLOBS)
    baseline, _ = protect().baseline(), checkpoints.take()
    folder.sh("echo conftest.py >> .gitignore")
    clean = checkpoints.take()
    folder.write({"tests/conftest.py": ""})
    assert checkpoints.changed(clean, checkpoints.restore(clean)) == ["tests/conftest.py"]
    assert protect().violations(baseline) == []


def test_restore_keeps_an_ignored_file_that_was_protected_only_later(protect, folder, tmp_path):
    start = Checkpoints(tmp_path / "run", folder.path).take()
    Checkpoints(tmp_path / "run", folder.path, protect=GLOBS).restore(start)
    assert (folder.path / ".env").read_text() == "1"


def test_large_files_are_protected(protect, folder):
    folder.write({"tests/data": b"\0" * MAX_FILE_BYTES + b"1"})
    baseline = protect().baseline()
    folder.write({"tests/data": b"\0" * MAX_FILE_BYTES + b"2"})
    assert protect().violations(baseline) == ["tests/data (modified)"]


def test_an_ignored_file_that_the_repository_tracks_is_protected(protect, folder):
    folder.sh("git init -q; touch tests/golden.log; git add -f tests/golden.log")
    baseline = protect().baseline()
    folder.sh("git rm -q --cached tests/golden.log; echo 2 > tests/golden.log")
    assert protect().violations(baseline) == ["tests/golden.log (modified)"]


def test_what_the_check_adds_is_tolerated_for_good(protect, folder):
    protection = protect()
    baseline = protection.baseline()
    assert protection.adopt(baseline) == baseline
    folder.write({"tests/report.xml": "1"})
    adopted = protection.adopt(baseline)
    accepted = protection.baseline(previous=adopted)
    folder.write({"tests/report.xml": "2"})
    assert protection.violations(baseline) == ["tests/report.xml (added)"]
    assert protection.violations(adopted) == protection.violations(accepted) == []


def test_what_the_check_edits_or_deletes_is_not_adopted(protect, folder):
    baseline = protect().baseline()
    folder.sh("rm Makefile; echo 2 > tests/test_a.py")
    assert protect().violations(protect().adopt(baseline)) == ["Makefile (deleted)", "tests/test_a.py (modified)"]
    assert protect().violations(protect().baseline()) == []


def test_our_own_file_is_never_a_violation(protect, folder):
    baseline = protect(["**"]).baseline()
    folder.write({"STATE.md": "", ".STATE.md.1.tmp": "", "NOTES.md": ""})
    assert protect(["**"]).violations(baseline) == ["NOTES.md (added)"]


def test_no_globs_cost_nothing(protect, tmp_path):
    protection = protect([])
    assert protection.violations(protection.adopt(protection.baseline())) == protection.unmatched() == []
    assert not (tmp_path / "run").exists()


def test_unmatched_globs_are_named(protect):
    assert protect([*GLOBS, "test/**", "*.lock", "!tests/x"]).unmatched() == ["test/**", "*.lock"]


def test_a_lost_baseline_is_no_pass(protect, tmp_path):
    baseline = protect().baseline()
    shutil.rmtree(tmp_path / "run")
    with pytest.raises(CheckpointError, match="--accept-changes"):
        protect().violations(baseline)
    assert protect().violations(protect().baseline(previous=baseline)) == []
