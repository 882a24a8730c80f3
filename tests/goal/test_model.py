"""What a goal file means."""

import inspect
import json
import shutil

import pytest

from supervisor.conversation.managers import SlidingWindowConversationManager, SummarizingConversationManager
from supervisor.errors import SetupError, SupervisorError
from supervisor.goal.agents import BuiltinSpec, CommandSpec, PresetSpec
from supervisor.goal.load import load_goal
from supervisor.goal.managers import MANAGERS
from supervisor.goal.model import Goal, Guard, NotifyCommand
from supervisor.goal.values import expand
from supervisor.process.environment import variables_of

START = "goal: g\nagent: claude\n"
EVERYTHING = """
    goal_file: work/PROMPT.md
    workspace: work
    agent: analyst
    fallback: [codex, {command: ./a.sh, timeout: null, env: {A: "${A}"}}]
    check: {run: make, timeout: 90s, score: {pattern: '(\\d+(\\.\\d+)?)%', better: Higher}}
    protect: [tests/**]
    breaker: {guard: {ignore_tools: poll}, token_budget: 2M, cost_budget: $1.50, time_budget: 8h, idle: null}
    schedule: {cron: "0 3 * * 1-5", timezone: europe/berlin}
    notify: ["ntfy://${TOPIC}", {command: "hook ${HOOK}"}]
    mcp_servers:
      warehouse: {url: "https://example.com/mcp", headers: {Authorization: "Bearer ${TOKEN}"}}
    agents:
      researcher:
        api_key: ${KEY}
        base_url: ${BASE}/v1
        conversation_manager: {type: "work/managers.py:Mine", params: {keepLast: 3, on: true, id: "7", all: [1.5, no]}}
      analyst:
        mcp: [warehouse]
        delegates: [researcher]
        prices: {input: 1.875, output: 15}
        context: {clear_tool_results: {trigger: 60k}}
"""


@pytest.fixture
def everything(load, tmp_path):
    (tmp_path / "work").mkdir()
    (tmp_path / "work/PROMPT.md").write_bytes("# Fix #42\r\nnaïve\r\n".encode("utf-16"))
    (tmp_path / "work/managers.py").touch()
    return load(EVERYTHING)


def test_three_lines_are_enough(load, tmp_path):
    goal = load(START + "check: pytest -q")
    assert (goal.agent, goal.check.run, goal.until) == (PresetSpec(preset="claude"), "pytest -q", "check")
    assert (goal.workspace, goal.state_file) == (tmp_path, tmp_path / "STATE.md")
    assert (goal.breaker.max_iterations, goal.breaker.guard, goal.breaker.cost_budget) == (10, Guard(), None)


def test_without_a_check_the_agent_says_when_it_is_done(load):
    assert load(START).until == "agent"


def test_shorthands_are_resolved(everything, tmp_path):
    assert everything.goal == "# Fix #42\nnaïve"
    assert everything.agent == everything.agents["analyst"]
    assert [spec.label for spec in (everything.agent, *everything.fallback)] == ["analyst", "codex", "./a.sh"]
    assert (everything.check.timeout, everything.check.score.better) == (90, "higher")
    assert everything.breaker.guard.ignore_tools == ("poll",)
    assert everything.agent.prices.input == 1.875
    assert everything.schedule.timezone == "Europe/Berlin"
    assert everything.notify == ("ntfy://${TOPIC}", NotifyCommand(command="hook ${HOOK}"))
    manager = everything.agents["researcher"].conversation_manager
    assert manager.type == f"{tmp_path}/work/managers.py:Mine"
    assert json.dumps(manager.params) == '{"keepLast": 3, "on": true, "id": "7", "all": [1.5, "no"]}'


def test_a_stored_goal_reads_back_when_its_files_are_gone(everything, tmp_path, monkeypatch):
    stored = json.dumps(everything.model_dump(mode="json"))
    shutil.rmtree(tmp_path / "work")
    monkeypatch.chdir("/")
    assert Goal.model_validate(json.loads(stored)) == everything


def test_paths_are_relative_to_the_file(tmp_path, monkeypatch):
    (tmp_path / "goals").mkdir()
    (tmp_path / "link").symlink_to(tmp_path / "user")
    (tmp_path / "goals/a.yaml").write_text(START + "workspace: ../link\nstate_file: ~/a.md")
    monkeypatch.chdir("/")
    goal = load_goal(tmp_path / "goals/a.yaml")
    assert (goal.workspace, goal.state_file) == (tmp_path / "user", tmp_path / "user/a.md")


def test_each_kind_of_agent_has_its_own_timeouts(load):
    goal = load(START + "fallback: [{command: x}, {model: a:b}]")
    timeouts = [(spec.timeout, spec.idle_timeout) for spec in (goal.agent, *goal.fallback)]
    assert timeouts == [(3600, 900), (3600, None), (3600, 900)]


def test_a_lone_entry_is_the_agent_and_an_entry_comes_before_a_preset(load):
    assert load("goal: g\nagents: {only: {}}").agent == BuiltinSpec(name="only")
    assert load(START + "agents: {claude: {command: x}, other: codex}").agent == CommandSpec(name="claude", command="x")


def test_protect_takes_the_ways_to_name_a_path_in_the_workspace(load, tmp_path):
    (tmp_path / "tests").mkdir()
    goal = load(START + f"protect: [/tests, {tmp_path}/Makefile, '!tests/data', '*.lock']")
    assert goal.protect == ("/tests", "./Makefile", "!tests/data", "*.lock")


@pytest.mark.parametrize(
    ("typed", "name"),
    [
        ("strands.agent:SlidingWindowConversationManager", "sliding_window"),
        ("strands.agent:SummarizingConversationManager", "summarizing"),
        ("strands.agent:NullConversationManager", "none"),
        ("sliding-window", "sliding_window"),
        ("summarising", "summarizing"),
        ("mine.managers:NullConversationManager", "mine.managers:NullConversationManager"),
    ],
)
def test_names_of_managers(load, typed, name):
    assert load(f"goal: g\nagent:\n  conversation_manager: {typed}").agent.conversation_manager.type == name


def test_a_pasted_strands_block_keeps_only_what_our_manager_takes(load):
    goal = load("goal: g\nagent: {conversation_manager: {params: {window-size: 20, per_turn: true, reduce_to: 60%}}}")
    assert goal.agent.conversation_manager.params == {"window_size": 20, "reduce_to": 0.6}


@pytest.mark.parametrize(
    ("name", "manager"),
    [("sliding_window", SlidingWindowConversationManager), ("summarizing", SummarizingConversationManager)],
)
def test_params_are_those_of_the_managers(name, manager):
    defaults = {key: parameter.default for key, parameter in inspect.signature(manager).parameters.items()}
    defaults.pop("summarize", None)
    assert MANAGERS[name]().model_dump() == defaults


def test_find_agent(everything):
    assert everything.find_agent("researcher") == everything.agents["researcher"]
    assert everything.find_agent("gemini") == PresetSpec(preset="gemini")
    assert everything.find_agent("{command: true, timeout: 2m}") == CommandSpec(command="true", timeout=120)
    assert everything.find_agent("mcp: warehouse").mcp == ("warehouse",)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("reseacher", r"Did you mean `researcher`\? The choices are researcher, analyst, claude"),
        ("{mcp: [shop]}", r"agent.mcp\[0\]: there is no entry"),
        ("{command: a, command: b}", "on line 1 too"),
        ("{command: x", "not closed"),
        ("", "empty"),
    ],
)
def test_find_agent_refuses(everything, name, cause):
    with pytest.raises(SupervisorError, match=cause):
        everything.find_agent(name)


def test_variables_are_listed_and_left_as_written(everything):
    assert variables_of(everything) == {"A", "TOPIC", "HOOK", "TOKEN", "KEY", "BASE"}
    assert everything.agents["researcher"].api_key == "${KEY}"


def test_a_notify_commands_own_variables_are_not_asked_for(load):
    goal = load(START + "notify:\n- command: read -r e; to=me; for n in 1 2; do post ${e} ${to} ${n} ${URL}; done")
    assert variables_of(goal) == {"URL"}


def test_expand():
    assert expand("${A}:${B}:$${A}:$A:pa$$", {"A": r"\1${B}", "B": ""}) == r"\1${B}::${A}:$A:pa$$"
    with pytest.raises(SetupError, match="KEY is not set"):
        expand("${KEY}", {})
