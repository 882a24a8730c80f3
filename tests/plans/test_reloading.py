import pytest

from supervisor.goal.mistakes import GoalError
from supervisor.model.task import Plan, Task
from supervisor.plans.reloading import carried_over
from tests.plans.night import begun, plan_goal, statuses


def tasks(prefix, written):
    """`id=title` or a title, with commas between them."""
    for number, item in enumerate(written.split(", "), 1):
        name, _, title = item.rpartition("=")
        yield Task(id=name or str(number), numbered=not name, title=title, text=title, key=f"{prefix}{number}")


def reloaded(before, after):
    """The first task has landed, and the second is parked."""
    first, second, *rest = tasks("old", before)
    return carried_over([begun(first, "landed"), begun(second, "parked"), *rest], Plan(tuple(tasks("new", after))))


@pytest.mark.parametrize(
    ("before", "after", "keys", "is_told"),
    [
        ("mig=Add it, b=Other", "mig=Quite other words, b=Reworded", "old1 old2", True),
        ("a=Write tests, b=Other", "new=Write tests, a=Write the first, b=Other", "new1 old1 old2", True),
        ("a=Add it, b=Other", "c=Add it all, b=Other", "old1 new1 old2", False),
        ("T1=Add it, T2=Other", "T1=Quite other words, T2=Other", "old1 old2", True),
        ("T1=Add it, T2=Other", "T1=New, T2=Add it, T3=Other", "new1 old1 old2", False),
        ("T1=Add the tabel, T2=Other", "T1=New, T2=Add the table, T3=Other", "new1 old1 old2", True),
        ("Add the migraton, Other", "Add the migration, Other", "old1 old2", True),
        ("Add the migration, Other", "Other, Add the SQL migration", "old2 old1", True),
        ("Add the migraton, Other", "mig=Add the migration, Other", "old1 old2", True),
        ("Add it, Other", "Add it, Add it all, Other", "old1 new2 old2", False),
        ("Add b.txt, Other", "Other, Add c.txt", "old1 old2 new2", False),
        ("Add b.txt, Other", "c=Add c.txt, Other", "old1 new1 old2", False),
        ("Add table, Other, Add table index", "Other, Add table indexes", "old1 old2 new2", False),
        ("Add it, Round the totals", "New, Add it, Round the totals up", "new1 old1 old2", False),
    ],
)
def test_which_task_is_which(before, after, keys, is_told):
    plan = reloaded(before, after)
    assert [task.key for task in plan.tasks] == keys.split()
    assert len({task.id for task in plan.tasks}) == len(plan.tasks)
    assert ["is not worked again" in remark for remark in plan.remarks] == [True] * is_told


@pytest.mark.parametrize(
    "title", ["Create the schema", "Add the orders table", "Add the users table v2 and more besides"]
)
def test_a_task_that_may_be_new_or_may_have_landed_is_asked_about(title):
    with pytest.raises(GoalError, match=f'"{title}" where it had "Add the users table", which has landed'):
        reloaded("Add the users table, Other", f"{title}, Other")


def test_a_person_is_told_what_is_not_worked(repo):
    text = "- [ ] Write the tabel\n- [ ] Round it\n  id: hard\n- [-] Print it\n"
    plan_goal(repo, text)
    for arguments, code in ((["--dry-run"], 0), ([], 2)):
        assert "being marked [-]: line 4 (Print it)" in repo.run("start", *arguments, exits=code).stderr
    repo.write("PLAN.md", text.replace("tabel", "table"))

    done = repo.run("runs", "resume", "last", "--reload", "-m", "half to even")

    assert 'Task 1 has been edited since it landed as "Write the tabel"' in done.stdout + done.stderr
    assert statuses(repo.look("runs", "show", "last")) == {"1": "landed", "hard": "landed", "3": "dropped"}
    assert repo.lines("launches") == ["1", "hard", "hard"]


def test_reading_a_plan_again_never_takes_new_work_for_done():
    def numbered(prefix, *titles):
        return [Task(id=str(n), title=title, numbered=True, key=f"{prefix}{n}") for n, title in enumerate(titles, 1)]

    one, two, three = numbered("old", "Add a.txt", "Add b.txt", "Round the totals")
    standing = [begun(one, "landed"), begun(two, "landed"), begun(three, "parked")]
    new = numbered("new", "Write the docs", "Add c.txt", "Add a.txt", "Round the totals, half to even")
    assert [(task.id, task.key) for task in carried_over(standing, Plan(tuple(new))).tasks] == [
        ("2 (was)", "old2"),
        ("1", "new1"),
        ("2", "new2"),
        ("3", "old1"),
        ("4", "old3"),
    ]
