"""The commands that set a run to work: `start`, and `runs resume`, `accept`, `revise` and `follow`."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from supervisor.cli.init import GOAL_FILE
from supervisor.cli.options import Detach, Json, LogFormat, Logs, RunName, TaskId, naming, open_supervisor
from supervisor.cli.output import print_json, print_table, say, warn
from supervisor.model.text import one_line

if TYPE_CHECKING:
    from supervisor.api.preflight import Finding
    from supervisor.goal.model import Goal


def start(
    goal_file: Annotated[
        Path | None, typer.Argument(help="The goal. Default: goal.yaml, unless --goal and --agent are both given.")
    ] = None,
    text: Annotated[str | None, typer.Option("--goal", help="What the agent is to achieve.")] = None,
    agent: Annotated[str | None, typer.Option(help="A preset, a key of `agents:`, a model or a command.")] = None,
    check: Annotated[str | None, typer.Option(help="A shell command that passes when the goal is met.")] = None,
    branch: Annotated[bool, typer.Option("--branch", help="Work on a branch of its own, and end as commits.")] = False,
    workspace: Annotated[Path | None, typer.Option(help="The folder to work in.")] = None,
    plan: Annotated[Path | None, typer.Option(help="A file of tasks to work.")] = None,
    issue: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Resolve this issue of the forge, with a pull request.")
    ] = None,
    detach: Detach = False,
    new: Annotated[bool, typer.Option("--new", help="Cancel this goal's unfinished run, and start afresh.")] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Validate, and print the first briefing or the tasks.")
    ] = False,
    as_json: Json = False,
    log_format: Logs = LogFormat.TEXT,
) -> None:
    """Work on a goal in this terminal, or continue its unfinished run.

    Exits 0 on success, 2 on escalation, 3 when paused, interrupted or cancelled, and 1 on any error.
    """
    from supervisor.api.goals import goal_given
    from supervisor.api.start import checked_goal, first_briefing
    from supervisor.cli.foreground import Terminal

    if issue and text is not None:
        raise typer.BadParameter("give --goal or --issue, not both")
    with_no_file = (text is not None and agent is not None) or ((text is not None or issue) and not GOAL_FILE.exists())
    file, folder = goal_file or (None if with_no_file else GOAL_FILE), str(workspace.absolute()) if workspace else None
    source, overrides = goal_given(
        file,
        goal=text,
        agent=agent,
        check=check,
        workspace=folder,
        branch=branch,
        plan=str(plan.absolute()) if plan else None,
    )
    if not dry_run:
        with open_supervisor() as supervisor:
            starting = partial(supervisor.start, source, detach=detach, new=new, issue=issue, overrides=overrides)
            Terminal(supervisor, as_json, log_format).work(partial(starting, on_warning=warn_of))
    goal = checked_goal(source, {**overrides, **({"issues": True} if issue else {})}, warn_of, detach=detach)
    if issue:
        from supervisor.api.issues import goal_of_issue

        goal = goal_of_issue(goal, issue)
    if goal.plan:
        _show_plan(goal, as_json)
    else:
        print_json({"briefing": first_briefing(goal)}) if as_json else say(first_briefing(goal))


def warn_of(finding: "Finding") -> None:
    warn(f"{finding.status.capitalize()} ({finding.subject}): {finding.detail}")


def _show_plan(goal: "Goal", as_json: bool) -> None:
    from supervisor.model.task import with_consequences
    from supervisor.plans.definition import plan_of

    plan = plan_of(goal)
    tasks = with_consequences(plan.tasks if plan else ())
    if as_json:
        print_json({"tasks": [task.to_dict() for task in tasks]})
        return
    rows = ([one_line(task.id), task.status, one_line(", ".join(task.after), 30), task.title] for task in tasks)
    print_table(["TASK", "STATUS", "AFTER", "TITLE"], rows)


def _total(what: str) -> typer.models.OptionInfo:
    option: typer.models.OptionInfo = typer.Option(metavar="TOTAL", help=f"A new total of {what}, or `none`.")
    return option


def resume(
    name: RunName,
    task: TaskId = None,
    message: Annotated[str, typer.Option("--message", "-m", help="Guidance for the agent's next briefing.")] = "",
    max_iterations: Annotated[str | None, _total("iterations")] = None,
    token_budget: Annotated[str | None, _total("tokens, such as 2M")] = None,
    cost_budget: Annotated[str | None, _total("US dollars")] = None,
    time_budget: Annotated[str | None, _total("working time, such as 8h")] = None,
    agent: Annotated[str | None, typer.Option(help="Hand the run to a preset, or to a key of `agents:`.")] = None,
    check: Annotated[str | None, typer.Option(help="A new check, for a run that has no goal file.")] = None,
    setup: Annotated[str | None, typer.Option(help="A new setup, likewise.")] = None,
    reload: Annotated[bool, typer.Option("--reload", help="Read the goal file again.")] = False,
    accept_changes: Annotated[
        bool, typer.Option("--accept-changes", help="Accept the protected files and the tests as they are now.")
    ] = False,
    done: Annotated[
        bool, typer.Option("--done", help="You have finished it by hand: judge that, and land it.")
    ] = False,
    detach: Detach = False,
    as_json: Json = False,
    log_format: Logs = LogFormat.TEXT,
) -> None:
    """Continue a run, and so answer its escalation. Exits as `start` does."""
    from supervisor.cli.foreground import Terminal
    from supervisor.goal.units import parse_cap
    from supervisor.model.run import CAPS
    from supervisor.reports.page import flag_of

    caps = {}
    for cap, text in zip(CAPS, (max_iterations, token_budget, cost_budget, time_budget), strict=True):
        if text is not None:
            with naming(flag_of(cap)):
                caps[cap] = parse_cap(cap, text)
    with open_supervisor() as supervisor:
        resuming = partial(
            supervisor.resume,
            name,
            message,
            caps=caps,
            agent=agent,
            check=check,
            setup=setup,
            reload=reload,
            accept_changes=accept_changes,
            task=task,
            done=done,
            detach=detach,
        )
        Terminal(supervisor, as_json, log_format).work(resuming)


def accept(name: RunName, task: TaskId = None, as_json: Json = False, log_format: Logs = LogFormat.TEXT) -> None:
    """End an escalated run as succeeded and unverified, with its work as it is."""
    from supervisor.cli.foreground import Terminal

    with open_supervisor() as supervisor:
        Terminal(supervisor, as_json, log_format).work(
            lambda on_event, stop: supervisor.accept(name, task=task, on_event=on_event)
        )


def revise(
    name: RunName,
    message: Annotated[str, typer.Option("--message", "-m", help="What is to change, beside its request's news.")] = "",
    task: TaskId = None,
    detach: Detach = False,
    as_json: Json = False,
    log_format: Logs = LogFormat.TEXT,
) -> None:
    """Start a new run on a succeeded run's work, with its branch and pull request. Exits as `start` does."""
    from supervisor.cli.foreground import Terminal

    with open_supervisor() as supervisor:
        Terminal(supervisor, as_json, log_format).work(
            partial(supervisor.revise, name, message, task=task, detach=detach)
        )


def follow(name: RunName, as_json: Json = False, log_format: Logs = LogFormat.TEXT) -> None:
    """Keep a run's pull request mergeable, until it is merged or closed, or needs you. Exits as `start` does."""
    from supervisor.cli.foreground import Terminal

    with open_supervisor() as supervisor:
        Terminal(supervisor, as_json, log_format).work(partial(supervisor.follow, name))
