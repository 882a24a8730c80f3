"""`supervisor schedules`, and its `add` and `remove`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from supervisor.cli.options import Json, open_store
from supervisor.cli.output import print_json, print_json_list, print_table, say, warn
from supervisor.clock import local, now
from supervisor.errors import SupervisorError
from supervisor.text import one_line

if TYPE_CHECKING:
    from supervisor.store.schedules import StoredSchedule


def list_schedules(context: typer.Context, as_json: Json = False) -> None:
    if context.invoked_subcommand:
        return
    from supervisor.store import schedules

    with open_store() as store:
        found = schedules.list_schedules(store)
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
    from supervisor.daemon.readiness import daemon_warnings
    from supervisor.daemon.ticks import add_schedule
    from supervisor.run.environment import current_path
    from supervisor.run.starting import located, read_goal

    goal_file = located(goal_file)
    goal = read_goal(goal_file)
    with open_store() as store:
        added = add_schedule(store, goal, goal_file, current_path(), now())
        for warning in daemon_warnings(store, goal, store.host):
            warn(f"Warning: {warning}")
    if as_json:
        print_json(_described(added))
    else:
        say(f"Schedule {added.id} ({goal.schedule}) is next due at {local(added.next_at)}.")


def remove(
    name: Annotated[str, typer.Argument(metavar="SCHEDULE", help="An id, a unique prefix or the goal file.")],
) -> None:
    """Stop starting a goal. A run that it has started goes on."""
    from supervisor.run.starting import located
    from supervisor.store import schedules

    with open_store() as store:
        here = (store.host, str(located(Path(name))))
        found = [
            s
            for s in schedules.list_schedules(store)
            if (name and s.id.startswith(name)) or (s.host, s.goal_file) == here
        ]
        if len(found) != 1:
            how_many = "Several schedules match" if found else "No schedule matches"
            raise SupervisorError(f"{how_many} '{one_line(name)}'. List them: supervisor schedules")
        schedules.remove_schedule(store, found[0])
    say(f"Removed the schedule of {found[0].goal_file}.")


def _described(stored: "StoredSchedule") -> dict[str, Any]:
    from supervisor.goal.schedule import Schedule
    from supervisor.store.runs import to_public

    schedule = Schedule.model_validate(stored.schedule)
    times = [stored.next_at]
    while len(times) < 3:
        times.append(schedule.next_after(max(times[-1], now())))
    facts = {name: value for name, value in vars(stored).items() if name != "path"}
    return to_public(facts | {"schedule": str(schedule), "next_times": [time.isoformat() for time in times]})
