"""The commands that steer a run: `runs tell`, `pause`, `cancel`, `restore` and `prune`."""

import time
from datetime import timedelta
from typing import TYPE_CHECKING, Annotated

import typer

from supervisor.cli.options import Json, RunName, naming, open_store
from supervisor.cli.output import print_json, say
from supervisor.clock import now
from supervisor.text import count, one_line

if TYPE_CHECKING:
    from supervisor.store.database import Store
    from supervisor.store.runs import Run

STOP_SECONDS = 20
LISTED_FILES = 20


def tell(name: RunName, text: Annotated[str, typer.Argument(help="The guidance.")]) -> None:
    """Give a run guidance, which its agent gets at its next step or iteration."""
    from supervisor.run import control
    from supervisor.store.runs import Status, find_run

    with open_store() as store:
        run = control.tell(store, find_run(store, name), text)
    if run.status in (Status.PAUSED, Status.INTERRUPTED, Status.ESCALATED):
        say(f"Run {run.id} is {run.status}. Its agent will be told after: supervisor runs resume {run.id}")
    else:
        say(f"The agent of run {run.id} will be told at its next step or iteration.")


def pause(name: RunName, as_json: Json = False) -> None:
    """Stop a run's agent now, and keep the run for `runs resume`."""
    from supervisor.run import control
    from supervisor.store.runs import find_run

    with open_store() as store:
        _report_when_stopped(store, control.pause(store, find_run(store, name)), as_json)


def cancel(name: RunName, as_json: Json = False) -> None:
    """End a run for good. Its workspace is left as it is."""
    from supervisor.run import control
    from supervisor.store.runs import find_run

    with open_store() as store:
        _report_when_stopped(store, control.cancel(store, find_run(store, name)), as_json)


def _report_when_stopped(store: "Store", run: "Run", as_json: bool) -> None:
    """So that the next command in a script finds the agent gone."""
    from supervisor.store.liveness import mark_orphans
    from supervisor.store.runs import find_run

    deadline = time.monotonic() + STOP_SECONDS
    while run.requested and time.monotonic() < deadline:
        time.sleep(0.05)
        mark_orphans(store)
        run = find_run(store, run.id)
    if as_json:
        print_json(run.to_dict())
    elif run.requested:
        say(f"Run {run.id} will be {run.requested} as soon as its process answers.")
    else:
        say(f"Run {run.id} is {run.status}.")


def restore(
    name: RunName,
    iteration: Annotated[
        str | None, typer.Option(metavar="N|best", help="As this iteration left it; 0 is the start.")
    ] = None,
    checkpoint: Annotated[str | None, typer.Option(help="As it was before an earlier restore.")] = None,
    as_json: Json = False,
) -> None:
    """Put the workspace back, after saving what is there. With no option, undo the tampering that stopped the run."""
    from supervisor.run import changes
    from supervisor.store.runs import find_run

    if iteration and checkpoint:
        raise typer.BadParameter("give --iteration or --checkpoint, not both")
    with open_store() as store:
        run = find_run(store, name)
        restored = changes.restore(store, run, iteration, checkpoint)
    if as_json:
        print_json(vars(restored))
    elif not restored.files and not restored.left:
        say(f"Nothing in {run.workspace} had to be put back to {restored.to}.")
    else:
        say(f"Put {count(len(restored.files), 'file')} in {run.workspace} back to {restored.to}.")
        for file in restored.files[:LISTED_FILES]:
            say(f"    {one_line(file)}")
        for file in restored.left:
            say(f"Left as it is, being too large or unreadable to save: {one_line(file)}")
        say(f"To undo that: supervisor runs restore {run.id} --checkpoint {restored.saved}")


def prune(
    older_than: Annotated[str, typer.Option(metavar="DURATION", help="Such as 30d.")],
    as_json: Json = False,
) -> None:
    """Remove the runs that ended longer ago than this, with their checkpoints and logs."""
    from supervisor.goal.units import parse_duration
    from supervisor.run import control

    with naming("--older-than"):
        age = timedelta(seconds=min(parse_duration(older_than), 10**10))
    with open_store() as store:
        removed = control.prune(store, now() - age)
    if as_json:
        print_json({"removed": removed})
    else:
        say(f"Removed {count(len(removed), 'run')}.")
