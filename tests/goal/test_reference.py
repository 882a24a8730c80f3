"""docs/goal-file.md and the JSON Schema say what the code does."""

import json
import re
from pathlib import Path

import pytest
from jsonschema import Draft202012Validator
from ruamel.yaml import YAML

from supervisor.cli.init import schema
from supervisor.goal import agents, branch, checks, document, managers, model, plan, schedule
from supervisor.goal.issues import IssuesSpec
from supervisor.goal.load import GoalError, parse_goal
from supervisor.goal.sandbox import SandboxSpec
from supervisor.goal.section import Section, Source
from supervisor.goal.template import goal_template
from tests.support import ROOT

PAGE = (ROOT / "docs/goal-file.md").read_text(encoding="utf-8")
SCHEMA = (ROOT / "docs/goal.schema.json").read_text(encoding="utf-8")
HEADINGS = {
    model.Goal: ["Top level"],
    model.Check: ["`check`"],
    checks.Score: ["`check.score`"],
    model.Breaker: ["`breaker`"],
    model.Guard: ["`breaker.guard`"],
    model.Briefing: ["`briefing`"],
    branch.BranchSpec: ["`branch`"],
    branch.DeliverCommand: ["`deliver`"],
    IssuesSpec: ["`issues`"],
    SandboxSpec: ["`sandbox`"],
    plan.PlanSpec: ["`plan`"],
    plan.TaskSpec: ["A task"],
    model.NotifyCommand: ["`notify`"],
    schedule.Schedule: ["Schedules"],
    agents.CommandSpec: ["A command"],
    agents.PresetSpec: ["A preset"],
    agents.AcpSpec: ["An ACP agent"],
    agents.BuiltinSpec: ["The built-in agent"],
    agents.Prices: ["`prices`"],
    agents.McpServer: ["`mcp_servers`"],
    managers.ManagerSpec: ["`conversation_manager`"],
    managers.SlidingWindowParams: ["Params of both managers", "Params of `sliding_window`"],
    managers.SummarizingParams: ["Params of both managers", "Params of `summarizing`"],
    managers.NoParams: [],
    managers.Context: ["`context`"],
    managers.Clearing: ["`context.clear_tool_results`"],
}
LEAST = {
    plan.PlanSpec: {"file": "PLAN.md"},
    plan.TaskSpec: {"goal": "g"},
    model.Goal: {"goal": "g", "agent": "claude"},
    model.Check: {"run": "x"},
    schedule.Schedule: {"every": "1h"},
    agents.CommandSpec: {"command": "x"},
    agents.PresetSpec: {"preset": "claude"},
    agents.AcpSpec: {"acp": "x"},
    agents.McpServer: {"command": "x"},
    managers.Clearing: {"trigger": 1},
}


def rows_under(heading):
    """Each key in the table under a heading, with its default."""
    text = re.search(rf"^#+ {re.escape(heading)}\n(.*?)(?=^#+ |\Z)", PAGE, re.MULTILINE | re.DOTALL)[1]
    return dict(re.findall(r"^\| `(\w+)` \| ([^|]*?) ?\|", text, re.MULTILINE))


def test_every_section_has_a_table():
    def below(section):
        return {each for child in section.__subclasses__() for each in {child} | below(child)}

    assert {section for section in below(Section) if not section.__name__.startswith("_")} == set(HEADINGS)


@pytest.mark.parametrize("section", HEADINGS)
def test_the_page_has_each_key_with_its_default(section, tmp_path):
    rows = {key: default for heading in HEADINGS[section] for key, default in rows_under(heading).items()}
    assert sorted(rows) == sorted(section.keys_to_type())
    for key, default in rows.items():
        if default.startswith("`"):
            least, source = LEAST.get(section, {}), Source(tmp_path)
            spelt_out = least | {key: document.parse(default.strip("`"), "the page").value}
            assert section.model_validate(spelt_out, context=source) == section.model_validate(least, context=source)


def test_the_page_states_the_limits():
    for limit in (document.MAX_SIZE, document.MAX_VALUES, document.MAX_DEPTH):
        assert f" {limit:,} " in PAGE


def test_the_published_schema_is_the_codes(capsys):
    schema()
    assert capsys.readouterr().out == SCHEMA, "run: supervisor schema > docs/goal.schema.json"


def verdicts(text):
    """Whether the schema accepts `text`, and whether we do."""
    by_schema = Draft202012Validator(json.loads(SCHEMA)).is_valid(YAML(typ="safe").load(text))
    try:
        return by_schema, bool(parse_goal(text, Path("goal.yaml")))
    except GoalError:
        return by_schema, False


def test_the_examples_load_and_fit_the_schema():
    examples = re.findall(r"```yaml\n(.*?)```", PAGE, re.DOTALL)
    assert examples
    for text in [*examples, goal_template("g", "./a.sh", "pytest -q")]:
        assert verdicts(text) == (True, True), text


@pytest.mark.parametrize(
    ("line", "is_right"),
    [
        ("check: true", True),
        ("check: {run: x, timeout: 1h30m}", True),
        ("breaker: {max-iterations: 200k, costBudget: $5, guard: true, idle: off, time_budget: null}", True),
        ("breaker:", True),
        ("schedule: '@daily'", True),
        ("state_file: false", True),
        ("protect: tests/**", True),
        ("fallback: {preset: codex, args: --oss, env: {A: 1}}", True),
        ("fallback: [{tools: shell, conversation_manager: none}]", True),
        ("agents: {a: {conversation_manager: {type: sliding_window, params: {windowSize: 9}}}}", True),
        ("agents: {a: {conversation_manager: {type: sliding_window, params: {size: 9}}}}", False),
        ("fallback: {acp: qwen --acp, session: resume}", True),
        ("fallback: {acp: qwen --acp, model: x}", False),
        ("chek: x", False),
        ("until: done", False),
        ("check: {run: x, timeout: 30}", False),
        ("breaker: {maxIterations: many}", False),
        ("fallback: [{preset: claude, command: x}]", False),
        ("fallback: [{tools: [shel]}]", False),
    ],
)
def test_the_schema_agrees_with_the_reader(line, is_right):
    assert verdicts(f"goal: g\nagent: claude\n{line}") == (is_right, is_right)
