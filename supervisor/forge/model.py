"""What a forge says, in the same words for all three. A person is a login, which is empty for a deleted account."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from supervisor.errors import SetupError

Thread = Literal["issue", "request"]
"""What a number stands for. GitLab counts the two apart."""
Verdict = Literal["approved", "changes requested"]
Outcome = Literal["passed", "failed", "running", "skipped"]


class ForgeError(SetupError):
    """The forge refused, or its program could not ask."""


class HiddenError(ForgeError):
    """It is not there, or this login may not see it."""


class MissingError(HiddenError):
    """It is not there, unless the whole repository is hidden from this login."""


class LoginError(ForgeError):
    """The login is missing or has expired, which only a person can mend."""


class OutageError(ForgeError):
    """The forge is down or out of reach, and may come back. What was sent may have been done."""


class RateLimitError(ForgeError):
    def __init__(self, message: str, retry_at: datetime) -> None:
        super().__init__(message)
        self.retry_at = retry_at


PASSING = (OutageError, RateLimitError)
"""These end with no help from a person."""
OF_THE_LOGIN = (LoginError, RateLimitError)
"""Every other call would meet these too. Any other fault may be that of one issue or request."""


@dataclass(frozen=True)
class Repository:
    id: int
    name: str
    """With its owner, as in `team/app`."""
    default_branch: str
    is_fork: bool


@dataclass(frozen=True)
class Request:
    """What a pull request is to say."""

    title: str
    text: str
    draft: bool = False


@dataclass(frozen=True, kw_only=True)
class Opened:
    """A pull request as it stands."""

    number: int
    url: str
    author: str
    title: str
    text: str
    draft: bool
    state: Literal["open", "merged", "closed"]
    head: str
    """Its latest commit."""
    target: str
    conflicts: bool | None
    """From `Forge.request`. None while the forge cannot say. Gitea says yes while it checks, so try the merge."""


@dataclass(frozen=True)
class Act:
    by: str
    at: datetime


@dataclass(frozen=True, kw_only=True)
class Issue:
    number: int
    url: str
    is_open: bool
    author: str
    title: str
    text: str
    labelled: Act | None
    """The latest time that the label was put on. None if it is not on."""
    ordered: bool = False
    """Whether someone who gives orders did that."""
    closed_by: str = ""
    closed_by_a_stranger: bool = False
    """By its author, who needs no access for that, and gives no orders."""
    withheld: str | None = None
    """Why no agent may read it. Its title and text are then empty."""


@dataclass(frozen=True, kw_only=True)
class Comment:
    """A comment, a review, or a review's comment on a line."""

    id: str
    author: str
    at: datetime
    text: str
    """Empty unless it is trusted or ours."""
    editor: str = ""
    """Whoever edited it last. Gitea does not say, but lets only its author and those with write access."""
    verdict: Verdict | None = None
    path: str | None = None
    line: int | None = None
    resolved: bool = False
    key: str | None = None
    """What we posted it with, if it is ours."""
    trusted: bool = False
    """Whether it is an order. Ours never are."""
    by_a_bot: bool = False
    """It is trusted only because `trust` lists its author."""


@dataclass(frozen=True)
class Job:
    name: str
    """The same on a request and on its base."""
    outcome: Outcome
    """A job that was cancelled, or is allowed to fail, is `skipped`."""
    summary: str
    attempt: str
    """What tells this try of it from every other, on any commit."""
    log_path: str | None = None
    """Where the API has its log. It has none of an outside service."""
