"""Calling a forge's API through its own program, which holds the user's login."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from functools import reduce
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from urllib.parse import urlencode

from supervisor.forge.model import ForgeError, HiddenError, LoginError, MissingError, OutageError, RateLimitError
from supervisor.git.command import Git
from supervisor.model.text import one_line, plain
from supervisor.process.executor import Finished
from supervisor.process.masking import Masker

Row = dict[str, Any]

TIMEOUT = 120
_OUTPUT_LIMIT = 30_000_000
_UNATTENDED = {
    "NO_COLOR": "1", "CLICOLOR_FORCE": "0", "GH_FORCE_TTY": "",
    "GLAB_CHECK_UPDATE": "false", "GLAB_SEND_TELEMETRY": "false",
}  # fmt: skip
_HEAD = re.compile(r"^HTTP/[\d.]+ (\d{3}).*\n((?:[\w-]+:.*\n)*)\r?\n?", re.MULTILINE)
_NO_LOGIN = re.compile(r"auth login|invalid_grant|refresh token", re.IGNORECASE)
_NO_NETWORK = re.compile(r"connect|dial |timeout|timed out|deadline|\bEOF\b|broken pipe|no such host", re.IGNORECASE)


@dataclass(frozen=True)
class Reply:
    status: int
    headers: Mapping[str, str]
    text: str


def run(git: Git, *argv: str) -> Finished:
    """Unmasked, since a person's text is written back as it was read."""
    executor = replace(git.executor.with_env(_UNATTENDED), mask=Masker())
    return executor.run(argv, merge=False, limit=_OUTPUT_LIMIT, timeout=TIMEOUT, stop=lambda: bool(git.stop()))


def version(git: Git, program: str) -> tuple[int, ...] | None:
    """None for a build that has no number, as conda's `tea`."""
    found = re.search(r"\d+\.\d+\.\d+", plain(run(git, program, "--version").output).partition("golang")[0])
    return tuple(map(int, found[0].split("."))) if found else None


@dataclass(frozen=True)
class Client:
    git: Git
    program: str
    host: str
    folder: str = ""
    """What comes before a repository's name in its address, on a forge that is not at its host's root."""

    def get(self, path: str, **query: object) -> Any:
        return self._json(self.call("GET", f"{path}?{urlencode(query)}" if query else path))

    def send(self, method: str, path: str, **fields: object) -> Any:
        return self._json(self.call(method, path, fields))

    def pages(self, path: str, **query: object) -> list[Row]:
        rows: list[Row] = []
        for page in count(1):
            reply = self.call("GET", f"{path}?{urlencode(query | {'per_page': 100, 'page': page})}")
            rows += self._json(reply)
            if 'rel="next"' not in reply.headers.get("link", ""):
                break
        return rows

    def graphql(self, query: str, **variables: object) -> Any:
        """What is not there is None."""
        answer = self.send("POST", "graphql", query=query, variables=variables)
        if faults := [fault["message"] for fault in answer.get("errors", ()) if fault.get("type") != "NOT_FOUND"]:
            kind = OutageError if re.search(r"(?i)timeout|something went wrong", faults[0]) else ForgeError
            raise kind(f"{self.host} did not answer a query: {one_line(faults[0], 500)}")
        return answer["data"]

    def nodes(self, query: str, path: str, **variables: object) -> list[Row]:
        """All of the list at the dotted `path` of a query that takes `$after`."""
        rows: list[Row] = []
        while True:
            data = self.graphql(query, **variables)
            if not (page := reduce(lambda found, key: found and found[key], path.split("."), data)):
                return rows
            rows += filter(None, page["nodes"])
            if not page["pageInfo"]["hasNextPage"]:
                return rows
            variables["after"] = page["pageInfo"]["endCursor"]

    def call(self, method: str, path: str, fields: Row | None = None, *flags: str) -> Reply:
        with TemporaryDirectory() as folder:
            options = ["--include", "--method", method, *self._options(fields or {}, Path(folder)), *flags]
            finished = run(self.git, self.program, "api", *options, path)
        said = one_line(finished.errors, 500)
        if finished.ending != "exited":
            raise OutageError(f"`{self.program}` had no answer from {self.host} in time. Try again later.")
        if head := _HEAD.match(finished.output):
            text = finished.output[head.end() :]
        elif head := _HEAD.search(finished.errors):  # where `tea` writes it
            text = finished.output
        else:
            kind = LoginError if _NO_LOGIN.search(said) else OutageError if _NO_NETWORK.search(said) else ForgeError
            raise kind(f"`{self.program}` could not ask {self.host}: {said}")
        headers = {name.lower(): value.strip() for name, value in re.findall(r"([\w-]+):(.*)", head[2])}
        reply = Reply(int(head[1]), headers, text)
        if error := self._error(reply, f"{method} {path.partition('?')[0]}"):
            raise error
        if not finished.ok and re.search(r"\bEOF\b|connection reset|stream error", said):
            raise OutageError(f"The answer of {self.host} broke off: {said}")
        return reply

    def _options(self, fields: Row, folder: Path) -> list[str]:
        """The body goes by a file. From stdin it would be sent with no length, which some proxies refuse."""
        (folder / "body").write_text(json.dumps(fields))
        body = ["--input", f"{folder}/body", "--header", "Content-Type: application/json"] if fields else []
        return ["--hostname", self.host, *body]

    def _error(self, reply: Reply, asked: str) -> ForgeError | None:
        said = f"{self.host} answered {reply.status} to {asked}."
        # GitHub's GraphQL says it with a 200. In a person's text the quotes would be escaped.
        is_limited = asked == "POST graphql" and re.search(r'"type": ?"RATE_LIMIT', reply.text)
        is_told_to_wait = "retry-after" in reply.headers or "rate limit" in reply.text.lower()
        if is_limited or reply.status == 429 or (reply.status == 403 and is_told_to_wait):
            at = _retry_time(reply.headers)
            return RateLimitError(f"This login has reached the rate limit of {self.host}, until {at:%H:%M} UTC.", at)
        if reply.status == 401:
            return LoginError(f"{said} The login of `{self.program}` is missing or has expired. Log in again.")
        if reply.status >= 500:
            return OutageError(f"{said} It may be down. Try again later.")
        if reply.status in (403, 404, 410):
            remedy = f"See that it is there, and that the login of `{self.program}` may do this."
            return (HiddenError if reply.status == 403 else MissingError)(
                f"{said} {remedy}\n{one_line(reply.text, 500)}"
            )
        return ForgeError(f"{said}\n{one_line(reply.text, 500)}") if reply.status >= 300 else None

    def _json(self, reply: Reply) -> Any:
        with suppress(ValueError):
            return json.loads(reply.text)
        raise ForgeError(f"{self.host} gave no JSON. See that no proxy is in the way.\n{one_line(reply.text)}")


def _retry_time(headers: Mapping[str, str]) -> datetime:
    """GitHub asks for a minute where it names no time."""
    if (seconds := headers.get("retry-after", "")).isdecimal():
        return datetime.now(UTC) + timedelta(seconds=int(seconds))
    if headers.get("x-ratelimit-remaining") == "0" and (reset := headers.get("x-ratelimit-reset", "")).isdecimal():
        return datetime.fromtimestamp(int(reset), UTC)
    return datetime.now(UTC) + timedelta(minutes=1)
