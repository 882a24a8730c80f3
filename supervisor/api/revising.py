"""A new run on a succeeded run's work."""

from dataclasses import replace

from supervisor.api.branching import on_branch
from supervisor.api.control import guidance_from
from supervisor.api.doctor import require_workable
from supervisor.api.starting import queue_and_work, submit
from supervisor.engine import storage
from supervisor.engine.open_run import Worker
from supervisor.engine.state import RunState, with_branch, with_run
from supervisor.engine.storage import first_state
from supervisor.errors import ConflictError, SupervisorError
from supervisor.git.branches import fetch_branch, require_not_checked_out
from supervisor.git.command import Git
from supervisor.goal.branch import BranchSpec
from supervisor.model.run import Run, Status
from supervisor.process.environment import current_path, environment
from supervisor.store.database import Store

_EARLIER = "This revises work that is here already, and is to be kept. Its goal was:"


def revise(store: Store, run: Run, message: str, worker: Worker, *, detach: bool) -> Run:
    if run.status is not Status.SUCCEEDED:
        raise ConflictError(f"Run {run.id} is {run.status}. Only a run that has succeeded can be revised.")
    if run.parent_id:
        raise ConflictError(f"Run {run.id} is part of run {run.parent_id}, which has its work. Revise that one.")
    old = storage.load(store, run)
    if not (wanted := guidance_from(message, old.goal)):
        raise SupervisorError("Say what is to change.")
    # The check passes already, so only the agent can say when this is done.
    keys = {
        "goal": f"{wanted}\n\n{_EARLIER}\n\n{old.goal.goal}",
        "until": "agent",
        "schedule": None,
        "plan": None,
        "parallel": 1,
        "race": (),
        "tests": "editable" if "tests" in old.goal.unwritten else old.goal.tests or "editable",
    }
    first = first_state(old.goal.model_copy(update=keys), None, current_path(), store.host, detached=detach)
    require_workable(first.goal, environment(first.path))
    first = _on_its_branch(store, first, old) if run.commit else on_branch(store, first)
    return queue_and_work(store, first.run, lambda: submit(store, first), worker, detach=detach)


def _on_its_branch(store: Store, first: RunState, old: RunState) -> RunState:
    """With whatever a reviewer has pushed to it since."""
    assert old.branch
    git, name = Git.at(first.goal.workspace, environment(first.path)), old.branch.name
    require_not_checked_out(git, name)
    fetch_branch(git, old.branch)
    where = {"name": name, "start": git.tip(name) or old.run.commit}
    goal = first.goal.model_copy(update={"branch": (first.goal.branch or BranchSpec()).model_copy(update=where)})
    first = on_branch(store, replace(first, goal=goal), inherited=True)
    first = with_branch(first, remote=old.branch.remote, target=old.branch.target)
    return with_run(first, pull_request=old.run.pull_request)
