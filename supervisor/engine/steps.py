"""The loop's steps. Each does one thing in the world, and applies the transition that says what came of it."""

import os
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial

from supervisor.engine import branch_steps, delivery, driver, loop
from supervisor.engine.iteration import LiveIteration
from supervisor.engine.judging import NAMED_FILES, judge_work
from supervisor.engine.open_run import OpenRun
from supervisor.engine.places import Place
from supervisor.engine.recovery import finish_swap
from supervisor.engine.scheduled_goals import hold_changed_schedules, note_goal_files
from supervisor.engine.state import (
    Advancing,
    Briefing,
    Checking,
    Closing,
    Connecting,
    Delivering,
    Judging,
    Met,
    Preparing,
    Rebasing,
    Reverting,
    RunState,
    Working,
    with_trees,
)
from supervisor.errors import ConflictError, StorageError, SupervisorError
from supervisor.goal.model import Goal
from supervisor.judge.change import with_tests_of
from supervisor.judge.commands import StoppedError, output_file_of, run_setup
from supervisor.judge.in_place import put_back
from supervisor.ledger.briefing import build_briefing
from supervisor.model.text import listed, one_line
from supervisor.process.masking import Masker
from supervisor.process.secrets import env_files, secrets_of
from supervisor.reports import state_file
from supervisor.store.records import fetch_messages, read_guidance

REPEATED_GUIDANCE = 5
"""An agent that starts afresh each iteration has forgotten what it was told, so the newest pieces are said again."""

StepFunction = Callable[[OpenRun], driver.Transition | None]
"""It returns a transition only if that has chosen the next step."""


def perform(step: StepFunction, opened: OpenRun) -> driver.Transition | None:
    """Whatever goes wrong is a transition too, unless it could not be recorded."""
    try:
        return step(opened)
    except StoppedError:
        reason = ""
    except (StorageError, ConflictError):
        raise
    except (SupervisorError, OSError) as error:
        reason = "" if opened.stop_wanted() else str(error)  # a command that a pause has ended has not failed
    except Exception as error:
        opened.log.exception("fault")
        reason = (
            f"Supervisor met a fault: {error!r}. The trace is in: supervisor runs logs {opened.state.run.id} --json"
        )
    left = opened.try_checkpoint()
    return opened.apply(driver.failed, reason, left) if reason else opened.apply(driver.stopped, left)


def _prepare(opened: OpenRun) -> None:
    opened.show()
    state_file.keep_notes(opened.goal.state_file, opened.workspace.records, opened.state.run.iterations)
    if opened.state.branch:
        branch_steps.prepare(opened)
    else:
        run_setup(opened.executor, opened.goal, opened.stop_wanted)
        opened.apply(loop.prepared, opened.state.trees)


def brief_and_work(opened: OpenRun, briefing: Callable[[RunState, Masker, Sequence[str], str], str]) -> None:
    opened.agent()  # one that cannot work here is found before its iteration begins
    opened.mask.learn(secrets_of(env_files(opened.state.goal.workspace, depth=0)))  # a person may have added a key
    if opened.state.branch:
        branch_steps.set_up(opened, only_if_missing=True)
    state = opened.state
    before = state.iteration.before or state.trees.left or opened.checkpoint()
    state_file.keep_notes(state.goal.state_file, opened.workspace.records, state.run.iterations)
    last = state.run.last_guidance
    oldest = min(state.loop.guidance_given, last - REPEATED_GUIDANCE)
    guidance = opened.read(lambda store: read_guidance(store, state.run.id, oldest, last)) if last else []
    failed = (output_file_of(opened.workspace, check["name"]) for check in state.run.checks if check["passed"] is False)
    output_files = ", ".join(str(file) for file in failed if file.exists())
    opened.apply(loop.briefed, briefing(state, opened.mask, guidance, output_files), before, last)
    _run_agent(opened)


def _go_on_working(opened: OpenRun) -> None:
    opened.apply(loop.launching)
    _run_agent(opened)


def _run_agent(opened: OpenRun) -> None:
    agent, state = opened.agent(), opened.state
    assert isinstance(state.phase, Working)
    opened.show()
    [briefing] = opened.read(partial(fetch_messages, run_id=state.run.id, seqs=[state.phase.briefing_seq]))
    opened.read(partial(note_goal_files, run=state.run))
    with (
        state_file.kept_out_of_commits(state.goal.state_file, opened.workspace.path),
        closing(LiveIteration(opened, state.agent, briefing)) as iteration,
    ):
        reply = iteration.masked(agent.work(iteration))
    opened.read(partial(hold_changed_schedules, run=state.run))
    opened.apply(loop.replied, reply, opened.try_checkpoint(), answered=iteration.answered)


def briefing_text(state: RunState, mask: Masker, guidance: Sequence[str] = (), output_files: str = "") -> str:
    goal = state.goal
    setting = (goal.goal, state.assignment.briefing if state.assignment else "", _place_in_words(state))
    return build_briefing(
        "\n\n".join(filter(None, setting)),
        state.tally,
        state.totals,
        state.breaker,
        check=mask(_checks_in_words(goal)) or None,
        until=state.until,
        failure=state.failure,
        protect=goal.protect,
        guidance=mask(list(guidance)),
        handover=state.handover,
        notes=mask(state_file.notes(goal.state_file)),
        notes_file=os.path.relpath(goal.state_file, goal.workspace) if goal.state_file and not state.branch else "",
        last_reply=state.run.result or "",
        done_marker=goal.done_marker,
        broke=state.news.broke,
        mended=state.news.mended,
        remarks=state.news.remarks,
        output_file=output_files,
        window=goal.briefing.window,
        max_trace_lines=goal.briefing.max_trace_lines,
    )


def _place_in_words(state: RunState) -> str:
    """What the agent must know of the folder that it is in, and of how its work is judged."""
    said = []
    if state.branch:
        said.append(
            f"You work in a git worktree of your own, on the branch {state.branch.name}. "
            "Do not leave, reset or push it. Do not use git stash, which other people share. "
            "Your work is committed for you when it is done, with your last reply as the commit's text."
        )
    if state.uncommitted:
        said.append(
            f"A person had uncommitted work here before you began: {state.uncommitted}. Leave it alone, unless the "
            "goal needs it changed. Never discard it, as git checkout, restore, reset, clean and stash would."
        )
    if state.assignment and (acceptance := state.assignment.acceptance):
        said.append(
            f"These acceptance tests say when you are done, and must stay as they are: {listed(list(acceptance))}. "
            "If one of them is wrong, say so after BLOCKED:"
        )
    elif state.goal.check and state.until == "agent":
        said.append("Where a test can show your change, add one that fails without it.")
    return "\n\n".join(said)


def _checks_in_words(goal: Goal) -> str:
    lines = [
        check.run or f"# A reviewer judges the work by: {one_line(check.review or '', 600)}" for check in goal.checks
    ]
    if len(lines) > 1:
        lines = [
            f"{line}  # {check.name}" if check.run else line for check, line in zip(goal.checks, lines, strict=True)
        ]
    return "\n".join(lines)


def _revert(opened: OpenRun) -> None:
    assert isinstance(opened.state.phase, Reverting)
    undo, checkpoints = opened.state.phase.undo, opened.place.checkpoints
    opened.apply(driver.noted, with_trees(opened.state, left=None))
    before = opened.checkpoint()
    paths = checkpoints.changed(undo.checkpoint, before) if undo.paths is None else undo.paths
    wanted = with_tests_of(checkpoints, undo.checkpoint, before, paths) if undo.only_tests else undo.checkpoint
    if opened.place.worktree:
        checkpoints.restore(wanted, only=set(paths).__contains__)
    else:
        put_back(opened.workspace, wanted, paths)
    after = opened.checkpoint()
    files = opened.mask(checkpoints.changed(before, after)[:NAMED_FILES])
    opened.log.info("reverted", files=listed(files))
    opened.apply(loop.reverted, files, after)


def unrecorded_work(place: Place, mask: Masker, state: RunState) -> tuple[list[str], str | None]:
    """Of a run that is being cancelled: its files and its tree. It cannot fail, since nothing may prevent a cancel."""
    after = None
    with suppress(SupervisorError, OSError):
        finish_swap(place, state)
        if state.has_unrecorded_work:
            after = state.iteration.after or (state.trees.left and state.trees.latest) or place.checkpoints.take()
            if before := state.iteration.before:
                return mask(place.checkpoints.changed(before, after)[:NAMED_FILES]), after
    return [], after


def wrap_up(opened: OpenRun) -> None:
    files, tree = unrecorded_work(opened.place, opened.mask, opened.state)
    opened.state = replace(opened.state, swap=None)
    if opened.state.branch:
        opened.state = branch_steps.put_away_now(opened)
    opened.apply(loop.wrapped_up, files, tree)


STEPS: dict[type, StepFunction] = {
    Preparing: _prepare,
    Checking: judge_work,
    Briefing: partial(brief_and_work, briefing=briefing_text),
    Working: _go_on_working,
    Judging: judge_work,
    Reverting: _revert,
    Rebasing: branch_steps.rebase,
    Met: branch_steps.commit,
    Advancing: branch_steps.advance,
    Delivering: delivery.deliver,
    Connecting: delivery.reach_forge,
    Closing: branch_steps.close,
}
