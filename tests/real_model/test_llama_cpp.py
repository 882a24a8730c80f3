"""Against a real llama.cpp server. Its model is too small to judge an agent by: this tests the wire and the counts."""

import socket
import subprocess
from contextlib import suppress
from pathlib import Path
from urllib.request import urlopen

import pytest

from tests.builtin.scripted import GOAL, answered_by, stored_view_of
from tests.harness import escalation_of, messages_of, work
from tests.model_server import shell
from tests.support import ROOT, wait_for

pytestmark = pytest.mark.real_model

CACHE = ROOT / ".cache/real-model"
WINDOW = 2048


@pytest.fixture(scope="module")
def agent(tmp_path_factory):
    assert (CACHE / "model.gguf").exists(), "run tests/real_model/set_up.sh first"
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    options = f"--host 127.0.0.1 --port {port} -c {WINDOW} -np 1 -t 1 --poll 0 --temp 0 --jinja --offline".split()
    files = ["-m", CACHE / "model.gguf", "--chat-template-file", Path(__file__).with_name("chat.jinja")]
    log = tmp_path_factory.mktemp("llama") / "server.log"
    with log.open("w") as output:
        server = subprocess.Popen(
            [CACHE / "llama/bin/llama-server", *files, *options],
            env={"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"},
            stdout=output,
            stderr=output,
        )

    def ready():
        assert server.poll() is None, log.read_text()
        with suppress(OSError), urlopen(f"http://127.0.0.1:{port}/health"):
            return True
        return False

    try:
        wait_for(ready, "llama.cpp")
        yield {
            "model": "openai-chat:smol",
            "base_url": f"http://127.0.0.1:{port}/v1",
            "max_tokens": 60,
            "tools": ["shell"],
        }
    finally:
        server.kill()
        server.wait()


def with_a_history_of(steps):
    """Scripted steps, for the real model to inherit: they overflow its window, and show it how a call looks."""
    replies = iter([*([shell(f"seq {n}00 {n}59")] for n in range(1, steps + 1)), "BLOCKED: go on?"])
    return answered_by(lambda _: next(replies))


def test_a_real_overflow_is_survived(project, agent):
    project.goal(agent=agent, breaker={"max_iterations": 2, "token_budget": 8000}, state_file=None)
    inherited = work(project, make_agent=with_a_history_of(15)).last_seq
    events = []

    run = work(project, listener=events.append, message="Run the next command.")

    replies = [message for message in messages_of(run)[inherited:] if message.role == "assistant"]
    overflows = [event["reason"] for event in events if event["event"] == "overflow"]
    print(overflows, run.trigger, [(reply.context_tokens, reply.text, reply.calls) for reply in replies], sep="\n")
    assert run.trigger not in ("context-overflow", "environment"), escalation_of(run).reason
    assert len(overflows) == 1
    assert replies
    assert all(reply.context_tokens <= WINDOW for reply in replies)
    assert (run.tokens_used, run.estimated) == (sum(reply.context_tokens for reply in replies), False)
    view = stored_view_of(run)
    assert view.context_window == WINDOW
    assert GOAL in view.messages[0].text


def test_a_goal_that_cannot_fit_escalates_with_the_sizes(project, agent):
    project.goal(agent=agent, goal="Count these: " + " ".join(map(str, range(1000))))
    run = work(project)

    assert (run.trigger, run.iterations, run.tokens_used) == ("context-overflow", 0, 0)
    assert f"takes {WINDOW:,}" in escalation_of(run).reason
