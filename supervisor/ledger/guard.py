"""The guard: decides between steps whether an agent is going round in circles."""

import json
import re
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass
from functools import reduce

from supervisor.ledger.progress import State, Trail
from supervisor.model.text import one_line
from supervisor.output.excerpts import says_all_clear
from supervisor.output.noise import digest, lines_of, without_clocks
from supervisor.output.reader import read_check

WINDOW = 60
"""The steps that are remembered."""
WARN_AT = 3
STOP_AT = 5
"""Times that one call gets one result."""
MAX_REPEATS = 6
"""Repeats of any steps, all told."""
ERROR_WARN_AT = 5
ERROR_STOP_AT = 8
"""Times that a tool gives one error, whatever it is asked."""

_SILENCE = re.compile(r"(?:\W|no output|exit(?:ed with)?(?: code| status)?:? \d+\b|ok\b|done\b)*+", re.IGNORECASE)


@dataclass(frozen=True)
class Verdict:
    warn: bool = False
    """Tell the agent `reason`. No stop comes without a warning before it."""
    stop: bool = False
    reason: str = ""


@dataclass(slots=True)
class _Step:
    call: str
    result: str
    key: str
    """Equal for the same call with the same result."""
    shown: str
    silent: bool
    new: bool
    counts: bool = True
    warned: bool = False


class LoopGuard:
    """Show it each tool call of one agent, with its result."""

    def __init__(self, ignore_tools: Iterable[str] = ()) -> None:
        self._ignored = frozenset(ignore_tools)
        self._steps: deque[_Step] = deque(maxlen=WINDOW)
        self._keys: deque[str] = deque(maxlen=WINDOW)
        # Steps that are worth doing again after anything new, like `git add` or a clean lint.
        self._routine: deque[_Step] = deque(maxlen=WINDOW)

    def observe(self, tool: str, input: object, output: object, is_error: bool = False) -> Verdict:  # noqa: A002
        if tool in self._ignored:
            return Verdict()
        result = _as_text(output)
        step = self._step(tool, _as_text(input), result)
        if step.new:
            self._forgive_before(step)
        self._steps.append(step)
        self._keys.append(step.key)
        if not is_error and (step.silent or (not step.new and _is_all_clear(result))):
            self._routine.append(step)

        finding = self._repetition(step) or (self._same_error(step, tool) if is_error else None)
        if finding is None:
            return Verdict()
        reason, over_limit = finding
        stop = over_limit and any(earlier.warned for earlier in self._steps if earlier.counts)
        step.warned = True
        return Verdict(warn=not stop, stop=stop, reason=f'{reason} The result: "{one_line(result, 120)}"')

    def _step(self, tool: str, asked: str, answer: str) -> _Step:
        call, result = digest(tool, asked), digest(tool, without_clocks(answer))
        key, silent = call + result, bool(_SILENCE.fullmatch(answer))
        return _Step(call, result, key, f"{tool} {asked[:2_000]}", silent, new=key not in self._keys)

    def _forgive_before(self, new: _Step) -> None:
        while self._routine:
            self._routine.pop().counts = False
        if poll := self._calls_of_poll(new):
            for earlier in self._steps:
                if earlier.call in poll:
                    earlier.counts = False

    def _calls_of_poll(self, new: _Step) -> set[str]:
        """If an old call has a new answer although the agent did nothing new, it is polling, and things are moving."""
        calls = set()
        for earlier in reversed(self._steps):
            calls.add(earlier.call)
            if earlier.call == new.call:
                return calls
            if earlier.new:
                break
        return set()

    def _repetition(self, step: _Step) -> tuple[str, bool] | None:
        if step.new:
            return None
        counted = [earlier for earlier in self._steps if earlier.counts]
        times = sum(earlier.key == step.key for earlier in counted)
        if times < WARN_AT:
            return None
        spoken = [earlier.key for earlier in counted if not earlier.silent]
        repeats = len(spoken) - len(set(spoken))
        reason = f"The same call got the same result {times} times: {one_line(step.shown, 100)}."
        trail = reduce(Trail.to, (State(earlier.key, earlier.shown) for earlier in self._steps), Trail())
        if cycle := trail.cycle(rounds=2):
            calls = " → ".join(one_line(state.label, 100) for state in cycle)
            reason = f"Going round the same {len(cycle)} calls with the same results: {calls}."
        elif repeats >= times:
            reason += f" {repeats} recent calls repeated an earlier one."
        return reason, times >= STOP_AT or repeats >= MAX_REPEATS

    def _same_error(self, step: _Step, tool: str) -> tuple[str, bool] | None:
        times = sum(earlier.counts and earlier.result == step.result for earlier in self._steps)
        if step.silent or times < ERROR_WARN_AT:
            return None
        return (
            f"{one_line(tool, 100)} gave the same error {times} times, whatever it was asked.",
            times >= ERROR_STOP_AT,
        )


def _as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, sort_keys=True, ensure_ascii=False, default=str)


def _is_all_clear(output: str) -> bool:
    reading = read_check(output)
    return not (reading.failing or reading.broken) and bool(reading.passing or says_all_clear(lines_of(output)))
