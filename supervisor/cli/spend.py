"""`supervisor spend`."""

from typing import Annotated

import typer

from supervisor.cli.options import Json, open_supervisor
from supervisor.cli.output import print_json_list, print_table, say
from supervisor.model.spend import SpendBy
from supervisor.model.text import dollars, one_line


def spend(
    since: Annotated[
        str | None, typer.Option(metavar="WHEN", help="Such as 7d, 12h or 2026-03-01. Default: all that is recorded.")
    ] = None,
    by: Annotated[SpendBy, typer.Option(help="What each row stands for.")] = SpendBy.PROJECT,
    as_json: Json = False,
) -> None:
    """Add up what the agents have spent, in pruned runs too."""
    with open_supervisor() as supervisor:
        rows = supervisor.spend(by=by, since=since)
    if as_json:
        print_json_list(map(vars, rows))
    elif not rows:
        say("Nothing was spent in that time." if since else "Nothing has been spent yet.")
    else:
        lines = [[one_line(row.name), f"{row.runs:,}", *_amounts(row.tokens_used, row.cost_usd)] for row in rows]
        total = _amounts(sum(row.tokens_used for row in rows), sum(row.cost_usd for row in rows))
        print_table([by.upper(), "RUNS", "TOKENS", "COST"], [*lines, ["Total", "", *total]])


def _amounts(tokens: int, cost_usd: float) -> list[str]:
    return [f"{tokens:,}", dollars(cost_usd) if cost_usd else "-"]
