"""Opening an iteration: its checkpoint and its briefing."""

from collections.abc import Sequence

from supervisor.conversation.messages import Message
from supervisor.ledger.briefing import build_briefing
from supervisor.process.masking import Masker
from supervisor.run import state_file
from supervisor.run.iteration import store_message
from supervisor.run.standing import Phase, Standing
from supervisor.run.work import Work
from supervisor.store.database import patiently
from supervisor.store.records import read_guidance

REPEATED_GUIDANCE = 5
"""An agent that starts afresh each iteration has forgotten what it was told, so the newest pieces are said again."""


def brief(work: Work) -> None:
    """Commit the intent to launch the agent."""
    standing, run = work.standing, work.run
    before = standing.position.before or work.checkpoints.take()
    oldest = min(standing.position.guidance_given, run.last_guidance - REPEATED_GUIDANCE)
    guidance = patiently(lambda: read_guidance(work.store, run.id, oldest, run.last_guidance))
    text = briefing_text(standing, work.mask, guidance)
    standing.move(phase=Phase.AGENT, briefing_seq=run.last_seq + 1, guidance_given=run.last_guidance)
    if not standing.position.before:
        standing.move(start=standing.position.start or before, before=before, latest=before, untampered=before)
    store_message(work, Message.user(text))
    work.log.info("iteration_started", iteration=run.iterations + 1, agent=run.agent)


def briefing_text(standing: Standing, mask: Masker, guidance: Sequence[str] = ()) -> str:
    goal = standing.goal
    return build_briefing(
        goal.goal,
        standing.tally,
        standing.totals,
        standing.breaker,
        check=mask(goal.check.run) if goal.check else None,
        until=goal.until,
        failure=standing.failure,
        protect=goal.protect,
        guidance=mask(list(guidance)),
        handover=standing.handover,
        notes=mask(state_file.notes(goal.state_file)),
        window=goal.briefing.window,
        max_trace_lines=goal.briefing.max_trace_lines,
    )
