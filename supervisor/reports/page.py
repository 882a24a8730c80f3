"""A run in words for a person: the page of an escalation, and the parts that STATE.md shares with it."""

import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from supervisor.goal.detect import detect_setup
from supervisor.ledger.breaker import Trigger
from supervisor.ledger.briefing import REPLY_CHARS, progress_line, what_was_tried
from supervisor.ledger.markdown import defused, fenced, inline
from supervisor.ledger.tally import Tally
from supervisor.model.run import PLANNER, SUSPECT_CRASHES, Run, Status
from supervisor.model.task import SETTLED, TaskStatus
from supervisor.model.text import clip, duration, listed
from supervisor.output.excerpts import excerpt
from supervisor.output.results import Stage
from supervisor.process.sandbox.denials import Denial
from supervisor.reports.plan_page import by_hand, can_be_finished_by_hand, task_sections, ways_with_tasks
from supervisor.reports.progress import Progress
from supervisor.reports.success import checks_line
from supervisor.reports.totals import reached_caps, spend_line

_DENIALS_SHOWN = 10
_NEEDS_WORDS = {Trigger.STAGNATION, Trigger.OSCILLATION, Trigger.NO_PROGRESS, Trigger.IDLE}
_DOUBLED: dict[str, Callable[[float], Any]] = {
    "max_iterations": lambda used: int(2 * used),
    "token_budget": lambda used: int(2 * used),
    "cost_budget": lambda used: f"{math.ceil(200 * used) / 100:.2f}",
    "time_budget": lambda used: duration(math.ceil(2 * used)),
}


def flag_of(cap: str) -> str:
    return f"--{cap.replace('_', '-')}"


def raised_caps(run: Run) -> dict[str, str]:
    """For each cap that the run has reached, a new total that gives it as much again."""
    return {cap: str(_DOUBLED[cap](used)) for cap, used in reached_caps(run).items()}


def resume_command(run: Run, trigger: str | None = None) -> str:
    words = ["supervisor runs resume", run.id]
    words += [f"{flag_of(cap)} {total}" for cap, total in raised_caps(run).items()]
    if run.detached:
        words.append("--detach")
    if trigger == Trigger.BLOCKED:
        words.append('-m "your answer"')
    elif trigger in _NEEDS_WORDS:
        words.append('-m "what to try instead"')
    return " ".join(words)


def command_to_go_on(run: Run, trigger: Trigger) -> str:
    commands = (task.child.command for task in run.tasks if task.child and task.status is TaskStatus.PARKED)
    if trigger is Trigger.TASKS_PARKED and (first := next(filter(None, commands), None)):
        return first
    if trigger is Trigger.NOT_DONE:
        return f"supervisor runs resume {run.id} --done"
    restore = f"supervisor runs restore {run.id} && " if trigger is Trigger.TAMPERING else ""
    return restore + resume_command(run, trigger)


def summary(progress: Progress, trigger: Trigger, reason: str) -> str:
    """Why the run stopped and how it stands, for a person or for the next agent."""
    first, _, evidence = clip(reason, 3000).partition("\n")
    why = f"{trigger}: {defused(first)}" + (f"\n\n{fenced(evidence)}" if evidence.strip() else "")
    quoted = evidence.strip() and (progress.failure.startswith(f"{first}\n") or progress.failure.strip() in evidence)
    return sections(
        {
            "Why it stopped": why,
            **work_so_far(progress),
            "The failure as it stands": "" if quoted else current_failure(progress),
            "Checks": checks_line(progress.run) if len(progress.run.checks) > 1 else "",
            "Spend": spend_line(progress.run),
        }
    )


def escalation_page(progress: Progress, trigger: Trigger, reason: str, denials: Sequence[Denial] = ()) -> str:
    run = progress.run
    go_on = [f"    {command_to_go_on(run, trigger)}", *_other_ways(progress, trigger)]
    go_on += _ways_with_the_work(progress, trigger)
    workspace = f"{run.host}:{run.workspace}" if run.pool else run.workspace
    folder = inline(f"{run.project}, on the branch {run.branch}" if run.has_children else workspace, 400)
    heading = f"# Run {run.id} needs you\n\nIn {folder}\n\n## Goal\n\n{goal_text(progress)}"
    clues = {"The agent's last reply": last_reply(run, reason), "What the sandbox denied": _denied(denials, run)}
    ending = sections(clues | {"To go on": "\n\n".join(go_on)})
    return "\n\n".join([heading, summary(progress, trigger, reason), ending])


def _denied(denials: Sequence[Denial], run: Run) -> str:
    if not denials:
        return ""
    lines = [f"- To {inline(denial.action, 300)}: {denial.remedy}." for denial in denials[-_DENIALS_SHOWN:]]
    then = "plan again" if run.kind == PLANNER else "add `--reload`"
    return "\n".join([*lines, "", f"If the work needs one of these, allow it in the goal file and {then}."])


def damaged_page(run: Run, reason: str) -> str:
    """For a run of which nothing but its row can be read."""
    body = sections({"Why it stopped": f"{Trigger.ENVIRONMENT}: {defused(reason)}", "Spend": spend_line(run)})
    return f"# Run {run.id} needs you\n\nIn {inline(run.workspace, 300)}\n\n{body}"


def _other_ways(progress: Progress, trigger: Trigger) -> list[str]:
    run, best = progress.run, progress.tally.best
    if run.kind == PLANNER:
        return ["After an edit of the goal file, repeat your `supervisor plan` command."]
    ways, has_file = [], run.goal_file or run.parent_id
    if trigger is Trigger.TAMPERING:
        files = inline(listed(progress.tampered), 2000) if progress.tampered else "those files"
        ways.append(
            f"That puts back {files}, and nothing else. "
            f"If the changes are yours, or welcome: `{resume_command(run)} --accept-changes`"
        )
    if trigger in (Trigger.ENVIRONMENT, Trigger.CONTEXT_OVERFLOW):
        edit = "an edit of the goal file, add `--reload`" if has_file else "another command, add `--check` or `--setup`"
        ways.append(f"Mend the cause first. If that takes {edit}.")
    if any(check.score for check in progress.goal.checks) and run.iterations and not progress.tally.scored:
        ways.append("`check.score.pattern` has never matched the check's output, so no score counted as progress.")
    elif trigger in (Trigger.STAGNATION, Trigger.NO_PROGRESS) and _works_unmeasured(run, progress.tally):
        ways.append(
            "The agent is changing files, but the check shows no figure by which that could count as progress. "
            "Have it print one and name it in `check.score`, or split the goal into the tasks of a `plan`."
        )
    if lacking := () if progress.goal.setup else progress.left_out:
        proposed = detect_setup(Path(run.project), next((check.run for check in progress.goal.checks), None))
        remedy = (
            "Have the goal file build what it needs, and add `--reload`" if has_file else "Give `--setup` a command"
        )
        ways.append(
            f"The check runs in a fresh checkout, which lacks {inline(listed(lacking))}. "
            f"{remedy}:\n\n    setup: {proposed or 'COMMAND'}"
        )
    if best and best.iteration:
        restore = f": `supervisor runs restore {run.id} --iteration best`"
        ending = ", and the last is as good." if progress.tally.latest == best.level else restore
        ways.append(f"The best so far was iteration {best.iteration}{ending}")
    if trigger is Trigger.TASKS_PARKED and run.kind == "plan":
        ways.append(
            f"Answering a task continues the plan. To go on without an answer: `{resume_command(run)}`. "
            "After you have added or reworded tasks, add `--reload`."
        )
    return ways


def _ways_with_the_work(progress: Progress, trigger: Trigger) -> list[str]:
    run, ways = progress.run, []
    if trigger is Trigger.NOT_DONE:
        ways.append(f"Mend it first. Or hand it back to its agent: `{resume_command(run)}`")
    elif can_be_finished_by_hand(run, trigger):
        ways.append(by_hand(run.id))
    if progress.conflicts:
        ways.append(f"It cannot land until the conflict in {inline(listed(progress.conflicts))} is resolved.")
    elif has_work_to_accept(run, trigger):
        ways.append(
            f"To see the work: `supervisor runs diff {run.id}`. To take it as it is: `supervisor runs accept {run.id}`"
        )
    if trigger is Trigger.TASKS_PARKED and run.commit and not run.pull_request:
        ways.append(f"To merge what has landed, and leave the plan open: `supervisor runs merge {run.id}`")
    return [*ways, *ways_with_tasks(run)]


def has_work_to_accept(run: Run, trigger: str | None) -> bool:
    """Not where only the delivery has failed, which accepting would not mend."""
    if trigger == Trigger.ENVIRONMENT and run.commit and all(task.status in SETTLED for task in run.tasks):
        return False
    return bool({"plan": run.commit, PLANNER: run.files}.get(run.kind or "", run.iterations or run.result))


def _works_unmeasured(run: Run, tally: Tally) -> bool:
    measured = tally.scored or (tally.latest and (tally.latest.failing or tally.latest.stage is Stage.BROKEN))
    is_green = run.checks and all(check["passed"] for check in run.checks)
    return not (measured or is_green) and bool(tally.tried and tally.tried[-1].files)


def goal_text(progress: Progress) -> str:
    return defused(clip(progress.run.goal.strip(), 1500))


def work_so_far(progress: Progress) -> dict[str, str]:
    """By headings. A plan has only its tasks to show."""
    run = progress.run
    return task_sections(run) | ({"What was tried": tried(progress)} if run.iterations or not run.tasks else {})


def tried(progress: Progress) -> str:
    attempts = what_was_tried(progress.tally, progress.goal.briefing.window) if progress.run.iterations else ""
    return "\n\n".join(filter(None, [attempts or "Nothing yet.", progress_line(progress.tally)]))


def last_reply(run: Run, reason: str = "") -> str:
    """Nothing if it is only the question that `reason` quotes."""
    reply = (run.result or "").strip()
    asked = reply.startswith("BLOCKED:") and reply.removeprefix("BLOCKED:").strip() in reason
    return fenced(clip(reply, REPLY_CHARS)) if reply and not asked else ""


def current_failure(progress: Progress) -> str:
    return fenced(excerpt(progress.failure, 2000)) if progress.failure else ""


def sections(bodies: dict[str, str]) -> str:
    return "\n\n".join(f"## {title}\n\n{body}" for title, body in bodies.items() if body)


def held_back(run: Run) -> str:
    """Why the daemon may be leaving a run alone, which nothing else would show."""
    if not (run.detached and run.status is Status.INTERRUPTED and run.crashes >= SUSPECT_CRASHES):
        return ""
    return (
        f"Run {run.id} was at work in the daemon's last {run.crashes} crashes. "
        "Such runs take turns, so it is held back while another of them works."
    )
