"""What is settled before any server is reached."""

import logging
import os

import pytest

from supervisor.pool.temporal import Temporal, forget_credentials, log_to
from supervisor.process.masking import Masker
from supervisor.reports.log import make_logger
from tests.branches.conftest import repo  # noqa: F401


@pytest.mark.parametrize(
    ("keys", "remedy"),
    [
        ({"branch": None}, "Add `branch: true`, or a `plan`"),
        ({"branch": {"copy": [".env"]}}, "Have `setup` make the files"),
        ({"pool": "two words"}, "such as builders"),
        ({}, "Set $SUPERVISOR_DATABASE_URL"),
    ],
)
def test_a_goal_that_no_pool_could_work_is_refused(repo, keys, remedy):  # noqa: F811
    repo.on_branch(**{"pool": "builders"} | keys)

    assert remedy in " ".join(repo.run("start", exits=1).stderr.split())
    assert repo.look("runs") == []


def test_tls_and_the_key_are_the_sdks_own_settings_and_no_agent_inherits_the_key(monkeypatch):
    monkeypatch.setenv("SUPERVISOR_TEMPORAL_ADDRESS", "127.0.0.1:7233")
    monkeypatch.setenv("TEMPORAL_API_KEY", "a-dummy-key")
    monkeypatch.setenv("TEMPORAL_NAMESPACE", "builds")
    monkeypatch.setenv("TEMPORAL_TLS_SERVER_NAME", "temporal.test")

    config = Temporal.from_environment().config
    forget_credentials()

    assert (config["api_key"], config["namespace"], config["tls"].domain) == ("a-dummy-key", "builds", "temporal.test")
    assert "TEMPORAL_API_KEY" not in os.environ


def test_a_warning_of_the_sdk_is_one_event_of_our_log(monkeypatch):
    monkeypatch.setattr(logging.getLogger("temporalio"), "handlers", [])
    events = []
    log_to(make_logger(Masker.for_environment({}), events.append))

    logging.getLogger("temporalio.activity").warning("Completing activity as failed", exc_info=TimeoutError("late"))

    assert [event["reason"] for event in events] == ["Completing activity as failed: TimeoutError('late')"]
