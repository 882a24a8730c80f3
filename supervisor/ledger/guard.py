"""The guard: decides between steps whether an agent is going round in circles."""

import json
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass

from supervisor.ledger.noise import denoise, digest, lines_of
from supervisor.text import one_line

WINDOW = 60
WARN_AT = 3
STOP_AT = 5


@dataclass(frozen=True)
class Verdict:
    warn: bool = False
    stop: bool = False
    reason: str = ""


class LoopGuard:
    def __init__(self, ignore_tools: Iterable[str] = ()) -> None:
        self._ignored = frozenset(ignore_tools)
        self._steps: deque[str] = deque(maxlen=WINDOW)

    def observe(self, *, tool: str, input: object, output: str, is_error: bool = False) -> Verdict:  # noqa: A002
        if tool in self._ignored:
            return Verdict()
        call = input if isinstance(input, str) else json.dumps(input, sort_keys=True, default=str)
        step = digest(tool, call, [denoise(line) for line in lines_of(output)], is_error)
        self._steps.append(step)
        times = self._steps.count(step)
        if times < WARN_AT:
            return Verdict()
        reason = f"The same call got the same result {times} times: {tool} {one_line(call, 120)}"
        return Verdict(warn=times < STOP_AT, stop=times >= STOP_AT, reason=reason)
