"""Counting the failures in an output by the formats that we know, and failing that by a guess."""

import re
from collections import Counter
from collections.abc import Iterable
from itertools import takewhile

from supervisor.output.count_words import Counts, from_summary, matches, numbers_in
from supervisor.output.formats import CHECKERS, TEST_RUNNERS, Tool
from supervisor.output.results import Stage
from supervisor.output.unknown_tools import guess_counts


def count_results(projects: dict[str, list[str]]) -> Counts | None:
    """The counts in the squeezed lines of each project, added up. The lines under "" are no project's."""
    found = {project: counts for project, lines in projects.items() if (counts := _of_project(lines))}
    if len(found) > 1 and "" in found and not found[""].tool:
        del found[""]  # the wrapper's own count of tasks
    parts = list(found.values())
    if len(parts) < 2:
        return next(iter(parts), None)
    # A lint that passed says nothing of how far the failing tests beside it got.
    stage = min(part.stage for part in [part for part in parts if part.failing != 0] or parts)
    return _combined(parts)._replace(stage=stage)


def _of_project(lines: list[str]) -> Counts | None:
    text = "\n".join(lines)
    suites = _by_tools(TEST_RUNNERS, Stage.TESTED, lines, text)
    if len(suites) > 1:  # bare TAP is also what some of the others print
        suites = [suite for suite in suites if suite.tool != "TAP"]
    tests = _combined(suites) if suites else None
    if tests and (tests.failing or tests.stage is Stage.BROKEN):
        return tests
    checkers = _by_tools(CHECKERS, Stage.CHECKED, lines, text)
    rest = _combined(checkers) if checkers else guess_counts(_after_tests(lines) if tests else lines)
    if tests and rest and rest.failing and rest.stage is not Stage.BROKEN:
        return tests._replace(tool=rest.tool, failing=rest.failing, reports=rest.reports)
    return rest if checkers or not tests else tests


def _after_tests(lines: list[str]) -> list[str]:
    ends = "|".join(pattern for tool in TEST_RUNNERS for pattern in (tool.summary, tool.success) if pattern)
    return list(takewhile(lambda line: not re.match(ends, line), reversed(lines)))[::-1]


def _by_tools(tools: Iterable[Tool], stage: Stage, lines: list[str], text: str) -> list[Counts]:
    likely = (tool for tool in tools if any(sign in text for sign in tool.signs))
    return [counts for tool in likely if (counts := _by_tool(tool, stage, lines))]


def _by_tool(tool: Tool, stage: Stage, lines: list[str]) -> Counts | None:
    summaries = [numbers_in(match[1] if match.lastindex else match.string) for match in matches(tool.summary, lines)]
    failures = matches(tool.failure, lines)
    successes = [] if tool.summary else matches(tool.success, lines)
    unloaded = matches(tool.unloaded, lines)
    broken = matches(tool.broken, lines)
    if not (summaries or failures or successes or broken):
        return None
    names = tuple(dict.fromkeys(match[1] for match in failures if match.lastindex))
    reports = tuple(match.string for match in failures if not match.lastindex)
    passing: int | None
    ran: int | None
    if summaries:
        failing, passing, ran = from_summary(_total(summaries))
    else:
        failing, passing = len(failures), len(successes) or None
        ran = passing and passing + failing
    if broken or (unloaded and not passing):
        return Counts(tool.name, Stage.BROKEN, failing or None, names=names, reports=reports)
    if stage is Stage.CHECKED:
        return Counts(tool.name, stage, failing, reports=reports)
    # A second summary with failures may be a second try at the same tests.
    retried = sum(bool(summary["failed"]) for summary in summaries) > 1
    if retried or (tool.nests and failing and len(summaries) > 1) or unloaded or matches(tool.miscounts, lines):
        ran = None
    return Counts(tool.name, stage, failing, passing, ran, names)


def _total(summaries: list[Counter[str]]) -> Counter[str]:
    total: Counter[str] = Counter()
    for summary in summaries:
        total.update(summary)  # unlike +, this keeps a count of zero
    return total


def _combined(parts: list[Counts]) -> Counts:
    if len(parts) == 1:
        return parts[0]
    failing = sum(part.failing or 0 for part in parts)
    passing = [part.passing for part in parts if part.passing is not None]
    ran = [part.ran for part in parts if part.ran is not None]
    return Counts(
        tool=" + ".join(sorted({part.tool for part in parts} - {""})),
        stage=min(part.stage for part in parts),
        failing=failing,
        passing=sum(passing) if passing else None,
        # A runner may report only when it fails, and a later pass would then seem to have run fewer tests.
        ran=sum(ran) if len(ran) == len(parts) and not failing else None,
        names=tuple(dict.fromkeys(name for part in parts for name in part.names)),
        reports=tuple(report for part in parts for report in part.reports),
    )
