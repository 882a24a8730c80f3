"""Working a run in this terminal, or handing it to the daemon, and saying what came of it."""

import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import NoReturn

import typer

from supervisor.cli.options import LogFormat
from supervisor.cli.output import log_printer, print_json, say, warn
from supervisor.daemon.notifier import Notifier
from supervisor.daemon.readiness import daemon_warnings
from supervisor.process.masking import Masker
from supervisor.run.answering import Answer, carry_on, require_resumable, resume
from supervisor.run.environment import current_path
from supervisor.run.log import Listener, make_logger
from supervisor.run.loop import work_run
from supervisor.run.page import resume_command
from supervisor.run.standing import Standing
from supervisor.run.starting import holding, submit
from supervisor.run.totals import spend_line, status_line
from supervisor.run.work import Surroundings
from supervisor.store.database import Store
from supervisor.store.errors import StorageError
from supervisor.store.escalations import open_escalation
from supervisor.store.liveness import require_host
from supervisor.store.runs import Run, Status

_EXIT_CODES = {Status.SUCCEEDED: 0, Status.ESCALATED: 2}
_SIGNALS = {signal.SIGINT: Status.PAUSED, signal.SIGTERM: Status.INTERRUPTED, signal.SIGHUP: Status.INTERRUPTED}


@dataclass(frozen=True)
class Terminal:
    store: Store
    as_json: bool
    log_format: LogFormat

    def begin(self, standing: Standing) -> NoReturn:
        self._queue(standing.run, standing.run.detached, lambda: submit(self.store, standing))

    def go_on(self, run: Run, *, detach: bool) -> NoReturn:
        if run.status is Status.ESCALATED:
            self._report(run)
        warn(f"Continuing run {run.id}, which was {run.status}.")
        self._queue(run, detach, lambda: carry_on(self.store, run, current_path(), detach=detach))

    def answer(self, run: Run, answer: Answer, *, detach: bool) -> NoReturn:
        require_resumable(run)
        if not detach:
            require_host(self.store, run, "work it in a terminal, or add --detach")
        self._queue(run, detach, lambda: resume(self.store, run, answer, detach=detach))

    def _queue(self, run: Run, detach: bool, queue: Callable[[], Run]) -> NoReturn:
        if detach:
            self._handed_over(queue())
        with _stop_on_signals() as stop, holding(self.store, run.workspace, run.id) as lock:
            run = queue()
            try:
                with self._display(run) as listener:
                    run = work_run(self.store, run, lock, Surroundings(stop, listener))
            except StorageError as error:
                kept = f"Run {run.id} has stopped, and all that it had stored is kept: {resume_command(run)}"
                raise StorageError(f"{error}\n{kept}") from error
        self._report(run)

    @contextmanager
    def _display(self, run: Run) -> Iterator[Listener]:
        logs_apart = self.as_json or self.log_format is LogFormat.JSON
        stream = sys.stderr if logs_apart else sys.stdout
        if self.log_format is LogFormat.TEXT and stream.isatty() and os.environ.get("TERM") != "dumb":
            from supervisor.cli.live import live_display

            with live_display(self.store, run, stream) as listener:
                yield listener
        else:
            yield log_printer(self.log_format, stream)

    def _handed_over(self, run: Run) -> NoReturn:
        for warning in daemon_warnings(self.store, Standing.load(self.store, run).goal, run.host):
            warn(f"Warning: {warning}")
        if self.as_json:
            print_json(run.to_dict())
        else:
            say(f"Run {run.id} is queued for the daemon. Watch it: supervisor runs logs {run.id} --follow")
        raise typer.Exit

    def _report(self, run: Run) -> NoReturn:
        with suppress(OSError):  # the terminal may be gone, and the notifications must still go out
            if self.as_json:
                print_json(run.to_dict())
            if not self.as_json:
                say(_in_words(self.store, run))
            elif self.log_format is LogFormat.TEXT:
                warn(_in_words(self.store, run))
        if run.status in _EXIT_CODES:
            log = make_logger(Masker.for_environment(os.environ), log_printer(self.log_format, sys.stderr))
            if Notifier(self.store, log).flush(run.id):
                log.warning("notification_kept", run_id=run.id, reason="The daemon, or the next run, will try again.")
        raise typer.Exit(_EXIT_CODES.get(run.status, 3))


def _in_words(store: Store, run: Run) -> str:
    if escalation := open_escalation(store, run.id):
        return f"\n{escalation.summary}"
    lines = [f"Run {run.id} {status_line(run)}: {spend_line(run)}."]
    if run.status is Status.SUCCEEDED and not run.iterations:
        lines.append("The check already passes, so no agent was paid. To build something new, set `until: agent`.")
    elif run.status is Status.SUCCEEDED:
        lines.append(f"To see the work: supervisor runs diff {run.id}")
    elif run.status is not Status.CANCELLED:
        lines.append(f"To go on: {resume_command(run)}")
    return "\n".join(lines)


@contextmanager
def _stop_on_signals() -> Iterator[Callable[[], Status | None]]:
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
