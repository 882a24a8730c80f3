"""The tools that every built-in agent has, unless its goal lists fewer, and those of a reader."""

import codecs
import io
import re
import shlex
from collections.abc import Collection
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, Self

from supervisor.agents.builtin.tools import LARGEST_RESULT, Caller, Tool, ToolError, schema
from supervisor.conversation.results import READER
from supervisor.model.text import duration
from supervisor.process.files import NoSuchFileError
from supervisor.process.masking import MASK

_BOM = "\ufeff"
_MARKED_ENCODINGS = ("utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be")  # UTF-32's mark starts with UTF-16's
_NEWLINE = re.compile(r"\r?\n")

_PAGE = 4000
_LARGEST_EDIT = 20_000_000
_LARGEST_SEQ = 2**31 - 1
_MASK_EXPLAINED = f"{MASK} stands for a secret that is hidden from you"


def encoding_of(data: bytes) -> str:
    for encoding in _MARKED_ENCODINGS:
        if data.startswith(_BOM.encode(encoding)):
            return encoding
    no_utf8_letters = not data.isascii() and codecs.decode(data, "utf-8", "ignore").isascii()
    return "cp1252" if no_utf8_letters else "utf-8"


@dataclass(frozen=True)
class TextFile:
    """A model writes UTF-8 with LF. A file keeps its own encoding, BOM, line endings and final newline."""

    text: str = ""
    encoding: str = "utf-8"
    bom: str = ""

    @classmethod
    def of(cls, data: bytes) -> Self:
        """Raises UnicodeError for UTF-16 or UTF-32 that is damaged. Other stray bytes are carried through."""
        encoding = encoding_of(data)
        text = data.decode(encoding, "surrogateescape")
        return cls(text.removeprefix(_BOM), encoding, _BOM if text.startswith(_BOM) else "")

    def encoded(self) -> bytes:
        return (self.bom + self.text).encode(self.encoding, "surrogateescape")

    def rewritten(self, text: str) -> Self:
        """A text that brings its own CRLF means it."""
        text = text.removeprefix(self.bom)
        return replace(self, text=text if "\r\n" in text else text.replace("\n", self._newline_at(0)))

    def places(self, old: str) -> list[re.Match[str]]:
        """Where `old` is, whatever its line endings, and though the file lacks the newline that it ends with."""
        *lines, last = map(re.escape, _NEWLINE.split(old))
        newline = r"\r?\n" if "\n" in self.text else r"\r"
        if last or not any(lines):
            return list(re.finditer(newline.join([*lines, last]), self.text))
        return list(re.finditer(rf"{newline.join(lines)}(?:{newline}|\Z)", self.text))

    def edited(self, place: re.Match[str], new: str) -> Self:
        newline = self._newline_at(place.start())
        text = self.text[: place.start()] + newline.join(_NEWLINE.split(new)) + self.text[place.end() :]
        body = text.rstrip("\r\n")
        if place.end() == len(self.text) and body and body != self.text.rstrip("\r\n"):
            # The edit reaches the file's end, and is about more than how the file ends.
            text = text.removesuffix(newline) + (newline if self.text.endswith(("\r", "\n")) else "")
        return replace(self, text=text)

    def _newline_at(self, position: int) -> str:
        """The ending of that line, or else of the file's first."""
        if found := _NEWLINE.search(self.text, position) or _NEWLINE.search(self.text):
            return found[0]
        return "\r" if "\r" in self.text else "\n"


class _NotTextError(ToolError):
    """A file that can be replaced, but not edited."""


def _shell(arguments: dict[str, Any], caller: Caller) -> str:
    if "\0" in arguments["command"]:
        raise ToolError("A command cannot hold a NUL character.")
    idle = caller.watch.idle_timeout
    done = caller.executor.run(arguments["command"], idle_timeout=idle, stop=caller.watch.due, limit=LARGEST_RESULT)
    if done.ok:
        return done.output
    if done.ending == "exited":
        ending = f"exit code {done.exit_code}"
    elif done.ending == "idle":
        ending = f"killed after {duration(idle or 0)} without output"
    else:
        ending = "killed before it finished, because the agent was stopped; check its effects before you repeat it"
    raise ToolError(f"{done.output.rstrip()}\n[{ending}]".lstrip("\n"))


def _search(arguments: dict[str, Any], caller: Caller) -> str:
    pattern, names = arguments["pattern"], arguments.get("names") or "*"
    listing = "-n" if pattern else "-l"
    words = ["grep", "-rIE", listing, f"--include={names}", "--exclude-dir=.git", "-e", pattern, "."]
    return _shell({"command": f"{shlex.join(words)} || test $? = 1"}, caller)  # 1: nothing matches


def _read_file(arguments: dict[str, Any], caller: Caller) -> str:
    first, count = _number(arguments, "offset", least=1) or 1, _number(arguments, "limit", least=1)
    with caller.executor.files.open(arguments["path"]) as raw:
        encoding = encoding_of(raw.read(LARGEST_RESULT))
        raw.seek(0)
        file = io.TextIOWrapper(raw, encoding, errors="replace", newline="")
        lines, size = [], 0
        for line in islice(iter(lambda: file.readline(LARGEST_RESULT), ""), first - 1, count and first - 1 + count):
            lines.append(line)
            if (size := size + len(line)) >= LARGEST_RESULT:
                break
    text = "".join(lines).removeprefix("\ufeff")
    if "\0" in text:
        raise ToolError(f"{arguments['path']} is a binary file. Look at it with a shell command.")
    if size >= LARGEST_RESULT:
        shown, _ = caller.executor.mask.settle(text)  # the cut may fall inside a secret
        return f"{shown}\n[Stopped for its size. Read on with offset={first + len(lines)}.]"
    return text or ("(the file is empty)" if first == 1 else f"(the file ends before line {first})")


def _write_file(arguments: dict[str, Any], caller: Caller) -> str:
    name, content = arguments["path"], arguments["content"]
    try:
        file = _load(name, caller)
    except (NoSuchFileError, _NotTextError):
        file = TextFile()
    if MASK in content:
        _refuse_to_mask(file.text, caller)
    written = _save(name, file.rewritten(content), caller)
    kept = "" if written == content.encode(errors="replace") else " The file keeps its own encoding and line endings."
    return f"Wrote {len(content):,} characters to {name}.{kept}"


def _edit_file(arguments: dict[str, Any], caller: Caller) -> str:
    name, old, new = arguments["path"], arguments["old"], arguments["new"]
    if not old:
        raise ToolError("`old` is empty. To make a new file, use write_file.")
    file = _load(name, caller)
    if MASK in old or MASK in new:
        _refuse_to_mask(file.text, caller)
    if not (places := file.places(old)):
        raise ToolError(f"`old` is not in {name}. Read the file again, and copy the text exactly.")
    if len(places) > 1:
        raise ToolError(f"`old` is in {name} {len(places)} times. Add the lines around it, so that it is there once.")
    _save(name, file.edited(places[0], new), caller)
    return f"Edited {name}."


def _read_result(arguments: dict[str, Any], caller: Caller) -> str:
    seq, start = _number(arguments, "seq", least=0) or 0, _number(arguments, "offset", least=0) or 0
    found = caller.iteration.fetch([min(seq, _LARGEST_SEQ)])
    if not (found and found[0].results):
        raise ToolError(f"There is no result {seq}. A result that was cut or cleared gives its seq.")
    text = "\n".join(result.content for result in found[0].results)
    end = start + (_number(arguments, "limit", least=1) or _PAGE)
    if start >= len(text):
        raise ToolError(f"That result has only {len(text)} characters.")
    return text[start:end] + (f"\n[{len(text) - end} more characters from offset={end}]" if end < len(text) else "")


def _number(arguments: dict[str, Any], name: str, *, least: int) -> int | None:
    value: int | None = arguments.get(name)
    if value is not None and not least <= value < 2**48:
        raise ToolError(f"`{name}` is out of range. It starts at {least}.")
    return value


def _load(name: str, caller: Caller) -> TextFile:
    with caller.executor.files.open(name) as raw:
        data = raw.read(_LARGEST_EDIT + 1)
    if len(data) > _LARGEST_EDIT:
        raise _NotTextError(f"{name} is too large for this tool. Change it with a shell command.")
    try:
        return TextFile.of(data)
    except UnicodeError as error:
        raise _NotTextError(f"{name} is not valid {encoding_of(data)}. Change it with a shell command.") from error


def _save(name: str, file: TextFile, caller: Caller) -> bytes:
    try:
        data = file.encoded()
    except UnicodeEncodeError as error:
        raise ToolError(
            f"Nothing was written: {name} is in {file.encoding}, which has no {error.object[error.start]!a}. "
            "Write it as an escape, or convert the file with a shell command."
        ) from error
    caller.executor.files.write(name, data)
    return data


def _refuse_to_mask(text: str, caller: Caller) -> None:
    if caller.executor.mask(text) != text:
        raise ToolError(
            f"Nothing was written: {_MASK_EXPLAINED}, and this file holds the real value. "
            "Use edit_file on the text around it."
        )


_TOOLS = (
    Tool(
        "shell",
        "Run a command with /bin/sh in the workspace, with no stdin. What it leaves running is killed at its end.",
        schema("command", command="string"),
        _shell,
    ),
    Tool(
        "read_file",
        "Read a text file of the workspace. For a part, give `offset` (the first line, from 1) and `limit` (lines).",
        schema("path", path="string", offset="integer", limit="integer"),
        _read_file,
        alone=True,
    ),
    Tool(
        "write_file",
        "Create or overwrite a file of the workspace, and its folders.",
        schema("path", "content", path="string", content="string"),
        _write_file,
        alone=True,
    ),
    Tool(
        "edit_file",
        "Replace `old` with `new` in a file of the workspace. `old` must be in it exactly once.",
        schema("path", "old", "new", path="string", old="string", new="string"),
        _edit_file,
        alone=True,
    ),
    Tool(
        READER,
        f"Read back an earlier result that was cut or cleared: `limit` characters ({_PAGE}) from `offset` (0).",
        schema("seq", seq="integer", offset="integer", limit="integer"),
        _read_result,
    ),
)
_SEARCH = Tool(
    "search",
    "Find the lines of the workspace that match `pattern`, an extended regular expression. An empty one lists the "
    "files. `names` keeps to the files whose own name matches it, such as *.py.",
    schema("pattern", pattern="string", names="string"),
    _search,
)


def default_tools(names: Collection[str] | None) -> list[Tool]:
    return [tool for tool in _TOOLS if names is None or tool.name in names]


def reading_tools(names: Collection[str] | None) -> list[Tool]:
    """Those that change nothing. In place of the shell there are the two that read what it could."""
    has = {tool.name for tool in default_tools(names)}
    has |= {"search", "read_file"} if "shell" in has else set()
    return [tool for tool in (_SEARCH, *_TOOLS) if tool.name in has & {"search", "read_file", READER}]
