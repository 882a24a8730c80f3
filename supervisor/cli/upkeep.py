"""The commands that keep house: `doctor`, `backup` and `runs prune`."""

import os
from datetime import timedelta
from pathlib import Path
from typing import Annotated

import typer

from supervisor.cli.options import Json, naming, open_supervisor
from supervisor.cli.output import print_json, print_table, say
from supervisor.errors import SupervisorError
from supervisor.model.text import count, plain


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


def prune(
    older_than: Annotated[str, typer.Option(metavar="DURATION", help="Such as 30d.")],
    as_json: Json = False,
) -> None:
    """Remove the runs that ended longer ago than this, with their checkpoints and logs."""
    from supervisor.goal.units import parse_duration

    with naming("--older-than"):
        age = timedelta(seconds=min(parse_duration(older_than), 10**10))
    with open_supervisor() as supervisor:
        removed = supervisor.prune(age)
    if as_json:
        print_json({"removed": removed})
    else:
        say(f"Removed {count(len(removed), 'run')}.")
