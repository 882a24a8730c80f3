"""`supervisor schedules`, and its `add` and `remove`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from supervisor.cli.options import Json, open_supervisor
from supervisor.cli.output import print_json, print_json_list, print_table, say, warn
from supervisor.model.clock import local, now
from supervisor.model.run import json_of
from supervisor.model.text import one_line

if TYPE_CHECKING:
    from supervisor.api import StoredSchedule


def list_schedules(context: typer.Context, as_json: Json = False) -> None:
    if context.invoked_subcommand:
        return
    with open_supervisor() as supervisor:
        found = supervisor.schedules()
    if as_json:
        print_json_list(map(_described, found))
    elif found:
        rows = (
            [s.id, _described(s)["schedule"], local(s.next_at), s.goal_file, one_line(s.last_result or "")]
            for s in found
        )
        print_table(["ID", "SCHEDULE", "NEXT", "GOAL FILE", "LAST TICK"], rows)
    else:
        say("No schedules. Give a goal a `schedule:`, then: supervisor schedules add goal.yaml")


def add(goal_file: Annotated[Path, typer.Argument(help="A goal with a `schedule`.")], as_json: Json = False) -> None:
    """Have the daemon start a goal on its schedule. Adding it again updates it."""
    from supervisor.api.goals import read_goal

    goal = read_goal(goal_file)
    with open_supervisor() as supervisor:
        added = supervisor.add_schedule(goal_file)
        for warning in supervisor.daemon_warnings(goal):
            warn(f"Warning: {warning}")
    if as_json:
        print_json(_described(added))
    else:
        say(f"Schedule {added.id} ({goal.schedule}) is next due at {local(added.next_at)}.")


def remove(
    name: Annotated[str, typer.Argument(metavar="SCHEDULE", help="An id, a unique prefix or the goal file.")],
) -> None:
    """Stop starting a goal. A run that it has started goes on."""
    with open_supervisor() as supervisor:
        say(f"Removed the schedule of {supervisor.remove_schedule(name).goal_file}.")


def _described(stored: "StoredSchedule") -> dict[str, Any]:
    from supervisor.goal.schedule import Schedule

    schedule = Schedule.model_validate(stored.schedule)
    times = [stored.next_at]
    while len(times) < 3:
        times.append(schedule.next_after(max(times[-1], now())))
    facts = json_of(stored, ("id", "host", "goal_file", "next_at", "last_at", "last_result"))
    return facts | {"schedule": str(schedule), "next_times": [time.isoformat() for time in times]}
