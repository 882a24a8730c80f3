"""What we ask of a forge, and the rules of trust that hold on all of them."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cache, cached_property
from typing import ClassVar, TypeVar
from urllib.parse import quote

from supervisor.forge.client import Client, Row, run
from supervisor.forge.model import (
    Act,
    Comment,
    HiddenError,
    Issue,
    Job,
    LoginError,
    MissingError,
    Opened,
    OutageError,
    Repository,
    Request,
    Thread,
)
from supervisor.forge.text import key_of, marked_comment, without_quotations
from supervisor.git.command import Git
from supervisor.output.excerpts import excerpt

Found = TypeVar("Found")

LOG_LIMIT = 6000
_LOG_END = 1_000_000
"""How much of a long log is read."""
_LOG_PREFIX = re.compile(r"^\ufeff?\d{4}-\d\d-\d\dT[\d:.]+Z(?: \d\d[OE][ +]| )?|section_\w+:\d+:\S+\r", re.MULTILINE)
_CLEAN_UP = re.compile(r"Z Post job cleanup\.|section_start:\d+:(?:after_script|upload_artifacts|cleanup_file)")


@dataclass(frozen=True)
class Forge(ABC):
    """One repository on a forge. Any call may raise a `ForgeError`."""

    program: ClassVar[str]
    least_version: ClassVar[tuple[int, int]]
    host_word: ClassVar[str]
    """A host with this in its name is certainly this forge."""
    host_variable: ClassVar[str]

    client: Client
    head: Repository
    """Where our branches are pushed."""
    base: Repository
    """Where the issues and requests are: the same, or what it is a fork of."""
    base_remote: str
    trust: Collection[str] = ()
    """Bots whose comments count. They vouch for nobody else's text."""

    @classmethod
    def client_for(cls, git: Git, host: str) -> Client | None:
        """None unless the host is one of this program's, which would send a token from the environment to any."""
        if host not in (f"{cls.host_word}.com", *re.split("[:/]", git.executor.env.get(cls.host_variable, ""))):
            status = run(git, cls.program, "auth", "status", "--hostname", host)
            if status.ending != "exited":  # `glab` sleeps through a rate limit
                raise OutageError(f"`{cls.program}` had no answer from {host} in time. Try again later.")
            if host not in f"{status.output}\n{status.errors}".splitlines():  # a heading, even if the login has expired
                return None
        return Client(git, cls.program, host)

    @staticmethod
    def repository(client: Client, name: str) -> Repository:
        row = client.get(f"repos/{quote(name)}")
        return Repository(row["id"], row["full_name"], row["default_branch"], row["fork"])

    @property
    def path(self) -> str:
        return f"repos/{self.base.name}"

    @cached_property
    def login(self) -> str:
        return login_of(self.client.get("user"))

    def gives_orders(self, login: str) -> bool:
        """People who can write to the repository. If the forge will not say, the answer is no."""
        with suppress(HiddenError):
            return bool(login) and not self._is_listed(login) and self._is_writer(login)
        return False

    def _is_listed(self, login: str) -> bool:
        return bool(
            {login.lower(), login.lower().removesuffix("[bot]")} & {name.lower() for name in self.trust if name}
        )

    def _is_us(self, login: str) -> bool:
        """Each machine may have a login of its own, and a login may be changed."""
        return login == self.login or self.gives_orders(login)

    def find(self, branch: str) -> Opened | None:
        """The open request of our branch. Anyone can open one from it, or from another branch of that name."""
        return next((each for each in self._open_requests(branch) if self._is_us(each.author)), None)

    def issue(self, number: int, label: str | None = None) -> Issue:
        """Its text as it was labelled, or as those who give orders have left it since."""
        issue, edits = self._issue(number, label)
        return vouched(issue, edits, cache(self.gives_orders))

    def unless_gone(self, read: Callable[[], Found]) -> Found | None:
        """None if it has been deleted. A login that has lost its access to the repository is told the same."""
        try:
            return read()
        except HiddenError as error:
            try:
                self.repository(self.client, self.base.name)
            except HiddenError as lost:
                raise LoginError(str(lost)) from lost
            if isinstance(error, MissingError):
                return None
            raise

    def comments(self, thread: Thread, number: int) -> list[Comment]:
        """Oldest first. Where a stranger has written, a quotation stays only if it is of words that may be read."""
        counts = cache(lambda login: self._is_listed(login) or self.gives_orders(login))
        found = sorted(self._comments(thread, number), key=lambda comment: comment.at)
        heard = [self._heard(comment, counts) for comment in found]
        if [each.text for each in heard] == [each.text for each in found]:
            return heard
        readable = "\n".join(without_quotations(each.text) for each in heard)
        return [replace(each, text=without_quotations(each.text, readable)) for each in heard]

    def _heard(self, comment: Comment, counts: Callable[[str], bool]) -> Comment:
        if (key := key_of(comment.text)) and self._is_us(comment.author):
            return replace(comment, key=key)
        if counts(comment.author) and (not comment.editor or counts(comment.editor)):
            return replace(comment, trusted=True, by_a_bot=self._is_listed(comment.author))
        return replace(comment, text="")

    def post(self, thread: Thread, number: int, key: str, text: str) -> None:
        """Once for each key, however often it is called. The caller masks the text."""
        if not any(key_of(each.text) == key and self._is_us(each.author) for each in self._comments(thread, number)):
            self.client.send("POST", self._comments_path(thread, number), body=marked_comment(key, text))

    def request_jobs(self, request: Opened) -> list[Job]:
        return self.jobs(request.head)

    def log(self, job: Job, mask: Callable[[str], str]) -> str:
        """The lines that matter, or else the job's summary. It is masked before it is cut."""
        text = job.summary
        with suppress(HiddenError):  # logs expire
            text = self._log(job.log_path) if job.log_path else text
        return excerpt(mask(_LOG_PREFIX.sub("", _CLEAN_UP.split(text)[0]))[-_LOG_END:], LOG_LIMIT)

    @abstractmethod
    def create(self, branch: str, target: str, request: Request) -> Opened: ...

    @abstractmethod
    def update(self, opened: Opened, text: str, *, ready: bool) -> None:
        """Replace its text and, with `ready`, take it out of draft."""

    @abstractmethod
    def request(self, number: int) -> Opened: ...

    @abstractmethod
    def labelled(self, label: str) -> dict[int, str]:
        """The open issues with the label, oldest first, each with the time of its last change as a stamp.

        The pages can shift while they are read, so ask `issue` before acting on one that is missing.
        """

    @abstractmethod
    def stamps(self, requests: Iterable[int]) -> dict[int, str]:
        """For each, a text that changes with its state, commits, comments, reviews, conflicts or CI."""

    @abstractmethod
    def jobs(self, commit: str) -> list[Job]:
        """The latest try of each."""

    @abstractmethod
    def _is_writer(self, login: str) -> bool:
        """A person, not a bot, who can push."""

    @abstractmethod
    def _open_requests(self, branch: str) -> list[Opened]: ...

    @abstractmethod
    def _issue(self, number: int, label: str | None) -> tuple[Issue, list[Act]]:
        """With the edits of its title and text. The text is read first, so that no edit slips in unseen."""

    @abstractmethod
    def _comments(self, thread: Thread, number: int) -> list[Comment]: ...

    def _comments_path(self, thread: Thread, number: int) -> str:
        return f"{self.path}/issues/{number}/comments"

    def _log(self, path: str) -> str:
        return self.client.call("GET", path).text


def vouched(issue: Issue, edits: list[Act], gives_orders: Callable[[str], bool]) -> Issue:
    """A label vouches for all that was written before it. Any other word needs a writer who gives orders."""
    if not issue.is_open and issue.closed_by and issue.closed_by == issue.author:
        issue = replace(issue, closed_by_a_stranger=not gives_orders(issue.author))
    if (label := issue.labelled) and gives_orders(label.by):
        issue = replace(issue, ordered=True)
        writers = [edit.by for edit in edits if edit.at >= label.at]
        reason = "Its text as it was labelled cannot be known: someone without write access may have edited it since."
    else:
        writers = [issue.author, *(edit.by for edit in edits)]
        reason = "Someone without write access wrote or edited it."
    if all(map(gives_orders, writers)):
        return issue
    remedy = "Someone with write access must read it, and put the label on anew."
    return replace(issue, title="", text="", withheld=f"{reason} {remedy}")


def act_of(row: Row, who: str = "user", when: str = "created_at") -> Act:
    """In whole seconds, which is all that GraphQL gives."""
    return Act(login_of(row[who]), datetime.fromisoformat(row[when]).replace(microsecond=0))


def login_of(user: Row | None) -> str:
    """GitHub's GraphQL leaves out the `[bot]` that tells an app from a person of the same name."""
    login = str((user or {}).get("login") or (user or {}).get("username") or "")
    return f"{login.removesuffix('[bot]')}[bot]" if user and user.get("__typename") == "Bot" else login
