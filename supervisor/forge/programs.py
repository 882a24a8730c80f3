"""From a git remote to its forge, by the programs that are installed and logged in."""

import re
import shutil
from collections.abc import Callable, Collection
from typing import NamedTuple
from urllib.parse import unquote

from supervisor.errors import SetupError
from supervisor.forge.client import run, version
from supervisor.forge.gitea import Gitea
from supervisor.forge.github import GitHub
from supervisor.forge.gitlab import GitLab
from supervisor.forge.interface import Forge
from supervisor.forge.model import LoginError
from supervisor.git.branches import remote_of
from supervisor.git.command import Git
from supervisor.goal.model import Goal
from supervisor.process.environment import environment

FORGES: tuple[type[Forge], ...] = (GitHub, GitLab, Gitea)
_URL = re.compile(r"(?P<scheme>[\w+]+)://(?:[^/]*@)?(?P<host>\w[\w.-]*)(?::\d*)?/(?P<path>.+?)(?:\.git)?/*")
_SCP = re.compile(r"(?P<scheme>)(?:[^/:]*@)?(?P<host>\w[\w.-]*):(?!//)/?(?P<path>.+?)(?:\.git)?/*")
_SSH_ON_443 = {"ssh.github.com": "github.com", "altssh.gitlab.com": "gitlab.com"}


class Address(NamedTuple):
    host: str
    alias: str
    """The host as it is written, if ~/.ssh/config makes it stand for another."""
    path: str


def address_of(git: Git, remote: str, *flags: str) -> Address | None:
    """None for a folder. Where `insteadOf` leads to a folder, the address as it is written counts."""
    for url in (git.ask("remote", "get-url", *flags, remote), git.ask("config", f"remote.{remote}.url")):
        if found := _URL.fullmatch(url or "") or _SCP.fullmatch(url or ""):
            settings = run(git, "ssh", "-G", found["host"]).output if "ssh" in (found["scheme"] or "ssh") else ""
            written = found["host"].lower()
            host = next(iter(re.findall(r"^hostname (.+)", settings, re.MULTILINE)), written)
            return Address(_SSH_ON_443.get(host, host), "" if written == host else written, unquote(found["path"]))
    return None


def installed_forges(git: Git, remote: str) -> list[type[Forge]]:
    """Those that the remote may be on. Raises `SetupError` if none has its program here, in a version that will do."""
    address = address_of(git, remote, "--push")
    likely = [forge for forge in FORGES if address and forge.host_word in address.host] or FORGES
    present = [forge for forge in likely if shutil.which(forge.program, path=git.executor.env["PATH"])]
    if found := [forge for forge in present if _is_new_enough(git, forge)]:
        return found
    needed = " or ".join("`{}` {}.{}".format(forge.program, *forge.least_version) for forge in present or likely)
    remedy = "The one here is older: upgrade it" if present else "Install it and log in"
    raise SetupError(f"A pull request needs {needed}, or later. {remedy}, or write `deliver: push`.")


def _is_new_enough(git: Git, forge: type[Forge]) -> bool:
    number = version(git, forge.program)
    return number >= forge.least_version if number else run(git, forge.program, "api", "--help").ok


def connect(git: Git, remote: str | None, trust: Collection[str] = ()) -> Forge:
    """The forge of the remote that we push to. It costs a call or two, so keep it between polls."""
    forges = installed_forges(git, remote := remote or "origin")
    if not (pushed := address_of(git, remote, "--push") or address_of(git, "upstream")):
        raise SetupError(f"The remote `{remote}` is on no forge, so it takes no pull request. Write `deliver: push`.")
    for forge in forges:
        if client := forge.client_for(git, pushed.host) or (pushed.alias and forge.client_for(git, pushed.alias)):
            folder = f"{client.folder.strip('/')}/"
            head = forge.repository(client, pushed.path.removeprefix(folder))
            source, upstream = (head.is_fork and _upstream(git, forge.program, pushed.host)) or (remote, pushed.path)
            base = head if upstream == pushed.path else forge.repository(client, upstream.removeprefix(folder))
            return forge(client, head, base, source, trust)
    programs = " or ".join(f"`{forge.program}`" for forge in forges)
    raise LoginError(f"There is no login for {pushed.host} in {programs}. Log in there with its forge's program.")


def _upstream(git: Git, program: str, host: str) -> tuple[str, str] | None:
    """The remote and the repository that the user has made the program's default, or else `upstream` or `origin`."""
    settings = git.ask("config", "--get-regexp", rf"^remote\..*\.{program}-resolved$") or ""
    defaults = re.findall(r"^remote\.(.+)\.\w+-resolved (?!head)(?:base:?)?(.*)", settings, re.MULTILINE)
    for remote, path in (*defaults, ("upstream", ""), ("origin", "")):
        if (address := address_of(git, remote)) and address.host == host:
            return remote, path or address.path
    return None


def forge_of(goal: Goal, path: str, remote: str | None = None, stop: Callable[[], object] = lambda: None) -> Forge:
    """By default, that of the remote to which a new run of the goal would push."""
    git = Git.at(goal.workspace, environment(path), stop)
    return connect(git, remote or remote_of(git, goal), goal.trust)


def number_in(address: str) -> int:
    """Of a request, on any of the forges."""
    return int(address.rpartition("/")[2])
