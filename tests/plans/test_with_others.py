"""Plans under the daemon, against a provider, and on the web."""

from dataclasses import replace
from io import StringIO

import pytest
from rich.console import Console

from supervisor import Supervisor
from supervisor.cli.live import live_table
from supervisor.model.run import Status
from supervisor.model.task import Task
from tests.model_server import Fail, ModelServer, Say, shell
from tests.plans.night import AGENT, begun, plan_goal, run_of, statuses, tasks
from tests.support import wait_for
from tests.web.client import MARKUP


@pytest.mark.usefixtures("any_database")
def test_the_daemon_works_a_plan_with_one_slot_and_takes_up_an_answer_while_it_works(repo, serve):
    held = f"[ $SUPERVISOR_TASK_ID != slow ] || until test -f $ROOT/go; do sleep 0.02; done\n{AGENT}"
    goal = plan_goal(repo, tasks("hard", "slow"), held)
    with Supervisor() as supervisor:
        serve(max_runs=1)
        plan = supervisor.start(goal, detach=True)
        wait_for(lambda: statuses(supervisor.get(plan.id).to_dict()) == {"hard": "parked", "slow": "running"})
        answered = supervisor.resume(supervisor.get(plan.id).tasks[0].run_id, "Round half to even")
        assert (answered.id, statuses(answered.to_dict())) == (plan.id, {"hard": "todo", "slow": "running"})
        (repo.root / "go").touch()
        plan = supervisor.wait(plan.id, timeout=90)
        assert (plan.status, plan.cost_usd) == ("succeeded", 0.5)
        assert supervisor.statistics().spend.cost_usd == supervisor.statistics().daemon_spend.cost_usd == 0.5
        assert repo.subjects(plan.branch) == ["Write hard", "Write slow"]


def test_tasks_that_work_at_once_overrun_the_budget_by_no_more_than_their_requests_under_way(repo):
    with (
        ModelServer(lambda request: Say(calls=[shell(f"echo {request.number}")])) as server,
        Supervisor() as supervisor,
    ):
        goal = repo.goal(plan=tasks(*"abc"), parallel=3, agent=server.agent(), breaker={"token_budget": 20_000})
        plan = supervisor.start(goal)
        children = [supervisor.get(task.run_id) for task in plan.tasks]
        assert (plan.trigger, {child.status for child in children}) == ("token-budget", {Status.PAUSED})
        assert plan.tokens_used == sum(child.tokens_used for child in children)
        assert 20_000 <= plan.tokens_used < 20_000 + 3 * 1.1 * server.largest
        assert server.answered > 3


def test_a_providers_limit_parks_no_task_and_holds_up_none_with_another_agent(repo):
    limit = Fail(429, "Rate limit reached", headers={"retry-after": "3600"})
    with ModelServer([limit]) as server, Supervisor() as supervisor:
        goal = repo.goal(plan=[*tasks("a", "b"), *tasks("c", agent={"command": AGENT})], agent=server.agent())
        seen = []

        def pause_once_the_plan_waits(event):
            if event["event"] == "waiting" and "parent_id" not in event:
                seen.append(supervisor.get(event["run_id"]))

        plan = supervisor.start(goal, on_event=pause_once_the_plan_waits, stop=lambda: "paused" if seen else None)
        assert (seen[0].status, seen[0].waiting_for) == ("waiting", "provider")
        assert statuses(seen[0].to_dict()) == {"a": "running", "b": "todo", "c": "landed"}
        assert (plan.status, supervisor.inbox()) == ("paused", [])


def test_a_plans_page_has_its_tasks_as_text_in_a_graph_and_a_timeline(repo, site, supervisor):
    goal = plan_goal(repo, [*tasks("hard"), {"id": "behind", "goal": MARKUP, "after": "hard"}])
    plan = supervisor.start(goal)
    page = site.get(f"/runs/{plan.id}")
    assert all(words in page.text for words in ("hard · parked", "behind · waiting", "Timeline", "how do I round?"))
    assert (page.body.count("<path d="), "<script>alert" in page.body, "<img src=x" in page.body) == (1, False, False)
    assert f'href="/runs/{plan.id}"' in site.get(f"/runs/{run_of(plan.to_dict(), 'hard')}").body


def test_the_live_table_shows_what_matters_of_a_long_plan_as_text():
    many = [Task(id=f"t{number}", key=str(number), title="Later") for number in range(1000)]
    many[500] = begun(replace(many[500], title="[red]Parse[/]"), "running")
    console = Console(width=120, file=StringIO())
    console.print(live_table(many, {"run-t500": "check started"}))
    shown = console.file.getvalue()
    assert "[red]Parse[/]  check started" in shown
    assert "and 988 more" in shown
