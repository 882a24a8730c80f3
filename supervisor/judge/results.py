"""What a verdict is made from: one check's result on one tree, what a run remembers of it, and what has changed."""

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
    """It counts as passing only because it failed before the work too."""
    better: Better | None = None
    """Which way its score is progress."""
    flaky: frozenset[str] = frozenset()
    """The tests that have both passed and failed on this tree."""
    confirmed: bool = False
    """Its failures have been seen twice."""
    rewrote: tuple[str, ...] = ()
    """The files of the tree that the check itself changed."""
    left: str | None = None
    """The tree with those changes."""

    @property
    def failing(self) -> int | None:
        return self.reading.failing if self.reading else None

    @property
    def passing(self) -> int | None:
        return self.reading.passing if self.reading else None

    @property
    def score(self) -> float | None:
        return self.reading.score if self.reading else None

    @property
    def level(self) -> Level:
        return (self.reading and Level.of(self.reading)) or Level()


@dataclass(frozen=True)
class CheckHistory:
    """What one check gave on the old code with the old tests, and what it gave last."""

    failed: bool = False
    failed_tests: frozenset[str] = frozenset()
    """Before the work, with its acceptance tests in place. Only these can prove it."""
    existing: frozenset[str] = frozenset()
    """The tests that fail on the commit that the work is built on. Only these can be excused."""
    ran_on_base: int | None = None
    """How many tests it ran there, if that is known. Acceptance tests come on top."""
    red: Level | None = None
    """What it measured there, if it failed."""
    original: TestRun | None = None
    """What it showed when it first got as far as the tests, with those as they were."""
    rewrites: tuple[str, ...] = ()
    """The files that it changes even with no agent's code in it."""
    last_passed: bool = False
    last_failed: tuple[str, ...] | None = None
    """The tests that failed last time, if it got as far as them and they were not too many."""
    flaky: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Change:
    """The files that differ from the old ones, by their say in the checks."""

    code: frozenset[str] = frozenset()
    tests: frozenset[str] = frozenset()
    """Tests, their data and their set-up, which were changed, removed or overridden."""
    added: frozenset[str] = frozenset()
    """New files of tests."""
    inline: frozenset[str] = frozenset()
    """Source files whose own tests have changed or grown."""
    settings: frozenset[str] = frozenset()
    shared: frozenset[str] = frozenset()
    data: frozenset[str] = frozenset()
    """Those of `tests` that can fail a check with no runner reporting it, such as golden files and scripts."""
    callers: frozenset[str] = frozenset()
    """Those of `shared` that the check runs."""
    new_callers: frozenset[str] = frozenset()
    """Those of them that were not there before."""
    overriding: frozenset[str] = frozenset()
    """Those of `settings` and `shared` whose edit could falsify the runner's report."""
    dependencies: frozenset[str] = frozenset()
    """Those of `shared` that are manifests or lock files, and whose edit says nothing of tests."""
    skipping: frozenset[str] = frozenset()
    """Those of `tests` whose edit could have an old test skipped."""
    new_tests: frozenset[str] = frozenset()
    removed_tests: frozenset[str] = frozenset()
    """Single tests as `PATH::NAME`, as far as their source shows."""

    @property
    def test_files(self) -> frozenset[str]:
        return self.tests | self.added | self.settings

    @property
    def written(self) -> frozenset[str]:
        """The files in which the agent has written or changed tests."""
        return self.tests | self.added | self.inline

    @property
    def touches_checks(self) -> bool:
        return bool(self.test_files or self.shared)


def reaches_tests(tests: TestRun) -> bool:
    return bool(tests.runners) and not tests.broken and tests_run(tests) > 0


def ran_every_test(tests: TestRun) -> bool:
    return reaches_tests(tests) and not tests.cut_short


def tests_run(tests: TestRun) -> int:
    return tests.passing + tests.failing
