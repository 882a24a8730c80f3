"""What the driver needs to know about one program."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import ClassVar

from supervisor.agents.presets.events import Event
from supervisor.agents.presets.fields import Fields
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


class Preset(ABC):
    """Gives a program's command line and turns its output into events. An instance serves one launch."""

    title: ClassVar[str]
    package: ClassVar[str]
    """On npm."""
    login: ClassVar[str]
    """How a person logs in."""
    permissions: ClassVar[str]
    """Where a person looks when tools are refused."""
    reports_cost: ClassVar[bool] = False
    aliases: ClassVar[tuple[str, ...]] = ()
    """Names that the program resolves to a model, and that so have no price of their own."""
    retry_silence: ClassVar[float | None] = None
    """Seconds of silence after a retry is announced that mean a long wait, for a program that does not say so."""

    def __init__(self, context: LaunchContext) -> None:
        self.context = context

    @abstractmethod
    def arguments(self) -> list[str]:
        """What follows the program's name. The briefing comes on stdin."""

    def environment(self) -> dict[str, str]:
        """Defaults, for variables that are not set."""
        return {}

    @abstractmethod
    def read(self, event: Fields) -> Iterable[Event]:
        """One line of stdout."""

    def read_error(self, line: str) -> Iterable[Event]:
        """One line of stderr."""
        return ()

    def poll(self) -> Iterable[Event]:
        """News from anywhere else. Asked several times a second."""
        return ()

    def close(self, exit_code: int) -> Iterable[Event]:
        """What is left to say once the program has ended."""
        return self.poll()
