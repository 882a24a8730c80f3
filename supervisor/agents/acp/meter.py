"""The spend of one ACP turn, of which the protocol promises nothing."""

from collections.abc import Mapping
from typing import Any

from supervisor.agents.presets.events import ContextSize, FinalUsage, SessionCost, Spending, Usage
from supervisor.agents.presets.meter import Meter
from supervisor.goal.agents import Prices
from supervisor.model.spend import Spend

# A sum of several requests is well above the size of the last. A figure below this is that request alone.
_SUM_OF_REQUESTS = 1.2


class AcpMeter(Meter):
    """Takes the agent's figure where that is surely the whole turn's, and otherwise the larger of it and a guess."""

    def __init__(self, model: str, prices: Prices | None, *, briefing: str, saved: Mapping[str, Any]) -> None:
        super().__init__(model, prices, briefing=briefing, saved=saved)
        self._resumed = bool(saved)
        self._earlier_cost = self._session_cost = float(saved.get("cost", 0))
        self._reported = Usage()
        self._steps = 0
        self._size = 0
        self._unseen = 0  # what each request holds beyond the transcript, such as the agent's own prompt

    @property
    def provisional(self) -> Spend:
        guess = self._guess.usage + Usage(self._unseen * self._steps, self._unseen * max(0, self._steps - 1))
        is_sum = self._steps <= 1 or 0 < _SUM_OF_REQUESTS * self._size < self._reported.tokens
        trusted = is_sum and self._reported.tokens > 0
        usage = self._reported if trusted else max(self._reported, guess, key=lambda usage: usage.tokens)
        cost = self._own_cost if self._own_cost and not self._prices else self._estimate(usage, "").cost
        # In a resumed session, agents differ in where their counts begin.
        return Spend(usage.tokens, cost, estimated=usage.tokens > 0 and (self._resumed or not trusted))

    def to_save(self) -> dict[str, Any]:
        return {"cost": self._session_cost}

    def count(self, event: Spending) -> None:
        match event:
            case ContextSize():
                self._size = max(self._size, event.tokens)
                self._unseen = max(self._unseen, event.tokens - self._context)
            case SessionCost():
                if event.usd < self._earlier_cost:
                    self._earlier_cost = 0  # its count has started again
                self._session_cost = event.usd
            case FinalUsage():
                self._reported = event.usage
                if not self._own_cost and self._cost(event.usage, self.model) is None:
                    self.unpriced = self.model

    def estimate_from_text(self, size: int, *, from_model: bool, new_step: bool) -> None:
        self._steps += new_step
        super().estimate_from_text(size, from_model=from_model, new_step=new_step)

    @property
    def _own_cost(self) -> float:
        return self._session_cost - self._earlier_cost
