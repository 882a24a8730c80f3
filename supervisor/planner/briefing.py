"""What a planner is told, and reading the questions that it asks."""

import re
from collections.abc import Sequence

from supervisor.engine.state import RunState
from supervisor.ledger.briefing import build_briefing
from supervisor.process.masking import Masker

MOST_QUESTIONS = 5
ASKS = "The planner has questions. Where you give no answer, it takes the one that it recommends."
NO_MORE_QUESTIONS = "Ask nothing more. Where a person has not answered, take the answer that you recommend."

_TASK = """\
You are the planner. Do not do the work that is wanted below. Read this project, and write a plan for it in this file,
which $SUPERVISOR_PLAN names too:

{draft}

All else that you change is thrown away. If the file is there, it is your last draft: mend it.

A person must be able to read the plan in five minutes. Begin it with a title, what must not change, and what you have
assumed. Then list the tasks, as few as will do. Each goes to a fresh agent, which must finish it in one sitting and
leave the project's tests passing. Write each like this, with the project's own language, runner and style:

````markdown
- [ ] Round totals half to even
  Change `total` in billing.py. Keep its signature.
  id: rounding
  after: none
  check: pytest -q tests/test_rounding.py
  ```python test=tests/test_rounding.py
  from billing import total

  def test_half_goes_to_even():
      assert total([0.125]) == 0.12
  ```
````

- `after:` has the ids of the tasks that must land first, with commas between them, or `none`.
- A block with `test=PATH` is an acceptance test: a whole new file, which no agent may change. Test behaviour that a
  person asked for, through names that the task states. It must suit the project's linter, and need no other test.
- `check:` is one shell command that runs those tests. It must fail today, and pass once the task is done. It is run
  when you stop. If it passes, cannot start or does not parse, the plan comes back to you. So it does if
  its tests assert nothing about the code, or only a snapshot that is not stored.
- Leave out the check only where no test could show the work, as for documentation.
- If a task must change what the project's present tests expect, say which, and add the line `tests: editable`.
"""
_MAY_ASK = f"""\
A person is here. If the project leaves a choice open that would change the plan, ask before you write it. You can ask
once, and at most {MOST_QUESTIONS} questions. End your reply with the word BLOCKED and a colon, then a line for each:

    1. Which currency do totals have? Recommended: the invoice's own.
"""
_MAY_NOT_ASK = "Nobody will answer a question now. Take the answer that you would recommend, and say so in the plan."


def may_ask(state: RunState) -> bool:
    return bool(state.planning and state.planning.attended and not state.loop.answered_at)


def planner_briefing(state: RunState, mask: Masker, guidance: Sequence[str] = (), _: str = "") -> str:
    goal = state.goal
    checks = "\n".join(f"    {check.run}" for check in goal.checks if check.run)
    parts = (
        _TASK.format(draft=state.draft_file),
        checks and f"Every task is also held to the project's check:\n\n{mask(checks)}\n",
        goal.protect and f"No task may change these files: {', '.join(goal.protect)}\n",
        _MAY_ASK if may_ask(state) else f"{_MAY_NOT_ASK}\n",
        f"What is wanted:\n\n{goal.goal}",
    )
    return build_briefing(
        "\n".join(part for part in parts if part),
        state.tally,
        state.totals,
        state.breaker,
        check=None,
        until="check",
        failure=state.failure,
        guidance=mask(list(guidance)),
        last_reply=state.run.result or "",
        remarks=state.news.remarks,
    )


def questions_in(reason: str) -> list[str]:
    """Of an escalation. Each has the answer that is recommended, and those past the limit get that answer."""
    first, _, asked = reason.partition("\n")
    before, *numbered = re.split(r"(?m)^[\s*]*\d+[.)]\**\s+", asked)
    return [question.strip() for question in (numbered or [before])[:MOST_QUESTIONS]] if first == ASKS else []
