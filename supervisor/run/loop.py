"""The iteration loop. The terminal and the daemon both work a run through `work_run`."""

from contextlib import closing
from dataclasses import replace

from supervisor.agents.protocol import Agent, Ending, Reply
from supervisor.errors import SupervisorError
from supervisor.ledger.breaker import Trigger
from supervisor.process.lock import Lock
from supervisor.run import state_file, verdicts
from supervisor.run.briefing import brief
from supervisor.run.checking import StoppedError, run_setup, verify
from supervisor.run.iteration import LiveIteration, answer_open_calls
from supervisor.run.judging import is_met, record_attempt, record_first_check
from supervisor.run.standing import Phase
from supervisor.run.work import POLL_SECONDS, Surroundings, WaitingFor, Work
from supervisor.store import transitions
from supervisor.store.database import Store
from supervisor.store.errors import ConflictError, StorageError
from supervisor.store.runs import Run, Status
from supervisor.text import clip, plain

MOST_CRASHES = 5
MOST_RELAUNCHES = 6
RESULT_LIMIT = 16_000


def work_run(store: Store, run: Run, lock: Lock, surroundings: Surroundings) -> Run:
    """Work the run until it comes to rest. The daemon's run also returns when it waits, to give up its slot."""
    with Work(store, transitions.claim(store, run), lock, surroundings) as work:
        work.log.info("run_started", workspace=run.workspace, agent=run.agent)
        state_file.remove_leftovers(work.goal.state_file)
        if run.detached and run.crashes >= MOST_CRASHES:
            work.standing.count_crashed_launch()
            reason = f"The daemon crashed {run.crashes} times in a row while it worked this run. Its log may say why."
            verdicts.escalate(work, Trigger.ENVIRONMENT, reason)
        while work.run.status is Status.RUNNING:
            if advance(work) is Status.WAITING and not run.detached:
                _sit_out_the_wait(work)
        return work.run


def close_if_met(store: Store, run: Run, lock: Lock, surroundings: Surroundings) -> bool:
    """Check an escalated run's workspace, and end the run if it passes. No agent is paid, and nobody is asked again."""
    with Work(store, transitions.amend(store, run, {}), lock, surroundings) as work:
        met = is_met(work.goal, checked := verify(work, work.checkpoints.take()))
        if met:
            record_first_check(work, checked)
            verdicts.succeed(work, verified=True)
        else:
            work.commit()
        return met


def advance(work: Work) -> Status:
    """One iteration. The run's status says what is next: go on, wait until a time, or nothing."""
    try:
        _iterate(work)
    except StoppedError:
        verdicts.rest(work, work.asked_to_stop() or Status.INTERRUPTED)
    except (StorageError, ConflictError):
        raise  # nothing more can be recorded, so nothing more may be done
    except (SupervisorError, OSError) as error:
        verdicts.escalate(work, Trigger.ENVIRONMENT, str(error))
    except Exception as error:
        work.log.exception("fault")
        reason = f"Supervisor met a fault: {error!r}. The trace is in: supervisor runs logs {work.run.id} --json"
        verdicts.escalate(work, Trigger.ENVIRONMENT, reason)
    return work.run.status


def _iterate(work: Work) -> None:
    """Each part commits the phase that follows it, so a run that is taken up again falls in where it was."""
    if _due(work, Phase.SETUP):
        _set_up(work)
    if _due(work, Phase.FIRST_CHECK):
        _first_check(work)
    work.standing.count_crashed_launch()
    if _due(work, Phase.BRIEFING, Phase.AGENT) and _may_spend(work):
        agent = work.agent()
        if work.standing.position.phase is Phase.BRIEFING:
            brief(work)
        _run_agent(work, agent)
    if _due(work, Phase.CHECK):
        _check_and_judge(work)


def _due(work: Work, *phases: Phase) -> bool:
    if work.run.status is not Status.RUNNING or work.standing.position.phase not in phases:
        return False
    if work.asked_to_stop():
        raise StoppedError
    return True


def _set_up(work: Work) -> None:
    verdicts.show(work)
    run_setup(work.executor, work.goal, work.asked_to_stop)
    work.standing.move(phase=Phase.FIRST_CHECK)
    work.commit()


def _first_check(work: Work) -> None:
    position = work.standing.position
    checkpoint = work.checkpoints.take() if position.start else None
    checked = verify(work, checkpoint)
    met = is_met(work.goal, checked)
    work.standing.move(latest=checkpoint)
    if work.standing.has_unrecorded_work and (met or checked.tampering):
        _go_to_check(work, Reply(Ending.HALTED, reason="Cut short when the run stopped."))  # to record its attempt
    elif checked.tampering:
        verdicts.escalate(work, Trigger.TAMPERING, checked.tampering)
    else:
        record_first_check(work, checked)
        work.standing.move(phase=Phase.AGENT if position.briefing_seq else Phase.BRIEFING)
        if met:
            verdicts.succeed(work, verified=True)
        else:
            work.commit()


def _may_spend(work: Work) -> bool:
    run = work.run
    if (decision := work.check_caps()).escalate:
        if work.standing.position.phase is Phase.AGENT:
            _go_to_check(work, Reply(Ending.HALTED, reason=decision.reason))
        else:
            verdicts.trip(work, decision)
    elif run.waiting_for == WaitingFor.PROVIDER and run.waiting_until and run.waiting_until > work.clock.now():
        verdicts.wait(work, run.waiting_until, WaitingFor.PROVIDER, "The provider is not ready yet.")
    elif reason := work.daily_budget_reached(fresh=True):
        verdicts.wait_for_tomorrow(work, reason)
    else:
        if run.waiting_until:
            work.commit(waiting_until=None, waiting_for=None)
        return True
    return False


def _run_agent(work: Work, agent: Agent) -> None:
    with closing(LiveIteration(work)) as iteration:
        verdicts.show(work)
        reply = agent.work(iteration)
    continues = work.standing.agent_continues
    if continues and iteration.answered:
        work.standing.move(waits=0)
    match reply.ending:
        case Ending.BUSY if continues:
            verdicts.wait_for_provider(work, reply)
        case Ending.BUSY:
            _launch_again_later(work, reply, worked=iteration.answered)
        case Ending.ENVIRONMENT | Ending.OVERFLOW:
            verdicts.escalate(work, Trigger(reply.ending), reply.reason)
        case Ending.HALTED if continues:
            pass  # whatever halted it is met on the way back in
        case Ending.HALTED:
            _go_to_check(work, replace(reply, reason=_why_halted(work)))
        case _:
            _go_to_check(work, reply)


def _launch_again_later(work: Work, reply: Reply, *, worked: bool) -> None:
    """A wait uses no iteration. But work that is paid for and cut off, time after time, must meet the caps."""
    standing = work.standing
    standing.move(relaunches=standing.position.relaunches + worked)
    if standing.position.relaunches >= MOST_RELAUNCHES:
        work.commit(waiting_until=reply.retry_at, waiting_for=WaitingFor.PROVIDER if reply.retry_at else None)
        _go_to_check(work, Reply(Ending.HALTED, reason=f"Cut short by its provider {MOST_RELAUNCHES} times."))
        return
    standing.drop_iteration()
    if worked:
        standing.move(phase=Phase.FIRST_CHECK)  # it may have done enough
    verdicts.wait_for_provider(work, reply)


def _why_halted(work: Work) -> str:
    if status := work.asked_to_stop():
        return f"Cut short: the run was {status}."
    return work.daily_budget_reached() or work.check_caps().reason


def _go_to_check(work: Work, reply: Reply) -> None:
    text, action, reason = (
        clip(plain(work.mask(said)), RESULT_LIMIT) for said in (reply.text, reply.action, reply.reason)
    )
    work.standing.move(phase=Phase.CHECK, reply=Reply(reply.ending, text, action, reason))
    work.commit(result=text or work.run.result, crashes=work.run.crashes if reply.ending is Ending.HALTED else 0)


def _check_and_judge(work: Work) -> None:
    standing = work.standing
    reply = standing.position.reply or Reply(Ending.HALTED)
    if reply.ending is Ending.HALTED:
        answer_open_calls(work)
    if not standing.position.after:
        after = work.checkpoints.take()
        standing.move(after=after, latest=after)
        work.commit()
    checked = verify(work, standing.position.after)
    attempt = record_attempt(work, reply, checked)
    outcome = "interrupted" if attempt.interrupted else attempt.outcome
    work.log.info("iteration_ended", iteration=attempt.iteration, outcome=outcome, action=attempt.action)
    verdicts.conclude(work, reply, checked)


def _sit_out_the_wait(work: Work) -> None:
    until = work.run.waiting_until or work.clock.now()
    while not (status := work.asked_to_stop()) and (left := (until - work.clock.now()).total_seconds()) > 0:
        work.clock.sleep(min(left, POLL_SECONDS))
    if status:
        verdicts.rest(work, status)
    else:
        work.commit(status=Status.RUNNING)
