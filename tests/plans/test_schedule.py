from datetime import timedelta

from hypothesis import given
from hypothesis import strategies as st

from supervisor.goal.plan import in_order
from supervisor.model.task import Task, behind, with_consequences
from supervisor.plans.machine import next_tasks, parked_in_a_row
from tests.plans.night import START, begun


@st.composite
def plans(draw):
    """Stages are drawn apart from the links, so the two may disagree, as they can in a file."""
    tasks = []
    for number in range(draw(st.integers(1, 10))):
        after = draw(st.sets(st.sampled_from([task.id for task in tasks]), max_size=3)) if tasks else ()
        tasks.append(Task(id=str(number), title="", after=tuple(sorted(after)), stage=draw(st.integers(0, 2))))
    return draw(st.permutations(tasks))


@given(plans())
def test_the_order_puts_no_task_ahead_of_one_that_it_needs(tasks):
    ids = [task.id for task in in_order(tasks)]
    assert sorted(ids) == sorted(task.id for task in tasks)
    assert all(ids.index(name) < ids.index(task.id) for task in tasks for name in task.after)


@given(plans(), st.integers(1, 4), st.data())
def test_every_task_that_can_run_does_so_once_and_in_its_turn(tasks, parallel, data):
    tasks, started = {task.id: task for task in in_order(tasks)}, []
    while True:
        for task in next_tasks(with_consequences(tasks.values()), parallel):
            assert all(tasks[name].status == "landed" for name in task.after)
            started.append(task.id)
            tasks[task.id] = begun(task, "running")
        if not (running := [task.id for task in tasks.values() if task.status == "running"]):
            break
        assert len(running) <= parallel
        ended = data.draw(st.sampled_from(running))
        tasks[ended] = begun(tasks[ended], data.draw(st.sampled_from(["landed", "landed", "parked", "dropped"])))
    shown = with_consequences(tasks.values())
    assert len(started) == len(set(started))
    assert set(started) == {task.id for task in shown if all(tasks[name].status == "landed" for name in task.after)}
    assert all(task.status != "todo" for task in shown)
    held = {other.id for task in shown if task.status == "parked" for other in behind(shown, task.id)}
    assert held == {task.id for task in shown if task.status == "waiting"}


def test_a_mere_order_is_kept_and_goes_on_past_a_parked_task():
    first, second, third = (Task(id=str(stage), title="", stage=stage) for stage in range(3))
    assert next_tasks([first, second, third], 3) == [first]
    assert next_tasks([begun(first, "running"), second, third], 3) == []
    assert next_tasks([begun(first, "parked"), second, third], 3) == [second]


def test_a_limit_holds_back_only_the_tasks_of_that_agent():
    limited = begun(Task(id="a", title=""), "running", status="waiting")
    same, other = Task(id="b", title=""), Task(id="c", title="", agent="codex")
    assert next_tasks([limited, same, other], 1, "claude") == [other]


def test_three_parked_in_a_row_stop_an_ordered_plan_until_a_person_has_seen_them():
    def stops(statuses, since=None, stage=1, **facts):
        tasks = [begun(Task(id=str(n), title="", stage=n * stage), s, n, **facts) for n, s in enumerate(statuses)]
        return parked_in_a_row(tasks, since)

    assert stops(["landed", "parked", "parked", "parked"])
    assert not stops(["parked", "landed", "parked", "parked"])
    assert not stops(["parked"] * 3, since=START + timedelta(hours=1))
    assert not stops(["parked"] * 3, stage=0)
    assert stops(["parked"] * 3, stage=0, trigger="environment")
