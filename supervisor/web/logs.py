"""The parts of a run's log that the pages show. Outside a pool, another host's run has its log there."""

from collections import deque

from supervisor.api import Supervisor
from supervisor.model.run import Run
from supervisor.reports.log_reading import in_words

PRINTED_LINES = 300


def latest_lines(supervisor: Supervisor, run: Run, number: int) -> list[str]:
    events = supervisor.logs(run.id, last=number) if run.is_in_reach_of(supervisor.host) else ()
    return [in_words(event) for event in events]


def denials_of(supervisor: Supervisor, run: Run) -> dict[str, str]:
    """What the sandbox did not let the run's commands do, each with its remedy."""
    events = supervisor.logs(run.id) if run.is_in_reach_of(supervisor.host) else ()
    return {event["action"]: event["remedy"] for event in events if event["event"] == "sandbox_denied"}


def printed_in(supervisor: Supervisor, run: Run, iteration: int) -> list[str]:
    """The last lines that the agent's program printed in one iteration, on stdout or stderr."""
    lines: deque[str] = deque(maxlen=PRINTED_LINES)
    current = None
    for event in supervisor.logs(run.id) if run.is_in_reach_of(supervisor.host) else ():
        if event["event"] == "iteration_started":
            if (current := event["iteration"]) > iteration:
                break
        elif current == iteration and event["event"] in ("output", "lines_skipped"):
            lines.append(event["line"] if "line" in event else in_words(event).removeprefix("  | "))
    return list(lines)
