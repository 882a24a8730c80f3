"""What the checks found, and what a pass is held to."""

from dataclasses import dataclass, field

from supervisor.ledger.model import Better
from supervisor.ledger.progress import Level
from supervisor.output.results import Reading, TestRun

REMEMBERED_FAILURES = 1000


@dataclass(frozen=True)
class CheckResult:
    name: str
    passed: bool | None = None
    """None for a check whose turn did not come."""
    output: str = ""
    reading: Reading | None = None
    evidence: TestRun = field(default_factory=TestRun)
    tolerated: int = 0
    """How many of the failing tests may fail."""
    excused: bool = False
    """It failed, as it did before the work began, and counts as passing."""
    better: Better | None = None
    """Which way its score is progress."""
    reviewed: str | None = None
    """The checkpoint that a review judged."""

    @property
    def failing(self) -> int | None:
        return self.reading.failing if self.reading else None

    @property
    def passing(self) -> int | None:
        return self.reading.passing if self.reading else None


@dataclass(frozen=True)
class Undo:
    """Files to put back as a checkpoint has them."""

    checkpoint: str
    paths: tuple[str, ...] | None = None
    """None for all of them."""
    only_tests: bool = False
    """A source file that holds its own tests keeps its code."""


@dataclass(frozen=True)
class Swap:
    """For the length of one check, the workspace is not as the agent left it. Stored first, in case of a crash."""

    saved: str
    """The checkpoint to return to."""
    originals: str | None = None
    """Where the files that stand in came from. None for a review, which may change anything."""
    paths: tuple[str, ...] | None = None


@dataclass(frozen=True)
class Verdict:
    results: tuple[CheckResult, ...] = ()
    tampering: str = ""
    """Why the results cannot be believed."""
    undo: Undo | None = None
    """What would undo the tampering."""

    @property
    def passed(self) -> bool | None:
        """None when no check ran, or when none failed and some have not run."""
        outcomes = {result.passed for result in self.results}
        return False if False in outcomes else True if outcomes == {True} else None

    @property
    def output(self) -> str:
        """Of the checks that failed or, if none did, of all."""
        shown = [result for result in self.results if result.passed is (self.passed is not False)]
        if len(self.results) == 1:
            return self.results[0].output
        return "\n\n".join(f"[{r.name}: {'passed' if r.passed else 'failed'}]\n{r.output}".strip() for r in shown)

    @property
    def failure(self) -> str:
        return self.output if self.passed is False else ""


@dataclass(frozen=True)
class Baseline:
    """The files that a pass is held to."""

    trusted: bool = True
    """The workspace is as a person left or accepted it, so the next check sets the baseline."""
    originals: str | None = None
    """The checkpoint that holds the original tests, if that is not the run's first."""
    protected: str | None = None
    """The name of the record of the protected files."""
    checking: bool = False
    """The protected files were in order when the check began, so what is new among them since is the check's."""
    violated: bool = False
    """The last verification found protected files changed."""
    untampered: str | None = None
    """The newest checkpoint whose protected files were in order."""
    with_all_tests: str | None = None
    """The newest checkpoint on which all the original tests were seen to run."""
    undo: Undo | None = None
    """What would undo the tampering that the last verification found."""


@dataclass(frozen=True)
class CheckHistory:
    """What a run remembers of one check."""

    original: TestRun | None = None
    """What it showed when it first got as far as the tests, with those as they were."""
    existing: frozenset[str] | None = None
    """The tests that failed at the first check."""
    last_failed: tuple[str, ...] | None = None
    """The tests that failed last time, if it got as far as them and they were not too many."""
    red: Level | None = None
    """What the first check measured, if that was excused."""
    review: str = ""
    """The reviewer's last answer."""
    reviewed: str | None = None
    """The checkpoint that it was about."""
