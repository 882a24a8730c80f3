"""The work that every loop is given: an instant model that asks for one tool call a step, and a tool that returns 2 KB.

A contender's process dies inside a model call, as in a crash. A second process then resumes from what it stored.
"""

import json
import os
import random
import resource
import sys
import time
from pathlib import Path

WINDOW = 40
RESULT_BYTES = 2048
PACED_STEPS, TURN = 1000, 40
"""If asked, a contender takes its last steps a turn at a time, so that two can be timed in turns."""

_letters = random.Random(0)
_WORDS = ["".join(_letters.choices("etaoinshrdlucmfw", k=_letters.randint(2, 9))) for _ in range(2000)]


def read(n: int) -> str:
    """Read page n."""
    return " ".join(random.Random(n).choices(_WORDS, k=400))[:RESULT_BYTES]


def payload(steps: int) -> int:
    return sum(len(read(n)) + len(json.dumps({"n": n})) for n in range(steps))


class Stopwatch:
    """Made once the contender's imports are done. Arguments: the folder to store in, and the steps (0 to resume)."""

    def __init__(self) -> None:
        self.folder, self.steps = Path(sys.argv[-2]), int(sys.argv[-1])
        self.step = -1
        self.marks: dict[int, dict[str, float]] = {}
        self.began = time.perf_counter()

    def next_page(self) -> int:
        """The model's whole behaviour."""
        self.step += 1
        left = self.steps - self.step
        if "PACED" in os.environ and left <= PACED_STEPS and left % TURN == 0:
            print(flush=True)
            input()
        if self.step in (0, self.steps):
            self.mark()
        if self.step == self.steps:
            self.die()
        return self.step

    def mark(self) -> None:
        memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        self.marks[self.step] = {"wall": time.perf_counter() - self.began, "cpu": time.process_time(), "mb": memory}

    def die(self) -> None:
        print(json.dumps(self.marks), flush=True)
        os._exit(0)
