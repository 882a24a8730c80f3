"""What a Markdown plan sets apart from its tasks, and what else in it looks like work that will not be worked."""

import re
from collections.abc import Collection, Iterator

from supervisor.plans.outline import Outline
from supervisor.plans.written import LeftOut

NO_BOX = "neither a box nor a task's section"
OVER_TASKS = re.compile(r"[\W\d]*(?:(?:\w+ )?(?:tasks|steps)|to[ -]?do|implementation(?: plan)?)\W*$", re.IGNORECASE)
OVER_THE_LIST = re.compile(r"[\W\d]*(?:implementation |remaining )?(?:tasks|steps|to[ -]?do)\W*$", re.IGNORECASE)
_BACKGROUND = re.compile(
    r"""(?:.*\W)?(?:note|reference|link|resource|overview|summary|introduction|background|context|motivation|problem
    |goal|aim|objective|scope|risk|mitigation|constraint|assumption|requirement|dependencie|prerequisite|question|option
    |decision|alternative|consideration|design|architecture|approach|convention|rule|guideline|principle|file|stack
    |example|glossary|appendix|contents|reproduce|behaviou?r|current\ state|see\ also)s?(?:\ \(.*|[\W\d]*)""",
    re.IGNORECASE | re.VERBOSE,
)
CRITERIA = re.compile(
    r"[\W\d]*(?:(?:success|acceptance|exit|completion) criteria|definition of done|done when|sign-?off"
    r"|(?:final |manual |automated )?verification(?: checklist)?)(?: \(.*|\W*)",
    re.IGNORECASE,
)
_NOT_NOW = (
    r"(?:out[ -]of[ -]scope|non-?goals|(?:won\W?t|will not) (?:do|fix|have)|not (?:in scope|doing|now|planned)"
    r"|what we(?:\Wre| are) not doing|(?:future|deferred) (?:work|ideas|enhancements|improvements|tasks|items))"
)
# These words also name things in programs, so they count only as a whole heading or as a mark on one.
_LATER = rf"(?:future|deferred|postponed|{_NOT_NOW})"
UNWANTED = re.compile(
    rf"[\W\d]*{_NOT_NOW}(?: (?:for|in|until) .*|\s*[(:/,\u2013\u2014].*| - .*|\W*)"
    rf"|[\W\d]*{_LATER}(?: (?:for|until) .*|\s*\([^)]*\)|\s*[/,]\s*(?:{_LATER}|later).*)?\W*"
    rf"|\W*[(\[]{_LATER}[)\]].*|.*[(\[]{_LATER}[)\]](?:[*_]*:.*|\W*)"
    rf"|(?:.*[:\u2013\u2014-] {_NOT_NOW}|.*:.+[\u2013\u2014-] {_LATER})\W*",
    re.IGNORECASE,
)
_LABEL = re.compile(r"\W*((?:[^\W\d]+[ -]?#?)?\d+(?:\.\d+)*[a-z]?)[*_]*(?:[:.)]|\s+[-\u2013\u2014(]|$)")
_LIKE_A_BOX = re.compile(r"[\s>]*(?:[-*+•]|\d+[.)]|#+)?\s*\[(?:\s*|[^\w✓✔])\](?![(\[:])\*?\s*(\S.*)")
_LIKE_A_SECTION = re.compile(r"[\s>]*(?:#+|\*\*)\W*Task\s+#?(\d+(?:\.\d+)*[a-z]?|\w+(?=: *\w))", re.IGNORECASE)


def set_apart(outline: Outline, words: re.Pattern[str]) -> set[int]:
    """The lines under a heading, and the boxes after a label, in these words. The file's title sets nothing apart."""
    headings = outline.headings[1:] if outline.headings and outline.headings[0].level == 1 else outline.headings
    sections = outline.sections(heading for heading in headings if words.fullmatch(heading.text))
    apart, labelled, end = {line for _, lines in sections for line in lines}, False, 0
    for box in (box for box in outline.boxes if not box.nested):
        if between := [text for text in outline.lines[end : box.lines.start] if text.strip()]:
            labelled = not between[-1].startswith("#") and bool(words.fullmatch(between[-1]))
        apart.update(box.lines if labelled else ())
        end = box.lines.stop
    return apart


def _label_of(text: str) -> str:
    """Such as `step 2` or `3`, whatever the word is."""
    return found[1].lower() if (found := _LABEL.match(text)) else ""


def miswritten(outline: Outline, taken: set[int], ids: Collection[str | None]) -> Iterator[LeftOut]:
    """What was meant as a box or a task's heading, and is none to Markdown."""
    boxes = {box.lines.start for box in outline.boxes}
    astray = {heading.line for heading, lines in outline.sections(outline.headings) if taken.isdisjoint(lines)}
    # A fence inside a fence can turn the next section into code, in the middle of a task.
    astray |= outline.literal.keys() - outline.test_lines
    astray |= {line for line, text in enumerate(outline.lines) if text.startswith("**") and line not in taken}
    for line, text in enumerate(outline.lines):
        inside = f"inside {outline.literal[line]}" if line in outline.literal else ""
        if line not in taken and line not in boxes and (found := _LIKE_A_BOX.match(text)):
            yield LeftOut(line + 1, found[1], inside or "not written as `- [ ] text`")
        elif line in astray and (found := _LIKE_A_SECTION.match(text)) and found[1] not in ids:
            yield LeftOut(line + 1, text.lstrip("># "), inside or "not written as `### Task 1: title`")


def unboxed(outline: Outline, starts: list[int], taken: set[int], apart: set[int]) -> Iterator[LeftOut]:
    """A numbered section or list, and any list that stands where tasks do, unless the headings make it context."""
    sections = dict(outline.sections(outline.headings))
    worked = [heading.text for heading, lines in sections.items() if not taken.isdisjoint(lines)]
    labels = {*map(_label_of, worked), *(_label_of(box.text) for box in outline.boxes if box.lines.start in taken)}
    # Where one heading says that it has the tasks, the other chapters have none unless they say so too.
    has_all = any(OVER_THE_LIST.match(each.text) and taken.issubset(lines) for each, lines in sections.items())
    unworked = {heading: lines for heading, lines in sections.items() if taken.isdisjoint(lines)}
    claimed = {line for heading, lines in unworked.items() if OVER_TASKS.match(heading.text) for line in lines}
    context = {
        line for each, lines in unworked.items() if has_all or _BACKGROUND.fullmatch(each.text) for line in lines
    }
    context -= claimed
    covered = set(taken)
    for heading, lines in unworked.items():
        label = _label_of(heading.text)
        is_chapter = heading.line in context if label[:1].isdigit() else _BACKGROUND.fullmatch(label)
        if label and not is_chapter and covered.isdisjoint(lines):
            covered.update(lines)
            if label not in labels:  # else it says more of what is worked
                yield LeftOut(heading.line + 1, heading.text, NO_BOX)
    covered |= context | apart
    homes = {outline.heading_above(line + 1) for line in starts}
    levels, first = {home and home.level for home in homes}, min(starts, default=0)
    named = set()
    for item in outline.items:
        above = outline.heading_above(item.lines.start)
        is_beside = item.lines.stop >= first and (above and above.level) in levels
        if (item.numbered or is_beside or item.lines.start in claimed) and covered.isdisjoint(item.lines):
            if above is None or above in homes:
                yield LeftOut(item.lines.start + 1, item.text, NO_BOX)
            elif above not in named:
                named.add(above)
                yield LeftOut(item.lines.start + 1, f"the list under {above.text}", NO_BOX)
