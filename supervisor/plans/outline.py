"""The parts of a Markdown document that a plan is made of: headings, boxes, lists and acceptance tests."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import accumulate

from markdown_it import MarkdownIt
from markdown_it.token import Token

from supervisor.model.text import ESCAPES, plain
from supervisor.plans.written import AcceptanceTest, Edit, UnreadableError

_BOX = re.compile(r"\[(\s*|\s*[xX✓✔]\s*|[-~/])\](\\?\*(?=\s))?(?:\s+|$|(?![(\[:]))")
_TEST = re.compile(r"""(?:^|[\s{,`~])test\s*=\s*(?:"([^"]*)"|'([^']*)'|([^\s}]*))""")
_LITERAL = {"fence": "a code block", "code_block": "a code block", "html_block": "a comment or HTML"}


@dataclass(frozen=True)
class Box:
    lines: range
    """Its list item, with all that is indented under it."""
    text: str
    mark: Edit
    nested: bool
    optional: bool
    """A star follows it."""

    @property
    def is_ticked(self) -> bool:
        return self.mark.text.strip() not in ("", "-", "~", "/")


@dataclass(frozen=True)
class ListItem:
    """An outermost one, with no box."""

    lines: range
    text: str
    numbered: bool


@dataclass(frozen=True)
class Heading:
    line: int
    level: int
    text: str


class Outline:
    """Headings and boxes in code, comments and quotations are only text. Lines are counted from 0."""

    def __init__(self, text: str) -> None:
        self._ended = re.findall(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+", text)
        self._starts = [0, *accumulate(map(len, self._ended))]
        # Copied text may have no-break spaces or colour codes, after which Markdown sees no heading and no item.
        self.lines = [plain(line).rstrip("\n").lstrip("\ufeff").replace("\xa0", " ") for line in self._ended]
        self.headings: list[Heading] = []
        self.boxes: list[Box] = []
        self.items: list[ListItem] = []
        self.literal: dict[int, str] = {}
        """The lines that are only text, each with what it stands in."""
        self.fenced: set[int] = set()
        self.tests: dict[int, AcceptanceTest] = {}
        """By the line on which the block opens."""
        self.test_lines: set[int] = set()
        self._outer_end = quoted = 0
        tokens = MarkdownIt().disable("inline").parse("\n".join(self.lines) + "\n")
        for index, token in enumerate(tokens):
            quoted += token.nesting * (token.tag == "blockquote")
            if not token.map:
                continue
            lines = range(*token.map)
            if quoted:
                self.literal |= dict.fromkeys(lines, "a quotation")
            elif token.type in _LITERAL:
                self._add_literal(token, lines)
            elif token.type == "heading_open" and not token.level:
                self.headings.append(Heading(lines.start, int(token.tag[1]), tokens[index + 1].content))
            elif token.type == "list_item_open" and tokens[index + 1].type in ("paragraph_open", "heading_open"):
                self._add_item(token, tokens[index + 2], lines)
        for number, line in enumerate(self.lines):
            if number not in self.fenced and line.lstrip().startswith(("```", "~~~")) and _TEST.search(line):
                raise UnreadableError(number + 1, "this test is indented too deeply. Line it up with its task's text")

    def sections(self, headings: Iterable[Heading]) -> Iterator[tuple[Heading, range]]:
        """Each with its lines, down to the next heading that is not under it."""
        for heading in headings:
            later = range(bisect_right(self.headings, heading.line, key=lambda other: other.line), len(self.headings))
            ends = (self.headings[index].line for index in later if self.headings[index].level <= heading.level)
            yield heading, range(heading.line, next(ends, len(self.lines)))

    def boxes_in(self, lines: range) -> list[Box]:
        first, last = (
            bisect_left(self.boxes, end, key=lambda box: box.lines.start) for end in (lines.start, lines.stop)
        )
        return self.boxes[first:last]

    def heading_above(self, line: int) -> Heading | None:
        index = bisect_left(self.headings, line, key=lambda heading: heading.line)
        return self.headings[index - 1] if index else None

    def _add_item(self, item: Token, words: Token, lines: range) -> None:
        if words.map and (box := _BOX.match(words.content.partition("\n")[0])):
            line = words.map[0]
            # The bracket of a colour code does not count.
            blanked = ESCAPES.sub(lambda code: " " * len(code[0]), self._ended[line])
            mark = Edit(self._starts[line] + blanked.index("[") + 1, self._starts[line] + blanked.index("]"), box[1])
            text = box.string[box.end() :].strip()
            self.boxes.append(Box(lines, text, mark, lines.start < self._outer_end, bool(box[2])))
            self._outer_end = max(self._outer_end, lines.stop)
        elif item.level == 1:
            self.items.append(ListItem(lines, words.content.partition("\n")[0], numbered=bool(item.info)))

    def _add_literal(self, token: Token, lines: range) -> None:
        self.literal |= dict.fromkeys(lines, f"{_LITERAL[token.type]} that begins on line {lines.start + 1}")
        if token.type != "code_block":  # a task's keys may be indented deeper than Markdown likes
            self.fenced.update(lines)
        if token.type == "fence" and (named := _TEST.search(token.info)):
            path = next(filter(None, named.groups()), "")
            self.tests[lines.start] = AcceptanceTest(path, self._test_text(token, lines), lines.start + 1)
            self.test_lines.update(lines)

    def _test_text(self, fence: Token, lines: range) -> str:
        """From the file's own characters, without the fence's indentation. A line ends in \\n, however it was saved."""
        if fence.content.count("\n") != len(lines) - 2:
            advice = "Indent each of its lines as far as its fence, and end it with the same fence"
            raise UnreadableError(lines.start + 1, f"this test's block is never closed. {advice}")
        margin = self.lines[lines.start].index(fence.markup)
        indentation = re.compile(rf"^[ \t\xa0]{{0,{margin}}}")
        return "".join(indentation.sub("", self._ended[line]).rstrip("\r\n") + "\n" for line in lines[1:-1])
