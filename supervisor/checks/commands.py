"""Running the goal's own commands: its setup and its check."""

from collections.abc import Callable

from supervisor.checks.verdict import Verdict
from supervisor.errors import SetupError, missing_program_error
from supervisor.goal.model import Check, Goal
from supervisor.ledger.reading import excerpt, read_check
from supervisor.process.executor import Executor, Finished
from supervisor.process.programs import not_found
from supervisor.text import duration, one_line, plain

SETUP_TIMEOUT = 3600


class StoppedError(Exception):
    """A person or a signal stopped a command before it had a result."""


def run_setup(executor: Executor, goal: Goal, stop: Callable[[], object]) -> None:
    if not goal.setup:
        return
    finished = _run(executor, goal.setup, SETUP_TIMEOUT, stop)
    if program := not_found(finished):
        raise missing_program_error("setup", program, executor.env["PATH"])
    if not finished.ok:
        how = f"exited with code {finished.exit_code}" if finished.ending == "exited" else "timed out"
        raise SetupError(f"The setup `{one_line(goal.setup)}` {how}.\n{excerpt(finished.output, 2000)}".strip())


def run_check(executor: Executor, check: Check, stop: Callable[[], object], *, scripts_exist: bool = True) -> Verdict:
    """Unless `scripts_exist`, a missing file of the workspace is a failure for the agent to mend."""
    finished = _run(executor, check.run, check.timeout, stop)
    if (program := not_found(finished)) and (scripts_exist or "/" not in program):
        raise missing_program_error("check", program, executor.env["PATH"])
    output = plain(executor.mask(finished.output)).strip()
    if finished.ending != "exited":
        # Counts from half a test run would look like progress.
        return Verdict(False, f"{output}\nError: the check timed out after {duration(check.timeout or 0)}.".strip())
    reading = read_check(output, check.score.pattern if check.score else None)
    if finished.ok:
        return Verdict(True, output, reading)
    return Verdict(False, output or f"The check exited with code {finished.exit_code} and printed nothing.", reading)


def _run(executor: Executor, command: str, timeout: float | None, stop: Callable[[], object]) -> Finished:
    finished = executor.run(command, timeout=timeout, stop=lambda: bool(stop()))
    if finished.ending == "stopped":
        raise StoppedError
    return finished
