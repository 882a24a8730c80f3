"""YAML text to plain values that remember their lines.

We build them from the parser's events, for three reasons. A limit trips before the work is done. No type is guessed,
so `1.10`, `no` and `22:00` arrive as typed. And what YAML would drop in silence can be seen, and refused.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.events import (
    AliasEvent,
    CollectionEndEvent,
    CollectionStartEvent,
    Event,
    MappingStartEvent,
    NodeEvent,
    ScalarEvent,
)
from ruamel.yaml.reader import ReaderError

from supervisor.goal.mistakes import GoalError, Keys, Mistake
from supervisor.goal.section import squashed

MAX_SIZE = 2_000_000
MAX_VALUES = 50_000
MAX_DEPTH = 30

_QUOTE_IT = "Put the whole value in single quotes"
_CUT_SHORT = (
    "YAML takes ` #` for the start of a comment, which cuts this short. "
    f"{_QUOTE_IT} or, if it is a comment, the part in front of it"
)
_PROSE_KEYS = ("goal", "systemprompt", "description")
# Tabs and no-break spaces that the parser stumbles on: after a key, before a comment and at the end of a line.
_ODD_SPACE = re.compile(r"(^ *(?:- )?[\w-]+:) *+[\t\xa0][ \t\xa0]*|(?<![ \t]) *+\t[ \t]*+(?=#|$)", re.MULTILINE)


class Bare(str):
    """A value written without quotes."""


class _Pairs(dict[str, object]):
    lines: dict[str, int]


class _Items(list[object]):
    lines: list[int]


@dataclass(frozen=True)
class Document:
    value: object
    # Those that did not stop the reading, each with its line.
    mistakes: list[tuple[int, Mistake]]

    def line_of(self, keys: Keys) -> int:
        """The line of the value at `keys`, or of the nearest thing round it that was written."""
        line, value = 1, self.value
        for key in keys:
            if isinstance(value, _Items) and isinstance(key, int) and key < len(value):
                line, value = value.lines[key], value[key]
            elif isinstance(value, _Pairs) and isinstance(key, str):
                typed = key if key in value else next((k for k in value if squashed(k) == squashed(key)), None)
                if typed is None:
                    break
                line, value = value.lines[typed], value[typed]
        return line


class _UnreadableError(Exception):
    def __init__(self, line: int, message: str) -> None:
        self.line, self.message = line, message


def parse(text: str, name: str) -> Document:
    """Read `text`, whose lines end in \\n. Raises GoalError, with `name` and the line, if it is not YAML."""
    try:
        return _Builder(text).document()
    except _UnreadableError as error:
        line, message = error.line, error.message
    except MarkedYAMLError as error:
        if (spaced := _ODD_SPACE.sub(r"\1 ", text)) != text:
            return parse(spaced, name)
        line, message = _explained(error, text.split("\n"))
    except ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        message = f"there is a control character here, U+{error.character:04X}. Remove it"
    except (ValueError, OverflowError, AssertionError):  # the parser's own, for "\U99999999" or %YAML 1.9
        line, message = 1, "this is not YAML 1.2. Check its \\U escapes and % lines"
    key = re.match(r"[\s-]*([\w-]+):", "".join(text.split("\n")[line - 1 : line]))
    raise GoalError(f"{name}:{line}: {Mistake((key[1],) if key else (), message)}")


def _explained(error: MarkedYAMLError, lines: list[str]) -> tuple[int, str]:
    """The line to look at, and the parser's complaint as its likely cause."""
    context, problem = error.context or "", error.problem or ""
    unfinished = "simple key" in context or ("flow" in context and "node" not in context) or "quoted scalar" in context
    mark = error.context_mark if unfinished else error.problem_mark or error.context_mark
    index = min(mark.line, len(lines) - 1)
    if "mapping values" in problem and index and re.match(r" *[\w-]+:[^\s/]", lines[index - 1]):
        return index, "there is no space after this key's colon. Add one"
    line = lines[index]
    causes = [
        (re.match(r"<{7}|={7}|>{7}", line), "this is a merge conflict's marker. Resolve the conflict"),
        (line.startswith("```"), "this is a Markdown fence. Remove it"),
        (re.match(r" *\t", line), "this line is indented with a tab. Use spaces"),
        ("'\\t'" in problem, "there is a tab in this line. Use a space, or keep it in quotes"),
        ("escape" in problem, "in double quotes a backslash starts an escape. Use single quotes"),
        ("quoted scalar" in context, "the quote that opens here is never closed. Close it"),
        (re.search(r"[{\[].*\$\{", line), "inside { } or [ ], a value with ${VAR} in it needs quotes"),
        ("flow" in context and unfinished, "the { or [ here is not closed, or a value in it needs quotes"),
        ("simple key" in context, "expected `key: value`, with a space after the colon. Indent a value's later lines"),
        (re.search(r": .*:( |$)", line), f"a colon and a space end a key, even in a value. {_QUOTE_IT}"),
        (re.search(r"[:-] +[\"'`@%*&|>!\[{-]", line), f"YAML gives this value's first sign a meaning. {_QUOTE_IT}"),
    ]
    fallback = f"this is not YAML ({problem}). Check the indentation here, and the colon and space of the key above"
    return index + 1, next((cause for found, cause in causes if found), fallback)


def _expanded(text: str) -> Iterator[Event]:
    """The events of the values, with an alias replaced by those that it stands for, and held to the limits."""
    seen: list[Event] = []
    anchors: dict[str, slice] = {}
    starts: list[int] = []
    values = size = 0
    for parsed in YAML(typ="safe", pure=True).parse(text):
        line = parsed.start_mark.line + 1
        if isinstance(parsed, AliasEvent) and parsed.anchor not in anchors:
            raise _UnreadableError(line, f"a value that starts with * is an alias, and this names none. {_QUOTE_IT}")
        for event in seen[anchors[parsed.anchor]] if isinstance(parsed, AliasEvent) else [parsed]:
            if not isinstance(event, NodeEvent | CollectionEndEvent):
                continue
            start = starts.pop() if isinstance(event, CollectionEndEvent) else len(seen)
            seen.append(event)
            if isinstance(event, CollectionStartEvent):
                starts.append(start)
            elif event is parsed and (anchor := getattr(seen[start], "anchor", None)):
                anchors[anchor] = slice(start, len(seen))
            values += isinstance(event, NodeEvent)
            size += len(event.value) if isinstance(event, ScalarEvent) else 0
            _hold_to_limits(line, values, size, len(starts))
            yield event


def _hold_to_limits(line: int, values: int, size: int, depth: int) -> None:
    if depth > MAX_DEPTH:
        raise _UnreadableError(line, f"the nesting is more than {MAX_DEPTH} levels deep, which is the limit")
    if values > MAX_VALUES:
        raise _UnreadableError(line, f"with aliases expanded, this passes the limit of {MAX_VALUES:,} keys and values")
    if size > MAX_SIZE:
        raise _UnreadableError(line, f"with aliases expanded, this passes the limit of {MAX_SIZE:,} characters")


class _Builder:
    def __init__(self, text: str) -> None:
        self.text = text
        self.events = _expanded(text)
        self.mistakes: list[tuple[int, Mistake]] = []

    def document(self) -> Document:
        found = None
        for event in self.events:
            value = self._value(event, ())
            if value is not None and found is not None:
                raise _UnreadableError(_line(event), "a second document starts here. Remove the --- above it")
            found = found if value is None else value
        return Document(found, self.mistakes)

    def _value(self, event: Any, keys: Keys) -> object:
        if event.tag not in (None, "tag:yaml.org,2002:str"):  # `check: ! grep x` would lose its !
            self._note(event, keys, f"YAML takes a leading ! for a tag, and a goal has none. {_QUOTE_IT}")
        if isinstance(event, ScalarEvent):
            return self._scalar(event, keys)
        return self._pairs(event, keys) if isinstance(event, MappingStartEvent) else self._items(keys)

    def _children(self) -> Iterator[Any]:
        while not isinstance(event := next(self.events), CollectionEndEvent):
            yield event

    def _items(self, keys: Keys) -> _Items:
        items = _Items()
        items.lines = []
        for event in self._children():
            items.lines.append(_line(event))
            items.append(self._value(event, (*keys, len(items))))
        return items

    def _pairs(self, start: MappingStartEvent, keys: Keys) -> _Pairs:
        pairs = _Pairs()
        pairs.lines = {}
        merged: list[object] = []
        for event in self._children():
            if not isinstance(event, ScalarEvent):
                raise _UnreadableError(_line(event), f"a key is a word, not a list or a mapping. {_QUOTE_IT}")
            key = self._text(event, keys)
            value = self._value(next(self.events), (*keys, key))
            if value is None and _is_cut_short("", self._rest_of_line(event)[1:], (key,)):
                self._note(event, (*keys, key), _CUT_SHORT)
            if key == "<<" and event.style is None:
                merged += value if isinstance(value, list) else [value]
            elif key in pairs:
                self._note(event, (*keys, key), f"this key is on line {pairs.lines[key]} too. Remove one")
            elif start.flow_style and ":" not in key and self._rest_of_line(event).lstrip()[:1] in (",", "}"):
                self._note(event, keys, f"a key here has no value. Inside {{ }} a comma ends a value. {_QUOTE_IT}")
            elif key[:1].isspace() and event.style is None:
                self._note(event, (*keys, key), "this line is indented with a special kind of space. Use plain ones")
            else:
                pairs[key], pairs.lines[key] = value, _line(event)
        for other in merged:
            self._merge(pairs, other, start, keys)
        return pairs

    def _merge(self, pairs: _Pairs, other: object, start: Event, keys: Keys) -> None:
        if not isinstance(other, _Pairs):
            self._note(start, (*keys, "<<"), "only `key: value` pairs can be merged")
            return
        for key in other:
            if key not in pairs:
                pairs[key], pairs.lines[key] = other[key], other.lines[key]

    def _scalar(self, event: ScalarEvent, keys: Keys) -> object:
        text = self._text(event, keys)
        if event.style is not None or event.tag:
            return text
        if text and _is_cut_short(text, self._rest_of_line(event), keys):
            self._note(event, keys, _CUT_SHORT)
        if text in ("", "~", "null", "Null", "NULL"):
            return None
        typeset = re.fullmatch("[“„]([^“”„]*)[”“]|\u2018([^\u2018\u2019]*)\u2019", text)  # by an editor's autocorrect
        return typeset[1] or typeset[2] or "" if typeset else Bare(text)

    def _text(self, event: ScalarEvent, keys: Keys) -> str:
        # JSON writes an emoji as the escapes of its two halves.
        halves = str(event.value).encode("utf-16", "surrogatepass")
        text = halves.decode("utf-16", "replace")
        if "\0" in text or text.encode("utf-16") != halves:
            self._note(event, keys, "an escape here gives no usable character. Use single quotes to keep it as typed")
        return text

    def _rest_of_line(self, event: Event) -> str:
        return self.text[event.end_mark.index : event.end_mark.index + 500].partition("\n")[0]

    def _note(self, event: Event, keys: Keys, message: str) -> None:
        self.mistakes.append((_line(event), Mistake(keys, message)))


def _is_cut_short(text: str, rest: str, keys: Keys) -> bool:
    """Whether the comment in `rest` looks like more of the value."""
    if not re.match(r"[ \t]+#", rest):
        return False
    left_open = re.sub(r"""\\.|(?<=\w)'(?=\w)|"[^"]*"|'[^']*'|`[^`]*`|[^"'`]""", "", text)[:1]
    if left_open and left_open in re.sub(r"(?<=\w)'(?=\w)", "", rest):
        return True
    if not keys or squashed(keys[-1]) not in _PROSE_KEYS:
        return False
    unfinished = re.search(r"\b(?:the|an?|every|each|any|and|or|of|with|as)$", text[-20:])
    return bool(unfinished or re.match(r"[ \t]+#[^\s#]| # [0-9]", rest))


def _line(event: Event) -> int:
    return int(event.start_mark.line) + 1
