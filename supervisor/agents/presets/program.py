"""What a launch needs to know about the program that it runs."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import ClassVar

from supervisor.agents.presets.events import Event
from supervisor.agents.presets.fields import Fields
from supervisor.agents.presets.meter import Meter
from supervisor.process.executor import Input


class Program(ABC):
    """Gives a program's command and input, and turns its output into events. An instance serves one launch."""

    title: str
    model = ""
    """Its model's name, where that is known before it starts."""
    login: ClassVar[str]
    """How a person logs in."""
    permissions: ClassVar[str]
    """Where a person looks when no tool works."""
    meter: ClassVar[type[Meter]] = Meter
    retry_silence: ClassVar[float | None] = None
    """Seconds of silence after a retry is announced that mean a long wait, for a program that does not say so."""
    exit_grace: ClassVar[float] = 10
    """Seconds that it is given to exit after its result."""
    exit_code_counts: ClassVar[bool] = True
    """Whether its exit code says how its work went. If not, only its result does."""

    @property
    @abstractmethod
    def remedy(self) -> str:
        """What a person does when it cannot work as it is set up."""

    @abstractmethod
    def command(self) -> str | Sequence[str]: ...

    @abstractmethod
    def stdin(self) -> Input: ...

    def environment(self) -> dict[str, str]:
        """Variables to add."""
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

    def cancel(self) -> bool:
        """Ask it to stop, if it can be asked. Called again and again until it returns True, and then it is ended."""
        return True

    def close(self, exit_code: int) -> Iterable[Event]:
        """What is left to say once the program has ended."""
        return self.poll()


def as_prompt(briefing: str) -> str:
    """A prompt that begins with a sign, such as `/usage`, can be taken for a command to the program itself."""
    return briefing if re.match(r"\s*[\w#]", briefing) else f"Your briefing:\n\n{briefing}"
