"""What a person does with a success: `runs merge` and `runs revise`."""

from functools import partial
from typing import Annotated

import typer

from supervisor.cli.confirming import confirm_if_elsewhere
from supervisor.cli.options import Detach, Json, LogFormat, Logs, RunName, open_supervisor
from supervisor.cli.output import print_json, say


def merge(name: RunName, as_json: Json = False) -> None:
    """Merge a run's branch into the one that your checkout is on, or refuse and change nothing."""
    with open_supervisor() as supervisor:
        run = supervisor.get(name)
        confirm_if_elsewhere(name, run, lambda: f"This would merge the work of run {run.id} into {run.project}.")
        merged = supervisor.merge(run.id)
    if as_json:
        print_json(vars(merged))
    elif merged.changed:
        say(f"Merged {merged.branch} into {merged.into}, which is now at {merged.commit[:12]}.")
    else:
        say(f"{merged.into} has the work of {merged.branch} already.")


def revise(
    name: RunName,
    message: Annotated[str, typer.Option("--message", "-m", help="What is to change.")],
    detach: Detach = False,
    as_json: Json = False,
    log_format: Logs = LogFormat.TEXT,
) -> None:
    """Start a new run on a succeeded run's work, with its branch and pull request. Exits as `start` does."""
    from supervisor.cli.foreground import Terminal

    with open_supervisor() as supervisor:
        Terminal(supervisor, as_json, log_format).work(partial(supervisor.revise, name, message, detach=detach))
