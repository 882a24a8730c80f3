"""What we write on a forge, and whose words an agent may read."""

from datetime import UTC, datetime

import pytest

from supervisor.forge.interface import vouched
from supervisor.forge.model import Act, Issue
from supervisor.forge.text import inert, key_of, marked_comment, with_our_part, without_quotations

END = "<!-- supervisor:end -->"


def part(key, text):
    return f"<!-- supervisor:begin {key} -->\n\n{text}\n\n{END}"


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("", part("a", "New")),
        (f"Closes #1\n{part('a', 'Old')}\nA note", f"Closes #1\n{part('a', 'New')}\nA note"),
        (f"Top\r\n{part('a', 'Old').replace(chr(10), chr(13) + chr(10))}\r\n", f"Top\r\n{part('a', 'New')}\r\n"),
        ("Written before there were marks", f"Written before there were marks\n\n{part('a', 'New')}"),
        (part("b", "An earlier run"), f"{part('b', 'An earlier run')}\n\n{part('a', 'New')}"),
        (f"{part('a', 'Old')[: -len(END)]}A note", f"{part('a', 'Old')[: -len(END)]}A note\n\n{part('a', 'New')}"),
        (f"A note\n{END}", f"A note\n{END}\n\n{part('a', 'New')}"),
    ],
)
def test_only_our_part_changes(before, after):
    assert with_our_part(before, "a", "New") == after
    assert with_our_part(after, "a", "New") == after


def test_our_own_text_cannot_end_our_part():
    whole = with_our_part("", "a", f"```\n{END}\n```\nLeft behind")
    assert with_our_part(whole, "a", "New") == part("a", "New")


def test_a_long_branch_keeps_its_first_and_latest_parts_within_githubs_limit():
    whole = "A note"
    for key in "abcde":
        whole = with_our_part(whole, key, f"Part {key} " + "x" * 100_000)
    assert len(whole) < 65_536
    assert [word for word in ("A note", "Part a", "Part c", "Part e") if word in whole] == [
        "A note",
        "Part a",
        "Part e",
    ]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("@all, _@team/x_ and &#64;y", "@|all, _@|team/x_ and &#64;|y"),
        ("me@example.com in /usr", "me@example.com in /usr"),
        ("Now\r/merge", "Now\n|/merge"),
        ("```\n@kept\n/kept\n```\n@not", "```\n@kept\n/kept\n```\n@|not"),
        ("~~~\n```\n~~~\n@out\n```", "~~~\n```\n~~~\n@|out\n```"),
    ],
)
def test_our_text_calls_on_nobody(text, expected):
    assert inert(text).replace("\N{ZERO WIDTH SPACE}", "|") == expected


@pytest.mark.parametrize(
    ("text", "kept"),
    [
        ("> Theirs\r\n> > Theirs\r\nMine", ["Mine"]),
        ("- Mine\n  > Theirs\n\n> Ours", ["Mine", "Ours"]),
        ("```\n>>> Mine\n```", ["Mine"]),
    ],
)
def test_a_quotation_stays_only_if_its_words_may_be_read(text, kept):
    assert [word for word in ("Theirs", "Mine", "Ours") if word in without_quotations(text, "Ours")] == kept


def test_a_key_is_read_only_from_the_start_of_a_comment():
    ours = marked_comment("run-1/2", "Done")
    assert (key_of(ours), key_of(f"> {ours}"), key_of(f"As you said:\n{ours}")) == ("run-1/2", None, None)


@pytest.mark.parametrize(
    ("author", "label", "edits", "ordered", "is_read"),
    [
        ("writer", None, [], False, True),
        ("writer", None, [("stranger", 1)], False, False),
        ("writer", ("stranger", 5), [], False, True),
        ("stranger", None, [("writer", 1)], False, False),
        ("stranger", ("stranger", 5), [], False, False),
        ("stranger", ("writer", 5), [("stranger", 4), ("writer", 6)], True, True),
        ("stranger", ("writer", 5), [("stranger", 5)], True, False),
        ("stranger", ("writer", 5), [("stranger", 6), ("writer", 7)], True, False),
    ],
)
def test_whose_issue_an_agent_may_read(author, label, edits, ordered, is_read):
    def act(by, second):
        return Act(by, datetime.fromtimestamp(second, UTC))

    issue = Issue(number=1, url="", is_open=True, author=author, title="T", text="X", labelled=label and act(*label))
    issue = vouched(issue, [act(*edit) for edit in edits], "writer".__eq__)
    assert (issue.ordered, issue.title + issue.text, issue.withheld is None) == (ordered, "TX" * is_read, is_read)
