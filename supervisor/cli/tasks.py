"""A plan's tasks in the terminal: the table of a dry run, and the live one."""

from collections.abc import Sequence

from rich.table import Table
from rich.text import Text

from supervisor.model.clock import now
from supervisor.model.task import SETTLED, Task, TaskStatus
from supervisor.model.text import dollars, duration, one_line

ROWS_SHOWN = 12
_COLOURS = {TaskStatus.RUNNING: "blue", TaskStatus.LANDED: "green", TaskStatus.PARKED: "yellow"}


def live_table(tasks: Sequence[Task], activities: dict[str, str]) -> Table:
    """`activities` has what each run is doing. Every cell is `Text`, since Rich would read a string as markup."""
    table = Table(box=None, pad_edge=False, header_style="dim", expand=True)
    for heading in ("TASK", "STATUS", "ITER", "TOKENS", "COST", "TIME"):
        table.add_column(heading, no_wrap=True, max_width=16)
    table.add_column("", no_wrap=True, ratio=1)
    shown = _worth_showing(tasks)
    for task in shown:
        status = Text(task.status, _COLOURS.get(task.status, "dim"))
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
    cost = dollars(child.spend.cost_usd) if child.spend.cost_usd else "-"
    return [
        str(child.iterations),
        f"{child.spend.tokens:,}",
        cost,
        duration((until - child.started_at).total_seconds() // 1),
    ]


def _note(task: Task) -> str:
    return (task.commit or "")[:8] or one_line(task.child.reason if task.child else "")
