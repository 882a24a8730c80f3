"""What `runs restore` and `runs diff` make of a workspace that a run shares with other people."""

import os
import pty

import pytest

from supervisor import Supervisor
from supervisor.errors import BusyError
from supervisor.git import store
from supervisor.git.restoring import Restorer
from tests.harness import work
from tests.support import Project

ASK = "echo; echo 'BLOCKED: which?'"


@pytest.fixture
def supervisor():
    with Supervisor() as supervisor:
        yield supervisor


def worked(project, command, **keys):
    project.goal(**{"agent": {"command": f"{command}; {ASK}"}, "check": "false"} | keys)
    return work(project)


def texts(project):
    ours = ("goal.yaml", "STATE.md")
    return {path.name: path.read_text() for path in project.workspace.iterdir() if path.name not in ours}


def test_later_work_stays_unless_all_is_asked_for(project):
    project.write("both", "old")
    worked(project, "printf run | tee both new")
    project.write("both", "mine")
    project.write("later", "mine")
    before, restore = texts(project), ("runs", "restore", "last", "--iteration", "0")
    shown = project.run(*restore, "--dry-run").stdout
    assert [line.strip() for line in shown.splitlines() if line[0] == " "] == ["new (removed)", "both", "later"]
    assert texts(project) == before
    assert project.look(*restore)["files"] == ["new"]
    assert texts(project) == {"both": "mine", "later": "mine"}
    assert project.look("runs", "diff", "last")["files"] == ["both"]
    saved = project.look(*restore, "--all")["saved"]
    assert texts(project) == {"both": "old"}
    project.look("runs", "restore", "last", "--checkpoint", saved)
    assert texts(project) == {"both": "mine", "later": "mine"}


def test_a_file_goes_back_no_further_than_its_owner_s_last_version(project, supervisor):
    worked(project, "printf $SUPERVISOR_ITERATION | tee -a log $(ls draft)")
    project.write("draft", "mine")
    project.write("other", "mine")
    run = work(project, message="go on")
    assert texts(project)["draft"] == "mine2"
    supervisor.restore(run.id, 1)
    assert texts(project) == {"log": "1", "draft": "mine", "other": "mine"}


def test_the_way_back_is_stored_and_shown_before_the_first_change(project, supervisor, monkeypatch):
    project.write("a", "old")
    run = worked(project, "printf run | tee a b")
    shown = []
    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patched.setattr(Restorer, "_write", lambda *_: os.kill(os.getpid(), 2))
        supervisor.restore(run.id, 0, on_saved=lambda restored: shown.append((restored.saved, texts(project))))
    [(saved, then)] = shown
    assert (then, texts(project)) == ({"a": "run", "b": "run"}, {"a": "run"})
    assert saved in project.run("runs", "logs", run.id).stdout
    supervisor.restore(run.id, checkpoint=saved)
    assert texts(project) == then


def test_a_live_run_in_a_folder_below_refuses_it(project, supervisor):
    run = worked(project, "touch new")
    inner = Project(project.workspace, "inner")
    inner.goal(agent={"command": f"echo >> {project.root}/began; sleep 99"})
    process = inner.spawn("start")
    project.wait_for_lines("began")
    with pytest.raises(BusyError):
        supervisor.restore(run.id, 0, everything=True)
    assert (project.workspace / "new").exists()
    process.terminate()
    process.wait()


def test_a_file_that_grew_too_large_to_save_comes_back_and_one_that_always_was_is_reported(project):
    project.write("grown", "good")
    project.write("large", "x" * 11_000_000)
    worked(project, "mv large grown; echo >> grown")
    assert "    large" in project.run("runs", "restore", "last", "--iteration", "0", exits=1).stdout
    assert texts(project) == {"grown": "good"}


def test_what_the_checkpoint_did_not_hold_outlasts_a_move(project, supervisor):
    project.write(".gitignore", ".env")
    project.write(".env", "secret")
    project.write("large", "x" * 11_000_000)
    (project.workspace / "logs").mkdir()
    run = worked(project, "mv .env settings; mv large logs/moved")
    restored = supervisor.restore(run.id, 0)
    assert (restored.files, restored.kept) == (["large", "logs/moved"], ["settings"])
    (project.workspace / "logs").rmdir()
    assert texts(project) == {".gitignore": ".env", "settings": "secret", "large": "x" * 11_000_000}


def test_notes_that_the_setup_removes_come_back(project, supervisor):
    file = project.write("STATE.md", "my notes")
    supervisor.restore(worked(project, "true", setup="rm STATE.md").id, 0)
    assert file.read_text().startswith("my notes\n")


@pytest.mark.parametrize("loss", ["rm STATE.md", "echo its own > STATE.md", "sed -i 1d STATE.md"])
def test_notes_in_the_state_file_come_back(project, supervisor, loss):
    (file := project.workspace / "STATE.md").write_bytes(b"caf\xe9\nmy notes\n")
    run = worked(project, loss)
    after = file.read_bytes()
    assert [supervisor.restore(run.id, 0).files for _ in range(2)] == [["STATE.md"], []]
    assert file.read_bytes() == b"caf\xe9\nmy notes\n\n" + after


@pytest.mark.parametrize("command", ["merge", "cancel"])
def test_so_do_other_commands_that_cannot_be_taken_back(project, command):
    worked(project, "true")
    keyboard, terminal = pty.openpty()
    with os.fdopen(keyboard, "wb", 0) as keys, os.fdopen(terminal) as stdin:
        keys.write(b"n\n")
        done = Project(project.root, "other").run("runs", command, "last", stdin=stdin, exits=1)
    assert "Nothing was changed" in done.stderr


@pytest.mark.parametrize("ending", ["terminate", "kill"])
def test_another_run_s_work_is_not_in_the_diff_nor_tampering_nor_undone(project, supervisor, ending):
    project.write("guarded", "old")
    other = project.write("other.yaml", "{goal: x, agent: {command: printf b | tee b guarded}, check: test -f b}")
    agent = "[ -f a ] && touch done || { touch a; echo >> ../began; sleep 99; }"
    project.goal(agent={"command": agent}, check="test -f done", protect=["guarded"])
    process = project.spawn("start")
    project.wait_for_lines("began")
    getattr(process, ending)()
    process.wait()
    first = supervisor.get("last")
    assert supervisor.start(other).verified
    assert supervisor.resume(first.id).verified
    assert supervisor.diff(first.id).files == ["a", "done"]
    supervisor.restore(first.id, 0)
    assert texts(project).keys() == {"other.yaml", "b", "guarded"}


def test_a_pause_just_before_a_revert_does_not_cost_the_edits_made_during_it(project, monkeypatch):
    project.write("n", "1")
    check = "n=$(cat n); echo $n failed, $((9 - n)) passed in 0.1s; false"
    project.goal(agent={"command": f"[ -f mine ] && {{ {ASK}; }} || printf 5 > n"}, check=check, on_regression="revert")
    events = []

    def after_the_first_iteration():
        return "paused" if any(event["event"] == "iteration_ended" for event in events) else None

    assert work(project, listener=events.append, stop=after_the_first_iteration).status == "paused"
    assert texts(project) == {"n": "5"}
    project.write("mine", "mine")
    work(project, message="go on")
    assert texts(project) == {"n": "1", "mine": "mine"}


@pytest.mark.parametrize("then", ["resume", "cancel"])
def test_an_edit_after_a_crash_in_a_review_is_not_lost(project, supervisor, then):
    began = project.root / "began"
    reviewer = {"command": f"[ -f {began} ] || {{ echo >> {began}; sleep 99; }}; echo APPROVED"}
    project.goal(agent={"command": "touch a"}, agents={"critic": reviewer}, check={"review": "Good", "agent": "critic"})
    process = project.spawn("start")
    project.wait_for_lines("began")
    process.kill()
    process.wait()
    project.write("mine", "mine")
    getattr(supervisor, then)("last")
    assert texts(project) == {"a": "", "mine": "mine"}


def test_large_files_that_differ_only_in_content_each_come_back(project, supervisor, monkeypatch):
    monkeypatch.setattr(store, "MAX_FILE_BYTES", 1000)
    monkeypatch.setattr(store, "_MAX_HASHED_BYTES", 1000)
    run = worked(project, "for n in 1 2; do printf %2000s $n > $n; done; touch -r 1 2")
    before = texts(project)
    supervisor.restore(run.id, checkpoint=supervisor.restore(run.id, 0).saved)
    assert texts(project) == before


def test_a_workspace_that_is_gone_comes_back(project, supervisor):
    run = worked(project, "printf run > new")
    project.workspace.rename(project.root / "elsewhere")
    supervisor.restore(run.id, 1)
    assert texts(project) == {"new": "run"}


def test_a_diff_of_some_paths(project):
    worked(project, "mkdir src srcs; for f in src/a.py src/b.md srcs/c.py top.md; do echo $f > $f; done")
    for paths, files in {
        ("src",): ["src/a.py", "src/b.md"],
        ("./src/", "top.md"): ["src/a.py", "src/b.md", "top.md"],
        ("*.md",): ["src/b.md", "top.md"],
        (str(project.workspace / "srcs"),): ["srcs/c.py"],
        ("nothing",): [],
    }.items():
        with Supervisor() as supervisor:
            found = supervisor.diff("last", paths=paths)
        assert found.files == files == [line[6:] for line in found.diff.splitlines() if line.startswith("+++")]
    assert "1 file changed" in project.run("runs", "diff", "last", "--stat", "--", "src/a.py").stdout
