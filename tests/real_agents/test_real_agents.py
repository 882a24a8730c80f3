"""The real programs, under the real command, against the scripted server. Run by `make test-agents`."""

import json
import os
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from tests.real_agents import programs
from tests.real_agents.server import CACHE_WRITE, SILENCE, Answer, Refusal, Server
from tests.support import wait_for

pytestmark = pytest.mark.real_agents
each_program = pytest.mark.parametrize("name", programs.NAMES)

CHECK = "ls first.txt second.txt"


def prepare(project, name, server, session="fresh", agent=None, **keys):
    """Write the goal, and return the environment to start it in."""
    agent = {"preset": name, "model": programs.MODELS[name], "session": session} | (agent or {})
    project.goal(agent=agent, check=CHECK, **keys)
    return programs.environment(name, Path(os.environ["HOME"]), server.url)


def tokens(name, answers):
    extra = CACHE_WRITE if name == "claude" else 0
    return sum(answer.fresh + answer.cached + answer.output + extra for answer in answers)


def first_file(project, name):
    return Answer("Writing.", programs.write_file(name, project.workspace / "first.txt", "one"), 100, 1000, 20)


def second_file(name):
    return Answer("Running.", programs.run_command(name, "cat first.txt | tee second.txt"), 100, 1000, 20)


@each_program
@pytest.mark.parametrize("session", ["fresh", "resume"])
def test_two_iterations_to_a_passing_check(name, session, project):
    script = [first_file(project, name), Answer("Wrote one."), second_file(name), Answer("Wrote the other.")]
    with Server(*script) as server:
        run = project.json("start", "goal.yaml", env=prepare(project, name, server, session))

    assert (run["status"], run["iterations"], run["verified"]) == ("succeeded", 2, True)
    assert (run["result"], len(server.requests)) == ("Wrote the other.", 4)
    assert (project.workspace / "second.txt").read_text() == "one\n"
    assert ("Writing." in json.dumps(server.requests[2])) == (session == "resume")

    assert (run["tokens_used"], run["estimated"]) == (tokens(name, script), False)
    first, second = project.json("runs", "ledger", "last")["attempts"]
    assert first["tokensUsed"] == second["tokensUsed"]
    assert first["costUsd"] == pytest.approx(second["costUsd"])
    assert run["cost_usd"] == pytest.approx(2 * first["costUsd"])
    assert run["cost_usd"] > 0

    parts = [part for message in project.json("runs", "messages", "last") for part in message["parts"]]
    assert sorted(part["type"] for part in parts) == ["text"] * 6 + ["tool_call"] * 2 + ["tool_result"] * 2


@each_program
def test_totals_after_a_kill_in_mid_request_and_a_resume(name, project):
    answers = [first_file(project, name), second_file(name), Answer("Both are written.")]
    with Server(answers[0], SILENCE, *answers[1:]) as server:
        env = prepare(project, name, server, "resume")
        process = project.spawn("start", "goal.yaml", env=env)
        wait_for(lambda: len(server.requests) == 2)
        wait_for(lambda: project.json("runs", "show", "last")["tokens_used"] == tokens(name, answers[:1]))
        process.kill()
        process.wait()
        wait_for(lambda: project.json("runs", "show", "last")["status"] == "interrupted")
        run = project.json("start", "goal.yaml", env=env)

    assert (run["status"], run["tokens_used"]) == ("succeeded", tokens(name, answers))


@each_program
@pytest.mark.parametrize(("cap", "limit"), [("token_budget", 50_000), ("cost_budget", 0.2)])
def test_a_budget_acts_in_mid_iteration(name, cap, limit, project):
    steps = [Answer("Next.", programs.run_command(name, f"echo {step}"), 100, 0, 20_000) for step in range(60)]
    with Server(*steps, SILENCE) as server:
        env = prepare(project, name, server, breaker={cap: limit})
        run = project.json("start", "goal.yaml", env=env, exits=2)

    assert (run["trigger"], run["iterations"]) == (cap.replace("_", "-"), 1)
    assert len(server.requests) < 15


@each_program
def test_the_guard_acts_in_mid_iteration(name, project):
    # Two calls in turn, because Gemini CLI has its own check for one.
    steps = [Answer("Again.", programs.run_command(name, f"echo {word}")) for word in ["ping", "pong"] * 30]
    with Server(*steps, SILENCE) as server:
        project.run("start", "goal.yaml", env=prepare(project, name, server, breaker={"max_iterations": 1}), exits=2)

    assert "same result" in json.dumps(project.json("runs", "ledger", "last"))
    assert len(server.requests) < 30


@each_program
def test_what_the_server_served_is_charged_subagents_included(name, project):
    wait = Answer("Waiting.", programs.run_command(name, "sleep 1"))
    with Server(Answer("Delegating.", programs.delegate(name)), wait, Answer("Nothing here.")) as server:
        env = prepare(project, name, server, breaker={"max_iterations": 1})
        run = project.json("start", "goal.yaml", env=env, exits=2)

    assert (run["tokens_used"], run["estimated"]) == (tokens(name, [Answer("")] * len(server.requests)), False)
    assert (len(server.requests) > 3) == (name in ("claude", "gemini"))  # the others are denied subagents


@pytest.mark.parametrize("name", ["codex", "opencode"])
def test_subagents_that_the_user_allows_make_the_figure_an_estimate(name, project):
    keys = {"codex": {"args": ["-c", "agents.enabled=true"]}, "opencode": {"env": {"OPENCODE_PERMISSION": "{}"}}}[name]
    with Server(Answer("Delegating.", programs.delegate(name)), Answer("Nothing here.")) as server:
        env = prepare(project, name, server, agent=keys, breaker={"max_iterations": 1})
        assert project.json("start", "goal.yaml", env=env, exits=2)["estimated"]


@pytest.mark.parametrize("name", ["claude", "gemini"])
def test_a_budget_acts_while_a_subagent_works(name, project):
    steps = [Answer("Next.", programs.run_command(name, f"sleep 0.1; echo {n}"), 20_000, 0, 10) for n in range(60)]
    with Server(Answer("Delegating.", programs.delegate(name)), *steps, SILENCE) as server:
        env = prepare(project, name, server, breaker={"token_budget": 50_000})
        assert project.json("start", "goal.yaml", env=env, exits=2)["trigger"] == "token-budget"

    assert len(server.requests) < 10


@each_program
def test_the_model_gets_the_briefing_unchanged(name, project):
    goal = "Mend @cache in lodash@4, and tell me@example.org."
    (project.workspace / "cache.py").write_text("words_of_the_file")
    with Server(Answer("Read it.")) as server:
        project.run(
            "start", "goal.yaml", env=prepare(project, name, server, goal=goal, breaker={"max_iterations": 1}), exits=2
        )

    sent = json.dumps(server.requests[0])
    assert goal in sent
    assert "words_of_the_file" not in sent


def test_opencode_goes_on_after_a_read_that_it_would_ask_about(project):
    (project.workspace / ".env.test").write_text("COLOUR=blue")
    read = Answer("Reading.", ("read", {"filePath": ".env.test"}))
    with Server(read, first_file(project, "opencode"), second_file("opencode"), Answer("Done.")) as server:
        run = project.json("start", "goal.yaml", env=prepare(project, "opencode", server))

    assert (run["status"], run["iterations"]) == ("succeeded", 1)


def test_claude_code_that_refuses_to_start_as_root_escalates_at_once(project):
    with Server(Answer("Never asked.")) as server:
        env = prepare(project, "claude", server, agent={"args": ["--dangerously-skip-permissions"]})
        run = project.json("start", "goal.yaml", env=env, exits=2)

    assert (run["trigger"], run["iterations"]) == ("environment", 0)
    assert "root" in project.json("inbox")[0]["reason"]


@pytest.mark.parametrize(
    ("name", "refusal"),
    [
        ("codex", Refusal(429, "No", "usage_not_included")),
        (
            "codex",
            Refusal(
                429, "Over its spend limit", "insufficient_quota", details={"code": "project_spend_limit_exceeded"}
            ),
        ),
        ("claude", Refusal(400, "You have reached your specified API usage limits.", "invalid_request_error")),
    ],
)
def test_a_spend_cap_escalates_at_once(name, refusal, project):
    with Server(refusal) as server:
        run = project.json("start", "goal.yaml", env=prepare(project, name, server), exits=2)

    assert (run["trigger"], run["iterations"]) == ("environment", 0)
    assert "with its provider" in project.json("inbox")[0]["reason"]


@each_program
def test_a_refused_answer_escalates_at_once_and_is_charged(name, project):
    with Server(programs.refused_answer(name)) as server:
        run = project.json("start", "goal.yaml", env=prepare(project, name, server), exits=2)

    assert (run["trigger"], run["iterations"]) == ("environment", 0)
    assert "Reword the goal" in project.json("inbox")[0]["reason"]
    assert run["estimated"] or run["tokens_used"] == tokens(name, [Answer("")] * len(server.requests))


@pytest.mark.parametrize("place", [".gemini/policies", "rules"])
def test_gemini_runs_commands_but_for_those_that_the_users_policies_deny(place, project):
    steps = [
        Answer("Running.", programs.run_command("gemini", command)) for command in ("mkdir denied", "touch allowed")
    ]
    with Server(*steps, Answer("Done.")) as server:
        env = prepare(project, "gemini", server, breaker={"max_iterations": 1})
        rule = 'toolName = "run_shell_command"\ncommandPrefix = "mkdir"\ndecision = "deny"\npriority = 100'
        project.write(Path.home() / place / "own.toml", f"[[rule]]\n{rule}\n")
        if place == "rules":
            settings = Path.home() / ".gemini/settings.json"
            settings.write_text(json.dumps(json.loads(settings.read_text()) | {"policyPaths": ["~/rules"]}))
        project.run("start", "goal.yaml", env=env, exits=2)

    assert [(project.workspace / name).exists() for name in ("denied", "allowed")] == [False, True]
    assert "deprecated" not in project.run("runs", "logs", "last").stdout


def test_gemini_tries_again_after_a_malformed_call(project):
    script = [Answer("", stop="MALFORMED_FUNCTION_CALL"), first_file(project, "gemini"), second_file("gemini")]
    with Server(*script, done := Answer("Done.")) as server:
        run = project.json("start", "goal.yaml", env=prepare(project, "gemini", server))

    assert (run["iterations"], run["tokens_used"]) == (1, tokens("gemini", [*script, done]))


@each_program
def test_a_refused_login_escalates_without_all_the_retries(name, project):
    with Server(Refusal(401, "The key is not valid", "authentication_error")) as server:
        run = project.json("start", "goal.yaml", env=prepare(project, name, server), exits=2)

    assert (run["trigger"], run["iterations"], run["tokens_used"]) == ("environment", 0, 0)
    assert "To log in" in project.json("inbox")[0]["reason"]
    assert len(server.requests) <= 5


@each_program
def test_a_usage_limit_waits_for_its_reset(name, project):
    with Server(programs.usage_limit(name)) as server:
        env = prepare(project, name, server)
        if name == "claude":  # Only a subscription has such limits.
            env["CLAUDE_CODE_OAUTH_TOKEN"] = env.pop("ANTHROPIC_API_KEY")
        project.spawn("start", "goal.yaml", env=env)
        wait_for(lambda: server.requests)
        until = wait_for(lambda: project.json("runs", "show", "last")["waiting_until"])

    assert abs(datetime.fromisoformat(until) - datetime.now(UTC) - timedelta(hours=2)) < timedelta(minutes=3)
    assert len(server.requests) == 1
