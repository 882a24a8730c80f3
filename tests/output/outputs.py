"""Real output of real tools, and ledgers made of it.

Each recording is one small project of ten tests or functions in several states, each in a new temporary folder
and with its lines shifted.
"""

import re
from pathlib import Path

from supervisor import BreakerConfig, Ledger, check_circuit_breaker

UNCAPPED = BreakerConfig(max_iterations=None)
COUNTING_RUNNERS = [
    *("cargo-test-q", "ctest", "go-test-v", "gotestsum", "jest", "maven", "mocha", "node-spec"),
    *("pytest-q", "pytest-xdist", "tap", "unittest-v", "vitest"),
]
PREFIXES = ["@shop/web:test: ", "packages/web test: ", "web: ", "[0] ", "web-1  | ", "#8 1.204 "]


def _states(path):
    _, *parts = re.split(r"^@@@ (.*)\n", path.read_text(encoding="utf-8"), flags=re.MULTILINE)
    return dict(zip(parts[::2], parts[1::2], strict=True))


RECORDINGS = {path.stem: _states(path) for path in sorted(Path(__file__).with_name("recordings").glob("*.txt"))}


def pytest_output(*names, total=10):
    failures = "".join(f"FAILED test_shop.py::test_{name} - assert 11 == 12\n" for name in names)
    return f"{failures}{len(names)} failed, {total - len(names)} passed in 0.05s\n"


def prefixed(prefix, output):
    return "".join(f"{prefix}{line}\n" for line in output.splitlines())


def ledger_of(*attempts):
    """A string is a failure with that error; a dict is an attempt's keys."""
    keys = [{"error": attempt} if isinstance(attempt, str) else attempt for attempt in attempts]
    numbered = [{"iteration": n, "action": f"try {n}", "outcome": "failure"} | own for n, own in enumerate(keys, 1)]
    return Ledger.model_validate({"goal": "Fix the shop", "attempts": numbered})


def first_stop(*attempts, config=UNCAPPED):
    for n in range(1, len(attempts) + 1):
        if (decision := check_circuit_breaker(ledger_of(*attempts[:n]), config)).escalate:
            return n, decision.trigger
    return None
