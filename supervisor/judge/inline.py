"""Tests that live in source files. Such a file cannot be put back whole, so it gets back only its tests."""

import ast
import re
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from itertools import accumulate, product
from typing import NamedTuple

from supervisor.judge.roles import is_cache, role_of

_Parts = Iterator[tuple[str, slice]]
"""Pieces of a file, each with a name by which it can be found again after an edit."""

_RUST_TEST = {
    "fn": r"#\[(?:\w+::)*(?:rs)?test\b",
    # The condition is `test`, alone or as one of `all`. A module called `tests` needs none.
    "mod": r"#\[cfg\(\s*(?:all\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*?)?\btest\b|(?:^|\]\s*)mod tests$",
}
_RUST_ITEM = re.compile(r"(?:#\[(?:[^][]|\[[^][]*\])*\]\s*)*+\b(?:pub\S* )?(?:async )?(mod|fn) (\w+)")
_RUST_TEXT = re.compile(r"""(?s)//[^\n]*|/\*.*?\*/|\bb?r(#*)".*?"\1|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])'""")
_RUST_CODE = re.compile(r"\b(?:pub|impl|mod|macro_rules|fn main)\b")
_RUST_DOCS = re.compile(
    r"((?:^[ \t]*///.*\n)+)(?:[ \t]*#\[.*\n)*"
    r"(?:.*?\b(?:fn|struct|enum|trait|type|mod|macro_rules!|(?:const|static)(?= \w+:)) (\w+))?",
    re.MULTILINE,
)
_RUST_MODULE_DOCS = re.compile(r"(?:^[ \t]*//!.*\n)+", re.MULTILINE)
_EXAMPLE = re.compile(r"(?s)(?:>>> |//[/!] ```).*")
_SCRIPTS = (".js", ".cjs", ".mjs", ".ts")
_PYTHON_FIXTURE = re.compile(rb"^@.*fixture.*\n.*", re.MULTILINE)
_PYTHON_CODE = re.compile(rb"^(?:async )?(?:def|class) (?!_|[Tt]est|\w+Tests?\b|.*TestCase)", re.MULTILINE)


class _RustTest(NamedTuple):
    """A test function, or a module of tests."""

    head: tuple[str, str]
    """`fn` or `mod`, and its name."""
    span: slice
    text: str
    is_nested: bool


def may_hold_tests(path: str) -> bool:
    return path.endswith((".rs", ".py", *_SCRIPTS)) and not (role_of(path) or is_cache(path))


def is_only_tests(path: str, text: bytes) -> bool:
    """Whether a file is one of tests, although its name does not say so."""
    if path.endswith(_SCRIPTS):
        return bool(re.search(rb"""["'](node:test|vitest|@jest/globals)["']""", text)) and b"export" not in text
    if path.endswith(".rs"):  # the body of a module that takes from its parent, and offers nothing but tests
        code = _rust_code(text.decode("latin-1"))
        takes = re.search(r"(?m)^use (?:super::|crate::\*)", code) and not _RUST_CODE.search(code)
        return bool((takes and re.search(_RUST_TEST["fn"], code)) or re.search(r"(?m)^#!\[cfg\(test\)\]", code))
    has_tests = path.endswith(".py") and re.search(rb"(?m)^\s*(?:async )?def test", text) and b"assert" in text
    return bool(has_tests) and not _PYTHON_CODE.search(_PYTHON_FIXTURE.sub(b"", text))


def stand_ins(old: Mapping[str, bytes], new: Mapping[str, bytes]) -> dict[str, bytes]:
    """The `new` code with the `old` tests, for each source file whose own tests differ."""
    sources = {p for p, text in {**new, **old}.items() if may_hold_tests(p) and not is_only_tests(p, text)}
    # In latin-1 every byte is one character, so any file comes back as it was.
    before, after = ({p: t.decode("latin-1") for p, t in side.items() if t and p in sources} for side in (old, new))
    mixed = after | _with_rust_tests(
        *({p: t for p, t in side.items() if p.endswith(".rs")} for side in (before, after))
    )
    for path in (path for path in before.keys() & after.keys() if not path.endswith(_SCRIPTS)):
        mixed[path] = _with_parts(before[path], mixed[path], _python_parts if path.endswith(".py") else _rust_docs)
    return {path: text.encode("latin-1") for path, text in mixed.items() if text != after[path]}


def _with_parts(original: str, current: str, parts_of: Callable[[str], _Parts]) -> str:
    """Each part is put back where it now is. One that has gone shows in the number of tests."""
    was = {name: original[span] for name, span in _numbered(parts_of(original)).items() if _tests(original[span])}
    now = _numbered(parts_of(current)) if was else {}
    for name in sorted(was.keys() & now.keys(), key=lambda name: -now[name].start):
        if _tests(was[name]) != _tests(current[now[name]]):
            current = current[: now[name].start] + was[name].removesuffix("\n") + "\n" + current[now[name].stop :]
    return current


def _numbered(parts: _Parts) -> dict[tuple[str, int, int], slice]:
    """Parts with one name, such as the `new` of each type, are told apart by order while there are as many."""
    spans = defaultdict(list)
    for name, span in parts:
        spans[name].append(span)
    return {(name, place, len(same)): span for name, same in spans.items() for place, span in enumerate(same)}


def _tests(part: str) -> list[str]:
    """The words of a test function, or of a piece of documentation from its first example on."""
    if re.match(r"\s*(?:@|def |async )", part):
        return part.split() if "assert" in part else []  # without one it is code, such as test_connection()
    return example[0].split() if (example := _EXAMPLE.search(part)) else []


def _python_parts(source: str) -> _Parts:
    """Test functions, and docstrings or the places for them, in whole lines."""
    try:
        with warnings.catch_warnings(action="ignore"):
            module = ast.parse(source.encode("latin-1"))
    except (SyntaxError, ValueError, RecursionError):
        return
    starts = [0, *accumulate(map(len, source.encode("latin-1").splitlines(keepends=True)))]

    def lines_of(node: ast.stmt) -> slice:
        first = min(each.lineno for each in (node, *getattr(node, "decorator_list", ())))
        return slice(starts[first - 1], starts[node.end_lineno or first])

    pending: list[tuple[str, ast.Module | ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef]] = [("", module)]
    for name, node in pending:
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and node.name.startswith("test"):
            yield name, lines_of(node)
        elif node.body and source[(span := lines_of(node.body[0]))][: node.body[0].col_offset].strip() == "":
            yield name, span if ast.get_docstring(node) else slice(span.start, span.start)
        if isinstance(node, ast.Module | ast.ClassDef):
            kinds = ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef
            pending += [(f"{name}.{child.name}", child) for child in node.body if isinstance(child, kinds)]


def _rust_docs(source: str) -> _Parts:
    yield from (("//!", slice(*match.span())) for match in _RUST_MODULE_DOCS.finditer(source))
    yield from ((match[2], slice(*match.span(1))) for match in _RUST_DOCS.finditer(source) if match[2])


def _with_rust_tests(before: Mapping[str, str], after: Mapping[str, str]) -> dict[str, str]:
    """Rust keeps unit tests beside their code, so they move when it does."""
    functions = {path: _rust_functions(source) for path, source in after.items()}
    wanted: dict[str, list[_RustTest]] = {path: [] for path in after}
    moved_whole: set[str] = set()
    for path, source in before.items():
        tests = _rust_functions(source)
        homes = {home for home, there in functions.items() if tests.items() & there.items()}
        if homes - {path} and all(any(test in functions[home].items() for home in homes) for test in tests.items()):
            moved_whole |= {path, *homes}
        elif after:
            home = max(after, key=lambda home: (len(tests.keys() & functions[home].keys()), home == path))
            if home == path or tests.keys() & functions[home].keys():
                wanted[home] += _rust_tests(source)
    return {path: _rust_with(after[path], tests) for path, tests in wanted.items() if path not in moved_whole}


def _rust_with(source: str, tests: list[_RustTest]) -> str:
    """Each takes the place of the one most like it. A nested one with no place left shows in the number of tests."""
    present = _rust_tests(source)
    if [each.text for each in present] == [each.text for each in tests]:
        return source
    functions = {each.text: _rust_functions(each.text) for each in (*tests, *present)}

    def likeness(old: _RustTest, new: _RustTest) -> tuple[int, bool, bool]:
        was, now = functions[old.text], functions[new.text]
        has_its_tests = old.head[0] == new.head[0] and was.keys() <= now.keys()
        is_namesake = old.head == new.head and old.is_nested == new.is_nested
        return (has_its_tests or is_namesake) * len(was.items() & now.items()), has_its_tests, is_namesake

    pairs = [pair for pair in product(tests, present) if any(likeness(*pair))]
    homeless, placed = list(tests), dict[int, str]()
    for old, new in sorted(pairs, key=lambda pair: likeness(*pair), reverse=True):
        if old in homeless and new.span.start not in placed:
            homeless.remove(old)
            placed[new.span.start] = old.text
    for each in reversed(present):
        source = source[: each.span.start] + placed.get(each.span.start, "") + source[each.span.stop :]
    return source + "".join(f"\n{each.text}\n" for each in homeless if not each.is_nested)


def _rust_functions(source: str) -> dict[str, str]:
    """Each test without its spaces. Where macros write the tests, a whole module has to stand for them."""
    tests = _rust_tests(source, kinds=("fn",)) or _rust_tests(source)
    return {each.head[1]: "".join(each.text.split()) for each in tests}


def _rust_tests(source: str, kinds: tuple[str, ...] = ("fn", "mod")) -> list[_RustTest]:
    """The test modules at any depth, and the test functions that are in none."""
    code, found, end = _rust_code(source), [], 0
    for item in _RUST_ITEM.finditer(code):
        start, kind = item.start(), item[1]
        if start >= end and kind in kinds and re.search(_RUST_TEST[kind], item[0]):
            end = _end_of_rust_item(code, item.end())
            is_nested = code.count("{", 0, start) > code.count("}", 0, start)
            found.append(_RustTest((kind, item[2]), slice(start, end), source[start:end], is_nested))
    return found


def _rust_code(source: str) -> str:
    """With spaces for its comments and strings. Documentation belongs to the next item, so it reads as an attribute."""
    return _RUST_TEXT.sub(lambda text: ("#[]" if text[0].startswith("///") else "").ljust(len(text[0])), source)


def _end_of_rust_item(code: str, start: int) -> int:
    depth = 0
    for token in re.compile(r"[][{};]").finditer(code, start):
        depth += (token[0] in "[{") - (token[0] in "]}")
        if depth == 0 and token[0] in "};":
            return token.end()
    return len(code)
