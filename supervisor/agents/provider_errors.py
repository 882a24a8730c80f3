"""What a provider's error means, and when to try again: for our own requests, and for those of a program."""

import json
import re
from collections.abc import Collection
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, tzinfo
from enum import Enum, auto
from typing import NamedTuple
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from supervisor.model.spend import NOTHING, Spend
from supervisor.model.text import one_line


class Cause(Enum):
    OVERFLOW = auto()
    """The request does not fit the context window."""
    TOO_LARGE = auto()
    """It would fit, but alone it passes a limit on a minute's tokens or a request's bytes. Waiting cannot help."""
    MAX_TOKENS = auto()
    BUSY = auto()
    """The same request may succeed later."""
    USAGE_LIMIT = auto()
    """A plan's allowance is used up until it is reset."""
    SPEND_CAP = auto()
    """The account's cap or plan allows no more, and only a person can change that."""
    CREDIT = auto()
    LOGIN = auto()
    REFUSAL = auto()
    """The prompt or the answer was blocked for what it says."""
    SETTINGS = auto()
    LOST_SESSION = auto()
    OWN_CAP = auto()
    """A cap that the goal's `args` or a program's settings put on one launch."""
    OTHER = auto()


OVERSIZED = (Cause.OVERFLOW, Cause.TOO_LARGE)


@dataclass(frozen=True, slots=True)
class Fault:
    cause: Cause
    message: str
    retry_after: float | None = None
    limit: int | None = None
    """The most tokens of input that would be taken, where the error says so."""
    size: int | None = None
    """The provider's count of the refused input."""
    reserved: int = 0
    """The part of the window that was asked for the reply, and so is not in `limit`."""


class ProviderError(Exception):
    def __init__(self, fault: Fault, spend: Spend = NOTHING) -> None:
        super().__init__(fault)
        self.fault = fault
        self.spend = spend
        """What the request cost all the same."""

    def __str__(self) -> str:
        return self.fault.message


class _Sign(NamedTuple):
    cause: Cause
    words: str
    statuses: Collection[int] = ()
    """Each is enough without the words."""
    unless: Collection[int] = ()
    """With one of these statuses, the words do not count."""


_LATER = (408, 409, 429, *range(501, 600))  # but not 500, which some servers give for any mistake
_ANY_STATUS = range(1, 600)
# Each server has its own words, but most say that the input is too long, or that it passes the window.
_INPUT = r"(?:prompt|input|messages|conversation)(?:[ _](?:length|tokens?|count|size|of|is|are|\(?\d[\d,]*\)?))*"
_WINDOW = "context.?(length|window|size|limit)|available context|max_model_len|model token limit"
_OVERFLOW = (
    f"{_INPUT}[ _](too[ _]long|exceed)|(exceed|longer than|greater than|overflow)[^.]{{0,30}}({_WINDOW})"
    f"|({_WINDOW}).?exceed|maximum (context|prompt) length|exceeds the maximum number of tokens|context.?overflow"
    "|too many total text bytes|reduce the length of the (messages|prompt)"
)
# The first row that matches decides. So telling words come before a status, and vague ones after it: a usage limit's
# message offers credits, and an empty account's has status 429.
_SIGNS = [
    _Sign(
        Cause.LOST_SESSION,
        "no conversation found|no rollout found|error resuming session|session not found",
        unless=_LATER,
    ),
    _Sign(
        Cause.OWN_CAP,
        "reached max(imum)? (budget|number of turns|session turns)|session turns exceeded|stop reason max_",
    ),
    _Sign(Cause.BUSY, r"another [\w ]{0,20}process is (refreshing|holding the refresh lock)"),
    _Sign(Cause.OVERFLOW, _OVERFLOW, unless=_LATER),
    _Sign(
        Cause.REFUSAL,
        r"stop reason refusal|violat\w+ .{0,20}usage polic|content.?(filter|policy|management policy)"
        "|response was blocked|invalid_prompt|moderation",
        unless=(*_LATER, 404, 500),
    ),
    _Sign(
        Cause.SPEND_CAP,
        r"spend(ing)?.(cap|limit)|specified (\w+ )?API usage limit|usage.not.included|billing_hard_limit"
        r"|budget.(has been )?exceeded|with your [\w ]{1,20} plan, upgrade|\blimit: 0\b",
    ),
    _Sign(
        Cause.USAGE_LIMIT,
        r"usage.limit|hit your [\w -]{0,20}limit|(hour|daily|weekly|session) limit|exhausted your|exceeded for metric",
        unless=(401, 402),
    ),
    _Sign(
        Cause.CREDIT,
        "credit balance|insufficient.(quota|credit|funds|balance)|out of credits"
        "|(credits?|balance).{0,12}(too low|exhausted|depleted)",
        statuses=(402,),
    ),
    _Sign(Cause.LOGIN, r"not logged in|/login\b|api.key.(invalid|not valid|expired)", (401,), unless=(*_LATER, 500)),
    _Sign(Cause.BUSY, '"resource_exhausted"'),  # Google's code for a rate limit, whose words speak of billing
    _Sign(Cause.CREDIT, "billing.(details|error)"),
    _Sign(
        Cause.BUSY,
        "rate.?limit|too many requests|throttlingexception|overloaded|server_error|tool_use_failed",
        statuses=(*_LATER, 500),
    ),
    _Sign(Cause.TOO_LARGE, "payload too large", (413,)),
    _Sign(Cause.MAX_TOKENS, "max_?(completion_|output_?)?tokens|maximum tokens you requested", unless=(0, 403)),
    _Sign(Cause.OVERFLOW, "context.?(window|length)", unless=_ANY_STATUS),
    _Sign(Cause.SETTINGS, "missing environment variable|(unknown|unexpected) (option|argument)|^positionals:"),
    _Sign(
        Cause.LOGIN,
        "unauthori[sz]ed|authenticat|an auth method|auth.?error|api.?key|(log|sign) ?in again|credentials"
        "|(access|refresh|oauth) token",
        statuses=(403,),
    ),
    _Sign(
        Cause.SETTINGS,
        "model.?not.?found|selected model|model.{0,80}(does not exist|not supported)"
        "|error loading config|trusted (directory|folder)",
        statuses=(404,),
    ),
    _Sign(
        Cause.BUSY,
        "quota|high demand|at capacity|exhausted|unavailable|internal (server )?error|timed? ?out"
        "|connection (error|refused|reset|failed)|(cannot|unable to) connect|fetch failed|stream disconnected"
        "|error sending request|ECONN|ENOTFOUND|EAI_AGAIN",
        unless=_ANY_STATUS,
    ),
]
_SIZES = [
    re.compile(pattern.replace("#", r"\d[\d,]{0,14}"))
    for pattern in (
        r"(?P<size>#) \+ (?P<reserved>#) > (?P<limit>#)",
        r"(?P<size>#) tokens > (?P<limit>#)",
        r"(?P<size>#) in (?:the|your) (?:messages|prompt)[^)]*?(?P<reserved>#) (?:in|for) the completion",
        r"(?P<reserved>#) (?:in the output|output tokens)",
        r"tokens'? is too large: (?P<reserved>#)",
        r"limit:? (?P<limit>#), requested:? (?P<size>#)",
        r'"n_ctx": (?P<limit>#)',
        r'"n_prompt_tokens": (?P<size>#)',
        r"(?:(?:context|prompt) length (?:is|of)|context size|tokens allowed|max_model_len(?: of)?) \(?(?P<limit>#)",
        r"(?:resulted in|request has|request contains|contains at least|token count \(|request \() ?(?P<size>#)",
    )
]


def cause_of(status: int, text: str) -> tuple[Cause, str]:
    """And the text from the line that tells it. `status` is 0 when none is known."""
    sizes = _sizes_in(text) if status == 429 else {}
    if sizes.get("size", 0) > sizes.get("limit", 0) > 0:
        return Cause.TOO_LARGE, text
    for sign in _SIGNS:
        if status not in sign.unless and (found := re.search(sign.words, text, re.IGNORECASE | re.MULTILINE)):
            return sign.cause, text[text.rfind("\n", 0, found.start()) + 1 :]
        if status in sign.statuses:
            return sign.cause, text
    return Cause.OTHER, text


def classify(status: int | None, body: object, retry_after: float | None = None, known: Cause | None = None) -> Fault:
    """The error of a request of our own. `body` is its JSON or its text, and `known` is Pydantic AI's verdict.

    `status` is None when no answer came, which is an outage unless its words say more.
    """
    text = (body if isinstance(body, str) else json.dumps(body, ensure_ascii=False, default=str))[:20_000]
    message = one_line(_message_in(body), 500)
    message = f"HTTP {status}: {message}" if status else message
    cause = known or cause_of(status or 200, text)[0]
    if cause in (Cause.BUSY, Cause.USAGE_LIMIT) or (cause is Cause.OTHER and status is None):
        now = datetime.now(UTC)
        if retry_after is None and (reset := read_reset(text, now)):
            retry_after = (reset - now).total_seconds()
        return Fault(Cause.BUSY, message, retry_after)
    if cause not in OVERSIZED:
        return Fault(cause, message)
    sizes = _sizes_in(text)
    reserved = sizes.get("reserved", 0)
    limit = sizes["limit"] - reserved if sizes.get("limit") else None
    if limit is not None and limit <= 0:
        return Fault(Cause.MAX_TOKENS, message)
    return Fault(cause, message, limit=limit, size=sizes.get("size"), reserved=reserved)


def _sizes_in(text: str) -> dict[str, int]:
    sizes: dict[str, int] = {}
    for pattern in _SIZES:
        if found := pattern.search(text.lower()):
            sizes = {name: int(digits.replace(",", "")) for name, digits in found.groupdict().items()} | sizes
    return sizes


def _message_in(body: object) -> str:
    if isinstance(body, list) and body:
        return _message_in(body[0])
    if isinstance(body, dict):
        for key in ("message", "Message", "error", "Error", "detail"):
            if body.get(key):
                return _message_in(body[key])
    return str(body) if body else "no explanation"


_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_SECONDS = {"d": 86400, "h": 3600, "m": 60, "s": 1, "ms": 0.001}
# A time of day is stated to the minute and clocks differ, so one that has just passed does not mean tomorrow.
_JUST_PASSED = timedelta(minutes=15)

_LEAD = r"\b(?:resets?|try\sagain|retry)"
_AMOUNT = r"(\d{1,7}(?:\.\d+)?) ?(ms|d|h|m|s)(?:ays?|ours?|rs?|in(?:ute)?s?|ec(?:ond)?s?)?(?![a-z])"
_SPAN = re.compile(rf'(?:{_LEAD} (?:in|after) |"retryDelay": ")((?:{_AMOUNT}(?:,? (?:and )?)?)+)', re.IGNORECASE)
_EPOCH = re.compile(r"limit reached\|(\d{10})\b")
_MOMENT = re.compile(
    rf"""{_LEAD}\ (?:at\ |on\ )?
    (?:(?P<month>{"|".join(_MONTHS)})[a-z]*\ (?P<day>\d\d?)(?:st|nd|rd|th)?,?\ (?:(?P<year>\d{{4}}),?\ )?(?:at\ )?)?
    (?P<hour>\d\d?)(?=:|\s?[ap]m\b)(?::(?P<minute>\d\d))?\s?(?P<half>[ap]m\b)?
    (?:\ ?\((?P<zone>[\w/+-]+)\))?""",
    re.IGNORECASE | re.VERBOSE,
)


def from_epoch(seconds: int) -> datetime | None:
    return datetime.fromtimestamp(seconds, UTC) if 0 < seconds < 10**10 else None


def read_reset(message: str, now: datetime, local_zone: str = "") -> datetime | None:
    """The moment that `message` names. Without a zone of its own it is in `local_zone`, or else this machine's."""
    try:
        if epoch := _EPOCH.search(message):
            return from_epoch(int(epoch[1]))
        if span := _SPAN.search(message):
            amounts = re.findall(_AMOUNT, span[1].lower())
            return now + timedelta(seconds=sum(float(amount) * _SECONDS[unit] for amount, unit in amounts))
        if moment := _MOMENT.search(message):
            zone = moment["zone"] or local_zone.lstrip(":")
            return _next_moment(moment, now, ZoneInfo(zone) if zone else None)
    except (ValueError, OverflowError, OSError, ZoneInfoNotFoundError):
        pass  # Such as 30 February, or a zone that this machine does not know.
    return None


def _next_moment(stated: re.Match[str], now: datetime, zone: tzinfo | None) -> datetime | None:
    hour = int(stated["hour"])
    if stated["half"]:
        hour = hour % 12 + (12 if stated["half"].lower() == "pm" else 0)
    today = now.astimezone(zone).replace(hour=hour, minute=int(stated["minute"] or 0), second=0, microsecond=0)
    if stated["month"]:
        month, day = _MONTHS.index(stated["month"].lower()) + 1, int(stated["day"])
        years = [int(stated["year"])] if stated["year"] else [today.year, today.year + 1]
        days = (today.replace(year=year, month=month, day=day) for year in years)
    else:
        days = (today + timedelta(days=ahead) for ahead in (-1, 0, 1))
    # The zone is attached afresh, because its offset may differ on that day.
    moments = (day.replace(tzinfo=zone).astimezone(UTC) for day in days)
    return next((moment for moment in moments if moment > now - _JUST_PASSED), None)
