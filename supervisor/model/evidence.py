"""Why a piece of work counts as done: a grade, and the tests behind it."""

from collections.abc import Iterable, Sequence
from enum import StrEnum

from typing_extensions import TypedDict  # pydantic needs this one before Python 3.12

MOST_NAMES = 1000


class Grade(StrEnum):
    """In the order in which they need a person's eyes."""

    UNPROVED = "unproved"
    ACCEPTED = "accepted"
    REVIEWED = "reviewed"
    TESTED = "tested"
    PROVED = "proved"


VERIFIED = frozenset({Grade.REVIEWED, Grade.TESTED, Grade.PROVED})


class Evidence(TypedDict):
    grade: str
    proving_tests: list[str]
    broken_tests: list[str]
    removed_tests: list[str]


class ChangedFiles(TypedDict, total=False):
    source: list[str]
    new_tests: list[str]
    edited_tests: list[str]


def evidence(
    grade: str, proving: Iterable[str] = (), broken: Iterable[str] = (), removed: Iterable[str] = ()
) -> Evidence:
    proving, broken, removed = (sorted(set(names))[:MOST_NAMES] for names in (proving, broken, removed))
    return Evidence(grade=str(grade), proving_tests=proving, broken_tests=broken, removed_tests=removed)


def weakest(parts: Sequence[Evidence]) -> Evidence | None:
    """That of a plan, whose work is as good as its least proved task."""
    if not parts:
        return None
    return evidence(
        min((Grade(part["grade"]) for part in parts), key=list(Grade).index),
        (test for part in parts for test in part["proving_tests"]),
        (test for part in parts for test in part["broken_tests"]),
        (test for part in parts for test in part["removed_tests"]),
    )
