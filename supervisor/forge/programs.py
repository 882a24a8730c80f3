"""Pull requests, through each forge's own program and the user's login there."""

import json
import shutil
from abc import ABC, abstractmethod
from dataclasses import dataclass
from itertools import count
from typing import Any, ClassVar

from supervisor.errors import SetupError
from supervisor.git.command import Git, all_output

TIMEOUT = 120


@dataclass(frozen=True)
class Request:
    """What a pull request is to say."""

    title: str
    text: str
    draft: bool = False


@dataclass(frozen=True)
class Opened:
    number: str
    url: str
    draft: bool


@dataclass(frozen=True)
class Forge(ABC):
    program: ClassVar[str]
    host_word: ClassVar[str]
    """A remote with this in its address is certainly this forge's."""

    git: Git
    """In the user's repository."""
    remote: str

    @abstractmethod
    def find(self, branch: str) -> Opened | None:
        """The branch's open request."""

    @abstractmethod
    def create(self, branch: str, target: str | None, request: Request) -> None: ...

    @abstractmethod
    def update(self, opened: Opened, request: Request) -> None:
        """Replace its text, and take it out of draft once the work is whole."""

    def _run(self, *arguments: str, stdin: str = "") -> str:
        argv, stop = [self.program, *arguments], self.git.stop
        finished = self.git.executor.run(argv, stdin=stdin, merge=False, timeout=TIMEOUT, stop=lambda: bool(stop()))
        if not finished.ok:
            raise SetupError(f"`{' '.join(argv[:3])}` failed. See that it is logged in.\n{all_output(finished)}")
        return finished.output

    def _rows(self, *arguments: str) -> list[dict[str, Any]]:
        printed = self._run(*arguments)
        try:
            return list(json.loads(printed or "[]"))
        except ValueError:
            raise SetupError(f"`{self.program}` gave no JSON. Install a newer version.\n{printed[:500]}") from None


class GitHub(Forge):
    program, host_word = "gh", "github"

    def find(self, branch: str) -> Opened | None:
        rows = self._rows("pr", "list", "--head", branch, "--state", "open", "--json", "number,url,isDraft")
        return next((Opened(str(row.get("number")), row["url"], bool(row.get("isDraft"))) for row in rows), None)

    def create(self, branch: str, target: str | None, request: Request) -> None:
        options = [*(["--base", target] if target else []), *(["--draft"] if request.draft else [])]
        self._run("pr", "create", "--head", branch, "--title", request.title, "--body", request.text, *options)

    def update(self, opened: Opened, request: Request) -> None:
        self._run("pr", "edit", opened.url, "--body", request.text)
        if opened.draft and not request.draft:
            self._run("pr", "ready", opened.url)


class GitLab(Forge):
    program, host_word = "glab", "gitlab"

    def find(self, branch: str) -> Opened | None:
        rows = self._rows("mr", "list", "--source-branch", branch, "--output", "json")
        return next((Opened(str(row["iid"]), row["web_url"], bool(row.get("draft"))) for row in rows), None)

    def create(self, branch: str, target: str | None, request: Request) -> None:
        options = [*(["--target-branch", target] if target else []), *(["--draft"] if request.draft else [])]
        words = ["--title", request.title, "--description", request.text]
        self._run("mr", "create", "--source-branch", branch, *words, "--yes", *options)

    def update(self, opened: Opened, request: Request) -> None:
        ready = ["--ready"] if opened.draft and not request.draft else []
        self._run("mr", "update", opened.number, "--description", request.text, *ready)


class Gitea(Forge):
    program, host_word = "tea", "gitea"
    _DRAFT = "WIP: "

    def find(self, branch: str) -> Opened | None:
        listing = ("pulls", "list", "--remote", self.remote, "--fields", "index,head,title,url", "--output", "json")
        for page in count(1):
            if not (rows := self._rows(*listing, "--page", str(page))):
                break
            if row := next((row for row in rows if row["head"] == branch), None):
                return Opened(row["index"], row["url"], row["title"].startswith(self._DRAFT))
        return None

    def create(self, branch: str, target: str | None, request: Request) -> None:
        words = ["--title", self._DRAFT * request.draft + request.title, "--description", request.text]
        self._run("pulls", "create", "--remote", self.remote, "--head", branch, "--base", target or "", *words)

    def update(self, opened: Opened, request: Request) -> None:
        title = ["--title", request.title] if opened.draft and not request.draft else []
        # To Gitea, a pull request is an issue too.
        self._run("issues", "edit", "--remote", self.remote, "--description", request.text, *title, opened.number)


FORGES = (GitHub, GitLab, Gitea)


def installed_forges(git: Git, remote: str) -> list[Forge]:
    """Those that the remote may be on. Raises `SetupError` if none has its program here."""
    address = git("config", f"remote.{remote}.url")
    host = address.rpartition("://")[2].rpartition("@")[2].replace(":", "/").partition("/")[0]
    likely = [forge for forge in FORGES if forge.host_word in host] or FORGES
    if found := [forge for forge in likely if shutil.which(forge.program, path=git.executor.env["PATH"])]:
        return [forge(git, remote) for forge in found]
    programs = " or ".join(f"`{forge.program}`" for forge in likely)
    raise SetupError(f"A pull request needs {programs}. Install it and log in, or write `deliver: push`.")


def find_request(git: Git, remote: str, branch: str) -> tuple[Forge, Opened | None]:
    """The forge is the first whose program knows the repository."""
    refusals = []
    for forge in installed_forges(git, remote):
        try:
            return forge, forge.find(branch)
        except SetupError as error:
            refusals.append(str(error))
    raise SetupError("\n".join(refusals))
