"""The rules of the loop, on real commands, in this process."""

import json
import shutil
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import timedelta

import pytest

from supervisor import BreakerConfig, Ledger, check_circuit_breaker
from supervisor.agents.protocol import Ending, Reply
from supervisor.api.control import cancel
from supervisor.cli.advice import with_advice
from supervisor.conversation import Message, ToolCall
from supervisor.errors import CapReachedError
from supervisor.model.spend import Spend
from supervisor.store.database import Store
from supervisor.store.runs import find_run
from tests.harness import ScriptedClock, attempts_of, escalation_of, messages_of, work
from tests.support import alive, wait_for

FAILING = "echo 'FAILED test_a.py::test_a - assert 1 == 2'; echo '1 failed, 2 passed in 0.01s'; false"
UNITTEST = f"{sys.executable} -B -m unittest"


def agent(command, **keys):
    return {"command": command, **keys}


def reporting(**report):
    return f"echo '{json.dumps(report)}'"


def briefings(run):
    return [message.text for message in messages_of(run) if message.role == "user"]


def outcomes(run):
    return [attempt["outcome"] for attempt in attempts_of(run)]


def test_a_check_that_passes_at_once_pays_no_agent_if_the_goal_says_until_check(project):
    project.goal(agent=agent("echo launched >> ../launches"), check="true", until="check")
    run = work(project)
    assert (run.status, run.verified, run.evidence, project.lines("launches")) == ("succeeded", False, None, [])


def test_otherwise_the_goal_is_a_feature_and_its_agent_says_when_it_is_met(project):
    project.goal(agent=agent("test -f half && echo DONE; touch half"), check="true")
    run = work(project)
    assert (run.status, run.iterations, run.evidence["grade"]) == ("succeeded", 2, "unproved")


def test_an_agent_that_never_says_done_is_stopped_early_and_the_page_says_so(project):
    project.goal(agent=agent("touch made"), check="date +%N")
    run = work(project)
    assert (run.iterations, "never says DONE" in escalation_of(run).reason) == (4, True)


def test_the_setup_runs_once_before_the_first_check(project):
    project.goal(agent=agent("true"), setup="echo setup >> ../order", check="echo check >> ../order; false")
    work(project)
    work(project, message="go on")
    assert project.lines("order")[:2] == ["setup", "check"]
    assert project.lines("order").count("setup") == 1


def test_a_setup_that_fails_escalates_and_is_tried_again(project):
    project.goal(agent=agent("true"), setup="cat ../needed", check="true", until="check")
    run = work(project)
    assert run.trigger == "environment"
    assert "needed: No such file" in escalation_of(run).reason
    (project.root / "needed").touch()
    assert work(project).status == "succeeded"


def test_until_agent_needs_both_done_and_the_check(project):
    steps = "case $SUPERVISOR_ITERATION in 1) echo DONE;; 2) touch ok; echo not DONE yet;; *) echo '**DONE**';; esac"
    project.goal(agent=agent(steps), check="test -f ok", until="agent")
    run = work(project)
    assert (run.status, run.verified, outcomes(run)) == ("succeeded", True, ["failure", "success", "success"])


def test_with_no_check_a_success_is_unverified(project):
    project.goal(agent=agent(f"echo the answer is 42; echo DONE; {reporting(action='worked it out', tokensUsed=7)}"))
    run = work(project)
    assert (run.status, run.verified, run.tokens_used, run.estimated) == ("succeeded", False, 7, False)
    assert run.result == "the answer is 42\nDONE"
    assert "unverified" in (project.workspace / "STATE.md").read_text()


@pytest.mark.parametrize("command", ["echo DONE; exit 3", "cat", "echo DONE; echo but not really"])
def test_done_counts_only_as_the_last_line_of_an_agent_that_finished(project, command):
    project.goal(agent=agent(command), breaker={"max_iterations": 1})
    assert work(project).trigger == "max-iterations"


def test_an_agent_that_changes_nothing_is_idle(project):
    project.goal(agent=agent("echo looked around"))
    run = work(project)
    assert (run.trigger, outcomes(run)) == ("idle", ["noop"] * 3)


def test_a_question_escalates_and_its_answer_reaches_the_next_briefing(project):
    project.goal(agent=agent("grep -q 'Use port 8123' && touch ok || echo 'BLOCKED: which port?'"), check="test -f ok")
    run = work(project)
    assert (run.trigger, run.iterations) == ("blocked", 1)
    assert "which port?" in escalation_of(run).reason
    run = work(project, message="Use port 8123")
    assert run.status == "succeeded"
    assert "blocked: The agent asks: which port?" in briefings(run)[1]
    assert escalation_of(run) is None


def test_a_crash_is_a_failure_that_the_next_briefing_explains(project):
    project.goal(agent=agent("echo 'KeyError: config' >&2; exit 3"))
    run = work(project)
    assert (run.trigger, outcomes(run)) == ("stagnation", ["failure"] * 3)
    assert "exit code 3" in briefings(run)[1]
    assert "KeyError: config" in briefings(run)[1]


@pytest.mark.parametrize(("work_done", "outcome"), [("true", "failure"), ("touch part", "success")])
def test_a_timeout_is_a_failure_only_with_nothing_changed(project, work_done, outcome):
    project.goal(agent=agent(f"{work_done}; sleep 600", timeout="1s"), breaker={"max_iterations": 1})
    assert outcomes(work(project)) == [outcome]


def test_a_check_that_hangs_fails(project):
    project.goal(agent=agent("true"), check={"run": "sleep 600", "timeout": "0.1s"}, breaker={"max_iterations": 1})
    assert "the check timed out" in attempts_of(work(project))[0]["error"]


def test_the_briefing_warns_one_iteration_before_a_streak_trips(project):
    project.goal(agent=agent("true"), check=FAILING)
    assert ["different approach" in text for text in briefings(work(project))] == [False, False, True]


def test_an_answer_clears_the_streaks_and_keeps_the_totals(project):
    project.goal(agent=agent(reporting(tokensUsed=10)), check=FAILING)
    work(project)
    run = work(project, message="again")
    assert (run.trigger, run.iterations, run.tokens_used) == ("stagnation", 6, 60)
    exported = Ledger.model_validate({"goal": run.goal, "attempts": attempts_of(run)[:5]})
    assert not check_circuit_breaker(exported, BreakerConfig()).escalate


@pytest.mark.parametrize(
    ("breaker", "trigger", "iterations", "flag"),
    [
        ({"token_budget": 250}, "token-budget", 3, "--token-budget 600"),
        ({"cost_budget": 0.8}, "cost-budget", 8, "--cost-budget 1.60"),
        ({"max_iterations": 2}, "max-iterations", 2, "--max-iterations 4"),
    ],
)
def test_a_cap_stops_the_run_until_it_is_raised(project, breaker, trigger, iterations, flag):
    project.goal(agent=agent(f"date +%N > n; {reporting(tokensUsed=100, costUsd=0.1)}"), breaker=breaker)
    run = work(project)
    assert (run.trigger, run.iterations) == (trigger, iterations)
    assert escalation_of(run).command == f"supervisor runs resume {run.id} {flag}"
    with pytest.raises(CapReachedError) as refusal:
        work(project, message="go on")
    assert flag in with_advice(refusal.value)
    [cap] = breaker
    assert work(project, caps={cap: None, "max_iterations": iterations + 1}).iterations == iterations + 1


def test_the_time_budget_stops_an_agent_at_work(project):
    project.goal(agent=agent("sleep 600"), breaker={"time_budget": "1s"})
    assert work(project).trigger == "time-budget"


@pytest.mark.parametrize("figure", [-500, "many", 1e400, True, None])
def test_a_figure_that_makes_no_sense_is_replaced_by_an_estimate(project, figure):
    project.goal(agent=agent(reporting(tokensUsed=figure, costUsd=figure)), breaker={"max_iterations": 1})
    run = work(project)
    assert (run.estimated, run.tokens_used > 0, run.cost_usd) == (True, True, 0)


def test_a_busy_provider_uses_no_iteration_but_what_it_cost_counts(project):
    busy_twice = (
        f"echo x >> ../launches; {reporting(tokensUsed=5)}; [ $(wc -l < ../launches) -gt 2 ] || exit 75; touch ok"
    )
    project.goal(agent=agent(busy_twice), check="test -f ok", breaker={"max_iterations": 1})
    run = work(project, ScriptedClock())
    assert (run.status, run.iterations, run.tokens_used, run.waiting_until) == ("succeeded", 1, 15, None)
    assert attempts_of(run)[0]["tokensUsed"] == 15


class WorksUntilALimit:
    def work(self, iteration):
        iteration.append(Message.assistant("Working."), Spend(10))
        iteration.executor.run("echo x >> launches")
        return Reply(Ending.BUSY, retry_at=iteration.now() + timedelta(seconds=1))

    def close(self): ...


@pytest.mark.parametrize(
    ("enough", "ending"), [(2, ("succeeded", None, 20)), (99, ("escalated", "max-iterations", 60))]
)
def test_work_that_a_provider_keeps_cutting_off_meets_the_check_and_the_caps(project, enough, ending):
    project.write("launches", "")
    project.goal(agent=agent("true"), check=f"[ $(wc -l < launches) -ge {enough} ]", breaker={"max_iterations": 1})
    run = work(project, ScriptedClock(), lambda *_: WorksUntilALimit())
    assert (run.status, run.trigger, run.tokens_used) == ending


class MendsOneAndWaits(WorksUntilALimit):
    launches = 0

    def work(self, iteration):
        self.launches += 1
        return super().work(iteration) if self.launches % 2 else Reply(Ending.FINISHED)


def one_fewer_for_each_launch(project, failing):
    project.write("failing", str(failing))
    project.write("launches", "")
    left = "left=$(($(cat failing) - $(wc -l < launches)))"
    check = f'{left}; echo "=== $left failed, $((9 - left)) passed in 1s ==="; [ $left = 0 ]'
    project.goal(agent=agent("true"), check=check, breaker={"no_progress": 2})


def test_work_before_a_providers_limit_counts_as_the_iterations_progress(project):
    one_fewer_for_each_launch(project, 4)
    run = work(project, ScriptedClock(), lambda *_: MendsOneAndWaits())
    assert (run.status, run.iterations) == ("succeeded", 4)


def test_a_persons_edits_during_a_providers_limit_set_the_level_to_beat(project):
    one_fewer_for_each_launch(project, 2)
    clock, events = ScriptedClock(), []

    def once_it_waits():
        return "paused" if any(event["event"] == "waiting" for event in events) else None

    work(project, clock, lambda *_: MendsOneAndWaits(), stop=once_it_waits, listener=events.append)
    project.write("failing", "6")
    assert work(project, clock, lambda *_: MendsOneAndWaits()).status == "succeeded"


def test_a_crashed_launch_is_counted_even_if_its_agent_can_no_longer_start(project, monkeypatch):
    class Dies(WorksUntilALimit):
        def work(self, iteration):
            raise SystemExit

    project.goal(agent={"command": "true", "env": {"TOKEN": "${TEAM_TOKEN}"}}, check="false")
    monkeypatch.setenv("TEAM_TOKEN", "there at first")
    with pytest.raises(SystemExit):
        work(project, make_agent=lambda *_: Dies())
    monkeypatch.delenv("TEAM_TOKEN")
    run = work(project)
    assert (run.trigger, [attempt["interrupted"] for attempt in attempts_of(run)]) == ("environment", [True])


def test_an_agent_that_meets_a_fault_is_charged_what_it_had_spent(project):
    class Breaks(WorksUntilALimit):
        def work(self, iteration):
            iteration.provisional = Spend(70)
            raise OSError("it went away")

    project.goal(agent=agent("true"), check="false")
    run = work(project, make_agent=lambda *_: Breaks())
    assert (run.trigger, run.tokens_used) == ("environment", 70)


def test_a_run_whose_checkpoints_are_lost_goes_on(project):
    project.goal(
        agent=agent("echo x >> work; touch ../halt; [ $(wc -l < work) = 2 ] || sleep 600"),
        check="[ $(wc -l < work) = 2 ]",
    )
    project.write("work", "")
    work(project, stop=lambda: "interrupted" if (project.root / "halt").exists() else None)
    shutil.rmtree(project.home / "runs")
    run = work(project)
    assert (run.status, [attempt["files"] for attempt in attempts_of(run)]) == ("succeeded", [[], ["work"]])


def test_a_stall_names_the_agents_own_fault_first(project):
    project.goal(agent=agent("exit 7"), check="echo 'FAILED test_a.py::test_a - assert 1 == 2'; false")
    run = work(project)
    assert run.trigger == "stagnation"
    assert "code 7" in escalation_of(run).reason.partition(". ")[0]


def test_an_hour_of_outage_escalates(project):
    project.goal(agent=agent("exit 75"))
    clock = ScriptedClock()
    began = clock.now()
    run = work(project, clock)
    assert (run.trigger, run.iterations) == ("environment", 0)
    assert timedelta(hours=1) <= clock.now() - began < timedelta(minutes=66)


def test_a_stalled_run_goes_to_each_fallback_with_the_summary_before_a_person(project):
    agents = {name: agent(f"echo {name}") for name in ("first", "second")}
    project.goal(agents=agents, agent="first", fallback=["second"], check=FAILING)
    run = work(project)
    assert [attempt["agent"] for attempt in attempts_of(run)] == ["first"] * 3 + ["second"] * 3
    assert "stagnation: The same failure 3 times" in briefings(run)[3]
    assert (run.trigger, run.agent) == ("stagnation", "second")
    assert work(project, agent="first", caps={"max_iterations": 7}).agent == "first"


def test_a_fallback_gets_no_run_that_is_out_of_budget(project):
    project.goal(agent=agent("true"), fallback=[agent("touch ../paid")], check=FAILING, breaker={"max_iterations": 3})
    assert work(project).status == "escalated"
    assert not (project.root / "paid").exists()


def test_a_pass_on_files_that_failed_before_is_checked_again(project):
    flaky = "echo x >> ../checks; [ $(wc -l < ../checks) -eq 2 ]"
    project.goal(agent=agent("true"), check=flaky, breaker={"max_iterations": 1})
    assert work(project).trigger == "max-iterations"
    assert len(project.lines("checks")) == 3


def test_so_is_a_pass_on_the_files_that_the_first_check_failed_on(project):
    flaky = "echo x >> ../checks; [ $(wc -l < ../checks) -eq 3 ]"
    project.goal(agent=agent("rm edit || touch edit"), check=flaky, breaker={"max_iterations": 2})
    assert work(project).trigger == "max-iterations"


def test_what_was_spent_before_a_stop_reaches_the_ledger(project):
    project.goal(agent=agent(f"touch ok; {reporting(costUsd=3)}; cd . && no-such-program"), check="test -f ok")
    assert work(project).trigger == "environment"
    assert [attempt["costUsd"] for attempt in attempts_of(work(project))] == [3]


def test_a_cancel_that_comes_just_before_an_escalation_still_holds(project):
    project.goal(agent=agent("echo >> ../asked; echo 'BLOCKED: why?'"), check="false")

    def cancel_at_the_verdict(event):
        if event["event"] == "check_ended" and project.lines("asked"):
            with Store() as store:
                cancel(store, find_run(store, "last"))

    run = work(project, listener=cancel_at_the_verdict)
    assert (run.status, escalation_of(run)) == ("cancelled", None)


def test_a_timeout_fires_while_the_database_is_locked(project):
    project.goal(
        agent=agent("echo $$ > ../pid; sleep 600", timeout="2s"), breaker={"time_budget": "1h", "max_iterations": 1}
    )
    with ThreadPoolExecutor() as pool:
        running = pool.submit(work, project)
        [pid] = project.wait_for_lines("pid")
        with closing(sqlite3.connect(project.home / "supervisor.db", isolation_level=None)) as outsider:
            outsider.execute("BEGIN IMMEDIATE")
            wait_for(lambda: not alive(pid), "the timeout")
        assert running.result().trigger == "max-iterations"


def test_a_secret_that_colours_split_is_masked(project, monkeypatch):
    monkeypatch.setenv("SERVICE_TOKEN", secret := "q7Lm2Xw9Zr4Tk8Vb")
    leak = "echo $SERVICE_TOKEN | grep --color=always Xw9"
    project.goal(agent=agent(leak), check=f"{leak}; false", breaker={"max_iterations": 1})
    events = []
    run = work(project, listener=events.append)
    assert secret[-8:] not in str([run, events, attempts_of(run), messages_of(run), escalation_of(run)])


def test_a_call_that_was_cut_off_is_answered_even_if_its_agent_never_works_again(project):
    class DiesInATool:
        def work(self, iteration):
            iteration.append(Message("assistant", (ToolCall("call-1", "shell", {}),)), Spend(10))
            project.write("ok", "")
            raise OSError("it went away")

        def close(self): ...

    project.goal(agent=agent("true"), check="test -f ok")
    work(project, make_agent=lambda *_: DiesInATool())
    run = work(project)
    [result] = messages_of(run)[-1].results
    assert (run.status, result.id, result.is_error) == ("succeeded", "call-1", True)


@pytest.mark.new_home
def test_a_run_with_no_folder_of_its_own_escalates(project):
    project.home.mkdir()
    (project.home / "runs").touch()
    project.goal(agent=agent("true"))
    assert work(project).trigger == "environment"


def test_a_score_that_improves_is_progress(project):
    check = {
        "run": "echo coverage: $(wc -l < n)%; [ $(wc -l < n) -ge 8 ]",
        "score": {"pattern": r"(\d+)%", "better": "higher"},
    }
    project.write("n", "")
    project.goal(agent=agent("echo x >> n"), check=check)
    run = work(project)
    assert (run.status, run.trend) == ("succeeded", list(range(9)))


def test_a_score_that_never_matches_is_pointed_out(project):
    check = {"run": "echo cov 5; false", "score": {"pattern": r"TOTAL (\d+)", "better": "higher"}}
    project.goal(agent=agent("true"), check=check)
    assert "`check.score.pattern` has never matched" in escalation_of(work(project)).summary


def test_a_person_who_mends_it_pays_no_agent(project):
    project.goal(agent=agent("true"), check="test -f ok")
    work(project)
    project.write("ok", "")
    run = work(project)
    assert (run.status, run.iterations) == ("succeeded", 3)


@pytest.mark.parametrize("role", ["agent", "check", "setup"])
def test_a_missing_program_escalates_at_once(project, role):
    commands = {"agent": "true", "check": "false", "setup": "true"} | {role: "cd . && no-such-program --go"}
    project.goal(agent=agent(commands["agent"]), check=commands["check"], setup=commands["setup"])
    run = work(project)
    assert (run.trigger, run.iterations) == ("environment", 0)
    assert "no-such-program" in escalation_of(run).reason
    assert "PATH, which is /" in escalation_of(run).reason


def test_a_missing_variable_escalates(project, monkeypatch):
    project.goal(agent=agent("echo $MODE; echo DONE", env={"MODE": "${NIGHT_MODE}"}))
    assert "NIGHT_MODE" in escalation_of(work(project)).reason
    monkeypatch.setenv("NIGHT_MODE", "quiet")
    assert work(project).result == "quiet\nDONE"


def test_a_briefing_of_any_size_arrives_whole_on_stdin_and_in_a_file(project):
    project.write("PROMPT.md", "Ünïcödé 目標\n" * 30_000)
    command = "cmp - $SUPERVISOR_PROMPT_FILE && grep -c 目標 $SUPERVISOR_PROMPT_FILE && echo DONE"
    project.write("goal.yaml", f"goal_file: PROMPT.md\nagent: {{command: '{command}'}}")
    assert work(project).result == "30000\nDONE"


def test_a_workspace_that_vanishes_escalates(project):
    project.goal(agent=agent(f"rm -rf {project.workspace}"), check="false")
    run = work(project)
    assert run.trigger == "environment"
    assert not project.workspace.exists()


def write_tests(project, count):
    """Test N passes once the file fixed/N exists."""
    tests = "".join(f"    def test_{n}(self): assert os.path.exists('fixed/{n}')\n" for n in range(1, count + 1))
    project.write("test_all.py", f"import os, unittest\nclass All(unittest.TestCase):\n{tests}")
    (project.workspace / "fixed").mkdir()


@pytest.mark.parametrize("repositories", [[], ["."], [".", "fixed"]], ids=["none", "one", "nested"])
def test_a_run_that_mends_one_test_an_iteration_is_left_to_finish(project, repositories):
    write_tests(project, 8)
    for folder in repositories:
        subprocess.run(["git", "init", "-q", folder], cwd=project.workspace, check=True)
    commit = "git add . && git -c user.name=a -c user.email=a@example.com commit -qm fix" if repositories else "true"
    project.goal(agent=agent(f"cd fixed && touch $SUPERVISOR_ITERATION && {commit}"), check=UNITTEST)
    run = work(project)
    assert (run.status, run.iterations) == ("succeeded", 8)
    assert [attempt["files"] for attempt in attempts_of(run)] == [[f"fixed/{n}"] for n in range(1, 9)]


@pytest.mark.parametrize("states", [2, 3])
def test_a_cycle_escalates_and_names_its_states(project, states):
    write_tests(project, states)
    break_one = (
        f"touch $(seq -f fixed/%g {states}); rm fixed/$((SUPERVISOR_ITERATION % {states} + 1)); date +%N > stamp"
    )
    project.goal(agent=agent(break_one), check=f"date; {UNITTEST}")
    run = work(project)
    assert run.trigger == "oscillation"
    assert all(f"test_{n}" in escalation_of(run).reason for n in range(1, states + 1))
