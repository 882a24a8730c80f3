"""The effects that the machine asks for. Each does one thing in the world, and reports it as an event."""

import os
from collections.abc import Callable, Sequence
from contextlib import closing, nullcontext, suppress
from dataclasses import replace
from functools import partial

from supervisor.agents.protocol import Ending
from supervisor.agents.sign_off import says_done
from supervisor.conversation.messages import Message, ToolCall, ToolResult
from supervisor.conversation.structure import OUTCOME_UNKNOWN
from supervisor.engine import branch_steps, events
from supervisor.engine.attempts import is_met
from supervisor.engine.catching_up import catch_up
from supervisor.engine.events import Event, Step
from supervisor.engine.iteration import LiveIteration
from supervisor.engine.open_run import OpenRun
from supervisor.engine.reviewing import ask_reviewer
from supervisor.engine.scheduled_goals import hold_changed_schedules, note_goal_files
from supervisor.engine.state import Phase, RunState
from supervisor.errors import ConflictError, StorageError, SupervisorError
from supervisor.git.checkpoints import Workspace
from supervisor.git.trees import CheckpointError
from supervisor.goal.model import Goal
from supervisor.judge import protected
from supervisor.judge.commands import StoppedError, output_file_of
from supervisor.judge.review import ReviewerBusyError
from supervisor.judge.roles import Role, role_of
from supervisor.judge.subject import Subject
from supervisor.judge.swapping import discard_since, put_back, undo_swap
from supervisor.judge.verification import verify
from supervisor.ledger.briefing import build_briefing
from supervisor.model.text import one_line
from supervisor.process.masking import Masker
from supervisor.reports import state_file
from supervisor.store.records import failed_before, fetch_messages, read_guidance, read_messages

NAMED_FILES = 100
MOST_FILES = 1000
REPEATED_GUIDANCE = 5
"""An agent that starts afresh each iteration has forgotten what it was told, so the newest pieces are said again."""
LOOKED_BACK = 200
"""Messages: more than any one step of an agent has."""


def perform(effect: Callable[[OpenRun], Event], opened: OpenRun) -> Event:
    """Whatever goes wrong becomes an event too, unless it could not be recorded."""
    try:
        return effect(opened)
    except StoppedError:
        return events.Stopped(_checkpoint_of_work(opened))
    except (StorageError, ConflictError):
        raise
    except (SupervisorError, OSError) as error:
        reason = str(error)
    except Exception as error:
        opened.log.exception("fault")
        reason = (
            f"Supervisor met a fault: {error!r}. The trace is in: supervisor runs logs {opened.state.run.id} --json"
        )
    return events.Failed(reason, _checkpoint_of_work(opened))


def _set_up(opened: OpenRun) -> events.SetUp:
    state_file.keep_notes(opened.goal.state_file, opened.workspace.records, opened.state.run.iterations)
    return branch_steps.set_up(opened)


def _brief(opened: OpenRun) -> events.Briefed:
    opened.agent()  # one that cannot work here is found before its iteration begins
    state, checkpoints = opened.state, opened.workspace.checkpoints
    before = state.checkpoints.before or state.checkpoints.left or checkpoints.take()
    state_file.keep_notes(state.goal.state_file, opened.workspace.records, state.run.iterations)
    last = state.run.last_guidance
    oldest = min(state.position.guidance_given, last - REPEATED_GUIDANCE)
    guidance = opened.read(lambda store: read_guidance(store, state.run.id, oldest, last))
    failed = (output_file_of(opened.workspace, check["name"]) for check in state.run.checks if check["passed"] is False)
    output_files = ", ".join(str(file) for file in failed if file.exists())
    return events.Briefed(briefing_text(state, opened.mask, guidance, output_files), before, last)


def briefing_text(state: RunState, mask: Masker, guidance: Sequence[str] = (), output_files: str = "") -> str:
    goal = state.goal
    setting = (goal.goal, state.assignment.briefing if state.assignment else "", branch_steps.place_in_words(state))
    return build_briefing(
        "\n\n".join(filter(None, setting)),
        state.tally,
        state.totals,
        state.breaker,
        check=mask(_checks_in_words(goal)) or None,
        until=goal.until,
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


def _checks_in_words(goal: Goal) -> str:
    lines = [
        check.run or f"# A reviewer judges the work by: {one_line(check.review or '', 600)}" for check in goal.checks
    ]
    if len(lines) > 1:
        lines = [
            f"{line}  # {check.name}" if check.run else line for check, line in zip(goal.checks, lines, strict=True)
        ]
    return "\n".join(lines)


def _run_agent(opened: OpenRun) -> events.AgentReplied:
    agent, state = opened.agent(), opened.state
    [briefing] = opened.read(lambda store: fetch_messages(store, state.run.id, [state.iteration.briefing_seq or 0]))
    opened.read(partial(note_goal_files, run=state.run))
    with (
        state_file.kept_out_of_commits(state.goal.state_file, opened.workspace.path),
        closing(LiveIteration(opened, state.agent, briefing)) as iteration,
    ):
        reply = iteration.masked(agent.work(iteration))
    opened.read(partial(hold_changed_schedules, run=state.run))
    return events.AgentReplied(reply, iteration.answered, _try_checkpoint(opened.workspace))


def _inspect(opened: OpenRun) -> events.Inspected:
    state = opened.state
    if state.phase is Phase.CHECK and (not state.iteration.reply or state.iteration.reply.ending is Ending.HALTED):
        _answer_open_calls(opened)
        opened.read(partial(hold_changed_schedules, run=state.run))  # its launch may have ended in a crash
    # A run whose check passes from the start never needs a checkpoint.
    checkpoint = state.checkpoints.after or (state.checkpoints.start and opened.workspace.checkpoints.take())
    return events.Inspected(checkpoint, protected.before_check(opened.workspace, state.baseline))


def _check(opened: OpenRun) -> events.Checked | events.ReviewerBusy:
    state, workspace = opened.state, opened.workspace
    checkpoints, reply = state.checkpoints, state.iteration.reply
    subject = Subject(
        goal=opened.goal.model_copy(update={"agent": state.agent}),
        workspace=workspace,
        start=checkpoints.start,
        checkpoint=checkpoints.latest,
        history=state.checks,
        deciding=state.goal.until == "check"
        or state.position.signed_off
        or bool(reply and says_done(reply, state.goal.done_marker)),
        in_iteration=state.phase is Phase.CHECK,
        executor=opened.executor,
        log=opened.log,
        stop=opened.stop_wanted,
        failed_before=partial(_failed_before, opened),
        record_swap=lambda swap: opened.apply(events.Swapping(swap)),
        ask=partial(ask_reviewer, opened),
    )
    try:
        with state_file.hidden(state.goal.state_file, workspace.path) if state.goal.checks else nullcontext():
            found = verify(subject, state.baseline)
    except ReviewerBusyError as busy:
        return events.ReviewerBusy(busy.reply)
    files = _names(opened, checkpoints.before, checkpoints.after)[:NAMED_FILES]
    all_files = _names(opened, checkpoints.start, checkpoints.latest)
    inline = opened.mask(sorted(found.touched.tests))
    tests = [path for path in all_files if role_of(path) not in (None, Role.SHARED) or path in inline]
    left = None if is_met(state.goal, found.verdict, reply) else _checkpoint_of_work(opened)
    return events.Checked(
        found.verdict,
        found.baseline,
        files,
        left,
        history=found.history,
        all_files=tuple(all_files[:MOST_FILES]),
        tests_changed=tuple(tests[:MOST_FILES]),
    )


def _undo_swap(opened: OpenRun) -> events.SwapUndone:
    swap, workspace = opened.state.position.swap, opened.workspace.with_nothing_hidden()
    assert swap
    if swap.paths is None:
        discard_since(workspace, swap.saved, opened.log)
    else:
        undo_swap(workspace, swap)
    return events.SwapUndone()


def _revert(opened: OpenRun) -> events.Reverted:
    undo, checkpoints = opened.state.position.revert, opened.workspace.checkpoints
    assert undo
    before = checkpoints.take()
    put_back(opened.workspace, undo.checkpoint, undo.paths, keep_code=undo.only_tests)
    after = checkpoints.take()
    return events.Reverted(_changed(opened.workspace, opened.mask, before, after)[:NAMED_FILES], after)


def wrap_up(workspace: Workspace, mask: Masker, state: RunState) -> events.WrappedUp:
    """It cannot fail, since nothing may keep a person from cancelling a run."""
    checkpoints = state.checkpoints
    if state.position.swap:
        with suppress(CheckpointError):
            undo_swap(workspace.with_nothing_hidden(), state.position.swap)
    if not state.has_unrecorded_work:
        return events.WrappedUp([], None)
    after = checkpoints.after or (checkpoints.left and checkpoints.latest) or _try_checkpoint(workspace)
    with suppress(CheckpointError):
        return events.WrappedUp(_changed(workspace, mask, checkpoints.before, after)[:NAMED_FILES], after)
    return events.WrappedUp([], after)


def _wrap_up(opened: OpenRun) -> events.WrappedUp:
    wrapped = wrap_up(opened.workspace, opened.mask, opened.state)
    return replace(wrapped, worktree=branch_steps.remove_worktree(opened)) if opened.state.branch else wrapped


STEPS: dict[Step, Callable[[OpenRun], Event]] = {
    Step.SET_UP: _set_up,
    Step.BRIEF: _brief,
    Step.RUN_AGENT: _run_agent,
    Step.INSPECT: _inspect,
    Step.CHECK: branch_steps.in_worktree(_check),
    Step.WRAP_UP: _wrap_up,
    Step.MAKE_WORKTREE: branch_steps.make_worktree,
    Step.COMMIT: branch_steps.commit,
    Step.DELIVER: branch_steps.deliver,
    Step.REMOVE_WORKTREE: branch_steps.remove_worktree,
    Step.UNDO_SWAP: _undo_swap,
    Step.REVERT: _revert,
    Step.CATCH_UP: lambda opened: catch_up(opened.workspace, opened.state),
}


def _checkpoint_of_work(opened: OpenRun) -> str | None:
    return opened.state.checkpoints.start and _try_checkpoint(opened.workspace)


def _try_checkpoint(workspace: Workspace) -> str | None:
    """A failure must not lose what the step has done. The next step that needs a checkpoint meets it again."""
    with suppress(CheckpointError):
        return workspace.checkpoints.take()
    return None


def _names(opened: OpenRun, before: str | None, after: str | None) -> list[str]:
    try:
        return _changed(opened.workspace, opened.mask, before, after)
    except CheckpointError as error:  # no verdict rests on these names
        opened.log.warning("checkpoint_lost", reason=str(error))
        return []


def _changed(workspace: Workspace, mask: Masker, before: str | None, after: str | None) -> list[str]:
    names: list[str] = mask(workspace.checkpoints.changed(before, after)) if before and after else []
    return names


def _failed_before(opened: OpenRun) -> bool:
    """With no checkpoint yet, any earlier failure may have been on these very files."""
    state, checkpoint = opened.state, opened.state.checkpoints.latest
    if state.failure and checkpoint in (None, state.checkpoints.before):
        return True
    every_start_failed = state.goal.until == "check"
    return bool(checkpoint) and opened.read(
        lambda store: failed_before(store, state.run.id, checkpoint, every_start_failed)
    )


def _answer_open_calls(opened: OpenRun) -> None:
    """For an iteration that ends with its agent cut off, and so with nobody else to answer them."""
    run = opened.state.run
    after = max(0, run.last_seq - LOOKED_BACK)
    unanswered: dict[str, ToolCall] = {}
    for stored in opened.read(lambda store: list(read_messages(store, run.id, history="", after=after))):
        unanswered |= {call.id: call for call in stored.message.calls}
        for result in stored.message.results:
            unanswered.pop(result.id, None)
    if unanswered:
        opened.append(Message("user", tuple(ToolResult(id_, OUTCOME_UNKNOWN, is_error=True) for id_ in unanswered)))
