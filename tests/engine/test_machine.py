"""The machine alone, through random events and crashes, with no process and no database."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

from supervisor import Goal
from supervisor.agents.protocol import Ending, Reply
from supervisor.api.starting import first_state
from supervisor.engine import events, storage
from supervisor.engine.events import Conditions, Step
from supervisor.engine.machine import transition
from supervisor.engine.state import with_run
from supervisor.judge.verdict import CheckResult, Swap, Undo, Verdict
from supervisor.ledger.breaker import Trigger, check_caps
from supervisor.model.run import ENDED, Status, StoredAttempt
from supervisor.output.reader import read_check

GOALS = st.builds(
    Goal,
    goal=st.just("g"),
    workspace=st.just(Path("/nowhere")),
    agent=st.sampled_from([{"command": "a"}, {"model": "openai:m"}]),
    fallback=st.sampled_from([[], [{"command": "b"}]]),
    check=st.just("c"),
    until=st.sampled_from(["check", "agent"]),
    on_tampering=st.sampled_from(["escalate", "revert"]),
    on_regression=st.sampled_from(["keep", "revert"]),
    breaker=st.fixed_dictionaries({"max_iterations": st.integers(1, 8), "token_budget": st.sampled_from([None, 900])}),
)
REPLIES = [
    *(Reply(Ending.FINISHED, text) for text in ("Worked", "Worked on", "DONE", "BLOCKED: why?")),
    *(Reply(ending, reason="because") for ending in Ending if ending not in (Ending.FINISHED, Ending.HALTED)),
]


class World:
    """Plays the runner, the agent, the check and the person, and holds the machine to its promises."""

    def __init__(self, goal, random):
        self.random = random
        self.state = with_run(first_state(goal, None, "", "here"), status=Status.RUNNING)
        self.rows = dict(storage.changed_rows(self.state))
        self.now = datetime(2026, 1, 1, tzinfo=UTC)
        self.files, self.passed, self.swapped = 0, None, False
        self.attempts, self.launched, self.escalation = [], [], None

    def play(self, moves):
        step = self.tell(events.Continued())
        for _ in range(moves):
            if self.state.run.status in ENDED:
                return
            if self.state.run.pid and not self.state.run.requested and self.random.random() < 0.03:
                self.change_run(requested=self.random.choice(["paused", "paused", "cancelled"]))
            event = self.perform(step) if step else self.next_event()
            step = self.crash() if step and self.random.random() < 0.1 else self.tell(event)

    def tell(self, event):
        before, moved = self.state, transition(self.state, event, Conditions(self.now))
        self.state = moved.state
        self.rows |= storage.changed_rows(moved.state, before)
        for record in moved.records:
            if isinstance(record, StoredAttempt):
                self.attempts.append(record)
            elif isinstance(record, events.Briefing):
                self.change_run(last_seq=self.state.run.last_seq + 1)
            elif isinstance(record, events.Escalated):
                self.escalation = (record.trigger, record.reason)
        self.check_promises(before, moved)
        return moved.next

    def check_promises(self, before, moved):
        state, run = self.state, self.state.run
        assert [attempt.iteration for attempt in self.attempts] == list(range(1, run.iterations + 1))
        assert sum(attempt.body.get("tokensUsed", 0) for attempt in self.attempts) == state.position.in_ledger.tokens
        assert (moved.next is None) or run.status is Status.RUNNING
        assert (run.status is Status.ESCALATED) == bool(run.trigger)
        if moved.next is Step.BRIEF:
            assert (check_caps(state.totals, state.breaker).escalate, run.requested) == (False, None)
        if moved.next in (Step.BRIEF, Step.RUN_AGENT, Step.CHECK):
            assert not self.swapped
        if before.run.requested == "cancelled":
            assert run.requested or run.status in ENDED
        if run.status in ENDED:
            assert (state.position.in_ledger.tokens, self.swapped) == (run.tokens_used, False)
        if run.status is Status.SUCCEEDED:
            assert (run.verified, self.passed) == (True, self.files)

    def crash(self):
        """The step had its effect, and nobody heard of it. All that is left is what was stored."""
        self.state = storage.from_rows(self.state.run, self.rows)
        return self.tell(events.Claimed()) or self.tell(events.Continued())

    def next_event(self):
        run = self.state.run
        if run.pid:
            self.now = max(self.now, run.waiting_until or self.now) + timedelta(seconds=1)
            return events.Continued()
        answered, self.escalation = self.escalation, None
        caps = {"max_iterations": run.iterations + 3, "token_budget": None}
        self.tell(events.Resumed(pid=1, path="", answered=answered, caps=caps))
        self.change_run(status=Status.RUNNING)
        return events.Claimed()

    def perform(self, step):
        state = self.state
        if step in (Step.SET_UP, Step.BRIEF, Step.INSPECT, Step.CHECK) and self.random.random() < 0.03:
            return events.Failed("broken", self.checkpoint)
        if step in (Step.UNDO_SWAP, Step.WRAP_UP):
            self.swapped = False
        self.files += step in (Step.RUN_AGENT, Step.REVERT)
        simple = {
            Step.SET_UP: events.SetUp(),
            Step.BRIEF: events.Briefed("briefing", self.checkpoint, 0),
            Step.INSPECT: events.Inspected(self.checkpoint, state.baseline),
            Step.UNDO_SWAP: events.SwapUndone(),
            Step.REVERT: events.Reverted(["a"], self.checkpoint),
            Step.CATCH_UP: events.CaughtUp(state.checkpoints, state.baseline, state.position),
            Step.WRAP_UP: events.WrappedUp([], self.checkpoint),
        }
        return simple.get(step) or (self.run_agent() if step is Step.RUN_AGENT else self.check())

    def run_agent(self):
        state = self.state
        assert state.agent.can.resumes or state.iteration.briefing_seq not in self.launched, "paid twice"
        self.launched.append(state.iteration.briefing_seq)
        self.change_run(tokens_used=state.run.tokens_used + 100)
        reply = Reply(Ending.HALTED) if state.run.requested else self.random.choice(REPLIES)
        return events.AgentReplied(reply, self.random.random() < 0.5, self.checkpoint)

    def check(self):
        failing, tampered = self.random.choice([0, 1, 2, 2, 3]), self.random.random() < 0.2
        output = f"{failing} failed, {5 - failing} passed in 0.1s"
        verdict = Verdict((CheckResult("check", not failing, output, read_check(output)),))
        if tampered:
            self.swapped = True
            self.tell(events.Swapping(Swap(self.checkpoint)))
            if self.random.random() < 0.3:
                self.state = storage.from_rows(self.state.run, self.rows)
                return events.Continued()
            self.swapped = False
            self.tell(events.Swapping(None))
            verdict = replace(verdict, tampering="weakened", undo=Undo("0", ("a",)))
        self.passed = None if failing or tampered else self.files
        return events.Checked(verdict, self.state.baseline, [], self.checkpoint)

    @property
    def checkpoint(self):
        return str(self.files)

    def change_run(self, **columns):
        self.state = replace(self.state, run=replace(self.state.run, **columns))


@settings(max_examples=150)
@given(GOALS, st.randoms(use_true_random=True))
def test_no_order_of_events_and_crashes_breaks_a_promise(goal, random):
    world = World(goal, random)
    world.play(120)
    assert storage.from_rows(world.state.run, world.rows) == world.state


def test_a_provider_that_always_says_come_back_soon_is_given_up_on_and_told_of_once():
    state = with_run(first_state(Goal(goal="g", agent={"model": "openai:m"}), None, "", "here"), status=Status.RUNNING)
    now, told = datetime(2026, 1, 1, tzinfo=UTC), 0
    for _ in range(100):
        busy = events.AgentReplied(Reply(Ending.BUSY, retry_at=now + timedelta(seconds=57)), False, None)
        moved = transition(state, busy, Conditions(now))
        state, told = moved.state, told + sum(getattr(record, "notify", False) for record in moved.records)
        if state.run.trigger:
            break
    assert (state.run.trigger, told) == (Trigger.ENVIRONMENT, 1)
