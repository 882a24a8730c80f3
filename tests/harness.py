"""Working a run inside the test's own process, where the clock and the agent can be scripted."""

from contextlib import nullcontext
from datetime import UTC, datetime, timedelta
from unittest.mock import patch

from supervisor import Supervisor
from supervisor.api.goals import read_goal
from supervisor.api.start import first_state, submit
from supervisor.model.clock import Clock
from supervisor.model.run import Status
from supervisor.process.environment import current_path
from supervisor.store.database import Store
from supervisor.store.escalations import open_escalation
from supervisor.store.records import read_attempts, read_messages
from supervisor.store.runs import get_run, unfinished_run
from tests.support import wait_for


class ScriptedClock(Clock):
    """Its time of day moves only when something sleeps, `speed` times as far as was asked."""

    def __init__(self, moment=None, speed=4):
        self.moment = moment or datetime.now(UTC).replace(microsecond=0)
        self.speed = speed

    def now(self):
        return self.moment

    def sleep(self, seconds):
        self.moment += timedelta(seconds=seconds * self.speed)


def work(project, clock=None, make_agent=None, *, stop=None, listener=None, **answer):
    """Start the project's goal.yaml, or go on with its run. `answer` takes the arguments of `Supervisor.resume`."""
    goal_file = project.workspace / "goal.yaml"
    scripted = patch("supervisor.agents.factory.open_agent", lambda spec, goal, env: make_agent(spec, goal))
    # What would be sent stays in the outbox, for the test to look at.
    unsent = patch("supervisor.reports.notifier.send_now")
    with Supervisor(clock=clock) as supervisor, scripted if make_agent else nullcontext(), unsent:
        run = unfinished_run(supervisor.store, str(goal_file))
        if run and (answer or run.status is Status.ESCALATED):
            return supervisor.resume(run.id, **answer, on_event=listener, stop=stop)
        return supervisor.start(goal_file, on_event=listener, stop=stop)


def attempts_of(run):
    with Store() as store:
        return [attempt.body for attempt in read_attempts(store, run.id)]


def messages_of(run, history=""):
    with Store() as store:
        return [stored.message for stored in read_messages(store, run.id, history=history)]


def escalation_of(run):
    with Store() as store:
        return open_escalation(store, run.id)


def detach(store, project, goal_file=None):
    """Queue the project's goal.yaml for a daemon."""
    goal_file = goal_file or project.workspace / "goal.yaml"
    return submit(store, first_state(read_goal(goal_file), goal_file, current_path(), store.host, detached=True))


def wait_until(store, run, status):
    return wait_for(lambda: (now := get_run(store, run.id)).status == status and now, f"run {run.id} to be {status}")
