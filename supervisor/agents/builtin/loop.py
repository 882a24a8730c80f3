"""The step loop. It has no cap on steps: the guard, the budgets and the timeouts bound it."""

from supervisor.agents.builtin.asking import Asking
from supervisor.agents.builtin.calls import Calls
from supervisor.agents.builtin.history import History
from supervisor.agents.builtin.watch import Stop
from supervisor.agents.protocol import Ending, Reply
from supervisor.conversation.messages import Message, Text

_MOST_CUT_OFF = 3
_GO_ON = Message("user", (Text("Your reply was cut off at its token limit. Go on, more briefly."),), kind="notice")


def take_steps(history: History, asking: Asking, calls: Calls, start: int) -> Reply:
    """Work on what follows message `start`. Each reply is stored before its tools run, and each result after."""
    try:
        calls.take_up(start)
        cut_off = 0
        while True:
            history.take_guidance()
            last = _last_words(history)
            if last and not last.cut_off:
                return Reply(Ending.FINISHED, last.text)
            if cut_off >= _MOST_CUT_OFF:
                reason = f"{cut_off} replies in a row were cut off at their token limit. Raise `max_tokens`."
                return Reply(Ending.CRASHED, reason=reason)
            if last:
                history.append(_GO_ON)
            answer = asking.next_reply()
            reply = history.append(answer.message, answer.spend)
            calls.answer(reply, answer.message.calls)
            cut_off = cut_off + 1 if reply.cut_off else 0
    except Stop as stop:
        return stop.reply


def _last_words(history: History) -> Message | None:
    """The newest message, if it is a reply that asks for nothing."""
    pending = history.view.pending
    return pending[-1] if pending and pending[-1].role == "assistant" else None
