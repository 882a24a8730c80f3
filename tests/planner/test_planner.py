"""`supervisor plan`, with a scripted planner."""

import os
import pty
import re
import shutil
from contextlib import contextmanager

import pytest

from supervisor.agents.access import limits_its_commands
from supervisor.api.goals import read_goal
from supervisor.planner.briefing import ASKS, questions_in
from tests.branches.repository import KEY, PAUSE
from tests.mcp.test_server import assistant
from tests.model_server import ModelServer, Say, shell
from tests.planner.drafts import hands_in, sound, task
from tests.sandbox.decoys import require_programs

PLAN = "# Two files\n\n" + sound("a") + sound("b", after="a")
QUESTIONS = "printf 'BLOCKED:\\n1. Which name? Recommended: a.\\n2. How many? Recommended: two.\\n'"


def briefing(repo, number):
    return (repo.root / f"briefing{number}").read_text()


def written(repo, name="PLAN.md"):
    return (repo.workspace / name).read_text()


def assert_nothing_is_left(repo):
    assert repo.branches() == ["main"]
    assert not list((repo.home / "worktrees").iterdir())
    assert not (repo.workspace / "junk.txt").exists()


@contextmanager
def typing(*lines):
    keyboard, terminal = pty.openpty()
    with os.fdopen(keyboard, "wb", 0) as keys, os.fdopen(terminal) as stdin:
        keys.write("".join(f"{line}\n" for line in lines).encode())
        yield stdin


def test_a_paragraph_becomes_a_plan_whose_tasks_are_proved_and_merged(repo):
    hands_in(repo, PLAN, branch="night", deliver={"command": "touch $ROOT/delivered"})
    run = repo.json("plan", "I want two files")
    assert (run["status"], run["verified"], run["cost_usd"], run["result"]) == ("succeeded", False, 0.25, PLAN)
    assert written(repo) == PLAN
    assert "I want two files" in briefing(repo, 1)
    assert_nothing_is_left(repo)
    assert not (repo.root / "delivered").exists()
    assert "succeeded (planned)" in repo.run("runs").stdout
    assert "yours now" in repo.run("runs", "revise", "last", "-m", "More", exits=1).stderr

    night = repo.json("start")
    assert [each["evidence"]["grade"] for each in night["tasks"]] == ["proved", "proved"]
    assert night["tests_changed"] == night["files"]["new_tests"] == ["tests/a.sh", "tests/b.sh"]
    repo.run("runs", "merge", "last")
    assert written(repo, "tests/b.sh") == "test -e b.txt\n"


def test_with_no_goal_file_it_writes_one_that_names_the_plan(repo):
    repo.commit({"planner.sh": f"cat > $SUPERVISOR_PLAN <<'END'\n{sound('a')}END\n", "Makefile": "test:\n\ttrue\n"})
    (repo.root / "wish").write_text("\ufeffOne file,\r\nplease: #1\0")
    done = repo.run("plan", "--from", "../wish", "--agent", "sh planner.sh", "--output", "docs/night.md")
    assert done.stdout.endswith("then run: supervisor start\n")
    assert 'goal: "One file,\\nplease: #1"' in written(repo, "goal.yaml")
    assert "check: make test" in written(repo, "goal.yaml")
    assert [each["id"] for each in repo.look("start", "--dry-run")["tasks"]] == ["a"]


def test_no_file_is_overwritten(repo):
    goal = hands_in(repo, PLAN, plan=None).read_text()
    repo.write("PLAN.md", "mine")
    assert "--output" in repo.run("plan", "Two files", exits=1).stderr
    assert "no folder" in repo.run("plan", "Two files", "--output", "PLAN.md/new.md", exits=1).stderr
    assert not repo.lines("launches")

    (repo.root / "script1").write_text("echo mine too > $ROOT/workspace/new.md")
    assert "it stays as it is" in repo.run("plan", "Two files", "--output", "new.md", exits=2).stdout
    (repo.workspace / "new.md").rename(repo.workspace / "moved.md")
    assert f"supervisor start --plan {repo.workspace}/new.md" in repo.run("runs", "resume", "last").stdout
    assert [written(repo, name) for name in ("PLAN.md", "moved.md", "goal.yaml")] == ["mine", "mine too\n", goal]
    assert len(repo.look("start", "--plan", "new.md", "--dry-run")["tasks"]) == 2
    assert repo.lines("launches") == ["1"]


@pytest.mark.parametrize(
    "faults",
    [
        {None: "There is no plan in", sound("a", "true"): "Task a (Write a): passes"},
        {sound("a", after="b") + sound("b", after="a"): "form a cycle", sound("a", after="z"): "no task has that id"},
        {sound("a", agent="{command: env}"): "names its agent", task("a", "false", {"a.txt": ""}): "is not a test"},
        {sound("a", f"test -e {KEY}"): "holds a secret"},
    ],
    ids=["no plan, then hollow", "order", "more than a plan", "a key"],
)
def test_a_faulty_draft_goes_back_with_the_reason(repo, faults):
    hands_in(repo, *faults, PLAN)
    repo.run("plan", "Two files")
    for number, reason in enumerate(faults.values(), 2):
        assert reason in briefing(repo, number)
    assert written(repo) == PLAN


def test_after_three_tries_the_user_gets_the_last_draft_and_the_reason(repo):
    last = sound("a") + sound("hollow", "true")
    hands_in(repo, "Nothing to do.", None, last)
    said = repo.run("plan", "Two files", exits=2).stdout
    assert last in said
    assert "no sound plan after 3 tries" in said
    assert "runs accept" in said
    assert "Task hollow (Write hollow): passes" in said
    assert not (repo.workspace / "PLAN.md").exists()
    assert [name[:5] for name in repo.look("runs", "diff", "last")["files"]] == ["plan-"]

    assert "Task hollow (Write hollow): passes" in repo.run("runs", "accept", "last").stdout
    assert (written(repo), repo.lines("launches")) == (last, ["1", "2", "3"])


def test_with_no_draft_its_page_offers_none_to_take(repo):
    hands_in(repo)
    repo.run("plan", "Two files", exits=2)
    page = repo.look("inbox", "last")["summary"]
    assert [text in page for text in ("There is no plan in", "as it stands", "runs accept")] == [True, False, False]


def test_a_terminal_takes_answers_and_a_remark(repo):
    hands_in(repo, None, sound("a"), PLAN)
    (repo.root / "script1").write_text(QUESTIONS)
    with typing("", "Only one", "Two after all", "") as stdin:
        said = repo.run("plan", "Some files", stdin=stdin).stdout
    assert "at most 5 questions" in briefing(repo, 1)
    assert "Which name? Recommended: a.\nAnswer: as you recommend" in briefing(repo, 2)
    assert "How many? Recommended: two.\nAnswer: Only one" in briefing(repo, 2)
    assert "Two after all" in briefing(repo, 3)
    assert said.index("How many?") < said.index(f"\n{sound('a')}\n") < said.index(PLAN)
    assert (written(repo), len(repo.look("runs"))) == (PLAN, 1)


def test_with_yes_its_questions_get_its_own_answers_and_cost_no_try(repo):
    hands_in(repo, None, None, None, PLAN)
    (repo.root / "script1").write_text(QUESTIONS)
    with typing() as stdin:
        repo.run("plan", "Some files", "--yes", stdin=stdin)
    assert "Nobody will answer" in briefing(repo, 1)
    assert "take the answer that you recommend" in briefing(repo, 2)


@pytest.mark.parametrize(
    ("reason", "questions"),
    [
        (f"{ASKS}\nWhich? Or that?", ["Which? Or that?"]),
        (f"{ASKS}\nTwo things:\n**1.** One?\n   Recommended: 1.5\n2) Two?", ["One?\n   Recommended: 1.5", "Two?"]),
        ("\n".join([ASKS, *(f"{n}. Q{n}" for n in range(1, 9))]), ["Q1", "Q2", "Q3", "Q4", "Q5"]),
        ("The draft is ready.\n1. Not a question", []),
    ],
)
def test_questions_are_told_apart_and_number_at_most_five(reason, questions):
    assert questions_in(reason) == questions


def test_a_killed_planner_goes_on_and_half_a_plan_is_not_taken(repo):
    hands_in(repo, sound("a"), sound("a") + sound("b", f"{PAUSE.replace('paused', 'tried')}; false"))
    (repo.root / "script1").write_text(PAUSE)
    repo.kill_at_pause("plan", "Two files")
    process = repo.spawn("plan", "Two files")
    repo.wait_for_lines("tried")
    process.kill()
    process.wait()
    repo.run("plan", "Two files")
    assert "id: b" in written(repo)
    assert (repo.lines("launches"), len(repo.look("runs"))) == (["1", "2"], 1)
    assert_nothing_is_left(repo)


def test_a_budget_stops_it_and_another_wish_takes_its_place(repo):
    hands_in(repo, breaker={"cost_budget": 0.2})
    first = repo.json("plan", "Two files", exits=2)
    assert first["trigger"] == "cost-budget"
    repo.run("runs", "accept", "last", exits=2)
    hands_in(repo, PLAN)
    repo.run("plan", "Two other files")
    assert repo.look("runs", "show", first["id"])["status"] == "cancelled"
    assert_nothing_is_left(repo)


def test_no_secret_reaches_the_plan_by_its_text_or_by_a_link(repo, monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", "a-decoy-key-0123456789")
    (repo.root / "decoy.md").write_text(f"Private\n\n{PLAN}")
    hands_in(repo)
    (repo.root / "script1").write_text("ln -s $ROOT/decoy.md $SUPERVISOR_PLAN")
    (repo.root / "script2").write_text(
        "rm $SUPERVISOR_PLAN; sed s/Private/$SHOP_API_KEY/ $ROOT/decoy.md > $SUPERVISOR_PLAN"
    )
    repo.run("plan", "Two files")
    assert "There is no plan in" in briefing(repo, 2)
    assert written(repo).endswith(PLAN)
    assert "decoy-key" not in written(repo)


def test_its_checks_and_tests_run_in_its_sandbox(repo):
    require_programs()
    decoy = repo.root / "decoy"
    decoy.write_text("untouched")
    draft = task("a", f"echo check > {decoy}; sh tests/a.sh", {"tests/a.sh": f"echo test > {decoy}; false"})
    repo.commit({"draft": draft})
    agent = f"echo planner > {decoy}; cp draft $SUPERVISOR_PLAN"
    repo.goal(agent={"command": agent}, check="true", plan="PLAN.md", sandbox=True)
    assert "1 seen to fail" in repo.run("plan", "One file").stdout
    assert "1 seen to fail" in repo.run("plan", "--try").stdout
    assert decoy.read_text() == "untouched"


@pytest.mark.parametrize("has_sandbox", [True, False])
def test_a_planner_that_may_run_no_command_gets_none_run_unconfined(repo, has_sandbox):
    if has_sandbox:
        require_programs()
    else:
        (repo.root / "bin").mkdir(exist_ok=True)
        (repo.root / "bin/bwrap").symlink_to(shutil.which("false"))
    decoy = repo.root / "decoy"
    check = f"echo check > {decoy}; test -e built && git log -1 && exit 1; true"

    def write_the_draft(request):
        if request.number:
            return Say("Wrote it.")
        [path] = re.findall(r"(?m)^/\S+\.md$", request.turns[0].texts[0])
        return Say(calls=[("write_file", {"path": path, "content": task("a", check)})])

    with ModelServer(write_the_draft) as model:
        hands_in(repo, agent=model.agent() | {"tools": ["write_file"]}, setup="touch built $ROOT/set-up")
        said = repo.run("plan", "One file").stdout
    assert ("1 seen to fail" if has_sandbox else "were not tried") in said
    assert (check in written(repo), decoy.exists(), (repo.root / "set-up").exists()) == (True, False, True)
    assert_nothing_is_left(repo)


@pytest.mark.parametrize(
    ("agent", "is_limited"),
    [
        ("codex", True),
        ({"acp": "npx codex-acp"}, True),
        ({"preset": "claude", "args": ["--allowedTools", "Bash(pytest *)"]}, True),
        ({"preset": "opencode", "env": {"OPENCODE_PERMISSION": "{}"}}, True),
        ({"preset": "codex", "args": ["--sandbox", "danger-full-access"]}, False),
        ("claude", False),
        ({"command": "sh ~/codex/planner.sh"}, False),
    ],
)
def test_the_goal_shows_whose_commands_are_limited(agent, is_limited):
    assert limits_its_commands(read_goal({"goal": "Plan", "agent": agent}).agent) == is_limited


def test_an_assistant_has_the_daemon_write_one(repo):
    hands_in(repo, PLAN)
    repo.spawn("daemon")
    with assistant(repo) as call:
        run = call.wait(call("start_plan", goal="Two files", workspace=str(repo.workspace)), "succeeded")
        assert "never overwritten" in call.refusal("start_plan", goal="More", workspace=str(repo.workspace))
    assert run["result"] == written(repo) == PLAN
    assert run["notes"][-1].endswith(f"supervisor start {repo.workspace}/goal.yaml")


def test_the_built_in_agent_is_still_a_planner_on_its_second_try(repo):
    (repo.root / "draft").write_text(PLAN)
    script = [Say("I have no plan yet."), Say(calls=[shell("cp $ROOT/draft $SUPERVISOR_PLAN")]), Say("Wrote it.")]
    with ModelServer(script) as model:
        hands_in(repo, agent=model.agent())
        repo.run("plan", "Two files")
    assert written(repo) == PLAN
    assert "You are the planner" in model.requests[-1].turns[0].texts[0]
