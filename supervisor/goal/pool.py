"""A goal's `pool`, and what it means for the other keys."""

import re
from collections.abc import Iterator
from typing import Any

from supervisor.goal.mistakes import Mistake
from supervisor.goal.values import is_on


def check_pool_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,62}", name):
        raise ValueError("a pool's name has up to 63 letters, digits, dots, dashes and underscores, such as builders")
    return name


def with_pool_defaults(data: dict[str, Any]) -> dict[str, Any]:
    """The branch is pushed, or it would be left on some host. No host can write to the submitter's checkout."""
    if not is_on(data.get("pool")):
        return data
    return data | {"state_file": None, "deliver": data["deliver"] if is_on(data.get("deliver")) else "push"}


def pool_conflicts(data: dict[str, Any], *, has_branch: bool) -> Iterator[Mistake]:
    if not is_on(data.get("pool")):
        return
    branch = data.get("branch")
    if not (has_branch or is_on(branch)):
        yield Mistake(("pool",), "a pool's hosts share their work through git. Add `branch: true`, or a `plan`")
    if isinstance(branch, dict) and branch.get("copy"):
        yield Mistake(("branch", "copy"), "a pool's hosts cannot copy from your checkout. Have `setup` make the files")
    if is_on(data.get("state_file")):
        yield Mistake(("state_file",), "a pool's hosts cannot write to your checkout. Remove it, and use `runs show`")
