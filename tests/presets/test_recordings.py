"""Every recording of a real program is read correctly. $TEST_RECORDINGS may name one more folder of them."""

import json
import os
import re
from datetime import datetime, timedelta
from pathlib import Path

import pytest

from supervisor.agents.protocol import Ending
from supervisor.conversation.messages import Text, ToolCall, ToolResult
from tests.presets.bench import RECORDINGS, Bench

FOLDERS = [RECORDINGS, *([Path(os.environ["TEST_RECORDINGS"])] if os.environ.get("TEST_RECORDINGS") else [])]
FILES = [file for folder in FOLDERS for file in sorted(folder.glob("*/*.jsonl"))]
PRICES = {"input": 2, "cached_input": 0.5, "output": 10}
LAST_WORDS = "Done: wrote hello.txt."
GUESSED = object()

# The ending, a word of its reason, the transcript (Said, Called, Result, Error), and the tokens.
# A whole run is two requests, of 1,120 and 2,230 tokens; Claude Code adds 50 to each for writing its cache.
COMMON = {
    "success": (Ending.FINISHED, "", "SCRS", 3350),
    "resume": (Ending.FINISHED, "", "S", 2230),
    "shell_fail": (Ending.FINISHED, "", "SCES", 3350),
    "denied": (Ending.ENVIRONMENT, "refused every tool", "SCES", 3350),
    "sigterm": (Ending.CRASHED, "exited with code", "SCR", GUESSED),
    "http401": (Ending.ENVIRONMENT, "To log in", "", 0),
    "no_key": (Ending.ENVIRONMENT, "To log in", "", 0),
    "no_credit": (Ending.ENVIRONMENT, "Add credit", "", 0),
    "http429": (Ending.BUSY, "not available", "", 0),
    "http500": (Ending.BUSY, "not available", "", 0),
    "http500_midrun": (Ending.BUSY, "not available", "SCR", 1120),
    "usage_limit": (Ending.BUSY, "usage limit", "", 0),
    "refusal": (Ending.ENVIRONMENT, "Reword the goal", "SCR", 3350),
    "resume_unknown": (Ending.ENVIRONMENT, "cannot work", "", 0),
}
OWN = {
    "claude/success": (Ending.FINISHED, "", "SCRS", 3450),
    "claude/resume": (Ending.FINISHED, "", "S", 2280),
    "claude/shell_fail": (Ending.FINISHED, "", "SCES", 3450),
    "claude/denied": (Ending.ENVIRONMENT, "refused every tool", "SCES", 3450),
    "claude/http500_midrun": (Ending.BUSY, "not available", "SCR", 1170),
    "claude/max_turns": (Ending.TIMED_OUT, "number of turns", "SCRSCR", 2340),
    "claude/max_budget": (Ending.TIMED_OUT, "maximum budget", "SCRSCE", 2340),
    "claude/refusal": (Ending.ENVIRONMENT, "safeguards flagged", "SCR", 5730),
    "codex/refusal": (Ending.ENVIRONMENT, "Reword the goal", "SCR", GUESSED),
    "codex/http500_midrun": (Ending.BUSY, "not available", "SCR", GUESSED),
    "codex/unknown_model": (Ending.FINISHED, "", "SS", 3350),
    "gemini/shell_fail": (Ending.FINISHED, "", "SCRS", 3350),  # It reports no exit code.
    "gemini/blocked_prompt": (Ending.ENVIRONMENT, "without a finish reason", "", 2230),
    "gemini/malformed_call": (Ending.CRASHED, "malformed function call", "SCR", 3350),
    "gemini/no_quota": (Ending.ENVIRONMENT, "limit: 0", "", 0),
    "gemini/auto_model": (Ending.FINISHED, "", "SCRS", None),
    "opencode/denied": (Ending.ENVIRONMENT, "refused every tool", "SCE", 1120),
    "opencode/tool_removed": (Ending.ENVIRONMENT, "refused every tool", "CESS", 3350),
    "opencode/sigterm": (Ending.CRASHED, "exited with code", "SCR", 1120),
    "opencode/no_model": (Ending.ENVIRONMENT, "Model not found", "", 0),
}
# Dollars by the number of tokens: the program's own figure, or else at PRICES.
COSTS = {
    "claude": {0: 0, 1170: 0.00125, 2280: 0.00205, 2340: 0.0025, 3450: 0.0033, 5730: 0.00535},
    "opencode": {0: 0, 1120: 0.0009, 2230: 0.00165, 3350: 0.00255},
    "codex": {0: 0, 2230: 0.0017, 3350: 0.0026},
    "gemini": {0: 0, 1120: 0.0009, 2230: 0.0017, 3350: 0.0026},
}


def queue(program, file):
    """Where a recording does not say how the program ended, it exits 0 unless it was killed."""
    end = {"exit": 143 if file.stem == "sigterm" else 0, "stderr": []}
    if (ending := file.with_suffix(".end.json")).exists():
        end = json.loads(ending.read_text())
    program.will(file.read_text().splitlines(), stderr="\n".join(end["stderr"]), then=f"exit {end['exit']}")


def letter(part):
    if isinstance(part, ToolResult):
        return "E" if part.is_error else "R"
    return {Text: "S", ToolCall: "C"}[type(part)]


def recorded_at(folder):
    return datetime.fromisoformat(re.search(r'"timestamp":"(.+?)"', (folder / "gemini/success.jsonl").read_text())[1])


def assert_reset(name, text, retry_at, now):
    if name == "claude":
        assert f'"resetsAt":{retry_at.timestamp():.0f},' in text
    elif name == "codex":
        assert f"{retry_at:%-I:%M %p}." in text
        assert timedelta() < retry_at - now < timedelta(days=1)
    else:
        hours, minutes, seconds = map(int, re.search(r"after (\d+)h(\d+)m(\d+)s", text).groups())
        assert retry_at == now + timedelta(hours=hours, minutes=minutes, seconds=seconds)


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.parent.name)
def test_the_folder_has_all_four_programs(folder):
    assert {file.parent.name for file in FILES if file.is_relative_to(folder)} == set(COSTS)


@pytest.mark.parametrize("file", FILES, ids=lambda file: f"{file.parents[2].name}/{file.parent.name}/{file.stem}")
def test_recording(file, tmp_path):
    name, case = file.parent.name, file.stem
    ending, reason, transcript, tokens = OWN.get(f"{name}/{case}") or COMMON[case]
    keys = {"session": "resume", "prices": PRICES if name in ("codex", "gemini") else None}
    bench = Bench(tmp_path, name)
    bench.clock = recorded_at(file.parents[1])
    if case == "resume":
        queue(bench.program, file.with_stem("success"))
        bench.work(**keys)
    earlier, seen = bench.spend, len(bench.parts())
    queue(bench.program, file)

    reply = bench.work(**keys)

    assert (reply.ending, bool(reply.reason)) == (ending, bool(reason)), reply
    assert reason in reply.reason
    parts = bench.parts()[seen:]
    assert "".join(map(letter, parts)) == transcript
    calls, results = ([part.id for part in parts if isinstance(part, kind)] for kind in (ToolCall, ToolResult))
    assert calls == results
    assert reply.text == (LAST_WORDS if transcript.endswith("S") else "")

    spent = bench.spend.tokens - earlier.tokens
    assert bench.spend.estimated == (tokens is GUESSED or case == "sigterm")
    if tokens is GUESSED:
        assert 0 < spent <= 1170
    elif tokens is None:
        assert f'"stats":{{"total_tokens":{spent},' in file.read_text()
    else:
        assert spent == tokens
        assert bench.spend.cost_usd - earlier.cost_usd == pytest.approx(COSTS[name][tokens])

    if case == "usage_limit":
        assert_reset(name, file.read_text(), reply.retry_at, bench.clock)
    else:
        assert reply.retry_at is None
