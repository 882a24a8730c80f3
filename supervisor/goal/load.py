"""goal.yaml, and any keys that are given beside it, to a Goal or to a list of its mistakes."""

import json
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from supervisor.goal.document import MAX_SIZE, parse
from supervisor.goal.mistakes import REPORTED_ELSEWHERE, GoalError, Mistake, mistakes_in
from supervisor.goal.model import Goal
from supervisor.goal.section import Source, squashed, value_of
from supervisor.goal.template import agent_yaml
from supervisor.goal.values import NOTHING, filled, is_on, is_word
from supervisor.model.text import count, one_line

__all__ = [
    "GoalError",
    "NoGoalFileError",
    "Overrides",
    "goal_from",
    "included_file",
    "load_goal",
    "overridden",
    "parse_goal",
    "read_text",
]

MAX_MISTAKES_SHOWN = 20
USUAL_PLAN = "PLAN.md"
_WORK = frozenset({"goal", "goalfile", "plan", "issues"})
"""The keys that say what is to be done."""

Overrides = Mapping[str, str | bool]
"""Keys that are given beside a goal file, or in place of one, as the options of `start` give them."""


class NoGoalFileError(GoalError):
    """The file is missing, or holds nothing like a goal."""


Vetting = Callable[[Goal], list[Mistake]]
"""Finds the mistakes that only a higher layer can."""


def load_goal(path: Path, overrides: Overrides | None = None, vet: Vetting = lambda _: []) -> Goal:
    if not os.path.lexists(path):
        raise NoGoalFileError(f"There is no goal file {path}. Check the path.")
    return parse_goal(read_text(path), path, overrides, vet)


def parse_goal(text: str, path: Path, overrides: Overrides | None = None, vet: Vetting = lambda _: []) -> Goal:
    """The goal that the file at `path` would describe if it held `text`."""
    document = parse(text, str(path))
    if not isinstance(document.value, dict):
        raise NoGoalFileError(
            f"{path}:1: expected lines such as `goal: ...`, `agent: ...` and `check: ...`, "
            "each with a space after its colon."
        )
    keys = overridden(document.value, overrides or {})
    if _WORK.isdisjoint(map(squashed, keys)) and (path.parent / USUAL_PLAN).is_file():
        keys["plan"] = USUAL_PLAN
    goal, mistakes = _validated(keys, path.parent, [path])
    mistakes += vet(goal) if goal else []
    if document.mistakes or mistakes or not goal:
        # What the reader has flagged is the cause of anything else at that key.
        flagged = {mistake.keys for _, mistake in document.mistakes}
        located = [(document.line_of(mistake.keys), mistake) for mistake in mistakes if mistake.keys not in flagged]
        raise GoalError(_report(path, document.mistakes + located))
    return goal


def goal_from(keys: Mapping[str, Any], folder: Path) -> Goal:
    """The goal that a file in `folder` would describe if it held these keys."""
    goal, mistakes = _validated(dict(keys), folder, [])
    if mistakes or not goal:
        raise GoalError("\n".join(map(str, mistakes[:MAX_MISTAKES_SHOWN])))
    return goal


def included_file(path: Path) -> Path | None:
    """The file from which the goal file at `path` takes its `goal`."""
    name = value_of(parse(read_text(path), str(path)).value, "goal_file")
    return Source(path.parent.resolve()).locate(name) if isinstance(name, str) else None


def _validated(data: dict[str, Any], folder: Path, inputs: list[Path]) -> tuple[Goal | None, list[Mistake]]:
    source = Source(folder.resolve(), _names_in(data, "agents"), _names_in(data, "mcp_servers"))
    inputs = [*inputs, *(source.locate(name) for name in [value_of(data, "goal_file")] if isinstance(name, str))]
    mistakes = _include_goal_file(data, source)
    try:
        goal = Goal.model_validate(data, context=source)
    except ValidationError as error:
        return None, mistakes + [mistake for mistake in mistakes_in(error) if mistake.message != REPORTED_ELSEWHERE]
    plan_files = [goal.plan.file] if goal.plan and goal.plan.file else []
    return goal, mistakes + _state_file_mistakes(goal.state_file, inputs + plan_files)


def read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_SIZE + 1)
    except OSError as error:
        raise GoalError(f"Cannot read {path}: {error.strerror}.") from None
    if len(data) > MAX_SIZE:
        raise GoalError(f"{path} is over the limit of {MAX_SIZE:,} bytes. Move the detail to a file that it names.")
    try:
        text = data.decode(json.detect_encoding(data))  # YAML's encodings are JSON's, and are told apart alike
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise GoalError(f"{path}:{line}: this is neither UTF-8 nor UTF-16. Save the file as UTF-8.") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _names_in(data: dict[str, object], key: str) -> tuple[str, ...]:
    entries = value_of(data, key)
    return tuple(entries) if isinstance(entries, dict) else ()


def _include_goal_file(data: dict[str, object], source: Source) -> list[Mistake]:
    """Replace `goal_file` by the `goal` that it holds."""
    keys = [key for key in data if squashed(key) == "goalfile"]
    names = [name for key in keys if (name := data.pop(key)) is not None]
    if not names:
        return []
    if value_of(data, "goal") is not None:
        return [Mistake((keys[0],), "there is a `goal` too. Remove one")]
    data["goal"] = "unread"  # so that a fault of the file is not also reported as a missing goal
    if names[1:]:
        return [Mistake((keys[1],), "`goal_file` is given twice, in two spellings. Remove one")]
    try:
        file = source.locate(filled(names[0]))
        if not os.path.lexists(file):
            raise ValueError(f"there is no file {file}. A path is relative to the goal file")
        text = read_text(file)
        if not text.strip() or "\0" in text:
            raise ValueError(f"{file} holds no text. Write the goal in it")
    except (ValueError, GoalError) as error:
        return [Mistake((keys[0],), str(error))]
    data["goal"] = text
    return []


def _state_file_mistakes(state_file: Path | None, inputs: list[Path]) -> list[Mistake]:
    if state_file and os.path.realpath(state_file) in map(os.path.realpath, inputs):
        return [Mistake(("state_file",), f"a run writes to {state_file.name}, which holds the goal. Name another file")]
    return []


def _report(path: Path, mistakes: list[tuple[int, Mistake]]) -> str:
    in_order = sorted(dict.fromkeys(mistakes), key=lambda located: located[0])
    lines = [f"{one_line(str(path), 500)}:{line}: {mistake}" for line, mistake in in_order[:MAX_MISTAKES_SHOWN]]
    if more := len(in_order) - len(lines):
        lines.append(f"… and {count(more, 'more mistake')}.")
    return "\n".join(lines)


def overridden(keys: Mapping[str, Any], overrides: Overrides) -> dict[str, Any]:
    """`keys`, which are not validated yet, with `overrides` in place of their own."""
    data, new = dict(keys), dict[str, Any](overrides)
    own_branch, agents = value_of(data, "branch"), value_of(data, "agents")
    if new.get("branch") is True and own_branch and not is_word(own_branch, NOTHING):
        del new["branch"]  # the file says more
    if new.get("issues") is True and is_on(value_of(data, "issues")):
        del new["issues"]
    if isinstance(agent := new.get("agent"), str) and not (isinstance(agents, dict) and agent in agents):
        new["agent"] = value_of(parse(f"agent:{agent_yaml(agent.strip())}", "agent").value, "agent")
    replaced = {squashed(key) for key in new} | ({"goalfile"} if "goal" in new else set())
    if new.get("plan") or "issues" in new:  # the file was written for other work, and says only how to build and check
        replaced |= _WORK | ({"parallel", "until", "deliver"} if "issues" in new else set())
    return {key: value for key, value in data.items() if squashed(key) not in replaced} | new
