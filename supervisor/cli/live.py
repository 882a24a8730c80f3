"""What `start` shows on a terminal: finished iterations scroll by above a panel of how the run stands."""

import os
import termios
import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TextIO

from rich.console import Console, Group
from rich.live import Live
from rich.panel import Panel
from rich.table import Table
from rich.text import Text

from supervisor.api import Supervisor
from supervisor.cli.output import spend_cells
from supervisor.errors import StorageError
from supervisor.ledger.briefing import trend_in_words
from supervisor.model.clock import now
from supervisor.model.task import SETTLED, Task, TaskStatus
from supervisor.model.text import duration, one_line
from supervisor.reports.log import Listener
from supervisor.reports.log_reading import TRANSCRIPT, Event, in_words
from supervisor.reports.totals import spend_line

LATEST_LINES = 8
_COLOURS = {"success": "green", "failure": "red", "noop": "yellow"}
_ACTIVITIES = {"iteration_started", "check_started", "waiting", "run_started"}

ROWS_SHOWN = 12
_TASK_COLOURS = {TaskStatus.RUNNING: "blue", TaskStatus.LANDED: "green", TaskStatus.PARKED: "yellow"}


class _Panel:
    """Everything in it is `Text`, never a string, which Rich would read as markup."""

    def __init__(self, supervisor: Supervisor, run_id: str) -> None:
        self.supervisor = supervisor
        self.run = supervisor.get(run_id)
        self.began = time.monotonic()
        self.activity = "starting"
        self.children: dict[str, str] = {}
        """What each is doing."""
        self.latest: deque[str] = deque(maxlen=LATEST_LINES)

    def __rich__(self) -> Panel:
        with suppress(StorageError):
            self.run = self.supervisor.get(self.run.id)
        run = self.run
        if run.tasks:
            heading = Group(Text(one_line(run.goal), "bold"), Text(spend_line(run), "dim"), Text())
            return self._framed(Group(heading, live_table(run.tasks, self.children)), run.kind or "")
        lines = [
            Text(one_line(run.goal), "bold"),
            Text.assemble(("Now    ", "dim"), self.activity),
            Text.assemble(("Spend  ", "dim"), spend_line(run)),
            Text.assemble(("Trend  ", "dim"), trend_in_words(run.trend) or "no count yet"),
            *(Text(line, "dim") for line in tuple(self.latest)),
        ]
        for line in lines:
            line.no_wrap, line.overflow = True, "ellipsis"
        return self._framed(Group(*lines), f"iteration {run.iterations + 1}")

    def _framed(self, body: Group, what: str) -> Panel:
        title = f"run {self.run.id} · {what} · {duration((time.monotonic() - self.began) // 1)} elapsed"
        hint = "Ctrl-C leaves it to the pool" if self.run.pool else "Ctrl-C pauses"
        return Panel(body, title=Text(title), title_align="left", subtitle=Text(hint), border_style="blue")


@contextmanager
def live_display(supervisor: Supervisor, run_id: str, stream: TextIO) -> Iterator[Listener]:
    panel = _Panel(supervisor, run_id)
    live = Live(panel, console=Console(file=stream), transient=True, redirect_stdout=False, redirect_stderr=False)

    def listen(event: Event) -> None:
        name, words = event["event"], in_words(event)
        if "parent_id" in event:
            panel.children[event["run_id"]] = in_words({key: event[key] for key in event.keys() - {"task"}}).strip()
        elif name in TRANSCRIPT:
            panel.latest.append(words)
        elif name in _ACTIVITIES:
            panel.activity = words
        elif name != "escalated":  # its page follows
            colour = _COLOURS.get(event.get("outcome", ""), "dim" if event["level"] == "info" else "yellow")
            live.console.print(Text(words, colour))

    with _without_echo(stream):
        live.start(refresh=True)
        try:
            yield listen
        finally:
            with suppress(OSError):  # after a hang-up there is no terminal to tidy
                live.stop()


@contextmanager
def _without_echo(stream: TextIO) -> Iterator[None]:
    """The echo of Ctrl-C would push the panel down a line, and leave its top behind."""
    if not _in_foreground(stream):
        yield
        return
    before = termios.tcgetattr(stream)
    termios.tcsetattr(stream, termios.TCSANOW, [*before[:3], before[3] & ~termios.ECHOCTL, *before[4:]])
    try:
        yield
    finally:
        if _in_foreground(stream):
            termios.tcsetattr(stream, termios.TCSANOW, before)


def _in_foreground(stream: TextIO) -> bool:
    """A background job that changes the terminal is stopped."""
    with suppress(OSError):
        return os.tcgetpgrp(stream.fileno()) == os.getpgrp()
    return False


def live_table(tasks: Sequence[Task], activities: dict[str, str]) -> Table:
    """`activities` has what each run is doing. Every cell is `Text`, since Rich would read a string as markup."""
    table = Table(box=None, pad_edge=False, header_style="dim", expand=True)
    for heading in ("TASK", "STATUS", "ITER", "TOKENS", "COST", "TIME"):
        table.add_column(heading, no_wrap=True, max_width=16)
    table.add_column("", no_wrap=True, ratio=1)
    shown = _worth_showing(tasks)
    for task in shown:
        status = Text(task.status, _TASK_COLOURS.get(task.status, "dim"))
        doing = activities.get(task.run_id or "", "") if task.status is TaskStatus.RUNNING else ""
        about = Text.assemble(one_line(task.title, 50), (f"  {doing or _note(task)}", "dim"))
        table.add_row(Text(one_line(task.id)), status, *map(Text, _figures(task)), about)
    if hidden := len(tasks) - len(shown):
        table.add_row(*[""] * 6, Text(f"and {hidden:,} more", "dim"))
    return table


def _worth_showing(tasks: Sequence[Task]) -> list[Task]:
    """In a long plan: those at work, those that need a person, and the next."""
    urgency = {TaskStatus.RUNNING: 0, TaskStatus.PARKED: 1} | dict.fromkeys(SETTLED, 3)
    chosen = {task.key for task in sorted(tasks, key=lambda task: urgency.get(task.status, 2))[:ROWS_SHOWN]}
    return [task for task in tasks if task.key in chosen]


def _figures(task: Task) -> list[str]:
    if not (child := task.child):
        return [""] * 4
    until = now() if task.status is TaskStatus.RUNNING else child.updated_at
    return [
        str(child.iterations),
        *spend_cells(child.spend.tokens, child.spend.cost_usd),
        duration((until - child.started_at).total_seconds() // 1),
    ]


def _note(task: Task) -> str:
    return (task.commit or "")[:8] or one_line(task.child.reason if task.child else "")
