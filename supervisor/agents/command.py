"""Any command as the agent: the briefing goes in, and its last line says what it did."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from supervisor.agents.protocol import Ending, Iteration, Reply
from supervisor.conversation import Message, estimate_tokens
from supervisor.errors import missing_program_error
from supervisor.goal.agents import CommandSpec
from supervisor.goal.model import Goal
from supervisor.model.spend import Spend
from supervisor.model.text import clip, duration, one_line
from supervisor.process.executor import Finished
from supervisor.process.programs import not_found, require_program

BUSY_EXIT = 75  # EX_TEMPFAIL
_MOST = 10**12


def check_setup(spec: CommandSpec, goal: Goal, env: Mapping[str, str]) -> None:
    require_program("agent", spec.command, goal.workspace, env)


def make_agent(spec: CommandSpec, goal: Goal) -> "CommandAgent":
    return CommandAgent(spec)


class CommandAgent:
    def __init__(self, spec: CommandSpec) -> None:
        self.spec = spec

    def work(self, iteration: Iteration) -> Reply:
        finished = self._run(iteration)
        text, report = _split(finished.output)
        ending, reason = self._ending(finished, iteration.executor.env)
        spend = _spend(report, iteration.briefing, finished, ending)
        if ending is Ending.BUSY or not text:
            iteration.save(spend=spend)
        else:
            iteration.append(Message.assistant(text), spend)
        return Reply(ending, text, report.action, reason)

    def close(self) -> None:
        """It keeps nothing."""

    def _run(self, iteration: Iteration) -> Finished:
        def show(line: str) -> None:
            iteration.log.info("output", line=line)

        briefing = iteration.briefing.text + "\n"
        prompt_file = iteration.scratch / "briefing.md"
        prompt_file.write_text(briefing, encoding="utf-8", errors="replace")
        return iteration.executor.with_env({"SUPERVISOR_PROMPT_FILE": str(prompt_file)}).run(
            self.spec.command,
            stdin=briefing,
            timeout=self.spec.timeout,
            idle_timeout=self.spec.idle_timeout,
            stop=iteration.halted,
            on_line=show,
            on_error_line=show,
            merge=False,
        )

    def _ending(self, finished: Finished, env: Mapping[str, str]) -> tuple[Ending, str]:
        if finished.ending == "stopped":
            return Ending.HALTED, ""
        if finished.ending == "timeout":
            return Ending.TIMED_OUT, f"The agent timed out after {duration(self.spec.timeout or 0)}."
        if finished.ending == "idle":
            return Ending.TIMED_OUT, f"The agent timed out after {duration(self.spec.idle_timeout or 0)} of silence."
        if finished.exit_code == 0:
            return Ending.FINISHED, ""
        said = clip((finished.errors or finished.output).strip(), 4000)
        if finished.exit_code == BUSY_EXIT:
            return Ending.BUSY, f"The agent says that its provider is busy (exit {BUSY_EXIT}). {one_line(said)}".strip()
        if program := not_found(finished):
            return Ending.ENVIRONMENT, str(missing_program_error("agent", program, env.get("PATH", "")))
        return Ending.CRASHED, f"The agent crashed with exit code {finished.exit_code}.\n{said}".strip()


@dataclass(frozen=True)
class _Report:
    action: str = ""
    tokens: float | None = None
    cost_usd: float | None = None


def _split(output: str) -> tuple[str, _Report]:
    """The agent's words, and what the JSON line after them reports."""
    words, _, last = output.strip().rpartition("\n")
    try:
        data = json.loads(last)
    except (ValueError, RecursionError):
        data = None
    if not isinstance(data, dict) or not data.keys() & {"action", "tokensUsed", "costUsd"}:
        return output.strip(), _Report()
    action = str(data.get("action") or "")
    return words.strip() or action, _Report(action, _amount(data.get("tokensUsed")), _amount(data.get("costUsd")))


def _amount(value: Any) -> float | None:
    """A negative or endless figure would undo a budget."""
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        return None
    return number if math.isfinite(number) and 0 <= number < _MOST and not isinstance(value, bool) else None


def _spend(report: _Report, briefing: Message, finished: Finished, ending: Ending) -> Spend:
    cost = Spend(cost_usd=report.cost_usd or 0.0)
    if report.tokens is not None:
        return cost + Spend(round(report.tokens))
    if ending in (Ending.BUSY, Ending.ENVIRONMENT, Ending.HALTED):
        return cost
    return cost + Spend(estimate_tokens([briefing]) + finished.size // 4, estimated=True)
