"""Resuming a run, which answers its escalation. The command and the web page both come here."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from supervisor.errors import SupervisorError
from supervisor.ledger.breaker import Trigger
from supervisor.run.caps import flag_of
from supervisor.run.control import refresh_state_file, words_of
from supervisor.run.doctor import require_workable
from supervisor.run.environment import environment, masker_for
from supervisor.run.page import raised_caps, resume_command, summary
from supervisor.run.standing import Standing
from supervisor.run.starting import busy, described, read_goal
from supervisor.run.work import protection_of
from supervisor.store import transitions
from supervisor.store.database import Store
from supervisor.store.errors import ConflictError
from supervisor.store.escalations import open_escalation
from supervisor.store.liveness import require_host
from supervisor.store.runs import CAPS, ENDED, Run, Status


@dataclass(frozen=True)
class Answer:
    message: str = ""
    caps: Mapping[str, float | None] = field(default_factory=dict)
    """New totals, by the names in `CAPS`. None lifts one."""
    agent: str | None = None
    reload: bool = False
    accept_changes: bool = False
    path: str = ""
    """The answerer's PATH. Its new folders are added to the run's."""
    escalation_id: str | None = None
    """The escalation that was read. If that is no longer open, the answer is refused."""


def require_resumable(run: Run) -> None:
    if run.status in ENDED:
        raise SupervisorError(f"Run {run.id} has ended ({run.status}). Start another: supervisor start {run.goal_file}")
    if run.pid:
        raise busy(run)


def resume(store: Store, run: Run, answer: Answer, *, detach: bool) -> Run:
    """Queue the run: for the daemon or, with its workspace's lock in hand, for this process."""
    escalation = open_escalation(store, run.id)
    if answer.escalation_id and (escalation is None or escalation.id != answer.escalation_id):
        raise ConflictError(f"That escalation of run {run.id} has been answered already, so nothing was changed.")
    require_resumable(run)
    standing = Standing.load(store, run)
    columns = _apply(store, standing, answer)
    if escalation:
        standing.tally = standing.tally.clear_streaks()
        standing.handover = summary(standing, Trigger(escalation.trigger), escalation.reason)
        standing.move(waits=0)
    standing.run = replace(run, detached=detach, **columns)
    _require_headroom(standing.run)
    if answer.agent or answer.reload or "cost_budget" in answer.caps:
        require_workable(standing, environment(standing.path))
    return _requeue(store, standing, answer.path, words_of(answer.message, standing.goal), **columns)


def carry_on(store: Store, run: Run, path: str, *, detach: bool) -> Run:
    """Queue a paused or interrupted run as it is. Past a cap, it finishes its check and escalates."""
    return _requeue(store, Standing.load(store, replace(run, detached=detach)), path)


def _requeue(store: Store, standing: Standing, path: str, words: str = "", **columns: Any) -> Run:
    run = standing.run
    if run.status in (Status.ESCALATED, Status.PAUSED):
        standing.expect_edits()
    if path and run.host == store.host:
        standing.path = os.pathsep.join(dict.fromkeys([*standing.path.split(os.pathsep), *path.split(os.pathsep)]))
    pid = None if run.detached else os.getpid()
    run = transitions.requeue(store, run, standing.unsaved(), words, detached=run.detached, pid=pid, **columns)
    if run.detached:
        refresh_state_file(store, run)
    return run


def _apply(store: Store, standing: Standing, answer: Answer) -> dict[str, Any]:
    """Change the standing as the answer asks. Returns the run's columns that change with it."""
    columns: dict[str, Any] = {}
    standing.count_crashed_launch()
    if answer.accept_changes:
        standing.move(trusted=True)
    if answer.reload:
        columns |= _reload(store, standing)
    if answer.accept_changes or answer.reload:
        standing.expect_edits()  # a new baseline must be taken before an agent works again
    if answer.agent:
        standing.agent = standing.goal.find_agent(answer.agent)
    if answer.agent or answer.reload:
        standing.drop_iteration()
        standing.tally = standing.tally.clear_streaks()
        label = masker_for(standing.goal)(standing.agent.label)
        columns |= {"agent": label, "waiting_until": None, "waiting_for": None}
    return columns | dict(answer.caps)


def _reload(store: Store, standing: Standing) -> dict[str, Any]:
    """Put the goal file in force again. A cap that `resume` raised stays raised, unless the file has changed it."""
    run, old = standing.run, standing.goal
    require_host(store, run, "reload its goal")
    new = read_goal(Path(run.goal_file))
    if new.workspace != old.workspace:
        raise SupervisorError(
            f"A run stays in its workspace. For {new.workspace}: supervisor start {run.goal_file} --new"
        )
    if new.protect != old.protect:
        _require_untampered(store, standing)
        standing.move(protected=None, checking=False, violated=False)
    if new.goal != old.goal:
        standing.void_reply("The goal was changed before its work was checked.")
    standing.goal, standing.agent = new, new.agent
    standing.move(fallbacks_used=0)
    kept = {cap for cap in CAPS if getattr(new.breaker, cap) == getattr(old.breaker, cap)}
    return {column: value for column, value in described(new).items() if column not in kept}


def _require_untampered(store: Store, standing: Standing) -> None:
    """New globs need a new baseline, which must not take in what the agent did to the old one."""
    baseline = standing.position.protected
    if baseline and not standing.position.trusted and protection_of(store, standing).violations(baseline):
        raise SupervisorError(
            "Files that the stored goal protects have been changed. Put them back first "
            f"(supervisor runs restore {standing.run.id}), or add --accept-changes."
        )


def _require_headroom(run: Run) -> None:
    if reached := raised_caps(run):
        flags = " and ".join(map(flag_of, reached))
        raise SupervisorError(
            f"Run {run.id} has reached its cap. Raise {flags} to a new total, or to `none`:\n    {resume_command(run)}"
        )
