import subprocess
import sys

import pytest

from supervisor.agents.builtin.agent import check_setup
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


def test_the_check_and_a_run_with_a_given_model_import_no_model_library(project):
    project.goal(agent=LOCAL)
    program = f"""
import pathlib, sys, types
from supervisor.agents.builtin.agent import BuiltinAgent, check_setup
from supervisor.agents.builtin.model import Answer
from supervisor.conversation import Message
from supervisor.spend import Spend
from tests.harness import work

def make_agent(spec, goal):
    check_setup(spec, goal, {{}})
    model = types.SimpleNamespace(ask=lambda request, check: Answer(Message.assistant("DONE"), Spend(7)))
    return BuiltinAgent(spec, goal, model=model)

run = work(types.SimpleNamespace(workspace=pathlib.Path({str(project.workspace)!r})), make_agent=make_agent)
print(run.status, run.tokens_used, sorted({{"pydantic_ai", "genai_prices", "mcp"}} & set(sys.modules)))
"""
    done = subprocess.run([sys.executable, "-c", program], cwd=ROOT, capture_output=True, text=True)
    assert done.stdout == "succeeded 7 []\n", done.stderr
