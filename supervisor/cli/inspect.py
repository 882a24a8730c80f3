"""The commands that only look: `runs` and those under it, `inbox` and `spend`."""

import sys
from typing import TYPE_CHECKING, Annotated

import typer

from supervisor.cli.options import Json, LogFormat, Logs, RunName, TaskId, open_supervisor
from supervisor.cli.output import ago, log_printer, print_json, print_json_list, print_table, say, spend_cells, warn
from supervisor.errors import SupervisorError
from supervisor.model.clock import local
from supervisor.model.run import PLANNER, Run, with_escalation
from supervisor.model.spend import SpendBy
from supervisor.model.task import tally_of
from supervisor.model.text import clip, listed, one_line
from supervisor.reports.evidence import run_evidence
from supervisor.reports.totals import branch_facts, spend_line, status_line

if TYPE_CHECKING:
    from supervisor.api import Supervisor

DEFAULT_LIMIT = 20
Iteration = Annotated[int | None, typer.Option(metavar="N", min=1, max=10**12, help="Only this iteration.")]


def list_runs(
    context: typer.Context,
    status: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Only runs with this status. May be repeated.")
    ] = None,
    limit: Annotated[
        int | None,
        typer.Option(
            metavar="N", min=1, max=10**12, help=f"At most this many. Default: {DEFAULT_LIMIT}; with --json, all."
        ),
    ] = None,
    as_json: Json = False,
) -> None:
    if context.invoked_subcommand:
        if status or limit or as_json:
            raise SupervisorError(f"Options go after `{context.invoked_subcommand}`.")
        return
    names = [name.strip().lower() for names in status or () for name in names.split(",")]
    limit = limit or (None if as_json else DEFAULT_LIMIT)
    with open_supervisor() as supervisor:
        found = supervisor.runs(names, limit=limit)
    if as_json:
        print_json_list(run.to_dict() for run in found)
    elif not found:
        say("No run has that status." if names else "No runs yet. Start one: supervisor init && supervisor start")
    else:
        print_table(["RUN", "STATUS", "ITERATIONS", "TOKENS", "COST", "STARTED", "GOAL"], map(_row, found))
        if len(found) == limit == DEFAULT_LIMIT:
            warn(f"These are the newest {limit}. For more, raise --limit.")


def _row(run: Run) -> list[str]:
    spent = spend_cells(run.tokens_used, run.cost_usd, estimated=run.estimated)
    iterations = run.iterations + sum(task.child.iterations for task in run.tasks if task.child)
    goal = one_line(run.goal, 60) + (f" ({tally_of(run.tasks)})" if run.kind == "plan" else "")
    goal = f"Plan: {goal}" if run.kind == PLANNER else goal
    if run.on_forge:
        looked = f"; looked at {ago(run.looked_at)}" if run.follow_key and run.looked_at else ""
        goal += f" ({one_line(run.on_forge, 110)}{looked})"
    return [run.id, status_line(run), str(iterations), *spent, ago(run.created_at), goal]


def show(name: RunName, task: TaskId = None, as_json: Json = False) -> None:
    """How a run stands."""
    with open_supervisor() as supervisor:
        run = supervisor.get(name, task=task)
        escalation = supervisor.escalation(run.id)
        if as_json:
            print_json(with_escalation(run, escalation))
            return
        say(_facts(run))
        say(f"\n{escalation.summary if escalation else _progress(supervisor, run)}")


def _facts(run: Run) -> str:
    from supervisor.reports.success import checks_line

    until = (
        f" until {local(run.waiting_until)} ({run.waiting_for})"
        if run.status == "waiting" and run.waiting_until
        else ""
    )
    facts = {
        "Run": run.id + (" (the daemon's)" if run.detached else ""),
        "Status": status_line(run) + until,
        "Goal": one_line(run.goal, 300),
        **({"Part of": run.parent_id} if run.parent_id else {}),
        "Goal file": run.goal_file or "none",
        "Workspace": run.workspace if run.host == "localhost" else f"{run.host}:{run.workspace}",
        **({"Pool": run.pool} if run.pool else {}),
        **({"Project": run.project} if run.project != run.workspace else {}),
        **run_evidence(run),
        **branch_facts(run),
        "Agent": run.agent,
        **({"Checks": checks_line(run) or "none has run"} if run.checks or not run.tasks else {}),
        "Spend": spend_line(run),
        "Started": local(run.created_at),
        "Updated": local(run.updated_at),
    }
    width = max(10, *map(len, facts))
    return "\n".join(f"{label:<{width}} {value}" for label, value in facts.items())


def _progress(supervisor: "Supervisor", run: Run) -> str:
    from supervisor.ledger.markdown import fenced
    from supervisor.reports import page

    progress = supervisor.progress(run.id)
    return page.sections(
        {
            "Files changed": listed(progress.files_changed),
            "Tests changed": listed(run.tests_changed),
            "Held back": page.held_back(run),
            **page.work_so_far(progress),
            "The failure as it stands": page.current_failure(progress),
            "The agent's last reply": fenced(clip(run.result, 1500)) if run.result else "",
            "To go on": f"    {page.resume_command(run)}" if run.status in ("paused", "interrupted") else "",
        }
    )


def ledger(name: RunName, as_json: Json = False) -> None:
    """A run's ledger, always as JSON, in the format that `supervisor ledger` reads."""
    with open_supervisor() as supervisor:
        print_json(supervisor.ledger(name))


def messages(
    name: RunName,
    iteration: Iteration = None,
    delegate: Annotated[str, typer.Option(help="A delegate's history, in place of the run's own.")] = "",
    view: Annotated[bool, typer.Option("--view", help="What the built-in agent's model would be sent next.")] = False,
    as_json: Json = False,
) -> None:
    """A run's history: every briefing, reply, tool call and result."""
    from supervisor.cli import transcript

    if view and (iteration or delegate):
        raise SupervisorError("--view shows the whole of the run's own view. Leave out --iteration and --delegate.")
    with open_supervisor() as supervisor:
        if view:
            transcript.print_view(supervisor.view(name), as_json)
        else:
            stored = supervisor.messages(name, history=None if delegate else "", iteration=iteration)
            # Each call of a delegate has a history of its own, named after it.
            wanted = (m for m in stored if delegate in (m.history, m.history.rpartition("-")[0]))
            transcript.print_history(wanted, as_json)


def logs(
    name: RunName,
    task: TaskId = None,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on until the run comes to rest.")] = False,
    as_json: Json = False,
    log_format: Logs = LogFormat.TEXT,
) -> None:
    """A run's log, with its agent's output."""
    with open_supervisor() as supervisor:
        events = supervisor.logs(name, follow=follow, task=task)
        if as_json:
            print_json_list(events)
        else:
            print_event = log_printer(log_format, sys.stdout)
            for event in events:
                print_event(event)


def diff(
    name: RunName,
    paths: Annotated[
        list[str] | None, typer.Argument(metavar="[-- PATHS]", help="Only these files or folders of the workspace.")
    ] = None,
    task: TaskId = None,
    iteration: Iteration = None,
    stat: Annotated[bool, typer.Option("--stat", help="Only the files, and how much each changed.")] = False,
    as_json: Json = False,
) -> None:
    """What a run has changed in its workspace."""
    from supervisor.process.masking import MASK

    with open_supervisor() as supervisor:
        is_patch = not (as_json or stat or sys.stdout.isatty())
        if is_patch and (patch := supervisor.patch(name, iteration, paths=paths or (), task=task)):
            sys.stdout.buffer.write(patch)
            if MASK.encode() in patch:
                warn(f"This patch has {MASK} in place of a secret. The real lines are in the run's own files.")
            return
        found = supervisor.diff(name, iteration, stat=stat, paths=paths or (), task=task)
    if as_json:
        print_json(found.to_dict())
    elif not found.files:
        warn("None of those files were changed." if paths else "No files were changed.")
    else:
        say(found.diff.rstrip("\n"))


def path(name: RunName, task: TaskId = None) -> None:
    """Print the folder that a run works in, so that you can take it over: cd "$(supervisor runs path RUN)"."""
    with open_supervisor() as supervisor:
        print(supervisor.path(name, task=task))
        if supervisor.get(name, task=task).kind == "plan":
            warn("Nothing lands from a plan's own folder. To finish a task by hand, add --task ID.")


def inbox(
    name: Annotated[str | None, typer.Argument(metavar="[RUN]", help="Show this run's escalation in full.")] = None,
    as_json: Json = False,
) -> None:
    """The runs that wait for a person."""
    with open_supervisor() as supervisor:
        if name:
            run = supervisor.get(name)
            if not (escalation := supervisor.escalation(run.id)):
                raise SupervisorError(f"Run {run.id} is {run.status}, and has no open escalation.")
            print_json(escalation.to_dict()) if as_json else say(escalation.summary)
            return
        unattended, waiting = supervisor.unattended(), supervisor.inbox()
        goals = {} if as_json else {item.run_id: supervisor.get(item.run_id).goal for item in waiting}
    if as_json:
        print_json_list(escalation.to_dict() for escalation in waiting)
    else:
        for item in waiting:
            say(f"{item.run_id}  {item.trigger}, {ago(item.created_at)}: {one_line(goals.get(item.run_id, ''), 70)}")
            say(f"    {one_line(item.reason)}\n    {item.command}\n")
        say("One in full: supervisor inbox RUN" if waiting else "No escalation waits for you.")
    remark = warn if as_json else say
    for run in unattended:
        if run.detached:
            remark(f"Run {run.id} is {run.status}, and its daemon is not running: supervisor daemon")
        else:
            remark(f"Run {run.id} was interrupted, and no daemon will continue it: supervisor runs resume {run.id}")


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
        lines = [[one_line(row.name), f"{row.runs:,}", *spend_cells(row.tokens_used, row.cost_usd)] for row in rows]
        total = spend_cells(sum(row.tokens_used for row in rows), sum(row.cost_usd for row in rows))
        print_table([by.upper(), "RUNS", "TOKENS", "COST"], [*lines, ["Total", "", *total]])
