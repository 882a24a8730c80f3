"""Having a run's work reviewed: who is asked, on which copy, and what their answer does to the verdict."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from supervisor.agents.protocol import Ending, Reply
from supervisor.engine.iteration import ask_reviewer
from supervisor.engine.loop import Findings
from supervisor.engine.open_run import OpenRun
from supervisor.engine.places import copy_of, plan_file_of
from supervisor.goal.agents import AgentSpec
from supervisor.goal.checks import Check
from supervisor.judge import review
from supervisor.judge.benches import key_of
from supervisor.judge.checking import log_result
from supervisor.judge.results import CheckResult
from supervisor.model.evidence import Evidence, Grade
from supervisor.model.spend import NOTHING
from supervisor.model.text import clip
from supervisor.store.records import read_guidance


def reviewed(opened: OpenRun, found: Findings, *, can_be_verified: bool = True) -> Findings:
    """The first `review` check also rules on the evidence. Without one, the goal's reviewer does."""
    state, goal, verdict = opened.state, opened.goal, found.verdict
    shown = verdict.evidence
    is_open = bool(shown and not state.has_tasks and shown["grade"] in (Grade.UNPROVED, Grade.TESTED))
    checks, results = [check for check in goal.checks if check.review], list[CheckResult]()
    for check in checks:
        named = {"check": check.name}
        opened.log.info("check_started", **named)
        results.append(
            _review(opened, found, check, goal.reviewer_of(check), shown if is_open and not results else None)
        )
        log_result(opened.log, check, results[-1], named)
    verdict = replace(verdict, results=(*verdict.results, *results))
    is_idle = state.branch and state.trees.latest == state.trees.first and state.until == "check"
    is_ordered = state.order and (state.order.issue or state.order.is_round)
    reviewer = goal.reviewer_of_work(is_task=bool(state.assignment or is_ordered))
    if is_open and not (checks or is_idle) and reviewer:
        opened.log.info("review_started", reviewer=reviewer.label)
        results = [_review(opened, found, Check(name="review", review="-"), reviewer, shown, criteria=False)]
        opened.log.info("review_ended", verdict="approved" if results[0].passed else "refused")
        if not results[0].passed:
            verdict = replace(
                verdict, objection=f"The reviewer has refused the work.\n\n{clip(results[0].output, 8000)}"
            )
    answer = "\n".join(result.output for result in results)
    if shown and shown["grade"] == Grade.UNPROVED and results and all(r.passed for r in results) and can_be_verified:
        verdict = replace(verdict, evidence=Evidence(**{**shown, "grade": Grade.REVIEWED.value}))
    return replace(found, verdict=verdict, review=answer, refused=bool(is_open and results and not results[0].passed))


def _review(
    opened: OpenRun, found: Findings, check: Check, spec: AgentSpec, shown: Evidence | None, *, criteria: bool = True
) -> CheckResult:
    """Nobody is asked twice about one tree: asking until an answer differs would be no review."""
    state, trees, name, tree = opened.state, opened.place.checkpoints, check.name or "", found.tree or ""
    old, last = (state.trees.base or state.trees.start) or tree, state.run.last_guidance
    guidance = opened.read(lambda store: read_guidance(store, state.run.id, max(0, last - 5), last)) if last else []
    brief = review.Brief(state.goal.goal, (criteria and check.review) or "", shown, state.loop.review, guidance)
    spec = spec.model_copy(update={"timeout": min(filter(None, [spec.timeout, check.timeout]), default=None)})
    answers = []
    work = trees.overlay(tree, old, plan_file_of(state)) if plan_file_of(state) else tree
    for number, prompt in enumerate(review.prompts(brief, trees, old, work)):
        key = key_of("review", work, brief.goal, brief.criteria, name, number)
        if not (known := opened.recall(key)):
            with _asking(opened, spec, tree) as ask:
                who = f"The reviewer of `{name}` ({spec.label})" if criteria else f"The reviewer ({spec.label})"
                answer = review.answer_of(partial(ask, opened.mask(prompt), name), who, opened.stop_wanted)
            opened.remember(key, {"answer": answer})
        answers.append(known[0]["answer"] if known else answer)
    return review.read_review(name, answers)


@contextmanager
def _asking(opened: OpenRun, spec: AgentSpec, tree: str) -> Iterator[Callable[[str, str], Reply]]:
    if opened.is_over_budget(NOTHING):
        raise review.NoVerdictYetError(Reply(Ending.HALTED))
    with copy_of(opened.store.home, opened.state, opened.place, tree, opened.executor) as executor:
        yield partial(ask_reviewer, opened, spec, executor)
