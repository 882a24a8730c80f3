"""The commands that serve until they are stopped, and those that set the daemon up: `schedules` and `service`."""

import os
import signal
import sys
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from supervisor.cli.options import Json, LogFormat, Logs, naming, open_supervisor
from supervisor.cli.output import log_printer, print_json, print_json_list, print_table, say, warn
from supervisor.errors import SupervisorError, require_extra
from supervisor.model.clock import local, now
from supervisor.model.run import json_of
from supervisor.model.text import one_line

if TYPE_CHECKING:
    from supervisor.api import StoredSchedule, Supervisor
    from supervisor.web.server import WebServer

DEFAULT_HOST, DEFAULT_PORT = "127.0.0.1", 8642

Port = Annotated[
    int,
    typer.Option(
        metavar="N", min=0, max=65535, envvar="SUPERVISOR_WEB_PORT", help="The page's port. 0 picks a free one."
    ),
]
Host = Annotated[
    str, typer.Option(metavar="ADDRESS", envvar="SUPERVISOR_WEB_HOST", help="The address that the page listens on.")
]
AllowHost = Annotated[
    list[str] | None,
    typer.Option(
        metavar="NAME",
        envvar="SUPERVISOR_WEB_ALLOW_HOST",
        help="A name by which the page is reached, as behind a proxy. May be repeated.",
    ),
]


def daemon(
    context: typer.Context,
    max_runs: Annotated[
        int, typer.Option(metavar="N", min=1, envvar="SUPERVISOR_MAX_RUNS", help="Runs worked at once.")
    ] = 4,
    daily_cost_budget: Annotated[
        str, typer.Option(metavar="USD", envvar="SUPERVISOR_DAILY_COST_BUDGET", help="For all its runs together.")
    ] = "none",
    daily_token_budget: Annotated[
        str, typer.Option(metavar="TOKENS", envvar="SUPERVISOR_DAILY_TOKEN_BUDGET", help="For all its runs together.")
    ] = "none",
    pool: Annotated[
        str | None, typer.Option(metavar="NAME", envvar="SUPERVISOR_POOL", help="Work this pool's runs too.")
    ] = None,
    with_web: Annotated[bool, typer.Option("--web", envvar="SUPERVISOR_WEB", help="Serve the web page too.")] = False,
    port: Port = DEFAULT_PORT,
    host: Host = DEFAULT_HOST,
    allow_host: AllowHost = None,
    log_format: Logs = LogFormat.TEXT,
) -> None:
    """Work detached runs, fire schedules and send notifications, until SIGTERM or Ctrl-C."""
    from supervisor.daemon.serve import Daemon
    from supervisor.engine.budget import DailyBudget
    from supervisor.goal.branch import check_pool_name
    from supervisor.goal.units import parse_cap

    for name in ("port", "host", "allow_host"):
        if not with_web and (source := context.get_parameter_source(name)) and source.name == "COMMANDLINE":
            raise SupervisorError(f"--{name.replace('_', '-')} is for the web page. Add --web.")
    with naming("--daily-cost-budget"):
        cost = parse_cap("cost_budget", daily_cost_budget)
    with naming("--daily-token-budget"):
        tokens = parse_cap("token_budget", daily_token_budget)
    budget = DailyBudget(tokens, cost) if tokens or cost else None
    with naming("--pool"):
        pool = pool and check_pool_name(pool)
    supervisor = open_supervisor(here=False)  # never closed: a thread that outlasts the drain may still be using it
    listener = log_printer(log_format, sys.stderr)
    served = Daemon(supervisor, max_runs=max_runs, daily_budget=budget, listener=listener, pool=pool)
    _on_stop_signals(served.stop)
    with ExitStack() as running:

        def serve_web() -> None:
            if with_web:
                server = _listen(supervisor, host, port, allow_host)
                running.enter_context(server.serving())
                _announce(server)

        served.serve(on_ready=serve_web)


def list_schedules(context: typer.Context, as_json: Json = False) -> None:
    if context.invoked_subcommand:
        return
    with open_supervisor() as supervisor:
        found = supervisor.schedules()
    if as_json:
        print_json_list(map(_described, found))
    elif found:
        rows = (
            [s.id, _described(s)["schedule"], local(s.next_at), s.goal_file, one_line(s.last_result or "")]
            for s in found
        )
        print_table(["ID", "SCHEDULE", "NEXT", "GOAL FILE", "LAST TICK"], rows)
    else:
        say("No schedules. Give a goal a `schedule:`, then: supervisor schedules add goal.yaml")


def add(
    goal_file: Annotated[Path, typer.Argument(help="A goal with a `schedule` or `issues`.")], as_json: Json = False
) -> None:
    """Have the daemon start a goal on its schedule. Adding it again updates it."""
    from supervisor.cli.start import warn_of

    with open_supervisor() as supervisor:
        added = supervisor.add_schedule(goal_file, on_warning=warn_of)
    if as_json:
        print_json(_described(added))
    else:
        say(f"Schedule {added.id} ({_described(added)['schedule']}) is next due at {local(added.next_at)}.")


def remove(
    name: Annotated[str, typer.Argument(metavar="SCHEDULE", help="An id, a unique prefix or the goal file.")],
) -> None:
    """Stop starting a goal. A run that it has started goes on."""
    with open_supervisor() as supervisor:
        say(f"Removed the schedule of {supervisor.remove_schedule(name).goal_file}.")


def _described(stored: "StoredSchedule") -> dict[str, Any]:
    from supervisor.goal.schedule import Schedule

    schedule = Schedule.model_validate(stored.schedule)
    times = [stored.next_at]
    while len(times) < 3:
        times.append(schedule.next_after(max(times[-1], now())))
    facts = json_of(stored, ("id", "host", "goal_file", "next_at", "last_at", "last_result"))
    return facts | {"schedule": str(schedule), "next_times": [time.isoformat() for time in times]}


def install(
    print_only: Annotated[bool, typer.Option("--print", help="Print the unit and write nothing.")] = False,
) -> None:
    """Write the daemon's systemd user unit, and print the commands that enable it."""
    from supervisor.daemon import systemd
    from supervisor.model.home import home

    if print_only:
        print(systemd.user_unit(home()), end="")
        return
    try:
        replaced = systemd.write_unit(home())
        created = systemd.write_environment()
    except OSError as error:
        raise SupervisorError(
            f"Cannot write {error.filename or 'the unit'}: {error.strerror}. --print shows the unit and writes nothing."
        ) from None

    kept = f" The one that was there is now {systemd.UNIT}.bak." if replaced else ""
    say(f"Wrote {systemd.unit_path()}.{kept}")
    say(f"{'Wrote' if created else 'Kept'} {systemd.environment_path()}.")
    say("The daemon does not see your shell's variables, so put your keys in that file.")
    if os.environ.get("SUPERVISOR_DATABASE_URL"):
        say("Put SUPERVISOR_DATABASE_URL there too, or the daemon will use another database than this shell.")
    say("\nTo start it now and at every boot, and to keep it running after you log out:")
    say("  systemctl --user daemon-reload")
    say(f"  systemctl --user enable --now {systemd.UNIT}")
    if replaced:
        say(f"  systemctl --user restart {systemd.UNIT}")
    say("  loginctl enable-linger")


def web(port: Port = DEFAULT_PORT, host: Host = DEFAULT_HOST, allow_host: AllowHost = None) -> None:
    """Serve the inbox and the runs as web pages, and print the link that signs you in."""
    supervisor = open_supervisor(here=False)  # never closed: a request that outlasts the stop may still be using it
    server = _listen(supervisor, host, port, allow_host)
    _on_stop_signals(server.stop)
    with server.serving() as thread:
        _announce(server)
        thread.join()


def _listen(supervisor: "Supervisor", host: str, port: int, allowed_hosts: list[str] | None) -> "WebServer":
    for module in ("fastapi", "jinja2", "prometheus_client", "python_multipart", "starlette", "uvicorn"):
        require_extra(module, "web", "The web page")
    from supervisor.web.server import WebServer

    return WebServer(supervisor, host, port, allowed_hosts or ())


def _announce(server: "WebServer") -> None:
    for warning in server.warnings():
        warn(f"Warning: {warning}")
    say(f"Sign in at {server.sign_in_url}")


def _on_stop_signals(stop: Callable[[], None]) -> None:
    """A signal that was ignored, as under nohup, stays ignored."""
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda *_: stop())


def mcp() -> None:
    """Serve MCP on stdio, so that your own assistant can hand off goals and answer them."""
    require_extra("mcp", "mcp", "`supervisor mcp`")
    from supervisor.mcp.server import serve

    # A desktop client starts its servers in the home folder or above, which is no project.
    with open_supervisor(here=not Path.home().resolve().is_relative_to(Path.cwd())) as supervisor:
        serve(supervisor)
