"""A stand-in for each program that replays given output, and an iteration that keeps its writes in memory."""

import json
import os
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from structlog import wrap_logger
from structlog.testing import LogCapture

from supervisor.agents.programs.agent import ProgramAgent
from supervisor.conversation.messages import Message
from supervisor.goal.agents import PresetSpec
from supervisor.goal.model import Goal
from supervisor.ledger.guard import LoopGuard
from supervisor.model.spend import NOTHING
from supervisor.process.executor import Executor
from supervisor.process.masking import Masker

RECORDINGS = Path(__file__).with_name("recordings")
NAMES = ("claude", "codex", "gemini", "opencode")
NOON = datetime(2026, 12, 25, 12, tzinfo=UTC)
HANG = "exec sleep 600"

_STAND_IN = """#!/bin/sh
echo >>"$0.launches"
launch="$0.$(($(wc -l <"$0.launches")))"
printf '%s\\n' "$@" >"$launch.arguments"
cat >"$launch.prompt"
cat "$launch.err" >&2
cat "$launch.out"
. "$launch.then"
"""


def recording(name, case):
    return [json.loads(line) for line in (RECORDINGS / name / f"{case}.jsonl").read_text().splitlines()]


class Program:
    def __init__(self, folder, name):
        self.name = name
        self.path = folder / "bin" / name
        self.path.parent.mkdir(exist_ok=True)
        self.path.write_text(_STAND_IN)
        self.path.chmod(0o755)
        self.search_path = f"{self.path.parent}:{os.environ['PATH']}"
        self._queued = 0

    def will(self, lines, *, stderr="", then="exit 0"):
        """Queue what its next launch prints, and the shell command that it ends with."""
        self._queued += 1
        output = "".join(f"{line if isinstance(line, str) else json.dumps(line)}\n" for line in lines)
        for kind, text in {"out": output, "err": stderr, "then": then}.items():
            self._file(f"{self._queued}.{kind}").write_text(text)
        return self

    def will_replay(self, case, *, then=None):
        end = json.loads((RECORDINGS / self.name / f"{case}.end.json").read_text())
        stderr = "".join(f"{line}\n" for line in end["stderr"])
        return self.will(recording(self.name, case), stderr=stderr, then=then or f"exit {end['exit']}")

    @property
    def launches(self):
        return len(self._file("launches").read_text()) if self._file("launches").exists() else 0

    def arguments(self, launch=1):
        return self._file(f"{launch}.arguments").read_text().splitlines()

    def prompt(self, launch=1):
        return self._file(f"{launch}.prompt").read_text()

    def _file(self, suffix):
        return self.path.with_name(f"{self.name}.{suffix}")


class Bench:
    """An `Iteration`, which lasts for as many launches as a test asks for."""

    run_id, number, read_only = "run", 1, False

    def __init__(self, folder, name, **env):
        self.program = Program(folder, name)
        self.home = Path(os.environ["HOME"])
        env = {"PATH": self.program.search_path, "HOME": str(self.home), "TZ": "UTC"} | env
        self.executor = Executor(folder, env, Masker.for_environment(env))
        self.briefing = Message.user("# Goal\nCreate hello.txt containing hello.")
        self.scratch = folder / "scratch"
        self.logged = LogCapture()
        self.log = wrap_logger(None, processors=[self.logged])
        self.clock = NOON
        self.provisional = self.spend = NOTHING
        self.histories = {"": []}
        self.state = {}
        self.halt_when = lambda: False

    def work(self, *, cost_budget=None, **keys):
        spec = PresetSpec.model_validate({"preset": self.program.name, "timeout": 60} | keys)
        goal = Goal.model_validate({"goal": "Go", "agent": spec, "breaker": {"cost_budget": cost_budget}})
        reply = ProgramAgent(spec, goal).work(self)
        assert self.provisional == NOTHING
        return reply

    def parts(self, history=""):
        return [part for message in self.histories[history] for part in message.parts]

    def append(self, message, spend=NOTHING, *, history="", state=None):
        stored = replace(message.masked(self.executor.mask), seq=sum(map(len, self.histories.values())) + 1)
        json.dumps(stored.to_dict(), allow_nan=False, ensure_ascii=False).encode()
        self.histories.setdefault(history, []).append(stored)
        self.save(state, spend)
        return stored

    def save(self, state=None, spend=NOTHING):
        self.state |= json.loads(json.dumps(state or {}))
        self.spend += spend

    def load(self, key):
        return self.state.get(key)

    def halted(self):
        return self.halt_when()

    def new_guard(self):
        return LoopGuard()

    def now(self):
        return self.clock
