"""Score the breaker and the guard on recorded runs, and time the reader on hostile output.

    python benchmarks/breaker.py FOLDER

FOLDER holds three files of JSON lines, which are kept outside this repository. docs/breaker.md names their sources.

    checks.jsonl.gz     id, ledger, stop (the range of attempts at which to stop, or null), triggers
    attempts.jsonl.gz   id, source, resolved, ledger
    steps.jsonl.gz      id, source, resolved, steps (tool, input, output, is_error, tokens)
"""

import argparse
import gzip
import json
import random
import re
import time
import zlib
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from statistics import quantiles
from typing import Any, NamedTuple

from supervisor import BreakerConfig, Ledger, LoopGuard
from supervisor.ledger.breaker import Totals, decide
from supervisor.ledger.tally import Tally
from supervisor.output.excerpts import excerpt
from supervisor.output.reader import read_check

Run = dict[str, Any]

HOSTILE_UNITS = ["x", " ", "1", "[", ".", "a.", "1 ", "a:1", "/tmp/", "1 failed, ", "\x1b[", "\n", "x\n"]


class Replay(NamedTuple):
    run: Run
    tokens: list[int]
    stop: int | None
    trigger: str | None = None


def load(path: Path) -> list[Run]:
    with gzip.open(path, "rt", encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]


def replay_attempts(run: Run) -> Replay:
    attempts = Ledger.model_validate(run["ledger"]).attempts
    tokens, tally = [attempt.tokens_used or 0 for attempt in attempts], Tally()
    for n, attempt in enumerate(attempts, 1):
        tally = tally.add(attempt)
        if (decision := decide(tally, Totals(n), BreakerConfig(max_iterations=None))).escalate:
            return Replay(run, tokens, n, decision.trigger)
    return Replay(run, tokens, None)


def replay_steps(run: Run) -> Replay:
    guard = LoopGuard()
    verdicts = (guard.observe(s["tool"], s["input"], s["output"], bool(s["is_error"])) for s in run["steps"])
    stop = next((n for n, verdict in enumerate(verdicts, 1) if verdict.stop), None)
    return Replay(run, [step["tokens"] for step in run["steps"]], stop)


def is_right(replay: Replay) -> bool:
    if replay.run["stop"] is None or replay.stop is None:
        return replay.run["stop"] is replay.stop
    first, last = replay.run["stop"]
    return first <= replay.stop <= last and replay.trigger in replay.run["triggers"]


def task_of(run: Run) -> str:
    """Runs are split and sampled by task, since several models attempt one task."""
    return re.sub(r"^gpt-(?:3\.5|4)", "", run["id"].partition("/")[2])


def half_of(run: Run) -> str:
    return f"half {'AB'[zlib.crc32(task_of(run).encode()) % 2]}"


def shares(replays: list[Replay]) -> tuple[float, float]:
    """Wrongly stopped, and saved."""
    solved = [replay for replay in replays if replay.run["resolved"]]
    unsolved = [replay for replay in replays if not replay.run["resolved"]]
    stopped = sum(replay.stop is not None and replay.stop < len(replay.tokens) for replay in solved)
    saved = sum(sum(replay.tokens[replay.stop :]) for replay in unsolved if replay.stop)
    return stopped / (len(solved) or 1), saved / (sum(sum(replay.tokens) for replay in unsolved) or 1)


def report_spread(replays: list[Replay]) -> None:
    """Where the figures fall in nine of ten samples of the tasks, drawn with replacement."""
    by_task = defaultdict(list)
    for replay in replays:
        by_task[task_of(replay.run)].append(replay)
    tasks, chance = list(by_task.values()), random.Random(0)
    samples = [shares([each for task in chance.choices(tasks, k=len(tasks)) for each in task]) for _ in range(1_000)]
    stopped, saved = (quantiles(figures, n=20) for figures in zip(*samples, strict=True))
    print(
        f"  {'90% of resamples':24} wrongly stopped {stopped[0]:.1%} to {stopped[-1]:.1%}"
        f"   saved {saved[0]:.1%} to {saved[-1]:.1%}"
    )


def report(title: str, replays: list[Replay]) -> None:
    stopped, saved = shares(replays)
    unsolved = [replay for replay in replays if not replay.run["resolved"]]
    largest = max((sum(replay.tokens[replay.stop :]) for replay in unsolved if replay.stop), default=0)
    spent = sum(sum(replay.tokens) for replay in unsolved) or 1
    print(
        f"  {title:24} wrongly stopped {stopped:5.1%} of {len(replays) - len(unsolved):3}"
        f"   saved {saved:5.1%} (by its largest run {largest / spent:5.1%})"
    )


def score(path: Path, replay: Callable[[Run], Replay]) -> None:
    replays = [replay(run) for run in load(path)]
    print(path.name)
    report("all", replays)
    report_spread(replays)
    for group in (half_of, lambda run: run["source"]):
        for name in sorted({group(each.run) for each in replays}):
            report(name, [each for each in replays if group(each.run) == name])


def time_reading(size: int) -> None:
    times = {}
    for unit in HOSTILE_UNITS:
        line = (unit * 500)[:499]
        distinct_lines = "".join(f"{line}{n % 10}\n"[n // 10 % 100 :] for n in range(size // 450))
        for shape, output in (("one line", unit * (size // len(unit))), ("many lines", distinct_lines)):
            start = time.process_time()
            read_check(output)
            excerpt(output, 6_000)
            times[f"{shape} of {unit!r}"] = time.process_time() - start
    worst = max(times, key=times.__getitem__)
    print(f"reading {size:,} hostile characters: at worst {times[worst]:.2f} s of CPU ({worst})")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    checks = [replay_attempts(run) for run in load(folder / "checks.jsonl.gz")]
    missed = [replay.run["id"] for replay in checks if not is_right(replay)]
    print(f"checks.jsonl.gz: {len(checks) - len(missed)} of {len(checks)} right", *missed)
    score(folder / "attempts.jsonl.gz", replay_attempts)
    score(folder / "steps.jsonl.gz", replay_steps)
    for size in (64_000, 20_000_000):
        time_reading(size)


if __name__ == "__main__":
    main()
