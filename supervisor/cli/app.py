"""Every command, in the order that help shows them."""

from collections.abc import Callable
from typing import Annotated

import typer

from supervisor.cli import branches, control, init, inspect, ledger, mcp, operate, schedules, service, spend, start, web
from supervisor.cli.help import HeadedGroup


def _group(help_text: str) -> typer.Typer:
    return typer.Typer(cls=HeadedGroup, help=help_text, rich_markup_mode=None)


def _add(group: typer.Typer, heading: str, *commands: Callable[..., None]) -> None:
    for command in commands:
        group.command(rich_help_panel=heading)(command)


app = typer.Typer(
    cls=HeadedGroup,
    help="Give an agent a goal and a check, and walk away.",
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        typer.echo(f"supervisor {version('loop-supervisor')}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None: ...


_add(app, "In the evening", init.init, operate.doctor, start.start)
_add(app, "In the morning", inspect.inbox, spend.spend, web.web)
_add(app, "In the background", operate.daemon, operate.backup)
_add(app, "For other programs", mcp.mcp, ledger.ledger, init.schema)

runs = _group("List runs, newest first; or inspect or steer one. RUN is an id, a unique prefix or `last`.")
runs.callback(invoke_without_command=True)(inspect.list_runs)
_add(runs, "Look", inspect.show, inspect.diff, inspect.logs, inspect.ledger, inspect.messages)
_add(runs, "Steer", start.resume, control.tell, control.pause, control.cancel)
_add(runs, "Take the work, or undo it", branches.merge, branches.revise, start.accept, control.restore)
_add(runs, "Keep house", control.prune)
app.add_typer(runs, name="runs", rich_help_panel="In the morning")


def _names(group: typer.Typer) -> set[str]:
    return {command.callback.__name__ for command in group.registered_commands if command.callback}


RUN_COMMANDS = _names(runs) - _names(app)

scheduled = _group("List the goals that the daemon starts by itself; or add or remove one.")
scheduled.callback(invoke_without_command=True)(schedules.list_schedules)
scheduled.command()(schedules.add)
scheduled.command()(schedules.remove)
app.add_typer(scheduled, name="schedules", rich_help_panel="In the background")

services = _group("Run the daemon under systemd.")
services.command()(service.install)
app.add_typer(services, name="service", rich_help_panel="In the background")
