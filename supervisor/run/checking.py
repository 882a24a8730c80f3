"""Running the goal's commands, and deciding whether a pass can be believed."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from supervisor.errors import SetupError, missing_program_error
from supervisor.goal.model import Check, Goal
from supervisor.ledger.reading import Reading, excerpt, read_check
from supervisor.process.executor import Executor, Finished
from supervisor.process.programs import not_found
from supervisor.run.work import Work
from supervisor.store.database import patiently
from supervisor.store.records import failed_before
from supervisor.text import count, duration, one_line, plain

SETUP_TIMEOUT = 3600
LISTED_FILES = 20


class StoppedError(Exception):
    """A person or a signal stopped a command before it had a result."""


@dataclass(frozen=True)
class Checked:
    passed: bool | None = None
    """None when no check ran."""
    output: str = ""
    reading: Reading | None = None
    tampering: str = ""
    """Why the result cannot be believed."""

    @property
    def failure(self) -> str:
        return "" if self.passed else self.output


def run_setup(executor: Executor, goal: Goal, stop: Callable[[], object]) -> None:
    if not goal.setup:
        return
    finished = _run(executor, goal.setup, SETUP_TIMEOUT, stop)
    if program := not_found(finished):
        raise missing_program_error("setup", program, executor.env["PATH"])
    if not finished.ok:
        how = f"exited with code {finished.exit_code}" if finished.ending == "exited" else "timed out"
        raise SetupError(f"The setup `{one_line(goal.setup)}` {how}.\n{excerpt(finished.output, 2000)}".strip())


def run_check(executor: Executor, check: Check, stop: Callable[[], object], *, scripts_exist: bool = True) -> Checked:
    """Unless `scripts_exist`, a missing file of the workspace is a failure for the agent to mend."""
    finished = _run(executor, check.run, check.timeout, stop)
    if (program := not_found(finished)) and (scripts_exist or "/" not in program):
        raise missing_program_error("check", program, executor.env["PATH"])
    output = plain(executor.mask(finished.output)).strip()
    if finished.ending != "exited":
        # Counts from half a test run would look like progress.
        return Checked(False, f"{output}\nError: the check timed out after {duration(check.timeout or 0)}.".strip())
    reading = read_check(output, check.score.pattern if check.score else None)
    if finished.ok:
        return Checked(True, output, reading)
    return Checked(False, output or f"The check exited with code {finished.exit_code} and printed nothing.", reading)


def _run(executor: Executor, command: str, timeout: float | None, stop: Callable[[], object]) -> Finished:
    finished = executor.run(command, timeout=timeout, stop=lambda: bool(stop()))
    if finished.ending == "stopped":
        raise StoppedError
    return finished


def verify(work: Work, checkpoint: str | None) -> Checked:
    """Run the check on the workspace, whose fingerprint is `checkpoint`, with every guard against a false pass."""
    if tampering := _tampering_before(work):
        return Checked(tampering=tampering)
    checked = _check(work)
    if checked.passed and _failed_on(work, checkpoint):
        work.log.info("checking_again", reason="it failed before on the same files")
        checked = _check(work)
    if tampering := _tampering_after(work):
        return replace(checked, tampering=tampering)
    tampering = _missing_tests(work, checked, checkpoint)
    work.standing.move(trusted=False, untampered=checkpoint)
    return replace(checked, tampering=tampering)


def _check(work: Work) -> Checked:
    if not (check := work.goal.check):
        return Checked()
    untouched = work.goal.until == "check" and work.standing.position.start is None
    work.log.info("check_started")
    checked = run_check(work.executor, check, work.asked_to_stop, scripts_exist=untouched)
    figures = {name: getattr(checked.reading, name, None) for name in ("failing", "passing", "score")}
    work.log.info("check_ended", verdict="passed" if checked.passed else "failed", **figures)
    if check.score and checked.reading and checked.reading.score is None:
        work.log.warning("no_score", reason="`check.score.pattern` matches nothing in the check's output.")
    return checked


def _failed_on(work: Work, checkpoint: str | None) -> bool:
    """With no checkpoint yet, any earlier failure may have been on these very files."""
    if work.standing.failure and checkpoint in (None, work.standing.position.before):
        return True
    every_start_failed = work.goal.until == "check"
    return bool(checkpoint) and patiently(
        lambda: failed_before(work.store, work.run.id, checkpoint, every_start_failed)
    )


def _tampering_before(work: Work) -> str:
    if not work.goal.protect:
        return ""
    position = work.standing.position
    if not position.protected or position.trusted:
        baseline = work.protection.baseline(position.protected)
    else:
        baseline = work.protection.adopt(position.protected) if position.checking else position.protected
    tampering = _listed(work.protection.violations(baseline))
    work.standing.move(protected=baseline, checking=not tampering, violated=bool(tampering))
    if not tampering:
        work.commit()
    return tampering


def _tampering_after(work: Work) -> str:
    """The check runs the agent's code, which could do what the agent may not."""
    if not work.goal.protect or not (baseline := work.standing.position.protected):
        return ""
    baseline = work.protection.adopt(baseline, trusted=work.standing.position.trusted)
    tampering = _listed(work.protection.violations(baseline))
    work.standing.move(protected=baseline, checking=False, violated=bool(tampering))
    return tampering


def _listed(violations: list[str]) -> str:
    if not violations:
        return ""
    more = f", and {len(violations) - LISTED_FILES:,} more" if len(violations) > LISTED_FILES else ""
    return f"Protected files were changed: {', '.join(map(one_line, violations[:LISTED_FILES]))}{more}."


def _missing_tests(work: Work, checked: Checked, checkpoint: str | None) -> str:
    position = work.standing.position
    ran = checked.reading.ran if checked.reading else None
    if position.trusted:
        work.standing.move(tests=ran, with_all_tests=checkpoint)
    elif ran is None or position.tests is None:
        pass
    elif ran >= position.tests:
        work.standing.move(with_all_tests=checkpoint)
    elif checked.passed and work.goal.until == "check":
        return f"The check passed, but it ran {count(ran, 'test')} where it ran {position.tests:,} at the start."
    return ""
