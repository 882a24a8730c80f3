from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from ruamel.yaml import YAML

from supervisor.cli.init import init
from supervisor.errors import SupervisorError
from supervisor.goal.agents import BuiltinSpec, CommandSpec, PresetSpec
from supervisor.goal.load import load_goal, parse_goal
from supervisor.goal.template import goal_template

GOAL = Path("goal.yaml")


@pytest.fixture
def here(project, monkeypatch):
    """An empty project on a machine whose only programs are those in its bin/."""
    monkeypatch.chdir(project.workspace)
    monkeypatch.setenv("PATH", str(project.workspace / "bin"))
    return project


def test_it_finds_the_agent_and_the_check(here, capsys):
    here.write("bin/codex", "#!/bin/sh\n")
    here.write("spec/test_a.py", "")
    here.write("pytest.ini", "")
    init()
    goal = load_goal(GOAL)
    assert (goal.agent.label, goal.check.run, goal.until) == (
        "codex",
        "pytest -q --junitxml=.pytest_cache/junit.xml",
        "check",
    )
    assert (goal.breaker.time_budget, goal.breaker.cost_budget) == (8 * 3600, 25)
    assert "\nuntil:" not in GOAL.read_text()
    assert "on_tampering: revert" in GOAL.read_text()
    assert "supervisor start goal.yaml" in capsys.readouterr().out


def test_with_nothing_to_find_it_says_so_and_the_file_still_loads(here, capsys):
    init()
    assert (load_goal(GOAL).check, load_goal(GOAL).until) == (None, "agent")
    said = capsys.readouterr().out
    assert "no coding agent was found" in said
    assert "Write your goal" in said


def test_a_default_model_is_an_agent(here, monkeypatch):
    monkeypatch.setenv("SUPERVISOR_MODEL", "anthropic:x")
    init()
    assert load_goal(GOAL).agent == BuiltinSpec()


def test_its_commented_keys_can_be_switched_on(here):
    init()
    text = GOAL.read_text()
    for key in ("check: make", "protect:", "notify:"):
        text = text.replace(f"# {key}", key)
    goal = parse_goal(text, GOAL)
    assert (goal.check.run, goal.notify) == ("make test", ("ntfy://${NTFY_TOPIC}",))


@pytest.mark.parametrize(
    ("files", "check"),
    [
        ({"Makefile": "all:\ntest: all\n", "go.mod": ""}, "make test"),
        ({"Makefile": "test := 1\n", "go.mod": ""}, "go test -v ./..."),
        ({"Cargo.toml": ""}, "cargo test --no-fail-fast"),
        ({"package.json": '{"scripts": {"test": "vitest"}}', "pnpm-lock.yaml": ""}, "pnpm test"),
        ({"package.json": '{"scripts": {"test": "echo \\"Error: no test specified\\""}}'}, None),
        (
            {"pyproject.toml": "[tool.pytest.ini_options]", "uv.lock": ""},
            "uv run pytest -q --junitxml=.pytest_cache/junit.xml",
        ),
        ({"tests/test_a.py": "", ".venv/bin/pytest": ""}, ".venv/bin/pytest -q --junitxml=.pytest_cache/junit.xml"),
        ({"pyproject.toml": "[project]"}, None),
    ],
)
def test_checks(here, files, check):
    for name, text in files.items():
        here.write(name, text)
    init()
    assert getattr(load_goal(GOAL).check, "run", None) == check


@pytest.mark.parametrize(
    ("typed", "spec"),
    [
        ("gemini", PresetSpec(preset="gemini")),
        ("anthropic:x", BuiltinSpec(model="anthropic:x")),
        ("./a.sh --to: '#1'", CommandSpec(command="./a.sh --to: '#1'")),
        ("{preset: claude, session: resume}", PresetSpec(preset="claude", session="resume")),
    ],
)
def test_options_come_before_what_it_finds(here, typed, spec):
    here.write("go.mod", "")
    init(goal="Fix: issue #42", agent=typed, check="none")
    goal = load_goal(GOAL)
    assert (goal.goal, goal.agent, goal.check) == ("Fix: issue #42", spec, None)


@pytest.mark.parametrize(
    ("agent", "cause"), [("claud", "Did you mean `claude`"), ("{comand: x}", "Nothing was written")]
)
def test_a_faulty_option_writes_nothing(here, agent, cause):
    with pytest.raises(SupervisorError, match=cause):
        init(agent=agent)
    assert not GOAL.exists()


def test_only_force_overwrites(here):
    GOAL.write_text("mine")
    with pytest.raises(SupervisorError, match="--force"):
        init()
    assert GOAL.read_text() == "mine"
    init(goal="new", force=True)
    assert load_goal(GOAL).goal == "new"


@settings(max_examples=60)
@given(st.text(" :#'\"\\\n\t{}[]*!|&-.~a1é🙂\x1b\x85\u2028\U000e0001“”", min_size=1, max_size=8).filter(str.strip))
def test_any_text_comes_back_as_it_was_given(text):
    written = goal_template(text, "claude", text)
    goal = parse_goal(written, GOAL)
    assert goal.goal == goal.check.run == text.strip()


def test_other_yaml_readers_see_text_too():
    assert YAML(typ="safe").load(goal_template("1.10", "claude", "true"))["check"] == "true"
