"""A goal's `sandbox`: what its commands may use beyond the workspace."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, ClassVar

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo

from supervisor.goal.mistakes import Mistake
from supervisor.goal.section import Section, source_of
from supervisor.goal.values import NO, YES, Arguments, Many, Names, Text, also, check_references, filled, is_word


def is_loopback(host: str) -> bool:
    return bool(re.fullmatch(r"localhost|127(?:\.\d{1,3}){3}", host))


def _host(typed: str) -> str:
    host = re.sub(r"^https?://|\.?/?$", "", typed.lower())
    name, colon, port = host.partition(":")
    if not re.fullmatch(r"(?:\*\.)?[a-z0-9_-]+(?:\.[a-z0-9_-]+)*", name) or "/" in port or name in ("all", "none"):
        raise ValueError("expected `none`, `all`, or hosts such as example.com, *.example.com and localhost:5432")
    if colon and not is_loopback(name):
        raise ValueError(f"only localhost takes a port. Write {name}, which allows all of that host's")
    if colon and not (port.isdecimal() and 1024 <= int(port) < 2**16):
        raise ValueError("a port of this machine can be passed in if it is from 1024 to 65535")
    return host


def _network(value: object) -> object:
    word = value[0] if isinstance(value, list) and len(value) == 1 else value
    return ("*",) if is_word(word, ("all", "*", *YES)) else () if is_word(word, ("none", *NO)) else value


def _path(value: object, info: ValidationInfo) -> Path:
    text = str(value) if isinstance(value, Path) else filled(value)
    if not (source := source_of(info)):
        return Path(text).expanduser().absolute()
    if re.search(r"[*$]", text):
        raise ValueError("a path here has no `*` and no variable. Name a file or a folder, with ~ for your home")
    if (path := source.locate(text)) == Path("/"):
        raise ValueError("with all of / nothing would be left of the sandbox. Name the folders that are needed")
    return path


def _variable(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_*][\w*]*", name):
        raise ValueError("expected a variable's name, such as DATABASE_URL or AWS_*. It keeps the value that it has")
    return name


_Path = Annotated[Path, BeforeValidator(_path)]
_Host = Annotated[Text, AfterValidator(lambda host: host if host == "*" else _host(host))]
_Hosts = Annotated[Names[_Host], BeforeValidator(_network), also({"type": "boolean"})]


class SandboxSpec(Section):
    advice: ClassVar = dict.fromkeys(("hosts", "domains", "allow"), "Did you mean `network`?")

    read: Many[_Path] = Field((), description="More files and folders that may be read.")
    write: Many[_Path] = Field((), description="More files and folders that may be changed.")
    network: _Hosts = Field(
        (), description="`none`, `all`, or the hosts that may be reached. An agent always reaches its provider."
    )
    setup_network: _Hosts = Field((), description="The same, for the setup alone. It has those of `network` too.")
    env: Names[Annotated[Text, AfterValidator(_variable)]] = Field((), description="More variables to pass in.")
    command: Annotated[Arguments, AfterValidator(lambda words: tuple(map(check_references, words)))] = Field(
        (), description="Your own wrapper, put before every command in place of bubblewrap."
    )

    @classmethod
    def spelt_out(cls, value: object) -> object:
        return {} if is_word(value, YES) else value

    @classmethod
    def conflicts(cls, data: dict[str, Any]) -> Iterator[Mistake]:
        for key in ("read", "write", "network", "setup_network"):
            if data.get("command") and data.get(key):
                yield Mistake((key,), f"with a `command`, that decides on `{key}`. Say it in the command's own options")
