"""`supervisor doctor`, `daemon` and `backup`."""

import os
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer

from supervisor.cli import web
from supervisor.cli.options import Json, LogFormat, Logs, naming, open_supervisor
from supervisor.cli.output import log_printer, print_json, print_table, say
from supervisor.errors import SupervisorError
from supervisor.model.text import plain


def doctor(
    goal_file: Annotated[
        Path | None, typer.Argument(help="A goal to check too. Default: goal.yaml, if it is here.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Check this machine, and a goal, for what would stop a run. Exits 1 if there is a problem."""
    from supervisor.api.doctor import goal_findings, machine_findings

    if goal_file is None and Path("goal.yaml").exists():
        goal_file = Path("goal.yaml")
    findings = [*(goal_findings(goal_file) if goal_file else ()), *machine_findings()]
    if os.environ.get("SUPERVISOR_TEMPORAL_ADDRESS"):
        from supervisor.pool.doctor import temporal_finding

        findings.append(temporal_finding())
    if as_json:
        print_json([vars(finding) for finding in findings])
    else:
        print_table(
            ["STATUS", "OF", "DETAIL"], ([f.status, f.subject, " ".join(plain(f.detail).split())] for f in findings)
        )
    raise typer.Exit(int(any(finding.status == "problem" for finding in findings)))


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
    port: web.Port = web.DEFAULT_PORT,
    host: web.Host = web.DEFAULT_HOST,
    allow_host: web.AllowHost = None,
    log_format: Logs = LogFormat.TEXT,
) -> None:
    """Work detached runs, fire schedules and send notifications, until SIGTERM or Ctrl-C."""
    from supervisor.daemon.serve import Daemon
    from supervisor.engine.budget import DailyBudget
    from supervisor.goal.caps import parse_cap
    from supervisor.goal.pool import check_pool_name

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
    supervisor = open_supervisor()  # never closed: a thread that outlasts the drain may still be using it
    listener = log_printer(log_format, sys.stderr)
    served = Daemon(supervisor, max_runs=max_runs, daily_budget=budget, listener=listener, pool=pool)
    web.on_stop_signals(served.stop)
    with ExitStack() as running:

        def serve_web() -> None:
            if with_web:
                server = web.listen(supervisor, host, port, allow_host)
                running.enter_context(server.serving())
                web.announce(server)

        served.serve(on_ready=serve_web)


def backup(
    file: Annotated[Path, typer.Argument(help="Where to write the copy.")],
    force: Annotated[bool, typer.Option("--force", help="Replace the file if it exists.")] = False,
) -> None:
    """Write a consistent copy of the database, even while runs are working."""
    file = file.resolve()
    if file.is_file() and not force:
        raise SupervisorError(f"{file} exists. Name another file, or add --force.")
    with open_supervisor() as supervisor:
        supervisor.backup(file)
    say(f"Wrote {file}.")
