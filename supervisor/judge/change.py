"""What a piece of work has changed, told apart into code and tests, and the trees that mix old with new."""

import re
from collections import Counter
from collections.abc import Collection, Mapping
from posixpath import basename

from supervisor.git.trees import Trees
from supervisor.judge.inline import is_only_tests, may_hold_tests, stand_ins
from supervisor.judge.results import Change
from supervisor.judge.roles import (
    Role,
    adds_override,
    is_cache,
    is_code,
    is_lock_file,
    is_manifest,
    role_of,
    scripts_called,
)

# Where the common runners' tests get their names. One that is marked as skipped does not match.
_DEFINITION = re.compile(
    r"""^[ \t]*(?:
        (?:async\ )?def\ (test\w*) | func\ (?:\(.*?\)\ )?(Test\w+) | (?:public\ )?function\ (test\w+)
      | TEST(?:_[FP])?\((\w+,\s*\w+)\)
      | (?:it|test|specify)(?:\.(?:only|concurrent|serial))*[(\ ]\s*(?P<quote>["'`])(.+?)(?P=quote)
      | \#\[(?:\w+::)?test\b.*?\]\s*(?:\#\[(?!ignore).*\]\s*)*(?:pub\ )?(?:async\ )?fn\ (\w+)
      | (?:@(?:Parameterized)?Test\b|\[(?:Fact|Theory|Test|TestMethod)\])[^{]{0,300}?\b(?:void|fun|Task)\ (\w+)
    )""",
    re.VERBOSE | re.MULTILINE,
)
_HELPER = re.compile(r"(?i)conftest|util|helper|setup|support|fixture")
_SKIP = re.compile(rb"(?im)skip|xfail|ignore|todo|pending|disabled|\bx(?:it|test|describe)\b|^\s*@")
_SELECTS_TESTS = re.compile(rb"(?i)test|spec|check|skip|ignore|[ei][xn]clude|enabled|script")


def change_between(trees: Trees, old: str, new: str, commands: str, ours: Collection[str] = ()) -> Change:
    """`commands` are the checks'. The files in `ours` are supervisor's to write."""
    if not (changed := [path for path in trees.changed(old, new) if path not in ours and not is_cache(path)]):
        return Change()
    called = scripts_called(commands, lambda path: trees.read(old, path))
    roles = {path: role_of(path, called) for path in changed}
    wanted = [path for path, role in roles.items() if role or may_hold_tests(path)]
    before, after = (_texts(trees, tree, wanted) for tree in (old, new))
    with_old_tests, texts = stand_ins(before, after), after | before
    roles |= {path: Role.TEST for path, text in texts.items() if may_hold_tests(path) and is_only_tests(path, text)}
    groups: dict[str, set[str]] = {name: set() for name in vars(Change())}
    for path, role in roles.items():
        for group in _groups_of(path, role, before.get(path), after.get(path), with_old_tests.get(path), called):
            groups[group].add(path)
    grown = {path for path in after if len(_names_in(after[path])) > len(_names_in(before.get(path, b"")))}
    holding_tests = groups["tests"] | groups["added"] | groups["inline"] | grown
    sides = [{path: text for path, text in side.items() if path in holding_tests} for side in (before, after)]
    groups["new_tests"], groups["removed_tests"] = _only_in(*reversed(sides)), _only_in(*sides)
    return Change(**{name: frozenset(paths) for name, paths in groups.items()})


def _groups_of(
    path: str,
    role: Role | None,
    before: bytes | None,
    after: bytes | None,
    with_old_tests: bytes | None,
    called: Collection[str],
) -> list[str]:
    if with_old_tests is not None:
        return ["tests", "inline", *(["code"] if _differ(before, with_old_tests) else [])]
    if role is None:
        grown = (after or b"").count(b">>> ") > (before or b"").count(b">>> ")
        return ["code", *(["inline"] if grown or (after is None and _names_in(before or b"")) else [])]
    if before is None and after in (b"", b"\n") and basename(path) in ("conftest.py", "__init__.py"):
        return []  # it only lets the tests be imported
    if role is Role.TEST and before is None:
        return ["added"]
    if role in (Role.TEST, Role.SET_UP):
        is_data = (path in called or not is_code(path)) and _differ(before, after)
        return ["tests"] + ["data"] * is_data + ["skipping"] * (is_data or _may_skip(before or b"", after or b""))
    groups = ["settings" if role is Role.SETTINGS else "shared"] + ["overriding"] * adds_override(before, after)
    if path in called:
        return [*groups, "callers"] + ["new_callers"] * (before is None) + ["code"] * is_code(path)
    edited = b"\n".join(set((before or b"").splitlines()) ^ set((after or b"").splitlines()))
    return groups + ["dependencies"] * (is_lock_file(path) or (is_manifest(path) and not _SELECTS_TESTS.search(edited)))


def _may_skip(before: bytes, after: bytes) -> bool:
    """Whether an edited paragraph has a word or a decorator for that, and is not just a new test's."""
    old, new = (set(re.split(rb"\n\s*\n", text.strip())) for text in (before, after))
    known = set(_names_in(before))
    return any(_SKIP.search(part) for part in new - old if not (names := _names_in(part)) or known.intersection(names))


def _differ(before: bytes | None, after: bytes | None) -> bool:
    """By more than a formatter's spaces."""
    return b"".join((before or b"").split()) != b"".join((after or b"").split())


def _texts(trees: Trees, tree: str, paths: Collection[str]) -> dict[str, bytes]:
    return {path: text for path, text in trees.read_many(tree, paths).items() if text is not None} if paths else {}


def tests_in(trees: Trees, tree: str, paths: Collection[str]) -> dict[str, list[str]]:
    """The names of those that each file defines, as far as its source shows."""
    return {path: _names_in(text) for path, text in _texts(trees, tree, paths).items()}


def _names_in(text: bytes) -> list[str]:
    return [found[found.lastindex or 0] for found in _DEFINITION.finditer(text.decode(errors="replace"))]


def _only_in(these: Mapping[str, bytes], those: Mapping[str, bytes]) -> set[str]:
    """The tests of `these` files that `those` lack. One that has only moved to another file is in both."""
    ours, theirs = ({path: Counter(_names_in(text)) for path, text in side.items()} for side in (these, those))
    surplus = sum(ours.values(), Counter()) - sum(theirs.values(), Counter())
    found = {f"{path}::{name}" for path in ours for name in ours[path] - theirs.get(path, Counter()) if surplus[name]}
    gone = (path for path in these.keys() - those.keys() if not ours[path] and these[path] not in those.values())
    suites = (path for path in gone if re.search("(?i)test|spec", basename(path)) and is_code(path))
    return found | {path for path in suites if not _HELPER.search(basename(path))}


def with_tests_of(trees: Trees, source: str, tree: str, paths: Collection[str]) -> str:
    """`tree`, with these files as `source` has them. A source file that holds its own tests gets only those."""
    mixed = _mixed(trees, source, tree, paths)
    return trees.with_files(trees.overlay(tree, source, set(paths) - mixed.keys()), mixed)


def with_old_code(trees: Trees, old: str, new: str, change: Change) -> str:
    """The new tests, manifests and settings, on the old code. A test inside code that is new goes with that code."""
    tree = trees.overlay(new, old, change.code)
    return trees.with_files(tree, _mixed(trees, new, tree, change.inline)) if change.inline else tree


def _mixed(trees: Trees, source: str, tree: str, paths: Collection[str]) -> dict[str, bytes]:
    sources = [path for path in trees.changed(source, tree) if may_hold_tests(path)]
    mixed = stand_ins(_texts(trees, source, sources), _texts(trees, tree, sources))
    return {path: mixed[path] for path in paths if path in mixed}
