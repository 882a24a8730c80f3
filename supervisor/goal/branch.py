"""The keys that put a run on a branch of its own, and say what becomes of that branch."""

from pathlib import PurePosixPath
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field

from supervisor.goal.section import Section
from supervisor.goal.values import YES, Command, Many, Text, is_word, one_of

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
