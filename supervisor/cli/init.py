"""`supervisor init` and `supervisor schema`: a goal file to start from, and help for an editor."""

import os
from pathlib import Path
from typing import Annotated

import typer

from supervisor.errors import SupervisorError
from supervisor.model.text import one_line

GOAL_FILE = Path("goal.yaml")


def init(
    goal: Annotated[str | None, typer.Option(help="What the agent is to achieve.")] = None,
    agent: Annotated[
        str | None, typer.Option(help="A preset, a model such as anthropic:NAME, or a command. Default: detected.")
    ] = None,
    check: Annotated[
        str | None, typer.Option(help="A shell command that passes when the goal is met, or `none`. Default: detected.")
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace the goal.yaml that is here.")] = False,
) -> None:
    """Write a commented goal.yaml, with the agent, the check and the plan that are found here."""
    from supervisor.api.planning import check_for, first_goal_file
    from supervisor.goal.agents import PRESETS
    from supervisor.goal.detect import detect_agent
    from supervisor.goal.load import parse_goal
    from supervisor.plans.files import find_plan

    if os.path.lexists(GOAL_FILE) and not force:
        raise SupervisorError(f"There is a {GOAL_FILE} here already. Edit it, or replace it with --force.")
    agent = agent or detect_agent()
    check = check_for(Path(), check)
    stand_in = f"Make `{check}` pass, without weakening it" if check else "Describe the goal here"
    plan = str(found) if not goal and (found := find_plan(Path())) else None
    goal = f"Work through {plan}" if plan else goal
    text = first_goal_file(GOAL_FILE, goal or stand_in, agent or PRESETS[0], check, plan)
    written = parse_goal(text, GOAL_FILE)
    try:
        GOAL_FILE.write_text(text, encoding="utf-8")
    except OSError as error:
        raise SupervisorError(f"Cannot write {GOAL_FILE.absolute()}: {error.strerror}.") from None

    no_agent = "" if agent else " (no coding agent was found here: install it, or name another)"
    no_check = "none (add one, or a success rests on the agent's word)"
    typer.echo(f"Wrote {GOAL_FILE}.")
    typer.echo(f"  goal:  {one_line(written.goal, 100)}")
    if plan:
        typer.echo(f"  plan:  {one_line(plan)} (to see its tasks: supervisor start --dry-run)")
    typer.echo(f"  agent: {one_line(written.agent.label)}{no_agent}")
    typer.echo(f"  check: {one_line(check) if check else no_check}")
    reach = "the agent reaches only its provider" + (", and the setup the whole network" if written.setup else "")
    sandbox = f"on ({reach})" if written.sandbox else "off (it cannot start here, and `supervisor doctor` says why)"
    typer.echo(f"  sandbox: {sandbox}")
    if written.branch:
        typer.echo(f"  work:  on a branch of its own{f', after `{written.setup}`' if written.setup else ''}")
    first = "Look over its caps" if goal or check else "Write your goal in it"
    typer.echo(f"{first}, then run: supervisor start {GOAL_FILE}")


def schema() -> None:
    """Print the goal file's JSON Schema, for an editor."""
    from supervisor.goal.schema import goal_schema_text

    typer.echo(goal_schema_text())
