"""Every command, in the order that help shows them."""

from typing import Annotated

import typer

from supervisor.cli import branches, control, init, inspect, ledger, operate, schedules, service, start, web


def _group(help_text: str) -> typer.Typer:
    return typer.Typer(help=help_text, rich_markup_mode=None)


app = typer.Typer(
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


for command in (init.init, start.start, inspect.inbox, ledger.ledger):
    app.command()(command)
for operation in (operate.doctor, operate.daemon, web.web, operate.backup, init.schema):
    app.command()(operation)

runs = _group("List runs, newest first; or inspect or steer one. RUN is an id, a unique prefix or `last`.")
runs.callback(invoke_without_command=True)(inspect.list_runs)
for viewer in (inspect.show, inspect.ledger, inspect.messages, inspect.logs, inspect.diff):
    runs.command()(viewer)
for action in (start.resume, start.accept, control.tell, control.pause, control.cancel, control.restore, control.prune):
    runs.command()(action)
runs.command()(branches.merge)
runs.command()(branches.revise)
app.add_typer(runs, name="runs")


def _names(group: typer.Typer) -> set[str]:
    return {command.callback.__name__ for command in group.registered_commands if command.callback}


RUN_COMMANDS = _names(runs) - _names(app)

scheduled = _group("List the goals that the daemon starts by itself; or add or remove one.")
scheduled.callback(invoke_without_command=True)(schedules.list_schedules)
scheduled.command()(schedules.add)
scheduled.command()(schedules.remove)
app.add_typer(scheduled, name="schedules")

services = _group("Run the daemon under systemd.")
services.command()(service.install)
app.add_typer(services, name="service")
