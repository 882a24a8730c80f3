"""Working a run inside the test's own process, where the clock and the agent can be scripted."""

from datetime import UTC, datetime, timedelta

from supervisor.clock import Clock
from supervisor.run.answering import Answer, carry_on, resume
from supervisor.run.environment import current_path
from supervisor.run.loop import work_run
from supervisor.run.starting import holding, new_standing, read_goal, submit
from supervisor.run.work import Surroundings
from supervisor.store.database import Store
from supervisor.store.escalations import open_escalation
from supervisor.store.liveness import mark_orphans
from supervisor.store.records import read_attempts, read_messages
from supervisor.store.runs import Status, get_run, unfinished_run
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


def work(project, clock=None, make_agent=None, *, stop=lambda: None, listener=None, **answer):
    """Start the project's goal.yaml, or go on with its run. `answer` takes the fields of `Answer`."""
    goal_file = project.workspace / "goal.yaml"
    surroundings = Surroundings(stop, listener, clock=clock or Clock(), make_agent=make_agent)
    with Store() as store:
        mark_orphans(store)
        run = unfinished_run(store, str(goal_file))
        standing = None if run else new_standing(read_goal(goal_file), goal_file, current_path(), store.host)
        with holding(store, (run or standing.run).workspace, run and run.id) as lock:
            if standing:
                run = submit(store, standing)
            elif answer or run.status is Status.ESCALATED:
                run = resume(store, run, Answer(**answer), detach=False)
            else:
                run = carry_on(store, run, current_path(), detach=False)
            return work_run(store, run, lock, surroundings)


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
    return submit(store, new_standing(read_goal(goal_file), goal_file, current_path(), store.host, detached=True))


def wait_until(store, run, status):
    return wait_for(lambda: (now := get_run(store, run.id)).status == status and now, f"run {run.id} to be {status}")
