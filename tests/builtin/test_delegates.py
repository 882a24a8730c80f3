from supervisor.model.run import Status
from tests.builtin.scripted import DONE, GOAL, results_of
from tests.harness import ScriptedClock, messages_of, work
from tests.model_server import Fail, ModelServer, Say, shell


def ask(task):
    return "helper", {"task": task}


def run_team(project, lead_script, helper_script, helper=None, **goal):
    with ModelServer(lead_script) as lead, ModelServer(helper_script) as second:
        agents = {"lead": lead.agent(delegates=["helper"]), "helper": second.agent(**helper or {})}
        project.goal(agent="lead", agents=agents, **goal)
        run = work(project, ScriptedClock())
    assert lead.invalid == second.invalid == []
    return run, lead, second


def test_each_call_has_its_own_history_and_all_spend_counts(project):
    def helper(request):
        assert GOAL not in request.text
        return request.results[0] if request.results else Say(calls=[shell(f"echo $ROLE {request.text}")])

    script = [Say(calls=[ask("apples"), ask("pears")]), DONE]
    run, lead, second = run_team(project, script, helper, {"env": {"ROLE": "counted"}})

    assert lead.requests[1].results == ["counted apples\n", "counted pears\n"]
    assert (run.status, run.tokens_used) == (Status.SUCCEEDED, lead.tokens + second.tokens)
    assert {row["name"]: row["tokens_used"] for row in project.look("spend", "--by", "agent")} == {
        "lead": lead.tokens,
        "helper": second.tokens,
    }
    assert [len(messages_of(run, history)) for history in ("", "helper-2.1", "helper-2.2")] == [5, 4, 4]


def test_a_delegate_goes_on_after_a_wait_without_repeating_its_work(project):
    helper = [Say(calls=[shell("echo once >> lines")]), Fail(429), "Counted"]
    run, lead, _ = run_team(project, [Say(calls=[ask("count")]), DONE], helper)

    assert (run.status, run.iterations, lead.answered) == (Status.SUCCEEDED, 1, 2)
    assert [result.content for result in results_of(run)] == ["Counted"]
    assert (project.workspace / "lines").read_text() == "once\n"


def test_a_delegate_whose_mcp_server_will_not_start_is_an_error_for_its_caller(project):
    servers = {"db": {"command": "sh", "args": ["-c", "echo no licence >&2; exit 1"]}}
    run, _, second = run_team(project, [Say(calls=[ask("count")]), DONE], [DONE], {"mcp": ["db"]}, mcp_servers=servers)

    [result] = results_of(run)
    assert (run.status, second.answered, result.is_error) == (Status.SUCCEEDED, 0, True)
    assert "no licence" in result.content


def test_a_delegate_that_loops_is_an_error_for_its_caller(project):
    run, lead, _ = run_team(project, [Say(calls=[ask("count")]), DONE], [Say(calls=[("read_file", {"path": "none"})])])

    assert run.status is Status.SUCCEEDED
    assert "did not finish" in lead.requests[1].results[0]


def test_a_budget_stops_a_delegate_and_its_call_is_answered_when_the_run_goes_on(project):
    def endless(request):
        return Say(calls=[("read_file", {"path": f"file{request.number}"})])

    with ModelServer([Say(calls=[ask("count")]), DONE]) as lead, ModelServer(endless) as second:
        agents = {"lead": lead.agent(delegates=["helper"]), "helper": second.agent()}
        project.goal(agent="lead", agents=agents, breaker={"token_budget": 2500})
        assert work(project).trigger == "token-budget"
        assert 0 < second.answered < 5
        run = work(project, caps={"token_budget": None})

    assert (run.status, lead.invalid) == (Status.SUCCEEDED, [])
    assert [result.is_error for result in results_of(run)] == [True]
