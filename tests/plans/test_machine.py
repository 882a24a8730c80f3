"""The plan's machine alone: its next move, and what it claims at the end."""

from dataclasses import replace
from datetime import timedelta

import pytest

from supervisor.engine.state import Closing, Dispatching, JudgingTip
from supervisor.model.evidence import evidence
from supervisor.model.task import Plan, Task
from supervisor.plans import machine
from supervisor.plans.machine import Land, Pick, Rest, SoFar, Start, Watch
from tests.engine.test_machines import NOW, found, running, where
from tests.plans.night import START, begun

A, B, C = (Task(id=name, key=name, title=name) for name in "abc")
LATER = START + timedelta(hours=1)
SCORE = {"run": "c", "score": {"pattern": r"(\d+)", "better": "lower"}}


def plan(*tasks, **keys):
    keys = keys if "race" in keys else {"plan": ["x"], **keys}
    return replace(running(Dispatching(), **keys), plan=Plan(tasks), tasks=tasks)


def queued(task, minute=0):
    return begun(task, "running", minute, status="queued", waiting_for="landing")


def landed(task, grade="proved", minute=0, **facts):
    return begun(task, "landed", minute, evidence=evidence(grade), verified=grade != "unproved", commit="c", **facts)


def in_short(move):
    tasks = move.tasks if isinstance(move, Start) else [move.task] if isinstance(move, Land | Pick) else []
    return type(move), "".join(task.id for task in tasks)


@pytest.mark.parametrize(
    ("tasks", "parallel", "may_spend", "move"),
    [
        ((A, B, C), 2, True, (Start, "ab")),
        ((A, B), 2, False, (Rest, "")),
        ((queued(A), B), 1, True, (Land, "a")),
        ((queued(A), B), 2, True, (Start, "b")),
        ((queued(A), B), 2, False, (Land, "a")),
        ((queued(A, 2), queued(B, 1)), 2, True, (Land, "b")),
        ((begun(A, "running"), replace(B, after=("a",))), 2, True, (Watch, "")),
        ((begun(A, "parked"), replace(B, after=("a",))), 2, True, (Rest, "")),
    ],
)
def test_the_next_move_of_a_plan(tasks, parallel, may_spend, move):
    assert in_short(machine.next_move(plan(*tasks, parallel=parallel), START, may_spend=may_spend)) == move


def test_a_plan_waits_only_when_all_its_tasks_do():
    waiting = begun(A, "running", status="waiting", waiting_until=LATER, waiting_for="provider")
    assert machine.next_move(plan(waiting), START, may_spend=True) == Watch(LATER, "provider")
    assert machine.next_move(plan(waiting, begun(B, "running"), parallel=2), START, may_spend=True) == Watch()


@pytest.mark.parametrize(
    ("tasks", "check", "move"),
    [
        ((landed(A), begun(B, "running")), "c", (Pick, "a")),
        ((landed(A, minute=2), landed(B, minute=1)), "c", (Pick, "b")),
        ((landed(A, "unproved"), begun(B, "running")), "c", (Watch, "")),
        ((landed(A, "unproved"), begun(B, "parked")), "c", (Pick, "a")),
        ((landed(A, score=9), begun(B, "running")), SCORE, (Watch, "")),
        ((landed(A, score=9), landed(B, score=3)), SCORE, (Pick, "b")),
        ((landed(A, score=9), landed(B, "unproved", score=3)), SCORE, (Pick, "a")),
        ((begun(A, "parked"), begun(B, "parked")), "c", (Rest, "")),
    ],
)
def test_the_next_move_of_a_race(tasks, check, move):
    race = plan(*tasks, race=[{"command": "a"}] * 2, check=check)
    assert in_short(machine.next_move(race, START, may_spend=True)) == move


@pytest.mark.parametrize(
    ("tasks", "grade", "verified"),
    [
        ((landed(A), landed(B, "tested")), "tested", True),
        ((landed(A), landed(B, "unproved")), "unproved", False),
        ((landed(A), begun(B, "dropped")), "proved", False),
    ],
)
def test_a_plan_is_verified_when_all_its_tasks_are(tasks, grade, verified):
    rested = machine.rested(plan(*tasks), NOW, SoFar("tip", "tree", ""))
    ended = machine.tip_judged(rested.state, NOW, found())
    assert (where(rested), where(ended)) == (JudgingTip, Closing)
    assert (ended.state.run.evidence["grade"], ended.state.run.verified) == (grade, verified)


def test_a_red_tip_gets_one_task_to_mend_it_and_then_a_person():
    mending = machine.tip_judged(plan(landed(A)), NOW, found(1)).state
    assert [task.id for task in mending.tasks] == ["a", "final-check"]
    tried = replace(mending, tasks=(mending.tasks[0], landed(mending.tasks[1])))
    assert where(machine.tip_judged(tried, NOW, found(1))) == "no-progress"


@pytest.mark.parametrize(("earlier", "goes_on"), [("landed", True), ("dropped", False), ("parked", False)])
def test_a_plan_that_has_just_rested_goes_on_only_for_a_task_that_can(earlier, goes_on):
    answered = begun(replace(B, after=("a",)), "todo", status="queued")
    assert machine.has_answered_task([begun(A, earlier), answered]) is goes_on
