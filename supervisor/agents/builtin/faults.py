"""What a provider's error means for the run: by its kind, status and code first, and by wording last."""

import json
import re
from dataclasses import dataclass
from enum import StrEnum

from supervisor.model.spend import NOTHING, Spend
from supervisor.model.text import one_line


class Cause(StrEnum):
    OVERFLOW = "overflow"
    """The request does not fit the context window."""
    TOO_LARGE = "too-large"
    """It would fit, but alone it passes a limit on a minute's tokens or a request's bytes. Waiting cannot help."""
    BUSY = "busy"
    """The same request may succeed later."""
    LOGIN = "login"
    CREDIT = "credit"
    MAX_TOKENS = "max-tokens"
    POLICY = "policy"
    """The prompt was blocked for what it says."""
    SETUP = "setup"
    """The request could not even be sent."""
    REFUSED = "refused"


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


_NO_CREDIT = re.compile(
    "insufficient.(quota|balance|credit|funds)|(credits?|balance).{0,12}(too low|exhausted|depleted)|billing_hard_limit"
    "|spend(ing)?.(limit|cap)|specified api usage limits|budget.(has been )?exceeded"
)
_POLICY = re.compile(r"content.(filter|policy)|invalid_prompt|moderation")
_BAD_KEY = re.compile(r"api_key_invalid|api key not valid|api key expired")
_TRANSIENT = re.compile(r"throttlingexception|overloaded|rate_limit_e|server_error|tool_use_failed")
# Each server has its own words, but most say that the input is too long, or that it passes the window.
_INPUT = r"(?:prompt|input|messages|conversation)(?:[ _](?:length|tokens?|count|size|of|is|are|\(?\d[\d,]*\)?))*"
_WINDOW = "context.?(length|window|size|limit)|available context|max_model_len|model token limit"
_OVERFLOW = re.compile(
    f"{_INPUT}[ _](too[ _]long|exceed)|(exceed|longer than|greater than|overflow)[^.]{{0,30}}({_WINDOW})"
    f"|({_WINDOW}).?exceed|maximum (context|prompt) length|exceeds the maximum number of tokens"
    "|too many total text bytes|reduce the length of the (messages|prompt)"
)
_ABOUT_MAX_TOKENS = re.compile(r"max_?(completion_|output_?)?tokens|maximum tokens you requested")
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
_DELAY = re.compile(r'(?:try again in|retry in|"retrydelay": ") ?((?:[\d.]+ ?(?:ms|s|m|h))+)')
_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}


def classify(status: int | None, body: object, retry_after: float | None = None, known: Cause | None = None) -> Fault:
    """`status` is None when none came. `body` is the error's JSON, or its text. `known` is Pydantic AI's verdict."""
    text = (body if isinstance(body, str) else json.dumps(body, ensure_ascii=False, default=str))[:20_000].lower()
    message = one_line(_message_in(body), 500)
    message = f"HTTP {status}: {message}" if status else message
    sizes = _sizes_in(text)
    cause = known or _cause(status, text, sizes)
    if cause is Cause.BUSY:
        return Fault(cause, message, _delay_in(text) if retry_after is None else retry_after)
    if cause not in (Cause.OVERFLOW, Cause.TOO_LARGE):
        return Fault(cause, message)
    reserved = sizes.get("reserved", 0)
    limit = sizes["limit"] - reserved if sizes.get("limit") else None
    if limit is not None and limit <= 0:
        return Fault(Cause.MAX_TOKENS, message)
    return Fault(cause, message, limit=limit, size=sizes.get("size"), reserved=reserved)


def _cause(status: int | None, text: str, sizes: dict[str, int]) -> Cause:
    if status == 402 or _NO_CREDIT.search(text):
        return Cause.CREDIT
    if status in (None, 200, 400, 403, 422) and _POLICY.search(text):
        return Cause.POLICY
    if status in (401, 403) or _BAD_KEY.search(text):
        return Cause.LOGIN
    if status == 429 and sizes.get("size", 0) > sizes.get("limit", 0) > 0:
        return Cause.TOO_LARGE
    if status is None:
        return Cause.OVERFLOW if _OVERFLOW.search(text) else Cause.BUSY
    if status in (408, 409, 429) or status >= 500 or _TRANSIENT.search(text):
        return Cause.BUSY
    if _OVERFLOW.search(text):
        return Cause.OVERFLOW
    if status == 413:
        return Cause.TOO_LARGE
    return Cause.MAX_TOKENS if _ABOUT_MAX_TOKENS.search(text) else Cause.REFUSED


def _sizes_in(text: str) -> dict[str, int]:
    sizes: dict[str, int] = {}
    for pattern in _SIZES:
        if found := pattern.search(text):
            sizes = {name: int(digits.replace(",", "")) for name, digits in found.groupdict().items()} | sizes
    return sizes


def _delay_in(text: str) -> float | None:
    if not (found := _DELAY.search(text)):
        return None
    return sum(float(number) * _UNITS[unit] for number, unit in re.findall(r"(\d+(?:\.\d+)?) ?(ms|s|m|h)", found[1]))


def _message_in(body: object) -> str:
    if isinstance(body, list) and body:
        return _message_in(body[0])
    if isinstance(body, dict):
        for key in ("message", "Message", "error", "Error", "detail"):
            if body.get(key):
                return _message_in(body[key])
    return str(body) if body else "no explanation"
