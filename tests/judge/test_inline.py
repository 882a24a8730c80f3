"""A source file that holds its own tests gets back those, and keeps its code."""

import pytest

from supervisor.judge.inline import is_only_tests, stand_ins

CODE = "fn total() -> u8 { 1 }\n"
TEST = (
    "    #[test]\n    fn taxed() {\n        let _ = (r#\"\n}\n\"#, '}'); // }\n        assert_eq!(total(), 2);\n    }\n"
)
MODULE = f"#[cfg(test)]\nmod tests {{\n{TEST}}}\n"
NESTED = f"pub mod m {{\n{CODE}{MODULE}}}\n"
RUST_DOCS = "/// ```\n/// assert_eq!(total(), 2);\n/// ```\n#[inline]\npub " + CODE
DOCTEST = (
    'class Café:\n    def total():\n        """In €.\n\n        >>> total()\n        2\n        """\n        return 1\n'
)
FUNCTION = "def total():\n    return 1\n\n@mark\ndef test_total():\n    assert total() == 2\n"


def mixed(before, after):
    old, new = ({name: text.encode() for name, text in files.items()} for files in (before, after))
    return {path: text.decode().split() for path, text in stand_ins(old, new).items()}


@pytest.mark.parametrize(
    ("name", "source"),
    [
        ("a.rs", CODE + MODULE),
        ("a.rs", f"{CODE}#[test]\nfn t() {{ 2 }}"),
        ("a.rs", NESTED),
        ("a.rs", NESTED + NESTED.replace("mod m", "mod n").replace("total", "sum")),
        ("a.rs", CODE + MODULE.replace("\nmod", "\n#[allow(unused)] // why\nmod")),
        ("a.rs", CODE + "#[cfg(all(not(windows), test))]\nmod unit { const WANT: u8 = 2; }"),
        ("a.rs", CODE + "mod tests { const WANT: u8 = 2; }"),
        ("a.rs", f"mod m {{\n{CODE}proptest! {{\n{TEST}}}\n}}"),
        ("a.rs", f"#[cfg(not(test))] mod a {{ {CODE} }} #[cfg(any(unix, test))] mod b {{ {CODE} }} {TEST}"),
        ("a.rs", RUST_DOCS),
        ("a.rs", RUST_DOCS.replace("///", "//!")),
        ("a.rs", f"impl A {{\n{RUST_DOCS}}}\nimpl B {{\n{RUST_DOCS}}}"),
        ("a.rs", RUST_DOCS.replace(f"pub {CODE}", "macro_rules! total { () => { 1 } }")),
        ("a.py", DOCTEST),
        ("a.py", FUNCTION),
    ],
)
def test_the_tests_come_back_and_the_code_stays(name, source):
    edited = source.replace("1", "7")
    assert mixed({name: source}, {name: edited.replace("2", "7")}) == {name: edited.split()}


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ({"a.rs": CODE + MODULE}, {"a.rs": f"{CODE}// more\n{MODULE}"}),
        ({"a.rs": CODE + MODULE}, {"a.rs": "mod b;", "b.rs": CODE + MODULE}),
        ({"a.rs": NESTED}, {"a.rs": "mod m;", "m.rs": CODE + MODULE}),
        ({"a.rs": NESTED}, {"a.rs": NESTED.replace("mod m", "mod n")}),
        ({"a.rs": CODE + MODULE}, {"a.rs": NESTED}),
        ({"a.py": DOCTEST}, {"a.py": DOCTEST.replace("In €", "In euros")}),
        ({"a.py": "def test_connection():\n    return 1\n"}, {"a.py": "def test_connection():\n    return 2\n"}),
        ({"a.py": DOCTEST}, {"a.py": "def broken("}),
    ],
)
def test_tests_that_are_intact_need_no_stand_in(before, after):
    assert mixed(before, after) == {}


def test_rust_tests_that_were_weakened_as_they_moved_follow_their_code():
    after = {"a.rs": "mod b;", "b.rs": CODE + MODULE.replace("2", "1")}
    assert mixed({"a.rs": CODE + MODULE}, after) == {"b.rs": (CODE + MODULE).split()}


def test_added_rust_tests_are_taken_out_and_the_old_stay_in_their_module():
    other = "mod n { #[cfg(test)] mod tests { #[test] fn taxed() {} }\n/// Why\n#[test] fn b() {} }\n"
    after = other + NESTED.replace(TEST, f"{TEST}#[test] fn more() {{}}")
    assert mixed({"a.rs": NESTED}, {"a.rs": after}) == {"a.rs": f"mod n {{ }} {NESTED}".split()}


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (f"use super::*;\n{CODE}{TEST}", True),
        (f"#![cfg(test)]\npub {CODE}", True),
        (f"use super::*;\npub {CODE}{TEST}", False),
        (f"use super::*;\n{MODULE}", False),
        (CODE + TEST, False),
    ],
)
def test_a_rust_file_that_offers_only_tests_is_put_back_whole(source, expected):
    assert is_only_tests("src/unit.rs", source.encode()) is expected


def test_a_new_test_module_goes_with_its_file():
    after = {"a.rs": f"{CODE}#[cfg(test)]\nmod tests;", "tests.rs": TEST}
    assert mixed({"a.rs": CODE + MODULE}, after) == {"a.rs": (CODE + MODULE).split()}
