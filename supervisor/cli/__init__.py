"""The command line: parse, call, print. A command imports what it needs when it runs, so that each starts quickly."""

import atexit
import gc
import io
import os
import sys
from typing import TYPE_CHECKING

from supervisor.errors import SupervisorError
from supervisor.text import plain

if TYPE_CHECKING:
    import typer
    from typer.models import CommandInfo


def main() -> None:
    # Imports make many objects and little garbage. Searching them for cycles, then and at exit, slows each start.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    if sys.argv[1:2] == ["ledger"]:  # a script calls it in every iteration, and looking for plugins reads every package
        os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")

    import typer

    from supervisor.cli.app import app, runs

    # Exit 2 means that a run has escalated, so a usage error must not use it.
    typer.BadParameter.__base__.exit_code = 1  # type: ignore[union-attr]
    if sys.argv[1:2] and sys.argv[1] in _commands_of(runs).keys() - _commands_of(app):
        sys.exit(f"No such command '{sys.argv[1]}'. Did you mean `supervisor runs {sys.argv[1]}`?")
    _keep_only_named(app, sys.argv[1:])
    try:
        app(prog_name="supervisor")
    except SupervisorError as error:
        sys.exit(plain(str(error)))
    except OSError as error:
        what = error.filename or "a file"
        sys.exit(plain(f"Cannot use {what}: {error.strerror or error}. Mend that, and run the command again."))


def _commands_of(app: "typer.Typer") -> dict[str, "CommandInfo"]:
    return {command.callback.__name__: command for command in app.registered_commands if command.callback}


def _keep_only_named(app: "typer.Typer", words: list[str]) -> None:
    """Typer builds a validator for every option of every command, though only one command runs."""
    name = words[0] if words else None
    commands = [command for called, command in _commands_of(app).items() if called == name]
    groups = [group for group in app.registered_groups if group.name == name]
    if commands or groups:
        app.registered_commands, app.registered_groups = commands, groups
    if groups and groups[0].typer_instance:
        _keep_only_named(groups[0].typer_instance, words[1:])
