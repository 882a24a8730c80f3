import subprocess
import sys

import pytest

from supervisor.agents.builtin.agent import check_setup
from supervisor.api.preflight import start_findings
from supervisor.errors import SupervisorError
from supervisor.goal.load import load_goal
from tests.support import ROOT

LOCAL = {"model": "openai-chat:my-own", "base_url": "http://127.0.0.1:8000/v1"}


def check(project, env=None, **keys):
    goal = load_goal(project.goal(**keys))
    check_setup(goal.agent, goal, env or {})


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"agent": {"model": "default"}}, "SUPERVISOR_MODEL"),
        ({"agent": {"model": "gpt-4o"}}, "provider:name"),
        ({"agent": {"model": "llama3:8b"}}, "provider:name"),
        ({"agent": {"model": "anthropic:any"}}, "ANTHROPIC_API_KEY"),
        ({"agent": {"model": "deepseek:any"}}, "DEEPSEEK_API_KEY"),
        ({"agent": LOCAL | {"api_key": "${MY_KEY}"}}, "MY_KEY is not set"),
        ({"agent": LOCAL | {"api_key": "clé"}}, "not ASCII"),
        ({"agent": LOCAL, "breaker": {"cost_budget": 5}}, "prices"),
        ({"agent": LOCAL | {"conversation_manager": "no.such:Manager"}}, "No module named"),
        ({"agent": LOCAL | {"conversation_manager": "json:JSONDecoder"}}, "subclass"),
        ({"agent": LOCAL | {"mcp": ["db"]}, "mcp_servers": {"db": {"command": "no-such-server"}}}, "no-such-server"),
        ({"agent": "a", "agents": {"a": LOCAL | {"delegates": ["b"]}, "b": {"model": "openai:any"}}}, "OPENAI_API_KEY"),
    ],
)
def test_what_is_missing_is_named_before_anything_is_paid(project, keys, words):
    with pytest.raises(SupervisorError, match=words):
        check(project, **keys)


def test_a_cost_budget_needs_published_or_given_prices(project):
    check(project, agent=LOCAL | {"prices": {"input": 0, "output": 0}}, breaker={"cost_budget": 5})
    env = {"SUPERVISOR_MODEL": "openai:gpt-4o", "OPENAI_API_KEY": "dummy"}
    check(project, env, agent={"model": "default"}, breaker={"cost_budget": 5})


@pytest.mark.parametrize(
    ("keys", "subjects"),
    [
        ({"agent": LOCAL}, ["context window"]),
        ({"agent": LOCAL | {"timeout": None}}, ["spend", "context window"]),
        ({"agent": LOCAL | {"context_window": "8k"}, "breaker": {"token_budget": "1M"}}, []),
        ({"agent": LOCAL | {"model": "openai:gpt-4o", "timeout": "1h"}}, []),
        ({"agent": {"command": "true"}}, []),
        ({"agent": {"command": "true"}, "fallback": [LOCAL | {"timeout": None}]}, ["spend", "context window"]),
    ],
)
def test_an_unbounded_spend_and_a_guessed_window_are_warned_of(project, keys, subjects):
    goal = load_goal(project.goal(**keys))
    assert [finding.subject for finding in start_findings(goal, detach=False)] == subjects


def test_start_and_doctor_name_the_keys_to_set(project):
    project.goal(agent=LOCAL | {"timeout": None})
    for command in (["start", "--dry-run"], ["doctor", "goal.yaml"]):
        done = project.run(*command)
        assert "`context_window`" in done.stdout + done.stderr
        assert "cost_budget" in done.stdout + done.stderr


def test_the_check_imports_no_model_library(project):
    program = f"""
import pathlib, sys
from supervisor.agents.builtin.agent import check_setup
from supervisor.goal.load import load_goal

goal = load_goal(pathlib.Path({str(project.goal(agent=LOCAL))!r}))
check_setup(goal.agent, goal, {{}})
print(sorted({{"pydantic_ai", "genai_prices", "mcp"}} & set(sys.modules)))
"""
    done = subprocess.run([sys.executable, "-c", program], cwd=ROOT, capture_output=True, text=True)
    assert done.stdout == "[]\n", done.stderr
