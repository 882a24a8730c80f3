"""Asking a person before a command does what they may not have meant."""

import sys
from collections.abc import Callable
from pathlib import Path

import typer

from supervisor.cli.output import warn
from supervisor.errors import SupervisorError
from supervisor.model.run import Run


def confirm_if_elsewhere(name: str, run: Run, what_happens: Callable[[], str]) -> None:
    """On a terminal, ask before `last` changes another project than the one it was typed in."""
    if name != "last" or not sys.stdin.isatty():
        return
    if not any(Path.cwd().is_relative_to(Path(folder).resolve()) for folder in (run.workspace, run.project)):
        warn(what_happens())
        if not typer.confirm("The last run is another project's. Go on?", err=True):
            raise SupervisorError("Nothing was changed.")
