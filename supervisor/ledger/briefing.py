"""The bounded prompt of an iteration, and the block that people inject into their own."""

import re
from collections.abc import Sequence

from supervisor.ledger.breaker import BreakerConfig, Decision, Totals, decide
from supervisor.ledger.markdown import defused, fenced, inline
from supervisor.ledger.model import Ledger
from supervisor.ledger.tally import Tally, Tried
from supervisor.model.text import clip, count, dollars, duration
from supervisor.output.excerpts import cut_trace, excerpt
from supervisor.output.results import Stage

TRIED_CHARS = 3_000
TRACE_CHARS = 2_000
FAILURE_CHARS = 6_000
GUIDANCE_CHARS = 20_000
HANDOVER_CHARS = 4_000
NOTES_CHARS = 4_000
REPLY_CHARS = 3_000
REMARKS_CHARS = 2_000
NAMES_SHOWN = 10
PATTERNS_SHOWN = 5


def build_context_injection(
    ledger: Ledger, config: BreakerConfig | None = None, *, window: int = 5, max_trace_lines: int = 8
) -> str:
    """A Markdown block for the next prompt of your own loop: under 8,000 characters, plus the goal."""
    tally, totals, config = Tally.of(ledger), Totals.of(ledger), config or BreakerConfig()
    errors = (attempt.error for attempt in reversed(ledger.attempts) if attempt.outcome == "failure")
    latest = next(filter(None, errors), "")
    return _sections(
        ("Goal", defused(ledger.goal)),
        ("Progress", _progress(tally, totals)),
        ("Already tried", what_was_tried(tally, window)),
        ("Failure patterns", _patterns(tally)),
        ("Latest error", latest and fenced(excerpt(cut_trace(latest, max_trace_lines), TRACE_CHARS))),
        ("Breaker", _breaker_state(decide(tally, totals, config), totals, config)),
    )


def build_briefing(
    goal: str,
    tally: Tally,
    totals: Totals,
    config: BreakerConfig,
    *,
    check: str | None,
    until: str,
    failure: str = "",
    protect: Sequence[str] = (),
    guidance: Sequence[str] = (),
    handover: str = "",
    notes: str = "",
    notes_file: str = "",
    last_reply: str = "",
    broke: Sequence[str] = (),
    mended: Sequence[str] = (),
    output_file: str = "",
    remarks: Sequence[str] = (),
    done_marker: str | None = None,
    window: int = 5,
    max_trace_lines: int = 8,
) -> str:
    """The prompt of a live run's next iteration. Its excerpt of `failure` has room for ten traces.

    `broke` and `mended` name the tests that the last iteration changed, `output_file` holds the check's whole
    output, and `remarks` are what supervisor itself has to say, such as what it undid.
    """
    briefing = _sections(
        ("Goal", goal.strip()),
        ("Guidance from a person", _guidance(guidance)),
        ("From supervisor", clip("\n".join(f"- {inline(remark, 1_000)}" for remark in remarks), REMARKS_CHARS)),
        ("Why the run stopped last time", defused(clip(handover.strip(), HANDOVER_CHARS))),
        ("Notes", defused(clip(notes.strip(), NOTES_CHARS))),
        ("Progress", _progress(tally, totals) if tally.attempts else ""),
        ("Already tried", what_was_tried(tally, window)),
        ("The last agent's reply", _last_reply(last_reply, tally)),
        ("Since the check before", "\n".join(_named("Newly failing", broke) + _named("Mended", mended))),
        ("Failure patterns", _patterns(tally)),
        ("Current failure", _current(failure, max_trace_lines, output_file)),
        ("Breaker", _breaker_state(decide(tally, totals, config), totals, config)),
        ("How to finish", _instructions(check, until, protect, notes_file, done_marker)),
    )
    # Some agents echo their prompt, and a quoted line must not pass for their own signal.
    done = "|".join(map(re.escape, filter(None, ["DONE", done_marker and done_marker.strip("*_`")])))
    return re.sub(rf"(?m)^(?=[^\w\n]*(?:(?:{done})[^\w\n]*$|BLOCKED\b))", "(quoted) ", briefing)


def what_was_tried(tally: Tally, window: int) -> str:
    """A Markdown list of the last `window` attempts, with repeats collapsed."""
    items = [(tried.times, _item(tried)) for tried in tally.tried[-window:]] if window > 0 else []
    while sum(len(item) + 1 for _, item in items) > TRIED_CHARS:
        del items[0]
    earlier = tally.attempts - sum(times for times, _ in items)
    note = [f"- ({count(earlier, 'earlier attempt')} not shown)"] if earlier else []
    return "\n".join(note + [item for _, item in items])


def progress_line(tally: Tally) -> str:
    """Such as "Failing: 8 → 5 → 3 (best 3, at iteration 2)". Empty if nothing was measured."""
    if not tally.trend:
        return ""
    line = f"{'Score' if tally.scored else 'Failing'}: {trend_in_words(tally.trend)}"
    if tally.best is None or tally.best.level.stage is Stage.BROKEN or len(tally.trend) == 1:
        return line
    best = tally.best.level.score if tally.scored else tally.best.level.failing
    when = f"at iteration {tally.best.iteration}" if tally.best.iteration else "at the start"
    return line if best is None else f"{line} (best {best:.10g}, {when})"


def trend_in_words(trend: Sequence[float | None]) -> str:
    return " → ".join("broken" if value is None else f"{value:.10g}" for value in trend)


def _sections(*sections: tuple[str, str]) -> str:
    return "\n".join(f"## {title}\n\n{body}\n" for title, body in sections if body)


def _current(failure: str, max_trace_lines: int, output_file: str) -> str:
    if not failure.strip():
        return ""
    shown = fenced(excerpt(failure, min(max(FAILURE_CHARS, max_trace_lines * 200), 4 * FAILURE_CHARS)))
    return f"{shown}\n\nThe check's whole output is in {inline(output_file, 1_000)}" if output_file else shown


def _last_reply(reply: str, tally: Tally) -> str:
    """Its cause, what it ruled out and its next step are in there, in words that no rule could pick out."""
    reply = reply.strip()
    listed_already = tally.tried and reply == tally.tried[-1].action
    return fenced(clip(reply, REPLY_CHARS)) if reply and not listed_already else ""


def _named(title: str, tests: Sequence[str]) -> list[str]:
    more = f", and {len(tests) - NAMES_SHOWN:,} more" if len(tests) > NAMES_SHOWN else ""
    shown = ", ".join(inline(test, 150) for test in tests[:NAMES_SHOWN])
    return [f"- {title} ({len(tests):,}): {shown}{more}"] if tests else []


def _item(tried: Tried) -> str:
    results = {
        "success": "succeeded",
        "noop": "no-op",
        "failure": f"failed: {inline(tried.headline)}",
        None: "interrupted",
    }
    times = f" ({tried.times:,} times in a row)" if tried.times > 1 else ""
    files = f" [changed {inline(tried.files)}]" if tried.files else ""
    action = inline(tried.action) or "(no action recorded)"
    return f"- Iteration {tried.iteration}{times}: {action}{files} → {results[tried.outcome]}"


def _progress(tally: Tally, totals: Totals) -> str:
    outcomes = f"{tally.successes:,} succeeded, {tally.failures:,} failed, {tally.noops:,} no-op"
    so_far = f"{count(tally.attempts, 'attempt')} so far ({outcomes}), {count(totals.tokens, 'token')}."
    return f"{so_far}\n{progress_line(tally)}".strip()


def _patterns(tally: Tally) -> str:
    commonest = sorted(tally.patterns, key=lambda pattern: pattern.times)[::-1][:PATTERNS_SHOWN]
    return "\n".join(f"- {count(pattern.times, 'time')}: {inline(pattern.headline)}" for pattern in commonest)


def _breaker_state(decision: Decision, totals: Totals, config: BreakerConfig) -> str:
    if decision.escalate:
        return f"Tripped ({decision.trigger}). {inline(decision.reason, 800)}"
    used = [
        f"{totals.iterations:,} of {config.max_iterations:,} iterations"
        if config.max_iterations
        else count(totals.iterations, "iteration")
    ]
    if config.token_budget:
        used.append(f"{totals.tokens:,} of {config.token_budget:,} tokens")
    if config.cost_budget:
        used.append(f"{dollars(totals.cost_usd or 0)} of {dollars(config.cost_budget)}")
    if config.time_budget:
        used.append(f"{duration(totals.seconds)} of {duration(config.time_budget)}")
    state = f"OK. Used {', '.join(used)}."
    if decision.warning:
        return (
            f"{state}\n\nWarning: {inline(decision.warning, 800)}\n"
            "One more iteration like that and the run will be stopped. Try a different approach."
        )
    return state


def _guidance(guidance: Sequence[str]) -> str:
    """The newest that fit, oldest first."""
    kept: list[str] = []
    room = GUIDANCE_CHARS
    for text in reversed(guidance):
        if room <= 0:
            kept.append("(Earlier guidance is not shown.)")
            break
        kept.append(clip(text.strip(), GUIDANCE_CHARS))
        room -= len(kept[-1]) + 1
    return "\n\n".join(reversed(kept))


def _instructions(
    check: str | None, until: str, protect: Sequence[str], notes_file: str, done_marker: str | None
) -> str:
    parts = ["You are one iteration of an unattended loop. Your changes to the workspace are kept for the next."]
    if check:
        role = "The goal is met when it passes" if until == "check" else "It must pass"
        parts.append(f"When you stop, this check is run. {role}; do not weaken it, or delete or skip tests.")
        parts.append(fenced(clip(check, 1_000)))
    if protect:
        parts.append(f"Leave these protected files alone, or the run stops: {inline(', '.join(protect), 1_000)}")
    if notes_file:
        parts.append(
            f"The notes in {inline(notes_file, 1_000)} are there to be used: whatever stands outside supervisor's "
            'two markers is shown to every iteration, under "Notes". Keep there what must be remembered for long.'
        )
    done = f"that says only: {done_marker} (just as it is written here)" if done_marker else "with the single word DONE"
    parts.append(
        "The next iteration is shown your reply. If work is left, say what causes the failure, what you ruled out, "
        "and what to try next. End your reply with one line that says what you did. "
        f"If the whole goal is met, add a last line {done}. "
        'If you cannot go on without a person, add a last line that starts with "BLOCKED: " and asks your question.'
    )
    return "\n\n".join(parts)
