"""`supervisor start` and `supervisor runs resume`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from supervisor.cli.options import Detach, Json, LogFormat, Logs, RunName, naming, open_store
from supervisor.cli.output import print_json, say, warn
from supervisor.errors import SupervisorError

if TYPE_CHECKING:
    from supervisor.goal.model import Goal
    from supervisor.run.standing import Standing
    from supervisor.store.database import Store
    from supervisor.store.runs import Run


def start(
    goal_file: Annotated[Path, typer.Argument(help="The goal.")] = Path("goal.yaml"),
    detach: Detach = False,
    new: Annotated[bool, typer.Option("--new", help="Cancel this goal's unfinished run, and start afresh.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Validate, and print the first briefing.")] = False,
    as_json: Json = False,
    log_format: Logs = LogFormat.TEXT,
) -> None:
    """Work on a goal in this terminal, or continue its unfinished run.

    Exits 0 on success, 2 on escalation, 3 when paused, interrupted or cancelled, and 1 on any error.
    """
    from supervisor.cli.foreground import Terminal
    from supervisor.run.doctor import quick_findings, require_workable
    from supervisor.run.environment import current_path, environment
    from supervisor.run.starting import located, new_standing, read_goal

    goal_file = located(goal_file)
    goal, path = read_goal(goal_file), current_path()
    require_workable(new_standing(goal, goal_file, path, host=""), environment(path))
    for finding in quick_findings(goal, environment(path)):
        if finding.status != "ok" and not (detach and finding.subject == "variables"):  # those are the daemon's
            warn(f"{finding.status.capitalize()} ({finding.subject}): {finding.detail}")
    if dry_run:
        _print_first_briefing(new_standing(goal, goal_file, path, host=""), as_json)
        return
    with open_store() as store:
        terminal = Terminal(store, as_json=as_json, log_format=log_format)
        if run := _run_to_continue(store, goal, goal_file, new=new):
            terminal.go_on(run, detach=detach)
        else:
            terminal.begin(new_standing(goal, goal_file, path, store.host, detached=detach))


def _print_first_briefing(standing: "Standing", as_json: bool) -> None:
    from supervisor.run.briefing import briefing_text
    from supervisor.run.environment import masker_for

    briefing = briefing_text(standing, masker_for(standing.goal))
    if as_json:
        print_json({"briefing": briefing})
    else:
        say(briefing)


def _run_to_continue(store: "Store", goal: "Goal", goal_file: Path, *, new: bool) -> "Run | None":
    from supervisor.run.control import cancel
    from supervisor.run.standing import Standing
    from supervisor.run.starting import busy
    from supervisor.store.daemons import daemon_is_up
    from supervisor.store.runs import FOR_THE_DAEMON, Status, unfinished_run

    if not (run := unfinished_run(store, str(goal_file))):
        return None
    if run.pid:
        raise busy(run)
    if run.detached and run.status in FOR_THE_DAEMON and daemon_is_up(store, store.host):
        raise busy(run, "the daemon will take it up in its turn")
    if new:
        cancel(store, run)
        warn(f"Run {run.id} was {run.status}, and is now cancelled.")
        return None
    if Standing.load(store, run).goal != goal:
        choices = (
            f"{goal_file.name} has changed since run {run.id} began, and that run is {run.status}. Choose:\n"
            f"  go on with the stored goal:  supervisor runs resume {run.id}\n"
            f"  go on with the changed one:  supervisor runs resume {run.id} --reload\n"
            f"  start afresh:                supervisor start {goal_file} --new"
        )
        if run.status is not Status.ESCALATED:
            raise SupervisorError(choices)
        warn(choices)
    return run


def _total(what: str) -> typer.models.OptionInfo:
    option: typer.models.OptionInfo = typer.Option(metavar="TOTAL", help=f"A new total of {what}, or `none`.")
    return option


def resume(
    name: RunName,
    message: Annotated[str, typer.Option("--message", "-m", help="Guidance for the agent's next briefing.")] = "",
    max_iterations: Annotated[str | None, _total("iterations")] = None,
    token_budget: Annotated[str | None, _total("tokens, such as 2M")] = None,
    cost_budget: Annotated[str | None, _total("US dollars")] = None,
    time_budget: Annotated[str | None, _total("working time, such as 8h")] = None,
    agent: Annotated[str | None, typer.Option(help="Hand the run to a preset, or to a key of `agents:`.")] = None,
    reload: Annotated[bool, typer.Option("--reload", help="Read the goal file again.")] = False,
    accept_changes: Annotated[
        bool, typer.Option("--accept-changes", help="Accept the protected files and the tests as they are now.")
    ] = False,
    detach: Detach = False,
    as_json: Json = False,
    log_format: Logs = LogFormat.TEXT,
) -> None:
    """Continue a run, and so answer its escalation. Exits as `start` does."""
    from supervisor.cli.foreground import Terminal
    from supervisor.run.answering import Answer
    from supervisor.run.caps import flag_of, parse_cap
    from supervisor.run.environment import current_path
    from supervisor.store.runs import CAPS, find_run

    caps = {}
    for cap, text in zip(CAPS, (max_iterations, token_budget, cost_budget, time_budget), strict=True):
        if text is not None:
            with naming(flag_of(cap)):
                caps[cap] = parse_cap(cap, text)
    answer = Answer(message, caps, agent, reload, accept_changes, path=current_path())
    with open_store() as store:
        Terminal(store, as_json=as_json, log_format=log_format).answer(find_run(store, name), answer, detach=detach)
