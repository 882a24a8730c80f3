"""The effects that the machine asks for. Each does one thing in the world, and reports it as an event."""

import os
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial

from supervisor.agents.protocol import Ending, Reply
from supervisor.checks.commands import StoppedError, run_setup
from supervisor.checks.verification import Subject, inspect_protected, verify
from supervisor.conversation.messages import Message, ToolCall, ToolResult
from supervisor.conversation.structure import OUTCOME_UNKNOWN
from supervisor.engine import branch_steps, events
from supervisor.engine.attempts import is_met
from supervisor.engine.events import Event, Step
from supervisor.engine.iteration import LiveIteration
from supervisor.engine.open_run import OpenRun
from supervisor.engine.state import Phase, RunState
from supervisor.errors import ConflictError, StorageError, SupervisorError
from supervisor.ledger.briefing import build_briefing
from supervisor.process.masking import Masker
from supervisor.reports import state_file
from supervisor.store.records import failed_before, read_guidance, read_messages
from supervisor.text import clip, plain
from supervisor.workspace.checkpoints import CheckpointError
from supervisor.workspace.folder import Workspace

RESULT_LIMIT = 16_000
NAMED_FILES = 100
REPEATED_GUIDANCE = 5
"""An agent that starts afresh each iteration has forgotten what it was told, so the newest pieces are said again."""
LOOKED_BACK = 200
"""Messages: more than any one step of an agent has."""


def perform(step: Step, opened: OpenRun) -> Event:
    """Whatever goes wrong becomes an event too, unless it could not be recorded."""
    try:
        return STEPS[step](opened)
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
    run_setup(opened.executor, opened.goal, opened.stop_wanted)
    return events.SetUp()


def _brief(opened: OpenRun) -> events.Briefed:
    opened.agent()  # one that cannot work here is found before its iteration begins
    state, checkpoints = opened.state, opened.workspace.checkpoints
    if not state.checkpoints.start and checkpoints.missing:
        opened.log.warning("checkpoints_limited", reason=checkpoints.missing)
    before = state.checkpoints.before or state.checkpoints.left or checkpoints.take()
    last = state.run.last_guidance
    oldest = min(state.position.guidance_given, last - REPEATED_GUIDANCE)
    guidance = opened.read(lambda store: read_guidance(store, state.run.id, oldest, last))
    return events.Briefed(briefing_text(state, opened.mask, guidance), before, last)


def briefing_text(state: RunState, mask: Masker, guidance: Sequence[str] = ()) -> str:
    goal = state.goal
    return build_briefing(
        goal.goal,
        state.tally,
        state.totals,
        state.breaker,
        check=mask(goal.check.run) if goal.check else None,
        until=goal.until,
        failure=state.failure,
        protect=goal.protect,
        guidance=mask(list(guidance)),
        handover=state.handover,
        notes=mask(state_file.notes(goal.state_file)),
        notes_file=os.path.relpath(goal.state_file, goal.workspace) if goal.state_file else "",
        last_reply=state.run.result or "",
        done_marker=goal.done_marker,
        window=goal.briefing.window,
        max_trace_lines=goal.briefing.max_trace_lines,
    )


def _run_agent(opened: OpenRun) -> events.AgentReplied:
    agent = opened.agent()
    with closing(LiveIteration(opened)) as iteration:
        reply = agent.work(iteration)
    text, action, reason = (
        clip(plain(opened.mask(said)), RESULT_LIMIT) for said in (reply.text, reply.action, reply.reason)
    )
    reply = Reply(reply.ending, text, action, reason, reply.retry_at)
    return events.AgentReplied(reply, iteration.answered, _try_checkpoint(opened.workspace))


def _inspect(opened: OpenRun) -> events.Inspected:
    state = opened.state
    if state.phase is Phase.CHECK and (not state.iteration.reply or state.iteration.reply.ending is Ending.HALTED):
        _answer_open_calls(opened)
    # A run whose check passes from the start never needs a checkpoint.
    checkpoint = state.checkpoints.after or (state.checkpoints.start and opened.workspace.checkpoints.take())
    return events.Inspected(checkpoint, inspect_protected(opened.workspace, state.baseline))


def _check(opened: OpenRun) -> events.Checked:
    state = opened.state
    checkpoints = state.checkpoints
    subject = Subject(
        opened.goal,
        opened.workspace,
        checkpoints.latest,
        opened.executor,
        opened.log,
        opened.stop_wanted,
        partial(_failed_before, opened),
    )
    verdict, baseline = verify(subject, state.baseline)
    try:
        files = _changed(opened.workspace, opened.mask, checkpoints.before, checkpoints.after)
    except CheckpointError as error:  # no verdict rests on these names
        opened.log.warning("checkpoint_lost", reason=str(error))
        files = []
    finished = is_met(state.goal, verdict, state.iteration.reply)
    return events.Checked(verdict, baseline, files, None if finished else _checkpoint_of_work(opened))


def wrap_up(workspace: Workspace, mask: Masker, state: RunState) -> events.WrappedUp:
    """It cannot fail, since nothing may keep a person from cancelling a run."""
    checkpoints = state.checkpoints
    if not state.has_unrecorded_work:
        return events.WrappedUp([], None)
    after = checkpoints.after or (checkpoints.left and checkpoints.latest) or _try_checkpoint(workspace)
    with suppress(CheckpointError):
        return events.WrappedUp(_changed(workspace, mask, checkpoints.before, after), after)
    return events.WrappedUp([], after)


def _wrap_up(opened: OpenRun) -> events.WrappedUp:
    wrapped = wrap_up(opened.workspace, opened.mask, opened.state)
    return replace(wrapped, worktree=branch_steps.remove_worktree(opened)) if opened.state.branch else wrapped


STEPS: dict[Step, Callable[[OpenRun], Event]] = {
    Step.SET_UP: branch_steps.with_byproducts(_set_up),
    Step.BRIEF: _brief,
    Step.RUN_AGENT: _run_agent,
    Step.INSPECT: _inspect,
    Step.CHECK: branch_steps.with_byproducts(_check),
    Step.WRAP_UP: _wrap_up,
    Step.MAKE_WORKTREE: branch_steps.make_worktree,
    Step.COMMIT: branch_steps.commit,
    Step.DELIVER: branch_steps.deliver,
    Step.REMOVE_WORKTREE: branch_steps.remove_worktree,
}


def _checkpoint_of_work(opened: OpenRun) -> str | None:
    return opened.state.checkpoints.start and _try_checkpoint(opened.workspace)


def _try_checkpoint(workspace: Workspace) -> str | None:
    """A failure must not lose what the step has done. The next step that needs a checkpoint meets it again."""
    with suppress(CheckpointError):
        return workspace.checkpoints.take()
    return None


def _changed(workspace: Workspace, mask: Masker, before: str | None, after: str | None) -> list[str]:
    names: list[str] = mask(workspace.checkpoints.changed(before, after)[:NAMED_FILES]) if before and after else []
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
