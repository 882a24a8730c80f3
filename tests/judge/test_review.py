"""A reviewer as a check."""

import json

import pytest

from supervisor.judge.review import read_review
from tests.harness import ScriptedClock, escalation_of, work
from tests.model_server import ModelServer, Say

WRITE = "echo part >> design.md"


def goal(project, reviewer, agent=WRITE, before=(), **keys):
    reviewer = {"command": reviewer} if isinstance(reviewer, str) else reviewer
    reviewer = reviewer | {"env": {"ROOT": str(project.root)}}
    checks = [*before, {"review": "It has three parts.", "agent": "critic"}]
    project.goal(agent={"command": agent}, agents={"critic": reviewer}, check=checks, **keys)


def test_findings_are_the_measure_and_the_reviewer_sees_the_goal_the_diff_and_its_own_findings(project):
    count = "n=$((3 - $(wc -l < design.md))); seq -f 'FINDING: part %g is missing' $n; [ $n = 0 ] && echo APPROVED"
    goal(project, f"cat > $ROOT/prompt; {count}; echo '{json.dumps({'costUsd': 0.5})}'")
    run = work(project)
    assert (run.verified, run.iterations, run.trend, run.cost_usd) == (True, 3, [2, 1, 0], 1.5)
    prompt = (project.root / "prompt").read_text()
    for part in ("Make the check pass", "It has three parts.", "+part", "- part 1 is missing"):
        assert part in prompt


@pytest.mark.parametrize(("findings", "ending"), [("2", ("stagnation", 3)), ("$((5 - n))", (None, 5))])
def test_the_third_refusal_escalates_unless_the_findings_grow_fewer(project, findings, ending):
    anew = "$(echo $n | tr 1-5 a-e)"
    goal(project, f'n=$(wc -l < design.md); seq -f "FINDING: part %g lacks {anew}" {findings}; echo APPROVED')
    run = work(project)
    assert (run.trigger, run.iterations) == ending


def test_it_waits_for_the_other_checks_and_whatever_it_changes_is_discarded(project):
    goal(
        project, "echo >> $ROOT/asked; rm design.md; touch junk; echo APPROVED", before=["test $(cat *.md | wc -l) = 2"]
    )
    assert (work(project).iterations, len(project.lines("asked"))) == (2, 1)
    assert sorted(path.name for path in project.workspace.iterdir()) == ["STATE.md", "design.md", "goal.yaml"]


@pytest.mark.parametrize("answer", ["echo Looks fine", "echo APPROVED; echo or not", "echo APPROVED; exit 1", "cat"])
def test_an_answer_that_cannot_be_read_is_never_a_pass(project, answer):
    goal(project, answer, agent="echo APPROVED > design.md")
    run = work(project)
    assert (run.trigger, "gave no verdict" in escalation_of(run).reason) == ("environment", True)


@pytest.mark.parametrize(
    ("line", "passed"),
    [
        ("FINDING: none", True),
        ("**FINDING:** None.", True),
        ("FINDING: none of the cases is handled", False),
        ("### FINDING 1: a stub", False),
        ("2. **FINDING**: a stub", False),
    ],
)
def test_a_finding_outweighs_an_approval_unless_it_says_there_is_none(line, passed):
    assert read_review("review", [f"{line}\nAPPROVED"]).passed is passed


def test_the_same_files_are_not_put_to_the_reviewer_again(project):
    goal(
        project,
        "[ -f $ROOT/asked ] || echo 'FINDING: thin'; echo >> $ROOT/asked; echo APPROVED",
        agent="touch design.md",
    )
    assert (work(project).trigger, len(project.lines("asked"))) == ("stagnation", 1)


def test_a_busy_reviewer_is_waited_for_and_uses_no_iteration(project):
    goal(project, "[ -f $ROOT/asked ] || { touch $ROOT/asked; exit 75; }; echo APPROVED")
    run = work(project, ScriptedClock(speed=100))
    assert (run.verified, run.iterations) == (True, 1)


def test_the_built_in_agent_reviews_from_a_fresh_history(project):
    script = ["FINDING: too short", Say(calls=[("read_file", {"path": "design.md"})]), "Good.\n\n**APPROVED**"]
    with ModelServer(script) as server:
        goal(project, server.agent())
        run = work(project)
    assert (run.verified, run.iterations, server.invalid) == (True, 2, [])
    assert project.look("runs", "messages", "last", "--delegate", "review")[-1]["parts"][0]["text"].startswith("Good")
