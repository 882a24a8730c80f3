"""The tools that every built-in agent has, unless its goal lists fewer."""

import os
import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any
from uuid import uuid4

from supervisor.agents.builtin.tools import LARGEST_RESULT, Caller, Tool, ToolError, schema
from supervisor.conversation.results import READER
from supervisor.process.masking import MASK
from supervisor.text import duration

_PAGE = 4000
_LARGEST_EDIT = 20_000_000
_LARGEST_SEQ = 2**31 - 1
_MASK_EXPLAINED = f"{MASK} stands for a secret that is hidden from you"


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


def _read_file(arguments: dict[str, Any], caller: Caller) -> str:
    first, count = _number(arguments, "offset", least=1) or 1, _number(arguments, "limit", least=1)
    with _inside(arguments["path"], caller) as path, path.open(encoding="utf-8", errors="replace", newline="") as file:
        lines, size = [], 0
        for line in islice(iter(lambda: file.readline(LARGEST_RESULT), ""), first - 1, count and first - 1 + count):
            lines.append(line)
            if (size := size + len(line)) >= LARGEST_RESULT:
                break
    text = "".join(lines)
    if "\0" in text:
        raise ToolError(f"{arguments['path']} is a binary file. Look at it with a shell command.")
    if size >= LARGEST_RESULT:
        shown, _ = caller.executor.mask.settle(text)  # the cut may fall inside a secret
        return f"{shown}\n[Stopped for its size. Read on with offset={first + len(lines)}.]"
    return text or ("(the file is empty)" if first == 1 else f"(the file ends before line {first})")


def _write_file(arguments: dict[str, Any], caller: Caller) -> str:
    content = arguments["content"]
    with _inside(arguments["path"], caller) as path:
        if MASK in content and path.exists():
            _refuse_to_mask(_text_of(path), caller)
        path.parent.mkdir(parents=True, exist_ok=True)
        _replace(path, content)
    return f"Wrote {len(content):,} characters to {arguments['path']}."


def _edit_file(arguments: dict[str, Any], caller: Caller) -> str:
    name, old, new = arguments["path"], arguments["old"], arguments["new"]
    if not old:
        raise ToolError("`old` is empty. To make a new file, use write_file.")
    with _inside(name, caller) as path:
        text = _text_of(path)
        if "\r\n" in text and old not in text:
            old, new = (part.replace("\r\n", "\n").replace("\n", "\r\n") for part in (old, new))
        if MASK in old or MASK in new:
            _refuse_to_mask(text, caller)
        if old not in text:
            raise ToolError(f"`old` is not in {name}. Read the file again, and copy the text exactly.")
        if (times := text.count(old)) > 1:
            raise ToolError(f"`old` is in {name} {times} times. Add the lines around it, so that it is there once.")
        _replace(path, text.replace(old, new))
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


@contextmanager
def _inside(name: str, caller: Caller) -> Iterator[Path]:
    """The file that `name` leads to, links followed. What goes wrong with it is the model's to mend."""
    try:
        root = caller.executor.cwd.resolve()
        path = (root / name).resolve()
        # At a loop of links, `resolve` stops following them and only tidies the rest.
        if not path.is_relative_to(root) or path.resolve() != path:
            raise ToolError(f"{name} leads outside the workspace, and the file tools stay inside it.")
        if path.exists() and not path.is_file():
            raise ToolError(f"{name} is {'a folder' if path.is_dir() else 'not an ordinary file'}.")
        yield path
    except (OSError, ValueError, RuntimeError) as error:  # the last two: a NUL in the name, a loop of links
        raise ToolError(f"{name}: {getattr(error, 'strerror', None) or error}") from error


def _text_of(path: Path) -> str:
    if path.stat().st_size > _LARGEST_EDIT:
        raise ToolError(f"{path.name} is too large for this tool. Change it with a shell command.")
    return path.read_bytes().decode(errors="surrogateescape")


def _refuse_to_mask(text: str, caller: Caller) -> None:
    if caller.executor.mask(text) != text:
        raise ToolError(
            f"Nothing was written: {_MASK_EXPLAINED}, and this file holds the real value. "
            "Use edit_file on the text around it."
        )


def _replace(path: Path, text: str) -> None:
    """A crash or a full disk must not leave half of someone's file."""
    if path.exists() and not os.access(path, os.W_OK):
        raise ToolError(f"{path.name} is read-only.")
    draft = path.with_name(f".{uuid4().hex}.tmp")
    try:
        draft.write_bytes(text.encode(errors="surrogateescape"))
        if path.exists():
            shutil.copymode(path, draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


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


def default_tools(names: Collection[str] | None) -> list[Tool]:
    return [tool for tool in _TOOLS if names is None or tool.name in names]
