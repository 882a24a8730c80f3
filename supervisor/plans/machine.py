"""A plan's machine. Pure: it reads no clock, file or database. Tasks are given in the order of a `Plan`.

    Preparing → Checking → Dispatching ⇄ Advancing
                              └→ JudgingTip → Delivering → Closing

A race has the same phases until it picks a winner. It then goes on as a loop, with the winner's work.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from supervisor.engine import driver, landing, loop
from supervisor.engine.attempts import is_met
from supervisor.engine.driver import Conditions, Transition, escalate
from supervisor.engine.loop import Findings
from supervisor.engine.state import (
    Dispatching,
    JudgingTip,
    Rebasing,
    RunState,
    Standard,
    with_branch,
    with_loop,
    with_phase,
    with_plan,
    with_run,
    with_trees,
)
from supervisor.judge.results import CheckHistory
from supervisor.ledger.breaker import Trigger, check_caps
from supervisor.model.evidence import ChangedFiles, weakest
from supervisor.model.run import Status, WaitingFor
from supervisor.model.task import FINISHED, SETTLED, Task, TaskStatus, mending_task, tally_of, with_consequences

MOST_PARKED_IN_A_ROW = 3
SHORTEST_WAIT = timedelta(seconds=10)
"""A plan whose tasks all wait for longer than this waits too, and uses none of its time budget."""


@dataclass(frozen=True)
class Start:
    tasks: Sequence[Task]


@dataclass(frozen=True)
class Land:
    task: Task


@dataclass(frozen=True)
class Pick:
    """The winner of a race."""

    task: Task


@dataclass(frozen=True)
class Rest:
    """None is at work, and none can start."""


@dataclass(frozen=True)
class Watch:
    until: datetime | None = None
    waiting_for: str = ""
    """If all that have begun are waiting: when the first goes on, and for what."""


def next_move(state: RunState, now: datetime, *, may_spend: bool) -> Start | Land | Pick | Rest | Watch:
    running = [task for task in state.tasks if task.status is TaskStatus.RUNNING]
    due = _due(state) if may_spend and not state.loop.accepted else []
    if not state.goal.plan and (winner := pick(state, is_over=not (running or due))):
        return Pick(winner)
    if due:
        return Start(due)
    children = {task.child: task for task in running if task.child}
    if queue := [child for child in children if child.waiting_for == WaitingFor.LANDING]:
        return Land(children[min(queue, key=lambda child: child.updated_at)])
    if not running:
        return Rest()
    waits = [
        (child.waiting_until or now, child.waiting_for or "") for child in children if child.status == Status.WAITING
    ]
    return Watch(*min(waits)) if len(waits) == len(running) and min(waits)[0] > now + SHORTEST_WAIT else Watch()


def _due(state: RunState) -> list[Task]:
    if not state.goal.plan:
        return [task for task in state.tasks if task.status is TaskStatus.TODO]
    due = next_tasks(state.tasks, state.goal.parallel, state.run.agent)
    stuck = due and parked_in_a_row(state.tasks, state.loop.answered_at)
    return [task for task in due if task.child or not stuck]


def next_tasks(tasks: Sequence[Task], parallel: int, default_agent: str = "") -> list[Task]:
    """Those to start now, or to go on with.

    A task that waits for its provider leaves its place to tasks with other agents, and holds back those with its own.
    """
    finished = {task.id for task in tasks if task.status in FINISHED}
    running = [task for task in tasks if task.status is TaskStatus.RUNNING]
    ready = [task for task in tasks if task.status is TaskStatus.TODO and finished.issuperset(task.after)]
    stage = min((task.stage for task in (*running, *ready)), default=0)
    limited = [task.child.agent for task in running if task.child and task.child.status == Status.WAITING]
    wanted = [task for task in ready if task.stage == stage and (task.agent or default_agent) not in limited]
    wanted.sort(key=lambda task: not task.child)  # work that has begun goes first
    return wanted[: max(0, parallel - len(running) + len(limited))]


def has_answered_task(tasks: Sequence[Task]) -> bool:
    """One that is queued, and that the plan would take up."""
    finished = {task.id for task in tasks if task.status in FINISHED}
    return any(task.child and task.child.status == Status.QUEUED and finished.issuperset(task.after) for task in tasks)


def parked_in_a_row(tasks: Sequence[Task], since: datetime | None) -> bool:
    """Whether so many have been parked `since` then, with none landing in between, that the next would fare no better.

    That holds where each task may build on the one before, and where no agent could work at all.
    """
    rested = [
        (task.child.updated_at, task.status, task.child.trigger)
        for task in tasks
        if task.child and task.status in (TaskStatus.LANDED, TaskStatus.PARKED)
    ]
    latest = sorted(rested, key=lambda item: item[0])[-MOST_PARKED_IN_A_ROW:]
    in_order = any(task.stage for task in tasks)
    return len(latest) == MOST_PARKED_IN_A_ROW and all(
        status is TaskStatus.PARKED and (not since or at > since) and (in_order or trigger == "environment")
        for at, status, trigger in latest
    )


def pick(state: RunState, *, is_over: bool) -> Task | None:
    """The first that is verified. With a score, or if none is, the best once all have ended."""
    done = sorted(
        ((task.child, task) for task in state.tasks if task.child and task.status is TaskStatus.LANDED),
        key=lambda pair: pair[0].updated_at,
    )
    verified = [pair for pair in done if pair[0].verified]
    if not (score := next((check.score for check in state.goal.checks if check.score), None)):
        return next((task for _, task in verified or (done if is_over else [])), None)
    sign = 1 if score.better == "higher" else -1
    ranked = sorted(verified or done, key=lambda pair: float("inf") if pair[0].score is None else -sign * pair[0].score)
    return ranked[0][1] if ranked and is_over else None


def opened(state: RunState, _: Conditions, history: Mapping[str, CheckHistory], tip: str) -> Transition:
    """The branch and the tasks' runs are in line with the plan, and the tip's own result is known."""
    assert state.plan
    checks = {**history, **state.checks} if any(task.commit for task in state.tasks) else history
    state = with_plan(replace(state, checks=checks), in_force=True, filed_blob=state.plan.blob)
    return Transition(with_phase(with_branch(state, head=state.branch and (state.branch.head or tip)), Dispatching()))


def race_opened(state: RunState, conditions: Conditions, found: Findings) -> Transition:
    """Where the check passes already, the agents have its score to beat. With none, there may be nothing to do."""
    assert state.plan
    known, state = state.plan.scores_to_beat, with_plan(state, in_force=True)
    scores = {result.name: result.score for result in found.verdict.results if result.score is not None}
    if found.verdict.passed and scores and not known:
        state = with_plan(state, scores_to_beat=scores)
    elif is_met(state, found.verdict) and "until" not in state.goal.unwritten and not known:
        return loop.judged(with_plan(state, winner="nobody"), conditions, found)
    return Transition(with_phase(loop.with_findings(state, found), Dispatching()))


def dispatched(state: RunState, _: Conditions, tasks: tuple[Task, ...], watch: Watch | None = None) -> Transition:
    state = with_run(replace(state, tasks=tasks), waiting_until=None, waiting_for=None, crashes=0)
    if watch and watch.until:
        return driver.wait(state, watch.until, WaitingFor(watch.waiting_for), "Each of its tasks is waiting.")
    return Transition(state)


def advanced(state: RunState, _: Conditions, tip: str | None) -> Transition:
    """With None, the branch was no longer where the task had been checked. The task is still in the queue."""
    return Transition(with_phase(with_branch(state, head=tip) if tip else state, Dispatching()))


def followed(state: RunState, _: Conditions, tasks: Sequence[Task], tip: str, undone: Sequence[str]) -> Transition:
    """Somebody else has moved the branch. A task whose work is no longer on it is dropped."""
    return Transition(with_branch(_without(state, tasks, undone), head=tip))


def _without(state: RunState, tasks: Sequence[Task], undone: Sequence[str]) -> RunState:
    def as_on_the_branch(task: Task) -> Task:
        if task.key in undone:
            return replace(task, status=TaskStatus.DROPPED)
        return replace(task, status=TaskStatus.LANDED) if state.plan and task.key in state.plan.undone else task

    return with_plan(replace(state, tasks=tuple(map(as_on_the_branch, tasks))), undone=tuple(dict.fromkeys(undone)))


@dataclass(frozen=True)
class SoFar:
    """What has landed, as the plan comes to rest."""

    tip: str
    tree: str
    change: str
    files: tuple[str, ...] = ()
    pull_request: str | None = None
    undelivered: str = ""
    """Why it could not be delivered."""
    failure: str = ""
    """Of the checks that a plan with tasks left is held to."""


def with_what_has_landed(state: RunState, so_far: SoFar) -> RunState:
    assert state.branch
    landed = [task.evidence for task in state.tasks if task.evidence]
    state = with_run(state, evidence=weakest(landed), pull_request=so_far.pull_request or state.run.pull_request)
    state = with_trees(replace(state, files_changed=so_far.files), latest=so_far.tree, left=so_far.tree)
    files = files_of(state)
    state = with_run(state, files=files, tests_changed=sorted([*files["new_tests"], *files["edited_tests"]]))
    has_commit = state.branch is not None and so_far.tip != state.branch.base
    return with_run(state, commit=so_far.tip if has_commit else None, change=so_far.change if has_commit else None)


@dataclass(frozen=True)
class Moved:
    """Where a drop has left the branch."""

    so_far: SoFar
    undone: Sequence[str]
    """The keys of all the tasks that it lacks."""
    failure: str
    """Of its checks, none of it new."""


def dropped(
    state: RunState, _: Conditions, tasks: Sequence[Task], keys: Sequence[str], moved: Moved | None = None
) -> Transition:
    """A person has taken these tasks out. A plan that has ended is judged anew, by those that are left."""
    assert state.plan
    undone, has_succeeded = moved.undone if moved else state.plan.undone, state.run.status is Status.SUCCEEDED
    state = with_plan(state, taken_out=tuple(dict.fromkeys([*state.plan.taken_out, *keys])))
    state = _without(state, tasks, [*undone, *keys])
    if moved:
        state = with_branch(with_what_has_landed(state, moved.so_far), head=moved.so_far.tip)
        if has_succeeded or not moved.failure:  # a plan that has not ended may be red on its way
            state = replace(state, failure=moved.failure)
    return Transition(with_run(state, verified=has_succeeded and not state.failure and _is_verified(state)))


def files_of(state: RunState) -> ChangedFiles:
    landed = [task for task in state.tasks if task.status is TaskStatus.LANDED]
    parts = [task.child.files for task in landed if task.child]
    new = {path for part in parts for path in part.get("new_tests", ())}
    new |= {path for task in landed for path in task.own.get("acceptance", ())}.intersection(state.files_changed)
    edited = {path for part in parts for path in part.get("edited_tests", ())} - new
    source = {path for part in parts for path in part.get("source", ())}
    return ChangedFiles(source=sorted(source)[:1000], new_tests=sorted(new)[:1000], edited_tests=sorted(edited)[:1000])


def is_over(state: RunState) -> bool:
    return state.loop.accepted or all(task.status in SETTLED for task in with_consequences(state.tasks))


def rested(state: RunState, conditions: Conditions, so_far: SoFar | None) -> Transition:
    state, undelivered = with_what_has_landed(state, so_far) if so_far else state, so_far.undelivered if so_far else ""
    if so_far and is_over(state):
        return Transition(with_phase(replace(state, failure=""), JudgingTip()))
    if so_far and (so_far.failure or not any(task.mends and task.status not in SETTLED for task in state.tasks)):
        state = replace(state, failure=so_far.failure)  # else it is still what the last task is to mend
    if conditions.held:
        return driver.stop(state, conditions, conditions.held)
    if (capped := check_caps(state.totals, state.breaker)).escalate:
        return driver.trip(state, replace(capped, reason=f"{capped.reason}\n{undelivered}".strip()))
    if not state.goal.plan:
        return escalate(state, Trigger.TASKS_PARKED, "No agent of the race has met the goal.")
    return escalate(state, Trigger.TASKS_PARKED, f"{why_parked(state)}\n{undelivered}".strip())


def why_parked(state: RunState) -> str:
    is_held = next_tasks(state.tasks, 1)
    why = "Three tasks in a row were parked, so no more were started" if is_held else "No task can go on"
    return f"{why}: {tally_of(with_consequences(state.tasks))}."


def tip_judged(state: RunState, conditions: Conditions, found: Findings) -> Transition:
    """A last task mends what fails. If that was not enough, another takes a person's word."""
    assert state.plan
    assert state.branch
    plan, tip, state = state.plan, state.run.commit or state.branch.base, loop.with_findings(state, found)
    if state.loop.accepted or found.verdict.passed is not False:
        state = with_run(state, verified=_is_verified(state), notes=list(found.verdict.notes))
        return landing.advanced(state, conditions, tip, state.run.change or "")
    state, menders = replace(state, failure=found.verdict.failure), [task for task in state.tasks if task.mends]
    if menders and (child := menders[-1].child):
        answered = state.loop.answered_at and state.loop.answered_at > child.updated_at
        if menders[-1].status is TaskStatus.DROPPED or not answered:
            return escalate(state, Trigger.NO_PROGRESS, "No task is left, and the plan's check still fails.")
    task = mending_task(state.tasks)
    state = with_plan(replace(state, tasks=(*state.tasks, task)), tasks=(*plan.tasks, task))
    return Transition(with_phase(state, Dispatching()))


def _is_verified(state: RunState) -> bool:
    """When all its tasks are. One that was cancelled or reverted is still one of them, until a person drops it."""
    assert state.plan
    taken_out = state.plan.taken_out
    proofs = [
        task.status is TaskStatus.LANDED and task.child.verified
        for task in state.tasks
        if task.child and not (task.status is TaskStatus.DROPPED and (task.key in taken_out or task.mends))
    ]
    return bool(proofs) and all(proofs) and not state.loop.accepted


def picked(
    state: RunState, _: Conditions, tasks: tuple[Task, ...], key: str, winner: RunState, carried: str
) -> Transition:
    """The race takes the winner's work and its agent, in case there is more to do, and what a person has granted it."""
    assert state.branch
    tasks = tuple(task if task.key == key else replace(task, status=TaskStatus.DROPPED) for task in tasks)
    standard = Standard(trusted=bool(winner.standard.accepted), accepted=winner.standard.accepted)
    state = replace(with_plan(state, winner=key), tasks=tasks, agent=winner.agent, standard=standard, checks={})
    state = with_run(state, agent=winner.agent.label, result=winner.run.result)
    # What the children spent is in their own ledgers.
    won = winner.loop
    state = with_loop(state, accepted=won.accepted, is_feature=won.is_feature, asked_about=won.asked_about)
    state = with_loop(state, signed_off=True, in_ledger=state.spent)
    return Transition(with_phase(state, Rebasing(winner.branch.base if winner.branch else "", carried)))


def tasks_stopped(state: RunState, conditions: Conditions, tasks: tuple[Task, ...], status: Status) -> Transition:
    return driver.stop_alone(replace(state, tasks=tasks), conditions, driver.stop_wanted(state, conditions) or status)
