import pytest

from supervisor.agents.protocol import Ending, Reply
from supervisor.agents.sign_off import last_words, question_in, says_done


def said(text):
    return Reply(Ending.FINISHED, text)


@pytest.mark.parametrize(
    "text",
    [
        "Ticked all.\nDONE\nSIGNAL: COMPLETE",
        "Ticked all.\n\n**DONE**\n\nLet me know if you need more.",
        "```\nmake\n```\nTicked all.\nDONE\nBLOCKED: none",
        "Ticked all.\nDONE\n<promise>COMPLETE</promise>",
        "Ticked all.\n`<promise>COMPLETE</promise>`",
    ],
)
def test_done_is_read_whatever_follows(text):
    reply, marker = said(text), "<promise>COMPLETE</promise>"
    assert says_done(reply, marker)
    assert (question_in(reply, marker), last_words(reply, marker)) == (None, "Ticked all.")


@pytest.mark.parametrize("signal", ["DONE", "BLOCKED: why?", "FINISHED"])
@pytest.mark.parametrize(
    "template",
    [
        "It printed\n```\n{}\n```",
        "It printed\n~~~text\nbuilding\n{}\n~~~\nMore is left.",
        "> {}\nMore is left.",
        "The log says\n    {}\nMore is left.",
        "In the end I am to say:\n{}\nMore is left.",
        'I will not say "{}" yet.',
        "{}" + "\ncompiling" * 40,
    ],
)
def test_a_quoted_signal_is_none(template, signal):
    reply = said(template.format(signal))
    assert (says_done(reply, "FINISHED"), question_in(reply, "FINISHED")) == (False, None)


def test_the_whole_question_is_read():
    reply = said("DONE\nBLOCKED: Which store?\n1. Postgres\n2. SQLite")
    assert (says_done(reply), question_in(reply)) == (False, "Which store?\n1. Postgres\n2. SQLite")


def test_small_talk_is_not_what_the_agent_did():
    assert last_words(said("Rounded the tax.\n---\nLet me know if that helps!")) == "Rounded the tax."
