"""What a program's error means: who can mend it, and when."""

import re
from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import Enum, auto

from supervisor.agents.presets.events import Failure
from supervisor.agents.presets.program import Program
from supervisor.agents.presets.resets import read_reset
from supervisor.agents.protocol import Ending, Reply
from supervisor.model.text import clip, one_line, plain

# No plan has a longer period, so a later reset is a misreading.
_LONGEST_WAIT = timedelta(days=32)
RELOAD = "If you edit the goal file, resume with --reload."


class Cause(Enum):
    LOST_SESSION = auto()
    OVERFLOW = auto()
    OWN_CAP = auto()
    """A cap that the goal's `args` or the program's settings put on one launch."""
    REFUSAL = auto()
    SPEND_CAP = auto()
    """The account's cap or plan allows no more, and only a person can change that."""
    USAGE_LIMIT = auto()
    CREDIT = auto()
    LOGIN = auto()
    SETTINGS = auto()
    BUSY = auto()
    OTHER = auto()


# The first row that matches, by status or by words, decides; so telling words come before a status, and vague ones
# after it. A usage limit's message offers credits, and an empty account's has status 429.
_SIGNS: list[tuple[Cause, tuple[int, ...], str]] = [
    (Cause.LOST_SESSION, (), r"no conversation found|no rollout found|error resuming session|session not found"),
    (
        Cause.OVERFLOW,
        (413,),
        r"prompt is too long|context.?(window|length|overflow)|exceeds the maximum number of tokens"
        r"|reduce the length of the messages",
    ),
    (
        Cause.OWN_CAP,
        (),
        r"reached max(imum)? (budget|number of turns|session turns)|session turns exceeded|stop reason max_",
    ),
    (
        Cause.REFUSAL,
        (),
        r"stop reason refusal|violat\w+ .{0,20}usage polic|content.?(filter|management policy)|response was blocked",
    ),
    (Cause.LOGIN, (401,), r"not logged in|/login\b"),
    (
        Cause.SPEND_CAP,
        (),
        r"spend(ing)?.(cap|limit)|specified (\w+ )?API usage limit|usage.not.included"
        r"|with your [\w ]{1,20} plan, upgrade|\blimit: 0\b",
    ),
    (
        Cause.USAGE_LIMIT,
        (),
        r"usage.limit|hit your [\w -]{0,20}limit|(hour|daily|weekly|session) limit|exhausted your|exceeded for metric",
    ),
    (
        Cause.CREDIT,
        (402,),
        r"credit balance|insufficient.(quota|credit|funds|balance)|out of credits|billing.(details|error)",
    ),
    (Cause.BUSY, (408, 429, *range(500, 600)), r"rate.?limit|too many requests"),
    (Cause.SETTINGS, (), r"missing environment variable|(unknown|unexpected) (option|argument)|^positionals:"),
    (
        Cause.LOGIN,
        (403,),
        r"unauthori[sz]ed|authenticat|an auth method|auth.?error|api.?key|(log|sign) ?in again|credentials"
        r"|(access|refresh|oauth) token",
    ),
    (
        Cause.SETTINGS,
        (404,),
        r"model.?not.?found|selected model|model.{0,80}(does not exist|not supported)"
        r"|error loading config|trusted (directory|folder)",
    ),
    (
        Cause.BUSY,
        (),
        r"quota|overloaded|high demand|at capacity|exhausted|unavailable|internal (server )?error|timed? ?out"
        r"|connection (error|refused|reset|failed)|(cannot|unable to) connect|fetch failed|stream disconnected"
        r"|error sending request|ECONN|ENOTFOUND|EAI_AGAIN",
    ),
]
_STATUS = re.compile(r'\b(?:status(?: code)?|API Error|code")[: ]+([45]\d\d)\b', re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class Diagnosis:
    cause: Cause
    message: str
    retry_at: datetime | None = None
    retrying: bool = False
    final: bool = False

    def reply(self, program: Program) -> Reply:
        title, said = program.title, self.message
        match self.cause:
            case Cause.USAGE_LIMIT:
                return Reply(Ending.BUSY, reason=f"{title} has reached a usage limit: {said}", retry_at=self.retry_at)
            case Cause.BUSY:
                return Reply(Ending.BUSY, reason=f"{title}'s provider is not available: {said}", retry_at=self.retry_at)
            case Cause.LOGIN:
                reason = f"{title}'s login is missing, expired or refused ({said}). To log in, {program.login}."
            case Cause.CREDIT:
                reason = f"{title}'s account has no credit ({said}). Add credit with its provider."
            case Cause.REFUSAL:
                reason = f"{title}'s model refused to go on ({said}). Reword the goal, or use another model. {RELOAD}"
            case Cause.SPEND_CAP:
                reason = f"{title}'s account may spend no more ({said}). Raise its cap or its plan with its provider."
            case Cause.SETTINGS:
                reason = cannot_work(program, said)
            case Cause.OWN_CAP:
                return Reply(Ending.TIMED_OUT, reason=f"{title} stopped at its own cap: {said}")
            case _:
                return Reply(Ending.CRASHED, reason=f"{title} failed: {said}")
        return Reply(Ending.ENVIRONMENT, reason=reason)


def diagnose(failure: Failure, now: datetime, local_zone: str = "") -> Diagnosis:
    message = plain(clip(failure.message, 8000))
    stated = _STATUS.search(message)
    status = failure.status or (int(stated[1]) if stated else 0)
    cause, decisive = Cause.OTHER, message
    for candidate, statuses, words in _SIGNS:
        line = re.search(rf"^.*?(?:{words}).*", message, re.IGNORECASE | re.MULTILINE)
        if line or status in statuses:
            cause, decisive = candidate, message[line.start() :] if line else message
            break
    reset = failure.retry_at or read_reset(message, now, local_zone)
    if reset and cause in (Cause.CREDIT, Cause.OTHER):
        cause = Cause.USAGE_LIMIT  # What ends by itself needs no person.
    if failure.retrying and cause is Cause.OTHER:
        cause = Cause.BUSY  # The program itself expects it to pass.
    retry_at = reset if reset and now < reset < now + _LONGEST_WAIT else None
    said = one_line(decisive, 400) or (f"HTTP {status}" if status else "it gave no reason")
    return Diagnosis(cause, said, retry_at, failure.retrying, failure.final)


def cannot_work(program: Program, said: str) -> str:
    return f"{program.title} cannot work as it is set up ({said}). {program.remedy} {RELOAD}"


def no_tools(program: Program, said: str) -> str:
    return (
        f"{program.title} was refused every tool that it called, or none of them can run here "
        f"({one_line(said, 400)}). Check {program.permissions}. {RELOAD}"
    )


def no_price(title: str, model: str) -> str:
    which = f"the model {one_line(model)}" if model else "its model"
    return (
        f"{title} reports no cost and no price is known for {which}, so its cost cannot be counted or held to a "
        "budget. Give the agent `prices: {input: ..., output: ...}` in dollars a million tokens, or use `token_budget`."
    )
