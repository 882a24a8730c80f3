"""The keys that take a run out of the user's checkout: its branch, its delivery and its pool."""

import re
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field

from supervisor.goal.mistakes import Mistake
from supervisor.goal.section import Section
from supervisor.goal.values import YES, Command, Many, Text, is_on, is_word, one_of

_way = one_of("way to deliver", ("push", "pull-request"))


def _inside(path: str) -> str:
    if path.startswith(("/", "~")) or ".." in PurePosixPath(path).parts or not PurePosixPath(path).parts:
        raise ValueError(f"`{path}` is not inside the workspace. Write a path relative to it, such as .env")
    return path


class BranchSpec(Section):
    model_config = ConfigDict(serialize_by_alias=True)
    shorthand = "name"

    name: Text | None = Field(None, description="The branch's name. By default supervisor/SLUG-ID.")
    start: Text = Field("HEAD", alias="from", description="The branch, tag or commit that it starts from.")
    copied: Many[Annotated[Text, AfterValidator(_inside)]] = Field(
        (), alias="copy", description="Files that git does not track, to bring into the worktree."
    )

    @classmethod
    def spelt_out(cls, value: object) -> object:
        return {} if is_word(value, YES) else super().spelt_out(value)


class DeliverCommand(Section):
    command: Command = Field(description="A shell command, run in the worktree, that gets the run as JSON on stdin.")


def _delivery(value: object) -> object:
    if isinstance(value, dict | DeliverCommand):
        return DeliverCommand.model_validate(value)
    return _way.func(value.replace("_", "-") if isinstance(value, str) else value)  # type: ignore[call-arg]


Delivery = Annotated[Literal["push", "pull-request"] | DeliverCommand, BeforeValidator(_delivery)]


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
