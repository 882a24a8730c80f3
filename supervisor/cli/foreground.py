"""Working a run in this terminal, or handing it to the daemon, and saying what came of it and how to go on."""

import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import NoReturn, Protocol

import typer

from supervisor.api import Supervisor
from supervisor.cli.advice import ways_to_go_on
from supervisor.cli.options import EscalatedExit, LogFormat
from supervisor.cli.output import log_printer, print_json, say, warn
from supervisor.cli.step_summary import write_step_summary
from supervisor.model.run import FOR_THE_DAEMON, LIVE, Run, Status, with_escalation
from supervisor.reports.delivery import takes_a_reply
from supervisor.reports.log import Listener
from supervisor.reports.log_reading import Event
from supervisor.reports.page import resume_command
from supervisor.reports.success import success_text
from supervisor.reports.totals import spend_line, status_line

_SIGNALS = {signal.SIGINT: Status.PAUSED, signal.SIGTERM: Status.INTERRUPTED, signal.SIGHUP: Status.INTERRUPTED}
_RESTED = {"succeeded", "escalated", "paused", "interrupted", "cancelled"}


class Working(Protocol):
    """`Supervisor.start` or `Supervisor.resume`, with all else given."""

    def __call__(self, *, on_event: Listener, stop: Callable[[], Status | None]) -> Run: ...


@dataclass(frozen=True)
class Terminal:
    supervisor: Supervisor
    as_json: bool
    log_format: LogFormat

    def work(self, working: Working) -> NoReturn:
        with stop_on_signals() as stop, self._display() as listener:
            run = working(on_event=listener, stop=stop)
        self.end(run, was_stopped=bool(stop()))

    def watch(self, working: Working) -> Run:
        with stop_on_signals() as stop, self._display() as listener:
            return working(on_event=listener, stop=stop)

    def end(self, run: Run, *, was_stopped: bool = False) -> NoReturn:
        write_step_summary(self.supervisor, run)
        with suppress(OSError):  # the terminal may be gone
            self._report(run)
        if run.status is Status.ESCALATED:
            raise EscalatedExit
        raise typer.Exit(0 if run.status is Status.SUCCEEDED or (run.status in LIVE and not was_stopped) else 3)

    @contextmanager
    def _display(self) -> Iterator[Listener]:
        """Until the run is being worked, and after, the API's few remarks go to stderr."""
        to_stderr = log_printer(self.log_format, sys.stderr)
        working: list[Listener] = []

        def listen(event: Event) -> None:
            own = "parent_id" not in event
            if own and event["event"] == "run_started" and not working:
                working.append(shown.enter_context(self._display_of(event["run_id"])))
            if working:
                working[0](event)
            elif remark := self._remark(event):
                warn(remark)
            else:
                to_stderr(event)
            if own and event["event"] in _RESTED:
                working.clear()
                shown.close()

        with ExitStack() as shown:
            yield listen

    @contextmanager
    def _display_of(self, run_id: str) -> Iterator[Listener]:
        logs_apart = self.as_json or self.log_format is LogFormat.JSON
        stream = sys.stderr if logs_apart else sys.stdout
        if self.log_format is LogFormat.TEXT and stream.isatty() and os.environ.get("TERM") != "dumb":
            from supervisor.cli.live import live_display

            with live_display(self.supervisor, run_id, stream) as listener:
                yield listener
        else:
            yield log_printer(self.log_format, stream)

    def _remark(self, event: Event) -> str:
        match event:
            case {"event": "run_continued", "run_id": run_id, "was": was}:
                return f"Continuing run {run_id}, which was {was}."
            case {"event": "run_replaced", "run_id": run_id, "was": was}:
                return f"Run {run_id} was {was}, and is now cancelled."
            case {"event": "goal_changed", "run_id": run_id, "reason": reason}:
                return f"{reason}{ways_to_go_on(self.supervisor.get(run_id))}"
        return ""

    def _report(self, run: Run) -> None:
        if queued := run.status is Status.QUEUED:
            for warning in self.supervisor.warnings(run):
                warn(f"Warning: {warning}")
        if not self.as_json:
            say(self._in_words(run))
            return
        print_json(with_escalation(run, self.supervisor.escalation(run.id)))
        if self.log_format is LogFormat.TEXT and not queued:
            warn(self._in_words(run))

    def _in_words(self, run: Run) -> str:
        if run.pool and run.status in FOR_THE_DAEMON:
            return f"Run {run.id} is with the pool {run.pool}. Watch it: supervisor runs logs {run.id} --follow"
        if run.status is Status.QUEUED:
            return f"Run {run.id} is queued for the daemon. Watch it: supervisor runs logs {run.id} --follow"
        if run.status in LIVE:
            return f"Plan {run.id} is at work, and will take the task up: supervisor runs logs {run.id} --follow"
        if escalation := self.supervisor.escalation(run.id):
            hears = f"\n\nWith no daemon, only this hears a reply on the forge: supervisor runs follow {run.id}"
            is_asked = run.follow_key and (run.issue or run.pull_request) and takes_a_reply(run)
            return f"\n{escalation.summary}{hears if is_asked else ''}"
        if run.status is Status.SUCCEEDED:
            return success_text(self.supervisor.progress(run.id))
        go_on = "" if run.status is Status.CANCELLED else f"\nTo go on: {resume_command(run)}"
        return f"Run {run.id} {status_line(run)}: {spend_line(run)}.{go_on}"


@contextmanager
def stop_on_signals() -> Iterator[Callable[[], Status | None]]:
    """A signal only asks. The loop ends its children and commits, so nothing is cut off half-way."""
    asked: list[Status] = []

    def ask(number: int, _: object) -> None:
        asked.append(_SIGNALS[signal.Signals(number)])

    # Under nohup a hang-up is ignored, and stays so.
    wanted = [number for number in _SIGNALS if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN]
    previous = {number: signal.signal(number, ask) for number in wanted}
    try:
        yield lambda: asked[0] if asked else None
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
