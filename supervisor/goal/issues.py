"""The keys by which a forge gives the work: `issues` and `follow`."""

from collections.abc import Iterator
from typing import Any

from pydantic import Field

from supervisor.goal.mistakes import Mistake
from supervisor.goal.section import Section
from supervisor.goal.values import YES, Text, is_on, is_word

STANDING_GOAL = "Work on the labelled issues"
"""Each run has its issue's text in place of this."""


class IssuesSpec(Section):
    shorthand = "label"

    label: Text = Field("supervisor", description="The label of the issues that are to be worked.")

    @classmethod
    def spelt_out(cls, value: object) -> object:
        return {} if is_word(value, YES) else super().spelt_out(value)


def with_forge_defaults(data: dict[str, Any]) -> dict[str, Any]:
    """Only for what a person has written. In a stored goal, a null means that the key is off."""
    implied: dict[str, Any] = {"deliver": "pull-request"} if _needing_a_request(data) else {}
    if is_on(data.get("issues")):
        implied |= {"goal": STANDING_GOAL, "follow": True, "sandbox": True, "until": "agent"}
    return data | {key: value for key, value in implied.items() if data.get(key) is None}


def forge_conflicts(data: dict[str, Any]) -> Iterator[Mistake]:
    key, deliver = _needing_a_request(data), data.get("deliver")
    if key and deliver is not None and not is_word(deliver, ("pull-request", "pull_request")):
        yield Mistake((key,), "this goes with `deliver: pull-request`. Remove `deliver`")
    if key and is_on(data.get("pool")):
        yield Mistake(("pool",), f"a pool's runs cannot have `{key}`, which needs your own checkout. Remove `pool`")
    if key != "issues":
        return
    for other in ("plan", "race"):
        if data.get(other) and is_on(data[other]):
            yield Mistake((other,), "each of the `issues` is one run, with one agent. Remove one of the two keys")
    if is_word(data.get("until"), ("check",)):
        yield Mistake(("until",), "a check cannot say that an issue is resolved. Remove this")


def _needing_a_request(data: dict[str, Any]) -> str | None:
    return next((key for key in ("issues", "follow") if is_on(data.get(key))), None)
