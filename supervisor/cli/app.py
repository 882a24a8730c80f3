"""Every command, in the order that help shows them."""

from collections.abc import Callable
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from supervisor.cli import control, init, inspect, ledger, plan, serve, start, upkeep


class HeadedGroup(TyperGroup):
    """Lists each command under its `rich_help_panel`, which Typer itself heeds only when it draws boxes."""

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, self.commands))
        headings: dict[str, list[tuple[str, str]]] = {}
        for name, command in self.commands.items():
            heading = getattr(command, "rich_help_panel", None) or "Commands"
            headings.setdefault(heading, []).append((name.ljust(width), command.get_short_help_str(limit=200)))
        for heading, rows in headings.items():
            with formatter.section(heading):
                formatter.write_dl(rows)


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


_add(app, "In the evening", init.init, upkeep.doctor, plan.plan, start.start)
_add(app, "In the morning", inspect.inbox, inspect.spend, serve.web)
_add(app, "In the background", serve.daemon, upkeep.backup)
_add(app, "For other programs", serve.mcp, ledger.ledger, init.schema)

runs = _group("List runs, newest first; or inspect or steer one. RUN is an id, a unique prefix or `last`.")
runs.callback(invoke_without_command=True)(inspect.list_runs)
_add(runs, "Look", inspect.show, inspect.diff, inspect.logs, inspect.path, inspect.ledger, inspect.messages)
_add(runs, "Steer", start.resume, start.follow, control.tell, control.pause, control.cancel)
_add(runs, "Take the work, or undo it", control.merge, start.revise, start.accept, control.drop, control.restore)
_add(runs, "Keep house", control.branches, upkeep.prune)
app.add_typer(runs, name="runs", rich_help_panel="In the morning")


def _names(group: typer.Typer) -> set[str]:
    return {command.callback.__name__ for command in group.registered_commands if command.callback}


RUN_COMMANDS = _names(runs) - _names(app)

scheduled = _group("List the goals that the daemon starts by itself; or add or remove one.")
scheduled.callback(invoke_without_command=True)(serve.list_schedules)
scheduled.command()(serve.add)
scheduled.command()(serve.remove)
app.add_typer(scheduled, name="schedules", rich_help_panel="In the background")

services = _group("Run the daemon under systemd.")
services.command()(serve.install)
app.add_typer(services, name="service", rich_help_panel="In the background")
