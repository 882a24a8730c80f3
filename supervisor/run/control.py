"""What a person can do to a run from outside. A working run is reached through the database alone."""

import shutil
from contextlib import suppress
from datetime import datetime

from supervisor.errors import SupervisorError
from supervisor.goal.model import Goal
from supervisor.home import run_folder
from supervisor.run import state_file
from supervisor.run.environment import masker_for
from supervisor.run.standing import Standing
from supervisor.store import transitions
from supervisor.store.database import Store
from supervisor.store.errors import ConflictError
from supervisor.store.escalations import open_escalation
from supervisor.store.runs import ENDED, Run, Status, find_run, holder_of
from supervisor.text import plain

WORDS_LIMIT = 20_000


def tell(store: Store, run: Run, words: str) -> Run:
    _require_unfinished(run)
    if not (said := words_of(words, Standing.load(store, run).goal)):
        raise SupervisorError(f'There is nothing to tell. Give the words: supervisor runs tell {run.id} "..."')
    return transitions.tell(store, run, said)


def words_of(words: str, goal: Goal) -> str:
    if len(words) > WORDS_LIMIT:
        raise SupervisorError(f"Guidance is at most {WORDS_LIMIT:,} characters. Put the rest in a file, and name it.")
    return plain(masker_for(goal)(words)).strip()


def pause(store: Store, run: Run) -> Run:
    if run.status is Status.ESCALATED:
        raise ConflictError(f"Run {run.id} has stopped already, and waits for you: supervisor inbox {run.id}")
    return _stop(store, run, Status.PAUSED)


def cancel(store: Store, run: Run) -> Run:
    return _stop(store, run, Status.CANCELLED)


def _stop(store: Store, run: Run, status: Status) -> Run:
    """A run that is being worked is only asked: its owner ends the agent, and then sets the status."""
    if run.status is status:
        return run
    _require_unfinished(run)
    try:
        if run.pid:
            return transitions.request(store, run, status)
        run = transitions.settle(store, run, status)
    except ConflictError:  # it was claimed, or let go, in between
        run = find_run(store, run.id)
        return pause(store, run) if status is Status.PAUSED else cancel(store, run)
    refresh_state_file(store, run)
    return run


def prune(store: Store, before: datetime) -> list[str]:
    """Remove the runs that ended before `before`, with their files, and give the space back."""
    removed = transitions.delete_ended(store, before)
    for run_id in removed:
        shutil.rmtree(run_folder(store.home, run_id), ignore_errors=True)
    if removed:
        store.compact()
    return removed


def refresh_state_file(store: Store, run: Run) -> None:
    """Unless the file is on another host, or has become another run's to write."""
    if run.host == store.host and not holder_of(store, run.workspace):
        with suppress(OSError):
            state_file.write(Standing.load(store, run), open_escalation(store, run.id))


def _require_unfinished(run: Run) -> None:
    if run.status in ENDED:
        raise ConflictError(f"Run {run.id} has ended ({run.status}).")
