"""The commands that act on a run and call no agent: `runs tell`, `pause`, `cancel`, `restore` and `merge`."""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from supervisor.cli.options import Json, RunName, open_supervisor
from supervisor.cli.output import print_json, say, warn
from supervisor.errors import SupervisorError
from supervisor.model.run import STOPPED, Run
from supervisor.model.text import count, one_line
from supervisor.reports.totals import where_work_is

if TYPE_CHECKING:
    from supervisor.api.changes import Restored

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
        run = supervisor.get(name)
        _confirm_if_elsewhere(name, run, lambda: f"This would end run {run.id}, in {run.project}, for good.")
        _report_stop(supervisor.cancel(run.id), as_json)


def _report_stop(run: Run, as_json: bool) -> None:
    if as_json:
        print_json(run.to_dict())
    elif run.requested:
        say(f"Run {run.id} will be {run.requested} as soon as its process answers.")
    else:
        where = f" {where_work_is(run)}" if run.branch and run.status == "cancelled" else ""
        say(f"Run {run.id} is {run.status}.{where}")


def restore(
    name: RunName,
    iteration: Annotated[
        str | None, typer.Option(metavar="N|best", help="As this iteration left it; 0 is the start.")
    ] = None,
    checkpoint: Annotated[str | None, typer.Option(help="As it was before an earlier restore.")] = None,
    everything: Annotated[bool, typer.Option("--all", help="Undo other people's changes too.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only list what would change.")] = False,
    as_json: Json = False,
) -> None:
    """Undo a run's changes, after saving what is there. With no option, undo the tampering that stopped it."""
    if iteration and checkpoint:
        raise typer.BadParameter("give --iteration or --checkpoint, not both")
    with open_supervisor() as supervisor:
        run = supervisor.get(name)
        go_back = partial(supervisor.restore, run.id, iteration, checkpoint=checkpoint, everything=everything)
        if not dry_run:
            _confirm_if_elsewhere(name, run, lambda: _in_words(run, go_back(dry_run=True), dry_run=True))
        restored = go_back(dry_run=dry_run, on_saved=partial(_show_undo, run, warn if as_json else say))
    print_json(vars(restored)) if as_json else say(_in_words(run, restored, dry_run=dry_run))
    if restored.left and not dry_run:
        raise SystemExit(1)


def _show_undo(run: Run, show: Callable[[str], None], restored: "Restored") -> None:
    if restored.files:
        show(f"To undo this: supervisor runs restore {run.id} --checkpoint {restored.saved}")


def _in_words(run: Run, restored: "Restored", *, dry_run: bool) -> str:
    removed, most = set(restored.removed), None if dry_run else LISTED_FILES
    verb = "Would put" if dry_run else "Put"
    groups = {
        f"{verb} {count(len(restored.files), 'file')} in {run.workspace} back to {restored.to}.": [
            f"{file} (removed)" if file in removed else file for file in restored.files
        ],
        "These stay, as they are not known to be the run's. --all puts them back too:": restored.kept,
        "These cannot be put back, being too large or unreadable to save, or blocked by another file:": restored.left,
    }
    lines = [] if restored.files else [f"Nothing in {run.workspace} had to be put back to {restored.to}."]
    for heading, files in groups.items():
        shown = [f"    {one_line(file)}" for file in files[:most]]
        more = [f"    and {len(files) - len(shown):,} more"] if len(files) > len(shown) else []
        lines += [heading, *shown, *more] if files else []
    return "\n".join(lines)


def merge(name: RunName, as_json: Json = False) -> None:
    """Merge a run's branch into the one that your checkout is on, or refuse and change nothing."""
    with open_supervisor() as supervisor:
        run = supervisor.get(name)
        _confirm_if_elsewhere(name, run, lambda: f"This would merge the work of run {run.id} into {run.project}.")
        merged = supervisor.merge(run.id)
    if as_json:
        print_json(vars(merged))
    elif merged.changed:
        say(f"Merged {merged.branch} into {merged.into}, which is now at {merged.commit[:12]}.")
    else:
        say(f"{merged.into} has the work of {merged.branch} already.")


def _confirm_if_elsewhere(name: str, run: Run, what_happens: Callable[[], str]) -> None:
    """On a terminal, ask before `last` changes another project than the one it was typed in."""
    if name != "last" or not sys.stdin.isatty():
        return
    if not any(Path.cwd().is_relative_to(Path(folder).resolve()) for folder in (run.workspace, run.project)):
        warn(what_happens())
        if not typer.confirm("The last run is another project's. Go on?", err=True):
            raise SupervisorError("Nothing was changed.")
