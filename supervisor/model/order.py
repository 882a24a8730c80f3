"""What a forge has asked of a run: an issue to resolve, or a round of changes to its pull request."""

from dataclasses import dataclass
from datetime import datetime


@dataclass(frozen=True, kw_only=True)
class Order:
    issue: int | None = None
    labelled_at: datetime | None = None
    """When the issue got its label. None if it was started by hand, with no label."""
    heard: tuple[str, ...] = ()
    """The comments, failed jobs and conflicts that this run, or an earlier one on its request, was given."""
    excused: tuple[str, ...] = ()
    """The CI jobs that were seen to fail on the base too, since it was last merged."""
    rounds: int = 0
    """How many in a row, with this one, no person has asked for."""
    is_round: bool = False
    """It was started for news of its request, and answers that in a comment."""
    earlier_goal: str = ""
    """A round's goal without the news, which later rounds need not read again."""
    must_change: bool = False
    held: tuple[str, str] | None = None
    """The trigger and the reason with which it asks a person before it begins."""
