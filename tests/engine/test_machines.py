"""The driver, the loop and landing alone, with no process and no database: by tables, then by random events."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from supervisor import Goal
from supervisor.agents.protocol import Ending, Reply
from supervisor.engine import answers, driver, landing, loop, storage
from supervisor.engine.driver import Conditions, Step
from supervisor.engine.landing import Returned
from supervisor.engine.loop import Findings
from supervisor.engine.state import (
    Advancing,
    Briefing,
    Checking,
    Closing,
    Delivering,
    Judging,
    Met,
    Preparing,
    Rebasing,
    Reverting,
    TreeIds,
    Working,
    with_loop,
    with_run,
)
from supervisor.engine.storage import first_state
from supervisor.judge.results import CheckResult
from supervisor.judge.verdict import Undo, Verdict
from supervisor.ledger.breaker import Trigger, check_caps
from supervisor.model.branch import Branch
from supervisor.model.evidence import evidence
from supervisor.model.run import ENDED, Status, StoredAttempt
from supervisor.output.reader import read_check

NOW = Conditions(datetime(2026, 1, 1, tzinfo=UTC))
BRANCH = Branch(name="work", base="base", repository="/r", git_dir="/r/.git", worktree="/w", made=True)
DONE, WORKED = Judging(Reply(Ending.FINISHED, "DONE")), Judging(Reply(Ending.FINISHED, "Worked"))


def running(phase, *, on_a_branch=True, **keys):
    goal = Goal(**{"goal": "g", "agent": {"command": "a"}, "check": "c"} | keys)
    state = with_run(first_state(goal, None, "", "here"), status=Status.RUNNING)
    return replace(state, phase=phase, branch=BRANCH if on_a_branch else None)


def found(failing=0, grade="proved", refused=False, **verdict):
    output = f"{failing} failed, {5 - failing} passed in 0.1s"
    results = (CheckResult("check", not failing, output, read_check(output)),)
    return Findings(Verdict(results, evidence=None if failing else evidence(grade), **verdict), "tree", refused=refused)


def where(transition):
    run = transition.state.run
    return run.trigger or (type(transition.state.phase) if run.status is Status.RUNNING else run.status)


@pytest.mark.parametrize(
    ("phase", "keys", "findings", "then"),
    [
        (Checking(), {}, found(2), Briefing),
        (Checking(7), {}, found(2), Working),
        (Checking(), {}, found(), Briefing),
        (Checking(), {"until": "check"}, found(), Met),
        (Checking(), {"until": "check", "on_a_branch": False}, found(), "succeeded"),
        (WORKED, {}, found(), Met),
        (WORKED, {"until": "agent"}, found(), Briefing),
        (DONE, {"until": "agent"}, found(grade="unproved"), Met),
        (DONE, {}, found(1), Briefing),
        (DONE, {}, found(objection="markers"), Briefing),
        (DONE, {}, found(tampering="weakened"), "tampering"),
        (DONE, {"on_tampering": "revert"}, found(tampering="weakened", undo=Undo("t", ("a",))), Reverting),
        (DONE, {"breaker": {"max_iterations": 1}}, found(1), "max-iterations"),
        (Judging(Reply(Ending.FINISHED, "BLOCKED: how?")), {}, found(1), "blocked"),
    ],
)
def test_what_follows_a_verdict(phase, keys, findings, then):
    assert where(loop.judged(running(phase, **keys), NOW, findings)) == then


@pytest.mark.parametrize(
    ("grade", "verified"),
    [("proved", True), ("tested", True), ("reviewed", True), ("unproved", False), ("accepted", False)],
)
def test_only_the_grade_verifies(grade, verified):
    assert loop.judged(running(DONE, on_a_branch=False), NOW, found(grade=grade)).state.run.verified is verified


def test_the_third_refusal_of_a_reviewer_parks_the_work_whatever_it_finds():
    state, ends = running(DONE), []
    for number in range(3):
        moved = loop.judged(replace(state, phase=DONE), NOW, found(refused=True, objection=f"finding {'abc'[number]}"))
        state, ends = moved.state, [*ends, where(moved)]
    assert ends == [Briefing, Briefing, "stagnation"]


@pytest.mark.parametrize(
    ("phase", "run", "conditions", "then", "step"),
    [
        (Briefing(), {}, {}, Briefing, Step.PHASE),
        (Briefing(), {"cost_usd": 100.0}, {}, "cost-budget", None),
        (Working(1), {"cost_usd": 100.0}, {}, Judging, Step.PHASE),
        (DONE, {"cost_usd": 100.0}, {}, Judging, Step.PHASE),
        (Briefing(), {}, {"daily_budget_spent": "spent"}, "waiting", None),
        (Briefing(), {}, {"held": Status.PAUSED}, "paused", None),
        (Met("tree"), {}, {"held": Status.PAUSED}, Met, Step.PHASE),
        (Met("tree"), {"requested": "paused"}, {}, "paused", None),
        (Met("tree"), {"requested": "cancelled"}, {}, Met, Step.WRAP_UP),
        (Advancing("old", "new"), {"requested": "cancelled"}, {}, Advancing, Step.PHASE),
        (Delivering(), {}, {"signalled": Status.INTERRUPTED}, "interrupted", None),
    ],
)
def test_what_the_driver_allows(phase, run, conditions, then, step):
    state = running(phase)
    moved = driver.next_step(replace(state, run=replace(state.run, **run)), replace(NOW, **conditions))
    assert (where(moved), moved.next) == (then, step)


@pytest.mark.parametrize(
    ("refusals", "why", "then"),
    [(0, Returned(onto="tip"), Rebasing), (0, Returned("a hook"), Briefing), (2, Returned("a hook"), "stagnation")],
)
def test_work_that_is_returned_claims_nothing(refusals, why, then):
    met = with_run(with_loop(running(Met("tree")), refusals=refusals), evidence=evidence("proved"))
    moved = landing.returned(met, NOW, why)
    assert (where(moved), moved.state.run.evidence) == (then, None)


def test_accepted_work_that_a_hook_refuses_pays_no_agent():
    accepted = with_loop(running(Met("tree")), accepted=True)
    assert where(landing.returned(accepted, NOW, Returned("a hook"))) == "not-done"


@pytest.mark.parametrize(
    ("keys", "commit", "then"),
    [({}, "new", Closing), ({"deliver": "push"}, "new", Delivering), ({"deliver": "push"}, "base", Closing)],
)
def test_only_a_new_commit_is_delivered(keys, commit, then):
    assert where(landing.advanced(running(Advancing("base", commit), **keys), NOW, commit, "")) is then


@pytest.mark.parametrize(("conflicts", "then"), [({}, Checking), ({"a.py": "digest"}, Briefing)])
def test_merged_work_is_checked_again_unless_it_conflicts(conflicts, then):
    moved = loop.rebased(running(Rebasing("tip", "carried")), NOW, TreeIds(base="tree"), conflicts)
    assert (where(moved), moved.state.branch.base) == (then, "tip")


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
    """Plays the runner, the agent, the check and the person, and holds the machines to their promises."""

    def __init__(self, goal, random):
        self.random = random
        self.state = with_run(first_state(goal, None, "", "here"), status=Status.RUNNING)
        self.rows = dict(storage.changed_rows(self.state))
        self.now, self.files, self.passed = NOW.now, 0, None
        self.attempts, self.launched, self.escalation = [], [], None

    def play(self, moves):
        for _ in range(moves):
            run = self.state.run
            if run.status in ENDED:
                return
            if not run.pid:
                self.resume()
            elif not run.requested and self.random.random() < 0.03:
                self.change_run(requested=self.random.choice(["paused", "paused", "cancelled"]))
            self.now = max(self.now, run.waiting_until or self.now) + timedelta(seconds=1)
            if step := self.apply(driver.next_step).next:
                self.perform(step)

    def apply(self, decide, *facts, **named):
        before, moved = self.state, decide(self.state, Conditions(self.now), *facts, **named)
        self.state = moved.state
        self.rows |= storage.changed_rows(moved.state, before)
        for record in moved.records:
            if isinstance(record, StoredAttempt):
                self.attempts.append(record)
            elif isinstance(record, driver.Briefed):
                self.change_run(last_seq=self.state.run.last_seq + 1)
            elif isinstance(record, driver.Escalated):
                self.escalation = (record.trigger, record.reason)
        self.check_promises(before, moved)
        return moved

    def check_promises(self, before, moved):
        state, run = self.state, self.state.run
        assert [attempt.iteration for attempt in self.attempts] == list(range(1, run.iterations + 1))
        assert sum(attempt.body.get("tokensUsed", 0) for attempt in self.attempts) == state.loop.in_ledger.tokens
        assert (moved.next is None) or run.status is Status.RUNNING
        assert (run.status is Status.ESCALATED) == bool(run.trigger)
        if before.run.requested == "cancelled":
            assert run.requested or run.status in ENDED
        if run.status in ENDED:
            assert state.loop.in_ledger.tokens == run.tokens_used
        if run.status is Status.SUCCEEDED:
            assert self.passed == self.files

    def report(self, decide, *facts, **named):
        """The step has had its effect. After a crash, nobody hears of it, and all that is left is what was stored."""
        if self.random.random() < 0.1:
            self.state = storage.from_rows(self.state.run, self.rows)
            self.apply(driver.claimed)
        else:
            self.apply(decide, *facts, **named)

    def resume(self):
        answered, self.escalation = self.escalation, None
        caps = {"max_iterations": self.state.run.iterations + 3, "token_budget": None}
        self.apply(answers.resumed, answers.Resumed(pid=1, path="", answered=answered, caps=caps))
        self.change_run(status=Status.RUNNING)
        self.apply(driver.claimed)

    def perform(self, step):
        phase = self.state.phase
        if step is Step.WRAP_UP:
            self.report(loop.wrapped_up, [], self.tree)
        elif not isinstance(phase, Working) and self.random.random() < 0.03:
            self.apply(driver.failed, "broken", self.tree)
        elif isinstance(phase, Preparing):
            self.report(loop.prepared, self.state.trees)
        elif isinstance(phase, Reverting):
            self.files += 1
            self.report(loop.reverted, ["a"], self.tree)
        elif isinstance(phase, Checking | Judging):
            self.check()
        else:
            self.run_agent()

    def run_agent(self):
        if isinstance(self.state.phase, Briefing):
            assert (check_caps(self.state.totals, self.state.breaker).escalate, self.state.run.requested) == (
                False,
                None,
            )
            self.apply(loop.briefed, "briefing", self.tree, 0)
        state = self.state
        assert state.agent.can.resumes or state.phase.briefing_seq not in self.launched, "paid twice"
        self.launched.append(state.phase.briefing_seq)
        self.files += 1
        self.change_run(tokens_used=state.run.tokens_used + 100)
        self.report(loop.replied, self.random.choice(REPLIES), self.tree, answered=self.random.random() < 0.5)

    def check(self):
        failing, tampered = self.random.choice([0, 1, 2, 2, 3]), self.random.random() < 0.2
        self.passed = None if failing or tampered else self.files
        tampering = {"tampering": "weakened", "undo": Undo("0", ("a",))} if tampered else {}
        self.report(loop.judged, replace(found(failing, **tampering), left=self.tree))

    @property
    def tree(self):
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
        busy = Reply(Ending.BUSY, retry_at=now + timedelta(seconds=57))
        moved = loop.replied(state, Conditions(now), busy, None, answered=False)
        state, told = moved.state, told + sum(getattr(record, "notify", False) for record in moved.records)
        if state.run.trigger:
            break
    assert (state.run.trigger, told) == (Trigger.ENVIRONMENT, 1)
