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

    def option(self, flag: str, value: str | None, *synonyms: str) -> list[str]:
        """The flag and its value, unless there is none or the goal's `args` already settle the matter."""
        given = {argument.partition("=")[0] for argument in self.spec.args}
        return [flag, value] if value and given.isdisjoint([flag, *synonyms]) else []

    def switch(self, flag: str) -> list[str]:
        """The flag, unless the goal's `args` have it: some programs refuse one that is given twice."""
        return [] if flag in self.spec.args else [flag]

    @property
    def home(self) -> Path:
        return Path(self.env.get("HOME") or Path.home())


class Preset(Program):
    package: ClassVar[str]
    """On npm."""
    reports_cost: ClassVar[bool] = False
    aliases: ClassVar[tuple[str, ...]] = ()
    """Names that the program resolves to a model, and that so have no price of their own."""

    def __init__(self, context: LaunchContext) -> None:
        self.context = context
        self.model = context.spec.model or ""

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
