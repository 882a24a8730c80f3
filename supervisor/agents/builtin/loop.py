"""The step loop. It has no cap on steps: the guard, the budgets and the timeouts bound it."""

from supervisor.agents.builtin.asking import IF_REFUSED, Asking
from supervisor.agents.builtin.calls import Calls
from supervisor.agents.builtin.history import History
from supervisor.agents.builtin.watch import Stop
from supervisor.agents.protocol import Ending, Reply
from supervisor.conversation.messages import Message, Text

_MOST_IN_A_ROW = 3
_GO_ON = "Your reply was cut off at its token limit. Go on, more briefly."
_IF_MALFORMED = "Resume to try again, or resume with another agent."


def take_steps(history: History, asking: Asking, calls: Calls, start: int) -> Reply:
    """Work on what follows message `start`. Each reply is stored before its tools run, and each result after."""
    try:
        calls.take_up(start)
        unusable = 0
        while True:
            history.take_guidance()
            if last := _last_words(history):
                if not (last.cut_off or last.failure):
                    return Reply(Ending.FINISHED, last.text)
                history.append(_notice_of(last))
            answer = asking.next_reply()
            reply = history.append(answer.message, answer.spend)
            calls.answer(reply, answer.message.calls)
            unusable = unusable + 1 if reply.cut_off or reply.failure else 0
            if answer.refused or unusable >= _MOST_IN_A_ROW:
                return _give_up(history, reply, refused=answer.refused)
    except Stop as stop:
        return stop.reply


def _notice_of(reply: Message) -> Message:
    text = f"Your last reply was not used: {reply.failure}" if reply.failure else _GO_ON
    return Message("user", (Text(text),), kind="notice")


def _give_up(history: History, reply: Message, *, refused: bool) -> Reply:
    if not reply.failure:
        reason = f"{_MOST_IN_A_ROW} replies in a row were cut off at their token limit. Raise `max_tokens`."
        return Reply(Ending.CRASHED, reason=reason)
    if not reply.calls:  # or their results say it
        history.append(_notice_of(reply))
    remedy = IF_REFUSED if refused else f"That makes {_MOST_IN_A_ROW} in a row. {_IF_MALFORMED}"
    return Reply(Ending.ENVIRONMENT, reply.text, reason=f"{history.view.setting.model}: {reply.failure} {remedy}")


def _last_words(history: History) -> Message | None:
    """The newest message, if it is a reply that asks for nothing."""
    pending = history.view.pending
    return pending[-1] if pending and pending[-1].role == "assistant" else None
