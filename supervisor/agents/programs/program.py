"""What a launch needs to know about the program that it runs, and what the presets have in common."""

import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import ClassVar

from supervisor.agents.programs.events import Event, Fields
from supervisor.agents.programs.meter import Meter
from supervisor.agents.protocol import Iteration
from supervisor.goal.agents import PresetSpec
from supervisor.process.child import Input

_LONGEST_RECORD = 4_000_000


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


class Preset(Program):
    """A program that we know by name: it takes its briefing on stdin, and prints JSON lines."""

    package: ClassVar[str]
    """On npm."""
    reports_cost: ClassVar[bool] = False
    aliases: ClassVar[tuple[str, ...]] = ()
    """Names that the program resolves to a model, and that so have no price of their own."""
    not_for_readers: ClassVar[tuple[str, ...]]
    """Flags that grant rights, choose a folder or continue a session. A read-only launch leaves them out of `args`."""

    def __init__(self, spec: PresetSpec, iteration: Iteration, session: str | None) -> None:
        """`session` is the one to continue."""
        self.spec, self.iteration, self.session = spec, iteration, session
        self.env = iteration.executor.env
        self.home = Path(self.env.get("HOME") or Path.home())
        self.model = spec.model or ""
        self.args = _without(self.not_for_readers if iteration.read_only else (), spec.args)

    @property
    def remedy(self) -> str:
        return (
            "Check the agent's `model`, `args` and `env` and the program's own settings, "
            f"or update it with `npm install -g {self.package}`."
        )

    def command(self) -> list[str]:
        return [self.spec.preset, *self.arguments()]

    def stdin(self) -> str:
        return as_prompt(self.iteration.briefing.text)

    @abstractmethod
    def arguments(self) -> list[str]:
        """What follows the program's name."""

    def option(self, flag: str, value: str | None, *synonyms: str) -> list[str]:
        """The flag and its value, unless there is none or the goal's `args` already settle the matter."""
        return [flag, value] if value and not self.is_given(flag, *synonyms) else []

    def source_of(self, path: Path) -> Path:
        """Where we find what the program writes at `path`."""
        executor = self.iteration.executor
        return executor.sandbox.source_of(path, executor.access) if executor.sandbox else path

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


class SessionLog:
    """Codex and Gemini CLI print their usage only at the end, but log each request's at once.

    These files are no promise of theirs, so one that is absent or unreadable is simply empty.
    """

    def __init__(self, folder: Path, markers: tuple[bytes, ...]) -> None:
        self._folder = folder
        self._markers = markers
        self._path: Path | None = None
        self._subagents = ""
        self._offsets: Counter[Path] = Counter()

    def find(self, pattern: str, subagents: str = "") -> None:
        """`subagents` is the pattern of their logs, from the folder of the session's own."""
        self._subagents = subagents
        if self._path is None:
            with suppress(OSError, ValueError):
                self._path = max(self._folder.glob(pattern), default=None)

    def new_records(self) -> Iterator[Fields]:
        """The records written since the last call that hold one of the markers."""
        if self._path is None:
            return
        yield from self._read_on(self._path)
        with suppress(OSError, ValueError):
            for path in self._path.parent.glob(self._subagents) if self._subagents else ():
                yield from self._read_on(path)

    def _read_on(self, path: Path) -> Iterator[Fields]:
        with suppress(OSError), path.open("rb") as file:
            file.seek(self._offsets[path])
            while (line := file.readline(_LONGEST_RECORD)).endswith(b"\n") or len(line) == _LONGEST_RECORD:
                self._offsets[path] += len(line)
                if any(marker in line for marker in self._markers):
                    yield Fields.parse(line)
