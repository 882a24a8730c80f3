"""The commands that act on a run and call no agent: `runs tell`, `pause`, `cancel`, `restore`, `drop` and `merge`."""

import sys
from typing import TYPE_CHECKING, Annotated

import typer

from supervisor.cli.options import Json, LogFormat, RunName, TaskId, open_supervisor
from supervisor.cli.output import log_printer, print_json, say, warn
from supervisor.model.run import STOPPED, Run
from supervisor.model.text import count, one_line
from supervisor.reports.totals import where_work_is

if TYPE_CHECKING:
    from supervisor.api import Supervisor
    from supervisor.api.restoring import Restored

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
        _report_stop(supervisor, supervisor.pause(name), as_json)


def cancel(name: RunName, task: TaskId = None, as_json: Json = False) -> None:
    """End a run for good. Its workspace is left as it is, or its work is put on its branch."""
    with open_supervisor() as supervisor:
        _report_stop(supervisor, supervisor.cancel(name, task=task), as_json)


def _report_stop(supervisor: "Supervisor", run: Run, as_json: bool) -> None:
    if as_json:
        print_json(run.to_dict())
    elif run.status == "succeeded":
        say(f"Run {run.id} has succeeded, and is followed no more.")
    elif not run.requested:
        where = f" {where_work_is(run)}" if run.branch and run.status == "cancelled" else ""
        say(f"Run {run.id} is {run.status}.{where}")
    for warning in supervisor.warnings(run):
        warn(warning) if as_json else say(warning)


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

    def show_undo(restored: "Restored") -> None:
        if restored.files:
            (warn if as_json else say)(f"To undo this: supervisor runs restore {run.id} --checkpoint {restored.saved}")

    with open_supervisor() as supervisor:
        run = supervisor.get(name)
        restored = supervisor.restore(
            name, iteration, checkpoint=checkpoint, everything=everything, dry_run=dry_run, on_saved=show_undo
        )
    print_json(vars(restored)) if as_json else say(_in_words(run, restored, dry_run=dry_run))
    if restored.left and not dry_run:
        raise SystemExit(1)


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


def drop(
    name: RunName, task: Annotated[str, typer.Argument(help="Its id in the plan.")], as_json: Json = False
) -> None:
    """Take a task out of a plan and off its branch, with those that come after it. Their work is kept."""
    with open_supervisor() as supervisor:
        dropped = supervisor.drop(name, task, on_event=log_printer(LogFormat.TEXT, sys.stderr))
        plan = supervisor.get(name)
    go_on = [f"To go on with the plan: supervisor runs resume {plan.id}"] if plan.status == "paused" else []
    print_json(vars(dropped)) if as_json else say("\n".join([*dropped.in_words(), *go_on]))


def merge(name: RunName, as_json: Json = False) -> None:
    """Merge a run's work into the branch that your checkout is on, or refuse and change nothing."""
    with open_supervisor() as supervisor:
        merged = supervisor.merge(name)
    if as_json:
        print_json(vars(merged))
    elif merged.changed:
        done = f"Merged {merged.branch} into {merged.into}, which is now at {merged.commit[:12]}."
        say("\n".join([done, *merged.remarks]))
    else:
        say(f"{merged.into} has the work of {merged.branch} already.")


def branches(name: RunName) -> None:
    """Print the run's branches that are safe to push. One that holds a secret is named on stderr instead."""
    with open_supervisor() as supervisor:
        for branch, secrets in supervisor.branches(name).items():
            warn(f"Do not push {branch}. There is a secret at {secrets}.") if secrets else say(branch)
