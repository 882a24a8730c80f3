"""What the next agent and the person are told, on real commands."""

from tests.harness import attempts_of, escalation_of, messages_of, work


def briefings(run):
    return [message.text for message in messages_of(run) if message.role == "user"]


def test_the_next_briefing_has_what_the_agent_learnt(project):
    project.write("reply", "Root cause: the cache.\nRuled out: locale.\nNext: flush it.\n\nLet me know if that helps!")
    project.goal(agent={"command": "cat reply"}, check="false", breaker={"max_iterations": 2})
    second = briefings(work(project))[1]
    for part in ("Root cause: the cache.", "Ruled out: locale.", "Next: flush it.", "STATE.md are there to be used"):
        assert part in second


def test_the_page_has_the_options_that_the_question_is_about(project):
    project.write("reply", "A: keep the table.\nB: drop it.\nBLOCKED: Which one?\nI would take A.")
    project.goal(agent={"command": "cat reply"}, check="false")
    escalation = escalation_of(work(project))
    assert escalation.reason == "The agent asks: Which one?\nI would take A."
    assert "A: keep the table.\nB: drop it." in escalation.summary


def test_a_done_marker_counts_but_not_in_an_echo_of_the_prompt(project):
    agent = {"command": "tail -n 999; [ $SUPERVISOR_ITERATION = 1 ] || echo '<all>built</all>'"}
    project.goal(goal="Build it, then say\n<all>built</all>", agent=agent, done_marker="<all>built</all>")
    run = work(project)
    assert (run.status, run.iterations) == ("succeeded", 2)


def test_the_page_of_a_check_that_fails_in_silence(project):
    project.goal(agent={"command": "touch part$SUPERVISOR_ITERATION"}, check="echo '3 passed in 0.1s'; exit 7")
    escalation = escalation_of(work(project))
    assert "exited with code 7" in escalation.reason
    assert all(part in escalation.summary for part in ("`check.score`", "`plan`"))


def test_a_syntax_error_is_never_one_failing(project):
    project.write("out0", "!!! Interrupted: 1 error during collection !!!\n1 error in 0.1s")
    project.write("out1", "5 failed, 7 passed in 0.1s")
    agent = {"command": "cp out$((SUPERVISOR_ITERATION % 2)) out"}
    project.goal(agent=agent, setup="cp out0 out", check="cat out; false", breaker={"max_iterations": 2})
    run = work(project)
    assert run.trend == [None, 5, None]
    assert [(each.get("failing"), each.get("broken")) for each in attempts_of(run)] == [(5, None), (None, True)]
    assert "Failing: broken → 5 → broken (best 5, at iteration 1)" in escalation_of(run).summary
