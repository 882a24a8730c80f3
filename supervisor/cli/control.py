"""The commands that steer a run: `runs tell`, `pause`, `cancel`, `restore` and `prune`."""

from datetime import timedelta
from typing import Annotated

import typer

from supervisor.cli.options import Json, RunName, naming, open_supervisor
from supervisor.cli.output import print_json, say
from supervisor.run import STOPPED, Run
from supervisor.text import count, one_line

LISTED_FILES = 20


def tell(name: RunName, text: Annotated[str, typer.Argument(help="The guidance.")]) -> None:
    """Give a run guidance, which its agent gets at its next step or iteration."""
    with open_supervisor() as supervisor:
        run = supervisor.tell(name, text)
    if run.status in STOPPED:
        say(f"Run {run.id} is {run.status}. Its agent will be told after: supervisor runs resume {run.id}")
    else:
        say(f"The agent of run {run.id} will be told at its next step or iteration.")


def pause(name: RunName, as_json: Json = False) -> None:
    """Stop a run's agent now, and keep the run for `runs resume`."""
    with open_supervisor() as supervisor:
        _report_stop(supervisor.pause(name), as_json)


def cancel(name: RunName, as_json: Json = False) -> None:
    """End a run for good. Its workspace is left as it is, or its work is put on its branch."""
    with open_supervisor() as supervisor:
        _report_stop(supervisor.cancel(name), as_json)


def _report_stop(run: Run, as_json: bool) -> None:
    if as_json:
        print_json(run.to_dict())
    elif run.requested:
        say(f"Run {run.id} will be {run.requested} as soon as its process answers.")
    else:
        where = f" Its work is on the branch {run.branch}." if run.branch and run.status == "cancelled" else ""
        say(f"Run {run.id} is {run.status}.{where}")


def restore(
    name: RunName,
    iteration: Annotated[
        str | None, typer.Option(metavar="N|best", help="As this iteration left it; 0 is the start.")
    ] = None,
    checkpoint: Annotated[str | None, typer.Option(help="As it was before an earlier restore.")] = None,
    as_json: Json = False,
) -> None:
    """Put the workspace back, after saving what is there. With no option, undo the tampering that stopped the run."""
    if iteration and checkpoint:
        raise typer.BadParameter("give --iteration or --checkpoint, not both")
    with open_supervisor() as supervisor:
        run = supervisor.get(name)
        restored = supervisor.restore(run.id, iteration, checkpoint=checkpoint)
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

    with naming("--older-than"):
        age = timedelta(seconds=min(parse_duration(older_than), 10**10))
    with open_supervisor() as supervisor:
        removed = supervisor.prune(age)
    if as_json:
        print_json({"removed": removed})
    else:
        say(f"Removed {count(len(removed), 'run')}.")
