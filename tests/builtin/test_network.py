"""Reaching a model by the address, the key and the proxy of the agent's own variables."""

import asyncio
import socket

import httpx2
import pytest

from supervisor.agents.builtin.endpoint import endpoint_of
from supervisor.agents.builtin.network import Transport, proxy_for
from supervisor.goal.agents import BuiltinSpec
from supervisor.model.run import Status
from tests.builtin.scripted import DONE, run_script
from tests.harness import escalation_of, work
from tests.model_server import FORMATS, ModelServer
from tests.support import free_port, listening, needs_program


@pytest.mark.parametrize("wire", FORMATS)
def test_a_proxy_in_the_agents_env_is_used(project, wire):
    port = free_port()
    settings = project.write("../proxy.conf", f"Listen 127.0.0.1\nPort {port}\nTimeout 60\nLogLevel Critical\n")
    with listening([needs_program("tinyproxy"), "-d", "-c", settings], port):
        run, model = run_script(project, [DONE], wire, agent={"env": {"HTTP_PROXY": f"http://127.0.0.1:{port}"}})

    assert run.status is Status.SUCCEEDED
    assert "tinyproxy" in model.requests[0].headers["via"]


@pytest.mark.parametrize(
    ("url", "env", "proxy"),
    [
        ("https://a.test", {"HTTP_PROXY": "http://p"}, None),
        ("https://a.test", {"https_proxy": "p:3128", "HTTPS_PROXY": "http://q"}, "http://p:3128"),
        ("http://a.test", {"ALL_PROXY": "http://p", "NO_PROXY": "b.test"}, "http://p"),
        ("http://x.a.test", {"ALL_PROXY": "http://p", "NO_PROXY": "b.test, .a.test"}, None),
        ("http://localhost:81", {"HTTP_PROXY": "http://p", "no_proxy": "localhost:81"}, None),
        ("http://a.test", {"HTTP_PROXY": "http://p", "NO_PROXY": "*"}, None),
    ],
)
def test_the_proxy_variables_mean_what_they_usually_do(url, env, proxy):
    assert proxy_for(httpx2.URL(url), env) == proxy


@pytest.mark.parametrize("provider", ["azure", "litellm", "deepseek"])
def test_base_url_is_taken_whatever_the_provider_calls_it(project, provider):
    agent = {"model": f"{provider}:scripted", "api_key": "dummy-key", "env": {"OPENAI_API_VERSION": "2024-10-21"}}
    run, model = run_script(project, [DONE], agent=agent)

    assert run.status is Status.SUCCEEDED
    assert any("dummy-key" in value for value in model.requests[0].headers.values())


def test_azures_variables_are_read_from_the_agents_env(project):
    with ModelServer([DONE]) as model:
        env = {"AZURE_OPENAI_ENDPOINT": model.url, "AZURE_OPENAI_API_KEY": "dummy", "OPENAI_API_VERSION": "2024-10-21"}
        project.goal(agent={"model": "azure:scripted", "env": env})
        assert work(project).status is Status.SUCCEEDED
    assert model.requests[0].headers["api-key"] == "dummy"


@pytest.mark.parametrize(
    ("model", "variable"),
    [("google:any", "GOOGLE_GEMINI_BASE_URL"), ("bedrock:any", "AWS_ENDPOINT_URL_BEDROCK_RUNTIME")],
)
def test_a_providers_own_variable_gives_its_address(model, variable):
    assert endpoint_of(BuiltinSpec(model=model), {variable: "http://gateway.test"}).base_url == "http://gateway.test"


def test_anthropics_bearer_token_in_the_agents_env_comes_before_the_shells_key(project, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "the-shells-key")
    agent = {"api_key": None, "env": {"ANTHROPIC_AUTH_TOKEN": "the-gateways-token"}}
    _, model = run_script(project, [DONE], "anthropic", agent=agent)
    headers = model.requests[0].headers
    assert (headers["authorization"], headers.get("x-api-key")) == ("Bearer the-gateways-token", None)


def test_the_openai_project_that_pays_is_read_from_the_agents_env(project):
    _, model = run_script(project, [DONE], agent={"env": {"OPENAI_PROJECT_ID": "billing"}})
    assert model.requests[0].headers["openai-project"] == "billing"


@pytest.mark.parametrize(("variable", "value"), [("SSL_CERT_FILE", "missing.pem"), ("HTTP_PROXY", "ftp://127.0.0.1")])
def test_a_connection_that_can_never_be_made_is_not_waited_for(project, variable, value):
    run, _ = run_script(project, [DONE], agent={"env": {variable: value}})

    assert (run.trigger, run.iterations) == ("environment", 0)
    assert variable in escalation_of(run).reason


def test_a_connection_is_kept_alive():
    async def option(url):
        async with httpx2.AsyncClient(transport=Transport({})) as http, http.stream("GET", url) as response:
            connection = response.extensions["network_stream"].get_extra_info("socket")
            return connection.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)

    with ModelServer([]) as server:
        assert asyncio.run(option(server.url))
