"""Which part of a change is code and which is tests, and what the old code is, on real trees."""

import os
import subprocess

import pytest

from supervisor.git.command import Git
from supervisor.git.trees import Trees
from supervisor.judge import review
from supervisor.judge.change import change_between, with_old_code

ADD = "def add(a, b):\n    return a + b\n"
EXAMPLE = '    """\n    >>> add(1, 2)\n    3\n    """\n'
OLD, NEW = "def test_old():\n    assert add(1, 2)\n", "def test_new():\n    assert tip(1)\n"
SKIP = "@needs_windows\n"


@pytest.fixture
def trees(tmp_path):
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    git = Git.at(tmp_path, dict(os.environ))
    found, empty = Trees(git), git("write-tree")

    def of(*sides):
        return found, *(found.with_files(empty, {path: text.encode() for path, text in s.items()}) for s in sides)

    return of


CASES = {
    "a new file of tests with an odd name": ({}, {"accept/tips.py": NEW}, "added", ["accept/tips.py"]),
    "an old one": ({"tips.check.py": OLD}, {"tips.check.py": NEW}, "tests", ["tips.check.py"]),
    "one for node": ({}, {"tips.mjs": "import test from 'node:test'"}, "added", ["tips.mjs"]),
    "code beside a test": ({}, {"shop.py": ADD + NEW}, "code", ["shop.py"]),
    "a helper that goes": ({"tests/test_helpers.py": "X = 1", "tests/conftest.py": "Y = 1"}, {}, "removed_tests", []),
    "a script of tests that goes": ({"a.test.js": "check(1)"}, {}, "removed_tests", ["a.test.js"]),
    "a method of a Go suite that goes": (
        {"a_test.go": "func (s *Suite) TestAdd() {}"},
        *({"a_test.go": "\n"}, "removed_tests", ["a_test.go::TestAdd"]),
    ),
    "a new test is marked": ({"test_a.py": OLD}, {"test_a.py": f"{OLD}\n{SKIP}{NEW}"}, "skipping", []),
    "an old test is": ({"test_a.py": OLD}, {"test_a.py": f"{SKIP}{OLD}\n{NEW}"}, "skipping", ["test_a.py"]),
    "the whole file is": ({"test_a.py": OLD}, {"test_a.py": f"pytestmark = skip\n\n{OLD}"}, "skipping", ["test_a.py"]),
    "a new dependency": ({"build.gradle": ""}, {"build.gradle": "api 'a:b:1.0'"}, "dependencies", ["build.gradle"]),
    "tests switched off": ({"build.gradle": ""}, {"build.gradle": "test.onlyIf { false }"}, "dependencies", []),
}


@pytest.mark.parametrize("case", CASES)
def test_the_part_that_a_file_plays(trees, case):
    old, new, group, paths = CASES[case]
    assert sorted(getattr(change_between(*trees(old, new), "pytest"), group)) == paths


@pytest.mark.parametrize(
    ("new", "on_old_code"),
    [
        (f"{ADD}def tip(n):\n{EXAMPLE}    return n\n", ADD),
        (f"def add(a, b):\n{EXAMPLE}    return b + a\n", f"def add(a, b):\n{EXAMPLE}    return a + b\n"),
    ],
)
def test_a_new_doctest_brings_no_new_code_with_it(trees, new, on_old_code):
    found, *sides = trees({"shop.py": ADD}, {"shop.py": new})
    tree = with_old_code(found, *sides, change_between(found, *sides, "pytest"))
    assert found.read(tree, "shop.py").decode() == on_old_code


@pytest.mark.parametrize(("lines", "shown"), [(1, True), (20_000, False)])
def test_a_reviewer_sees_a_lock_file_that_fits(trees, lines, shown):
    [prompt] = review.prompts(review.Brief("Upgrade"), *trees({}, {"uv.lock": "a==2\n" * lines}))
    assert ("+a==2" in prompt, "not shown: uv.lock" in prompt) == (shown, not shown)


@pytest.mark.parametrize("hiding", ["*.sql -diff", "* binary", "*.sql diff=opaque", ""])
@pytest.mark.parametrize("text", ["drop table users;\n", "-- \0\ndrop table users;\n", "\0".join("drop table users;")])
def test_nothing_hides_text_from_a_reviewer(trees, tmp_path, hiding, text):
    (tmp_path / ".gitattributes").write_text(hiding)
    with (tmp_path / ".git/config").open("a") as config:
        config.write('[diff "opaque"]\nbinary = true\n' if hiding else "[core]\nbigFileThreshold = 1\n")
    picture = "".join(map(chr, range(128))) * 2_000
    [prompt] = review.prompts(review.Brief("Query"), *trees({}, {"a.png": picture, "q.sql": text}))
    assert "+drop table users;" in prompt
    assert "Binary files /dev/null and b/a.png differ" in prompt


def test_a_long_diff_only_names_a_deleted_file(trees):
    [prompt] = review.prompts(review.Brief("Tidy"), *trees({"old.py": "gone\n" * 20_000}, {"new.py": "here\n"}))
    assert ("deleted file mode" in prompt, "-gone" in prompt, "+here" in prompt) == (True, False, True)
