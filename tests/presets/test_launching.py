"""Command lines, sessions and a missing program."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

from supervisor.agents.programs.agent import PRESETS, check_setup
from supervisor.agents.protocol import Ending
from supervisor.conversation.messages import Message
from supervisor.errors import SetupError
from supervisor.goal import agents
from supervisor.goal.model import Goal
from supervisor.process.sandbox.wrapper import Wrapper
from tests.presets.bench import HANG, NAMES, RECORDINGS, Bench
from tests.presets.scripts import ending, fails, opening, prints, runs, says

each_program = pytest.mark.parametrize("name", NAMES)


def session_of(name):
    first = opening(name)[0]
    return first.get("session_id") or first.get("thread_id") or first["sessionID"]


def test_every_preset_that_a_goal_can_name_exists():
    assert tuple(PRESETS) == agents.PRESETS


@pytest.mark.parametrize(
    ("name", "granted"),
    [
        ("claude", "--permission-mode acceptEdits --allowedTools Bash"),
        ("codex", "--sandbox workspace-write"),
        ("gemini", "--approval-mode auto_edit"),
    ],
)
def test_the_default_permissions_are_those_in_the_docs(name, granted, tmp_path):
    bench = Bench(tmp_path, name)
    bench.program.will_replay("success")
    bench.work()
    assert granted in " ".join(bench.program.arguments())
    assert granted in (RECORDINGS.parents[2] / "docs/agents.md").read_text()
    assert bench.program.prompt() == bench.briefing.text


@pytest.mark.parametrize(("env", "fetch"), [({}, "deny"), ({"OPENCODE_PERMISSION": '{"webfetch": "allow"}'}, "allow")])
def test_opencodes_permissions_are_a_default(env, fetch, tmp_path):
    bench = Bench(tmp_path, "opencode", **env)
    bench.program.will_replay("success", then="printenv OPENCODE_PERMISSION >seen")
    bench.work()
    assert json.loads((tmp_path / "seen").read_text())["webfetch"] == fetch


def test_opencodes_limits_reach_a_container_and_the_users_own_config_stays_off_the_command_line(tmp_path):
    bench = Bench(tmp_path, "opencode", OPENCODE_CONFIG_CONTENT='{"apiKey": "a-key-of-the-user"}')
    container = ["sh", "-c", 'echo "$@" >line; exec env -i "PATH=$PATH" "$@"', "container"]
    bench.executor = replace(bench.executor, sandbox=Wrapper(container, tmp_path / "workspace"))
    (tmp_path / "workspace").mkdir()
    bench.program.will_replay("success", then="printenv OPENCODE_PERMISSION >seen")
    bench.work()
    assert json.loads((tmp_path / "seen").read_text())["task"] == "deny"
    assert "a-key-of-the-user" not in (tmp_path / "line").read_text()


@pytest.mark.parametrize(
    ("name", "granting", "limit"),
    [
        (
            "claude",
            ["--allowedTools", "Edit", "Bash", "--dangerously-skip-permissions", "-c"],
            "--tools Read,Grep,Glob",
        ),
        ("codex", ["--sandbox=danger-full-access", "-sworkspace-write", "--add-dir", ".git"], "--sandbox read-only"),
        ("gemini", ["-y", "--resume", "latest"], "--approval-mode default"),
        ("opencode", ["--agent", "build", "--auto"], "--agent supervisor-reader"),
    ],
)
def test_a_reader_starts_afresh_and_without_what_the_args_grant(name, granting, limit, tmp_path):
    bench = Bench(tmp_path, name)
    bench.program.will_replay("success").will_replay("success")
    bench.work(session="resume")
    bench.read_only, saved = True, dict(bench.state)
    assert bench.work(session="resume", args=[*granting, "--model", "other"]).ending is Ending.FINISHED
    arguments = bench.program.arguments(2)
    assert (limit in " ".join(arguments), "--model other" in " ".join(arguments)) == (True, True)
    assert {*granting, session_of(name)} & {*arguments} <= {"--agent"}
    assert bench.state == saved


@pytest.mark.parametrize("args", [["--sandbox=read-only"], ["-s", "read-only"], ["--skip-git-repo-check", "--yolo"]])
def test_args_replace_a_default_and_come_before_codexs_subcommand(args, tmp_path):
    bench = Bench(tmp_path, "codex")
    for case in ("success", "resume"):
        bench.program.will_replay(case)
        bench.work(args=args, model="gpt-5", session="resume")
    arguments = bench.program.arguments(2)
    assert arguments[-5 - len(args) :] == ["--model", "gpt-5", *args, "resume", session_of("codex"), "-"]
    assert "workspace-write" not in arguments
    assert arguments.count("--skip-git-repo-check") == 1


@each_program
@pytest.mark.parametrize("session", ["fresh", "resume"])
def test_a_session_is_continued_only_when_asked(name, session, tmp_path):
    bench = Bench(tmp_path, name)
    for case in ("sigterm", "success", "resume"):
        bench.program.will_replay(case)
        bench.work(session=session)
    assert (session_of(name) in bench.program.arguments(3)) == (session == "resume")
    assert (bench.program.arguments(1) != bench.program.arguments(2)) == (session == "resume")


@each_program
def test_an_unknown_session_starts_a_fresh_one(name, tmp_path):
    bench = Bench(tmp_path, name)
    bench.program.will_replay("success").will_replay("resume_unknown").will_replay("success")
    bench.work(session="resume")
    once = bench.spend.tokens
    assert bench.work(session="resume").ending is Ending.FINISHED
    assert bench.program.arguments(3) == bench.program.arguments(1) != bench.program.arguments(2)
    assert bench.spend.tokens == 2 * once


def test_a_session_that_has_outgrown_the_model_starts_a_fresh_one(tmp_path):
    bench = Bench(tmp_path, "claude")
    bench.program.will_replay("success").will(fails("claude", "Prompt is too long")).will_replay("success")
    assert [bench.work(session="resume").ending for _ in range(2)] == [Ending.FINISHED] * 2
    assert "--resume" not in bench.program.arguments(3)


@pytest.mark.parametrize(
    ("error", "launches"),
    [("API Error: 400 Its blocks cannot be modified", 3), ("Not logged in", 2), ("Overloaded", 2)],
)
def test_a_session_in_which_nothing_can_be_done_is_dropped_unless_the_cause_is_elsewhere(error, launches, tmp_path):
    bench = Bench(tmp_path, "claude")
    bench.program.will_replay("success").will(fails("claude", error)).will_replay("success")
    bench.work(session="resume")
    assert (bench.work(session="resume").ending is Ending.FINISHED) == (launches == 3)
    assert bench.program.launches == launches
    assert ("--resume" in bench.program.arguments(launches)) == (launches == 2)


@each_program
def test_a_program_that_lingers_after_its_result_is_ended(name, tmp_path, monkeypatch):
    monkeypatch.setattr(PRESETS[name], "exit_grace", 0.1)
    bench = Bench(tmp_path, name)
    bench.program.will_replay("success", then=HANG)
    assert bench.work(timeout=None).ending is Ending.FINISHED
    if name != "opencode":  # which may go on after an error
        bench.program.will(says(name, "Hm.") + fails(name, "Something odd"), then=HANG)
        assert bench.work(timeout=None).ending is Ending.CRASHED


def test_a_program_that_goes_on_after_a_result_is_not_lingering(tmp_path, monkeypatch):
    monkeypatch.setattr(PRESETS["claude"], "exit_grace", 0.3)
    bench = Bench(tmp_path, "claude")
    later = prints(runs("claude", "ls", "late.py") + ending("claude"))
    bench.program.will(ending("claude") + says("claude", "One more thing."), then=f"sleep 0.6\n{later}")
    assert bench.work().ending is Ending.FINISHED
    assert bench.parts()[-1].content == "late.py"


def test_gemini_is_given_no_word_that_it_would_take_for_a_path(tmp_path):
    bench = Bench(tmp_path, "gemini")
    bench.program.will_replay("success").will_replay("success")
    for text in ("Mend @cache.", "Mend @cache." + "!" * 2000):
        bench.briefing = Message.user(text)
        bench.work()
    assert Path(bench.program.prompt(1).partition("@")[2].replace("\\", "")).read_text() == "Mend @cache."
    assert bench.program.prompt(2).startswith("Mend \\@cache.")


def test_opencode_keeps_the_users_own_config_when_told_to_go_on_after_a_refusal(tmp_path):
    bench = Bench(tmp_path, "opencode", OPENCODE_CONFIG_CONTENT='{"model": "m", "experimental": {"a": 1}}')
    bench.program.will_replay("success", then="printenv OPENCODE_CONFIG_CONTENT >seen")
    bench.work()
    experimental = {"a": 1, "continue_loop_on_deny": True}
    assert json.loads((tmp_path / "seen").read_text()) == {"model": "m", "experimental": experimental}


def test_a_missing_program_names_the_path_and_the_remedy(tmp_path):
    bench = Bench(tmp_path, "codex", PATH="/nowhere")
    reply = bench.work()
    assert reply.ending is Ending.ENVIRONMENT
    assert "/nowhere" in reply.reason
    goal = Goal.model_validate({"goal": "Go", "agent": "codex"})
    with pytest.raises(SetupError, match="npm install -g @openai/codex"):
        check_setup(goal.agent, goal, bench.executor.env)
