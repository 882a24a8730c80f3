"""Running the goal's own commands: its setup, and each check that has a `run`."""

import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from supervisor.errors import SetupError, missing_program_error
from supervisor.git.checkpoints import Workspace
from supervisor.goal.checks import Check
from supervisor.goal.model import Goal
from supervisor.judge.leniency import recounted
from supervisor.judge.reports import REPORT_ENV, ReportError, read_reports
from supervisor.judge.results import CheckResult
from supervisor.model.text import duration, one_line, plain
from supervisor.output.excerpts import excerpt
from supervisor.output.reader import OutputReader, with_exit_code
from supervisor.output.results import TestRun
from supervisor.process.confinement import Access
from supervisor.process.executor import Executor, Finished
from supervisor.process.programs import not_found

SETUP_TIMEOUT = 3600
KEPT_OUTPUT = 64_000
LARGEST_OUTPUT_FILE = 20_000_000


class StoppedError(Exception):
    """A person or a signal stopped a command before it had a result."""


def run_setup(executor: Executor, goal: Goal, stop: Callable[[], object]) -> None:
    if not goal.setup:
        return
    executor = executor.granted(Access(hosts=goal.sandbox.setup_network if goal.sandbox else ()))
    finished = _run(executor, goal.setup, SETUP_TIMEOUT, stop)
    if program := not_found(finished):
        raise missing_program_error("setup", program, executor.env["PATH"])
    if not finished.ok:
        how = f"exited with code {finished.exit_code}" if finished.ending == "exited" else "timed out"
        raise SetupError(f"The setup `{one_line(goal.setup)}` {how}.\n{excerpt(finished.output, 2000)}".strip())


def run_check(
    executor: Executor,
    check: Check,
    stop: Callable[[], object],
    *,
    untouched: bool = True,
    output_file: Path | None = None,
) -> CheckResult:
    """In an `untouched` workspace, a missing script or report is the goal's fault. Later it is the agent's to mend."""
    name, reader, began = check.name or "", OutputReader(), time.time()
    executor = executor.with_env(REPORT_ENV) if check.report else executor
    if (executor.cwd / "package.json").exists():  # or its runner may wait for changes, and record what it is to compare
        executor = executor.with_env({"CI": executor.env.get("CI", "true")})
    folder = f"{executor.cwd}/"  # without it, a test has the same name on every bench
    with _copying_to(output_file, lambda line: reader.feed(line.replace(folder, ""))) as on_line:
        finished = _run(executor, check.run or "", check.timeout, stop, on_line)
    if (program := not_found(finished)) and (untouched or "/" not in program):
        raise missing_program_error("check", program, executor.env["PATH"])
    output = plain(executor.mask(finished.output)).strip()
    if finished.ending != "exited":  # counts from half a test run would look like progress
        return CheckResult(
            name, False, f"{output}\nError: the check timed out after {duration(check.timeout or 0)}.".strip()
        )
    reading = reader.reading(output, check.score.pattern if check.score else None)
    result = CheckResult(
        name, finished.ok, output, reading, reader.tests(), better=check.score.better if check.score else None
    )
    if check.report:
        result = recounted(_with_report(result, executor, check.report, began, untouched=untouched))
    if finished.ok:
        return result
    return replace(result, output=with_exit_code(result.output, finished.exit_code))


def output_file_of(workspace: Workspace, name: str) -> Path:
    """The whole of what a check last printed."""
    return workspace.records / "output" / f"{re.sub(r'[ :]', '_', name)}.log"


def _with_report(result: CheckResult, executor: Executor, glob: str, began: float, *, untouched: bool) -> CheckResult:
    try:
        report = read_reports(executor.cwd, glob, began)
    except ReportError as error:
        if untouched and result.passed:
            raise SetupError(f"The check `{result.name}` passed, but that cannot count. {error}") from error
        return replace(result, passed=False, output=f"{result.output}\nError: {error}".strip(), evidence=TestRun())
    # A report may leave out the tests that never ran, which the runner's own words do not.
    printed = result.evidence
    broken = report.evidence.broken or printed.broken
    evidence = replace(report.evidence, broken=broken, cut_short=printed.cut_short, summaries=printed.summaries)
    failed = evidence.failing > 0 or evidence.broken
    silent = failed and not printed.failing
    output = f"{result.output}\n{plain(executor.mask(report.failures))}".strip() if silent else result.output
    return replace(result, passed=result.passed and not failed, output=output, evidence=evidence)


@contextmanager
def _copying_to(path: Path | None, feed: Callable[[str], None]) -> Iterator[Callable[[str], None]]:
    """No verdict rests on the copy, so a full disk only cuts it short."""
    file, room = None, LARGEST_OUTPUT_FILE
    if path:
        with suppress(OSError):
            path.parent.mkdir(exist_ok=True)
            file = path.open("w", encoding="utf-8", errors="replace")

    def on_line(line: str) -> None:
        nonlocal room
        feed(line)
        if file and (room := room - len(line) - 1) > 0:
            with suppress(OSError):
                file.write(f"{line}\n")

    try:
        yield on_line
    finally:
        if file:
            with suppress(OSError):
                file.close()


def _run(
    executor: Executor,
    command: str,
    timeout: float | None,
    stop: Callable[[], object],
    on_line: Callable[[str], None] | None = None,
) -> Finished:
    finished = executor.run(command, timeout=timeout, stop=lambda: bool(stop()), on_line=on_line, limit=KEPT_OUTPUT)
    if finished.ending == "stopped":
        raise StoppedError
    return finished
