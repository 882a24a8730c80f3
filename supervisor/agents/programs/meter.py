"""The spend of one launch: exact where the program tells it, and a guess until then."""

import re
from collections.abc import Mapping
from dataclasses import asdict, astuple, dataclass, field
from math import ceil
from typing import Any

from supervisor.agents.prices import cost_of
from supervisor.agents.programs.events import FinalUsage, PartialUsage, Spending, Total, Unreported, Usage
from supervisor.goal.agents import Prices
from supervisor.model.spend import Spend

_CHARACTERS_A_TOKEN = 4
# Some models charge more for a long request. A sum of many is priced in pieces that stay below that.
_PIECE = 100_000


@dataclass(frozen=True, slots=True)
class _Priced:
    usage: Usage = field(default_factory=Usage)
    cost: float = 0.0

    def __add__(self, other: "_Priced") -> "_Priced":
        return _Priced(self.usage + other.usage, self.cost + other.cost)

    def __sub__(self, other: "_Priced") -> "_Priced":
        return _Priced(self.usage - other.usage, self.cost - other.cost)


_NONE = _Priced()


class Meter:
    def __init__(self, model: str, prices: Prices | None, *, briefing: str, saved: Mapping[str, Any]) -> None:
        """`saved` is what `to_save` gave in this session's last launch."""
        self.model = model
        """For the figures that name none."""
        self.unpriced: str | None = None
        """A model that has been used and has no known price; "" if even its name is unknown."""
        self.is_complete = True
        """False once something has spent that the program does not report."""
        self._prices = prices
        self._earlier = Usage(**saved.get("usage", {}))
        self._closed = _NONE
        """All up to the program's last total."""
        self._exact: dict[str, _Priced] = {}
        """Since then, by model."""
        self._requests: dict[str, _Priced] = {}
        self._guess = _NONE
        self._told = False
        self._context = len(briefing) // _CHARACTERS_A_TOKEN
        self._sent = 0

    @property
    def exact(self) -> Spend:
        spent = sum(self._exact.values(), self._closed)
        return Spend(spent.usage.tokens, spent.cost)

    @property
    def provisional(self) -> Spend:
        return Spend(self._guess.usage.tokens, self._guess.cost, estimated=self._guess.usage.tokens > 0)

    def to_save(self) -> dict[str, Any]:
        """What the run will have been charged for the session, should it end now."""
        return {"usage": asdict(self._earlier + sum(self._exact.values(), self._closed + self._guess).usage)}

    def count(self, event: Spending) -> None:
        if isinstance(event, Unreported):
            self.is_complete = False
        if not isinstance(event, FinalUsage | PartialUsage | Total):
            return
        if not sum(used.usage.tokens for used in (event.models if isinstance(event, Total) else [event])):
            return
        if not self._told:
            self._told, self._guess = True, _NONE
        match event:
            case FinalUsage():
                self._exact[event.model] = self._exact.get(event.model, _NONE) + self._price(event)
            case PartialUsage():
                request = self._estimate(event.usage, event.model)
                self._guess += request - self._requests.get(event.id, _NONE)
                self._requests[event.id] = request
            case Total():
                self.unpriced = None
                models = [self._own_share(used) if event.of_session else used for used in event.models]
                self._closed = sum(map(self._reconcile, models), self._closed)
                self._exact, self._requests, self._guess = {}, {}, _NONE

    def estimate_from_text(self, size: int, *, from_model: bool, new_step: bool) -> None:
        """Guess from `size` more characters of transcript, while the program has told nothing.

        Each step sends all that came before. The program's own prompt is unknown, so the guess is a low one.
        """
        if self._told:
            return
        tokens = size // _CHARACTERS_A_TOKEN
        usage = Usage(output=tokens if from_model else 0)
        if new_step:
            usage += Usage(self._context, cached=self._sent)
            self._sent = self._context
        self._context += tokens
        self._guess += self._estimate(usage, "")

    def _own_share(self, used: FinalUsage) -> FinalUsage:
        share = used.usage - self._earlier - self._closed.usage
        if share.tokens < 0:
            self._earlier = Usage() - self._closed.usage  # Its count has started again.
            return used
        return FinalUsage(share, used.model)

    def _reconcile(self, used: FinalUsage) -> _Priced:
        """The price of one model's total. Requests that were priced one by one keep that price."""
        counted = self._exact.get(used.model, _NONE)
        if used.cost_usd is not None or counted.usage.tokens > used.usage.tokens:
            counted = _NONE
        rest = used.usage - counted.usage
        return counted + self._price(
            FinalUsage(rest, used.model, used.cost_usd), pieces=max(1, ceil(rest.input / _PIECE))
        )

    def _price(self, used: FinalUsage, pieces: int = 1) -> _Priced:
        model, cost = used.model or self.model, used.cost_usd
        if cost is None or self._prices:
            cost = self._cost(used.usage, model, pieces)
        if cost is None:
            self.unpriced = model
        return _Priced(used.usage, cost or 0.0)

    def _estimate(self, usage: Usage, model: str) -> _Priced:
        costs = (self._cost(usage, name) for name in _this_and_older(model or self.model))
        return _Priced(usage, next((cost for cost in costs if cost is not None), 0.0))

    def _cost(self, usage: Usage, model: str, pieces: int = 1) -> float | None:
        sent, cached, written, output = (max(0, tokens) // pieces for tokens in astuple(usage))
        cost = cost_of(model, input=sent, cached=cached, cache_write=written, output=output, prices=self._prices)
        return None if cost is None else cost * pieces


def _this_and_older(model: str) -> list[str]:
    """`opus-5-1`, `opus-5-0`, `opus-4-9` and so on: a default model may be newer than the price list."""
    if not (version := re.search(r"(?<=-)(\d)([.-])(\d)(?!\d)", model)):
        return [model]
    head, tail, newest = model[: version.start()], model[version.end() :], int(version[1] + version[3])
    return [
        f"{head}{number // 10}{version[2]}{number % 10}{tail}" for number in range(newest, max(-1, newest - 20), -1)
    ]
