"""`supervisor plan`: a paragraph becomes a plan, with a person's answers and remarks; and trying a plan."""

import sys
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from supervisor.cli.init import GOAL_FILE
from supervisor.cli.options import Json, LogFormat, Logs, open_supervisor
from supervisor.cli.output import print_json, say, warn
from supervisor.cli.start import warn_of
from supervisor.errors import SupervisorError

if TYPE_CHECKING:
    from supervisor.api import Supervisor
    from supervisor.cli.foreground import Terminal, Working
    from supervisor.model.run import Run


def plan(
    text: Annotated[str | None, typer.Argument(help="What you want. With --try, the plan's file.")] = None,
    source: Annotated[Path | None, typer.Option("--from", help="A file that says what you want.")] = None,
    agent: Annotated[str | None, typer.Option(help="A preset, a key of `agents:`, a model or a command.")] = None,
    check: Annotated[str | None, typer.Option(help="The shell command that runs the project's tests.")] = None,
    yes: Annotated[bool, typer.Option("--yes", help="Take the planner's own answers, and its draft.")] = False,
    output: Annotated[Path | None, typer.Option(help="The file to write. Default: the goal's, or PLAN.md.")] = None,
    only_try: Annotated[
        bool, typer.Option("--try", help="Run each task's check on today's code. Exits 1 if one proves nothing.")
    ] = False,
    as_json: Json = False,
    log_format: Logs = LogFormat.TEXT,
) -> None:
    """Have an agent write a plan whose tests are seen to fail, or try the plan that is here.

    Exits as `start` does.
    """
    from supervisor.cli.foreground import Terminal
    from supervisor.goal.load import read_text

    if source and (text or only_try):
        raise SupervisorError("--from takes the place of the text, and does not go with --try. Give one of them.")
    overrides = {key: value for key, value in {"agent": agent, "check": check}.items() if value is not None}
    with open_supervisor() as supervisor:
        if only_try:
            raise typer.Exit(_try(supervisor, Path(text) if text else output, overrides, as_json))
        wanted = read_text(source) if source else text or ""
        attended = not (yes or as_json) and sys.stdin.isatty()
        terminal = Terminal(supervisor, as_json, log_format)
        planning = partial(supervisor.plan, wanted, GOAL_FILE, output=output, overrides=overrides, attended=attended)
        run = terminal.watch(partial(planning, on_warning=warn_of))
        with suppress(typer.Abort):  # the run waits in the inbox
            while answer := _answer(terminal, run, attended=attended):
                run = terminal.watch(answer)
        terminal.end(run)


def _answer(terminal: "Terminal", run: "Run", *, attended: bool) -> "Working | None":
    """Show what the planner has stopped with, and learn from the person how it is to go on."""
    from supervisor.ledger.breaker import Trigger
    from supervisor.model.text import plain
    from supervisor.planner.briefing import questions_in

    supervisor = terminal.supervisor
    if not (escalation := supervisor.escalation(run.id)) or run.trigger not in (Trigger.BLOCKED, Trigger.STAGNATION):
        return None
    if attended and (questions := questions_in(escalation.reason)):
        say("\nThe planner has questions. Enter takes the answer that it recommends.")
        answers = (f"{each}\nAnswer: {_ask(plain(each)) or 'as you recommend'}" for each in questions)
        return partial(supervisor.resume, run.id, "\n\n".join(answers))
    draft = supervisor.draft(run.id)
    (warn if terminal.as_json else say)(f"\n{draft}")
    if not attended:
        return None
    say(escalation.reason)
    is_sound = run.trigger == Trigger.BLOCKED and draft
    if remark := _ask(f"Make a remark for another round, or press Enter to {'take it' if is_sound else 'stop'}."):
        return partial(supervisor.resume, run.id, remark)
    return (lambda on_event, stop: supervisor.accept(run.id, on_event=on_event)) if is_sound else None


def _ask(question: str) -> str:
    return str(typer.prompt(f"\n{question}\n", "", show_default=False, prompt_suffix="> ")).strip()


def _try(supervisor: "Supervisor", file: Path | None, overrides: dict[str, str], as_json: bool) -> int:
    from supervisor.cli.foreground import stop_on_signals
    from supervisor.planner.trial import summary_of

    trials = []
    with stop_on_signals() as stop:
        for trial in supervisor.try_plan(GOAL_FILE, file, overrides=overrides, stop=stop):
            trials.append(trial)
            if not as_json:
                say(str(trial))
        if stop():
            return 3
    print_json({"tasks": [trial.to_dict() for trial in trials]}) if as_json else say(summary_of(trials))
    return int(any(trial.is_faulty for trial in trials))
