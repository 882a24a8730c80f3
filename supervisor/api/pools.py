"""All that differs for a pool's run: handing it over, and reaching it from any machine. Other runs pass through."""

import os
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace

from supervisor.engine import answers, at_rest, storage
from supervisor.engine.driver import Transition
from supervisor.engine.open_run import Worker
from supervisor.engine.places import place_of
from supervisor.engine.replicating import placed_here, pool_remote, publish, replica_of
from supervisor.engine.secrets import masker_of
from supervisor.engine.state import Rebasing, RunState, with_branch
from supervisor.errors import BusyError, DamagedStateError, SupervisorError, UnavailableError
from supervisor.git.branches import BranchError
from supervisor.git.command import Git
from supervisor.git.leaks import Gate
from supervisor.git.remote import Remote, RemoteError, shared_address
from supervisor.git.replica import clone_of, forget, give, refs_of
from supervisor.goal.model import Goal
from supervisor.model.home import run_folder
from supervisor.model.run import FOR_THE_DAEMON, UNFINISHED, Run
from supervisor.model.task import Plan
from supervisor.process.environment import current_path, environment
from supervisor.reports.log_reading import Event
from supervisor.store.daemons import pool_hosts
from supervisor.store.database import Store, patiently
from supervisor.store.liveness import holding
from supervisor.store.records import read_lines
from supervisor.store.runs import find_run, get_run, latest_run

POLL_SECONDS = 0.25
_LAST_LINES_SECONDS = 1
"""A host stores a run's last lines just after its status."""


def require_shared_database(store: Store) -> None:
    if store.backend.engine.name != "postgresql":
        raise SupervisorError(
            "A pool's hosts share a PostgreSQL database. "
            "Set $SUPERVISOR_DATABASE_URL to postgresql://USER:PASSWORD@HOST/NAME, here and on each host."
        )


def require_pool(store: Store, goal: Goal) -> None:
    """The submitter needs no Temporal. But with no sign of one, here or on any host, the run would wait for ever."""
    if not goal.pool:
        return
    require_shared_database(store)
    if not (os.environ.get("SUPERVISOR_TEMPORAL_ADDRESS") or pool_hosts(store, goal.pool)):
        others = ", ".join(sorted({host.pool for host in pool_hosts(store)}))
        raise SupervisorError(
            f"No host has joined the pool `{goal.pool}`. On each, set $SUPERVISOR_TEMPORAL_ADDRESS to Temporal's "
            f"HOST:PORT and run: supervisor daemon --pool {goal.pool}" + (others and f"\nThere are hosts in: {others}")
        )


def hand_over(store: Store, first: RunState) -> RunState:
    """Push what a new run starts from. It comes before the run is stored, so a host never looks for it in vain."""
    branch, pool = first.branch, first.goal.pool
    if not (branch and pool):
        return first
    require_pool(store, first.goal)
    remote = _own_remote(first)
    is_taken = not branch.inherited and remote.look_up(f"refs/heads/{branch.name}")
    if is_taken or latest_run(store, UNFINISHED, pool=pool, project=first.run.project, branch=branch.name):
        raise BranchError(f"The remote or another run has the branch `{branch.name}`. Give `branch` another name.")
    gate = Gate(remote.git, masker_of(first))
    leaks = gate.not_yet_pushed(branch.base, f"refs/remotes/{remote.name}/{branch.name}")
    gate.require_none(leaks, "A pool's run begins by pushing your commits. If that is no secret, push them yourself.")
    merging = [first.stage.onto, first.stage.carried or ""] if isinstance(first.stage, Rebasing) else []
    give(remote, first.run.id, [branch.base, *merging], first.plan.blob if first.plan else None)
    return with_branch(first, url=shared_address(remote.git, remote.name))


def as_submitted(state: RunState) -> RunState:
    """With the submitter's repository and PATH in place of the host's."""
    if not state.run.pool:
        return state
    git = Git.at(state.run.project, environment(current_path()))
    return replace(with_branch(state, repository=git("rev-parse", "--show-toplevel")), path=current_path())


def as_here(store: Store, state: RunState) -> RunState:
    return placed_here(store, state) if state.run.pool else state


def hand_over_plan(submitted: RunState, plan: Plan | None) -> None:
    """The plan's file, as it has been read again."""
    if submitted.run.pool and submitted.branch and plan and plan.blob:
        give(_own_remote(submitted), submitted.run.id, [submitted.branch.base], plan.blob)


def _own_remote(state: RunState) -> Remote:
    assert state.branch
    return Remote(Git.at(state.branch.repository, environment(state.path)), state.branch.remote or "origin")


def queue_and_follow(store: Store, run: Run, queue: Callable[[], Run], worker: Worker) -> Run:
    """Pass the run's log on until it comes to rest. A signal ends only the following: the pool goes on."""
    seen = max(read_lines(store, run.id, last=1), default=0)
    queue()
    for event in stored_log(store, run.id, after=seen, follow=lambda: not worker.signalled()):
        if worker.listener:
            worker.listener(event)
    return find_run(store, run.id)


def stored_log(store: Store, run_id: str, *, after: int = 0, follow: Callable[[], bool]) -> Iterator[Event]:
    """The lines so far, and then new ones for as long as the run is live and `follow()` holds."""
    quiet_since = time.monotonic()
    while True:
        lines = patiently(lambda: read_lines(store, run_id, after=after), lambda: not follow())  # noqa: B023
        yield from lines.values()
        after = max(lines, default=after)
        with suppress(UnavailableError):
            if find_run(store, run_id).status in FOR_THE_DAEMON:
                quiet_since = time.monotonic()
            elif time.monotonic() > quiet_since + _LAST_LINES_SECONDS:
                return
        if not follow():
            return
        time.sleep(POLL_SECONDS)


def fetch_trees(store: Store, state: RunState, *wanted: str) -> RunState:
    """The state of a run whose files are on another host, with its trees here. They are fetched unless they are."""
    remote = pool_remote(store, state)
    if not all(remote.git.ask("cat-file", "-e", tree) is not None for tree in wanted):
        replica_of(store, state.run.id, remote).fetch()
    return placed_here(store, state)


Recorder = Callable[[Callable[[RunState], Transition], str], None]
"""Stores a transition that is made from the run's latest state, with guidance for its agent."""


@contextmanager
def borrowed(store: Store, run: Run) -> Iterator[tuple[RunState, Recorder]]:
    """A pool's run that is at rest, with its files in a worktree on this machine, and the way to record a change."""
    if run.status in FOR_THE_DAEMON:
        raise BusyError(f"Run {run.id} is with its pool, which may be changing its files.", run)
    stored = storage.load(store, run)
    state, is_its_host = placed_here(store, stored), run.host == store.host

    def record(decide: Callable[[RunState], Transition], guidance: str) -> None:
        nonlocal stored
        if not is_its_host:  # whose worktree is now out of date
            stored = at_rest.apply(
                store, stored, answers.placed, run.worked_by, run.workspace, stored.branch, stored.path
            )
        here = decide(replace(placed_here(store, stored), branch=state.branch)).state
        publish(replica, here)
        stored = at_rest.commit(
            store, stored, Transition(replace(here, run=stored.run, branch=stored.branch, path=stored.path)), guidance
        )

    with holding(store, state.run.workspace) as lock:
        replica, worktree = (
            replica_of(store, run.id, pool_remote(store, state, lock)),
            place_of(store.home, state).worktree,
        )
        assert worktree
        replica.fetch()
        try:
            if not is_its_host:
                files = replica.unpack(worktree.branch.base)
                worktree.make(worktree.branch.base)
                worktree.put_files(files or state.trees.left or state.trees.latest or worktree.branch.base)
            yield state, record
        finally:
            if not is_its_host:
                worktree.remove()


def remove_from_remote(store: Store, family: Sequence[Run]) -> bool:
    """The refs of a run that is being pruned, and of its children. False if the remote cannot be used now."""
    with suppress(DamagedStateError):
        try:
            if family[-1].pool:
                pool_remote(store, storage.load(store, family[-1])).delete(*(f"{refs_of(run.id)}/*" for run in family))
        except RemoteError:
            return False
    return True


def forget_pruned(store: Store) -> None:
    """Remove this machine's copies of the pools' runs that have been pruned elsewhere."""
    for records in run_folder(store.home, "").glob("*"):
        if (clone := clone_of(records)) and not get_run(store, records.name):
            forget(Git.at(clone, os.environ), records.name)
            shutil.rmtree(records, ignore_errors=True)
