"""`supervisor ledger`: the breaker and the briefing for a loop of your own. It needs no database."""

import json
import re
import subprocess
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from supervisor.cli.options import EscalatedExit
from supervisor.errors import SupervisorError
from supervisor.model.text import one_line

if TYPE_CHECKING:
    from pydantic_core import ErrorDetails

    from supervisor.ledger.breaker import Decision, Totals
    from supervisor.ledger.model import Ledger
    from supervisor.ledger.summary import Summary

SHAPE = '{"goal": "...", "attempts": [{"iteration": 1, "action": "...", "outcome": "failure", "error": "..."}]}'


def _rule(text: str) -> Any:
    return typer.Option(metavar="N|none", help=text)


def ledger(
    check: Annotated[bool, typer.Option("--check", help="Ask the breaker. Exits 2 to escalate.")] = False,
    inject: Annotated[bool, typer.Option("--inject", help="Print a block for the next prompt.")] = False,
    summary: Annotated[bool, typer.Option("--summary", help="Print the facts of the run.")] = False,
    prune: Annotated[bool, typer.Option("--prune", help="Print a shorter ledger.")] = False,
    status: Annotated[bool, typer.Option("--status", help="The summary and the check (the default).")] = False,
    file: Annotated[Path | None, typer.Option("--ledger", "-f", help="The ledger. Default: stdin.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON. --inject is always text.")] = False,
    max_iterations: Annotated[str, _rule("Attempts in all.")] = "10",
    stagnation: Annotated[str, _rule("Times the same failure in a row.")] = "3",
    oscillation: Annotated[str, _rule("Times round a cycle.")] = "2",
    no_progress: Annotated[str, _rule("Failures in a row with no measured progress.")] = "5",
    idle: Annotated[str, _rule("No-ops in a row that changed nothing.")] = "3",
    token_budget: Annotated[str, _rule("Tokens in all, such as 50000 or 2M.")] = "none",
    window: Annotated[str, typer.Option(metavar="N", help="Attempts to keep or show.")] = "5",
    max_trace_lines: Annotated[str, typer.Option(metavar="N", help="Lines of an error to keep or show.")] = "8",
    on_exceed: Annotated[
        str | None, typer.Option(metavar="PROGRAM", help="Gets the decision on stdin when --check escalates.")
    ] = None,
    similarity_threshold: Annotated[float | None, typer.Option(hidden=True)] = None,
) -> None:
    """Check, summarise or prune the JSON ledger of a loop of your own."""
    from supervisor.ledger.breaker import BreakerConfig, Totals, check_circuit_breaker

    if check + inject + summary + prune + status > 1:
        raise SupervisorError("Choose one of --check, --inject, --summary, --prune and --status.")
    if similarity_threshold is not None:
        typer.echo("--similarity-threshold is ignored: failures are compared by what failed.", err=True)
    config = BreakerConfig(
        max_iterations=_limit("--max-iterations", max_iterations),
        stagnation=_limit("--stagnation", stagnation),
        oscillation=_limit("--oscillation", oscillation),
        no_progress=_limit("--no-progress", no_progress),
        idle=_limit("--idle", idle),
        token_budget=_limit("--token-budget", _spelt_out(token_budget)),
    )
    sizes = {
        "window": _positive("--window", window),
        "max_trace_lines": _positive("--max-trace-lines", max_trace_lines),
    }
    record = _read(file)

    if prune:
        from supervisor.ledger.summary import prune_ledger

        typer.echo(json.dumps(prune_ledger(record, **sizes).to_dict(), indent=2))
    elif inject:
        from supervisor.ledger.briefing import build_context_injection

        block = build_context_injection(record, config, **sizes)
        typer.echo(block.rstrip())
    elif summary:
        rollup = _summarize(record)
        _print(rollup.to_dict(), str(rollup), as_json)
    else:
        decision = check_circuit_breaker(record, config)
        facts = _facts(decision, Totals.of(record))
        _print_decision(facts, as_json, None if check else _summarize(record))
        if decision.escalate:
            if check and on_exceed:
                _notify(on_exceed, facts)
            raise EscalatedExit


def _positive(flag: str, text: str, otherwise: str = "") -> int:
    if not re.fullmatch(r"[0-9]{1,18}", text.strip()) or int(text) == 0:
        raise SupervisorError(f'{flag} must be a positive integer{otherwise}, not "{one_line(text, 40)}".')
    return int(text)


def _limit(flag: str, text: str) -> int | None:
    return None if text.strip().lower() == "none" else _positive(flag, text, ", or none to turn the rule off")


def _spelt_out(tokens: str) -> str:
    """2M as 2000000. Anything else is left for `_limit` to judge."""
    from supervisor.goal.units import parse_tokens

    try:
        return str(parse_tokens(tokens))
    except ValueError:
        return tokens


def _read(file: Path | None) -> "Ledger":
    from pydantic import ValidationError

    from supervisor.ledger.model import Ledger

    if file == Path("-"):
        file = None
    source = file or "stdin"
    try:
        raw = file.read_bytes() if file else b"" if sys.stdin.isatty() else sys.stdin.buffer.read()
    except OSError as error:
        raise SupervisorError(f"Cannot read the ledger {source}: {error.strerror}.") from None
    # A byte of a Windows code page in some error's text is no reason to refuse the ledger.
    text = raw.decode(json.detect_encoding(raw), errors="replace")
    if not text.strip():
        raise SupervisorError(f"No ledger in {source}. Pass --ledger FILE or pipe in JSON such as {SHAPE}")
    try:
        data = json.loads(text, strict=False)
    except (ValueError, RecursionError) as error:
        raise SupervisorError(f"The ledger in {source} is not valid JSON: {error}.") from None
    try:
        return Ledger.model_validate(data)
    except ValidationError as error:
        raise SupervisorError(f"Invalid ledger in {source}: {_fault(error.errors()[0])}. Expected {SHAPE}") from None


def _fault(error: "ErrorDetails") -> str:
    match error["loc"]:
        case ("attempts", int(index), key, *_):
            subject = f'attempt {index + 1} (attempts[{index}]): "{key}"'
        case ("attempts", int(index)):
            subject = f"attempt {index + 1} (attempts[{index}])"
        case (key, *_):
            subject = f'"{key}"'
        case _:
            subject = "it"
    if error["type"] == "missing":
        return f"{subject} is missing"
    rule = error["msg"].removeprefix("Input ").removeprefix("Value error, ").partition(", unable to")[0]
    if error["type"] == "model_type":
        rule = "should be an object"
    return f"{subject} {rule}, not {one_line(json.dumps(error['input']), 60)}"


def _facts(decision: "Decision", totals: "Totals") -> dict[str, Any]:
    return {
        "shouldContinue": not decision.escalate,
        "escalate": decision.escalate,
        "trigger": decision.trigger or "ok",
        "reason": decision.reason,
        "iterations": totals.iterations,
        "tokensUsed": totals.tokens,
    }


def _print_decision(facts: dict[str, Any], as_json: bool, summary: "Summary | None") -> None:
    line = f"{'ESCALATE' if facts['escalate'] else 'CONTINUE'} [{facts['trigger']}] — {facts['reason']}"
    if summary:
        _print(summary.to_dict() | facts, f"{summary}\n\nCircuit breaker: {line}", as_json)
    else:
        _print(facts, line, as_json)


def _summarize(record: "Ledger") -> "Summary":
    from supervisor.ledger.summary import summarize_attempts

    return summarize_attempts(record)


def _print(value: object, text: str, as_json: bool) -> None:
    typer.echo(json.dumps(value, indent=2) if as_json else text)


def _notify(program: str, facts: dict[str, Any]) -> None:
    """Whatever becomes of the program, the exit code must still say to escalate."""
    try:
        done = subprocess.run([program], input=json.dumps(facts).encode(), stdout=subprocess.PIPE, check=False)
        typer.echo(done.stdout, err=True, nl=False)
    except OSError as error:
        typer.echo(f"Cannot run --on-exceed {program}: {error.strerror}.", err=True)
