"""What a verification found, and what it is held to."""

from dataclasses import dataclass

from supervisor.ledger.reading import Reading


@dataclass(frozen=True)
class Verdict:
    passed: bool | None = None
    """None when no check ran."""
    output: str = ""
    reading: Reading | None = None
    tampering: str = ""
    """Why the result cannot be believed."""

    @property
    def failure(self) -> str:
        return "" if self.passed else self.output


@dataclass(frozen=True)
class Baseline:
    """What a pass is held to."""

    trusted: bool = True
    """The workspace is as a person left or accepted it, so the next check sets the baseline."""
    protected: str | None = None
    """The name of the record of the protected files."""
    checking: bool = False
    """The protected files were in order when the check began, so what is new among them since is the check's."""
    violated: bool = False
    """The last verification found protected files changed."""
    untampered: str | None = None
    """The newest checkpoint whose protected files were in order."""
    tests: int | None = None
    with_all_tests: str | None = None
    """The newest checkpoint on which as many tests ran as at the start."""
