"""A program that we know by name: it takes its briefing on stdin, and prints JSON lines."""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import ClassVar

from supervisor.agents.presets.program import Program, as_prompt
from supervisor.goal.agents import PresetSpec


@dataclass(frozen=True, slots=True)
class LaunchContext:
    """The circumstances of one launch."""

    spec: PresetSpec
    workspace: Path
    env: Mapping[str, str]
    session: str | None
    """The session to continue."""
    now: Callable[[], datetime]
    briefing: str
    scratch: Path
    writable: Sequence[Path] = ()
    """What our sandbox lets it change besides the workspace."""
    read_only: bool = False

    @property
    def home(self) -> Path:
        return Path(self.env.get("HOME") or Path.home())


class Preset(Program):
    package: ClassVar[str]
    """On npm."""
    reports_cost: ClassVar[bool] = False
    aliases: ClassVar[tuple[str, ...]] = ()
    """Names that the program resolves to a model, and that so have no price of their own."""
    not_for_readers: ClassVar[tuple[str, ...]]
    """Flags that grant rights, choose a folder or continue a session. A read-only launch leaves them out of `args`."""

    def __init__(self, context: LaunchContext) -> None:
        self.context = context
        self.model = context.spec.model or ""
        self.args = _without(self.not_for_readers if context.read_only else (), context.spec.args)

    @property
    def remedy(self) -> str:
        return (
            "Check the agent's `model`, `args` and `env` and the program's own settings, "
            f"or update it with `npm install -g {self.package}`."
        )

    def command(self) -> list[str]:
        return [self.context.spec.preset, *self.arguments()]

    def stdin(self) -> str:
        return as_prompt(self.context.briefing)

    @abstractmethod
    def arguments(self) -> list[str]:
        """What follows the program's name."""

    def option(self, flag: str, value: str | None, *synonyms: str) -> list[str]:
        """The flag and its value, unless there is none or the goal's `args` already settle the matter."""
        return [flag, value] if value and not self.is_given(flag, *synonyms) else []

    def is_given(self, *flags: str) -> bool:
        """Whether the goal's `args` have one of these. Some programs refuse a flag that is given twice."""
        return any(argument.partition("=")[0] in flags for argument in self.args)


def _without(flags: Sequence[str], args: Sequence[str]) -> list[str]:
    """A flag's values are the words up to the next flag."""
    kept, dropping = [], False
    for word in args:
        if word.startswith("-"):
            dropping = (word.partition("=")[0] if word.startswith("--") else word[:2]) in flags
        if not dropping:
            kept.append(word)
    return kept
