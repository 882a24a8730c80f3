"""Arguments and options that several commands take."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from supervisor.errors import SupervisorError

if TYPE_CHECKING:
    from supervisor.api import Supervisor


class EscalatedExit(SystemExit):
    """Exit code 2, which Typer would use for a usage error too."""

    def __init__(self) -> None:
        super().__init__(2)


class LogFormat(StrEnum):
    TEXT = "text"
    JSON = "json"


def _run_ids(incomplete: str) -> list[str]:
    with open_supervisor() as supervisor:
        names = ["last", *(run.id for run in supervisor.runs(limit=50))]
    return [name for name in names if name.startswith(incomplete)]


RunName = Annotated[
    str, typer.Argument(metavar="RUN", help="An id, a unique prefix or `last`.", autocompletion=_run_ids)
]
TaskId = Annotated[str | None, typer.Option(metavar="ID", help="This task of the plan, by its id there.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON value.")]
Detach = Annotated[bool, typer.Option("--detach", help="Hand the run to the daemon.")]
Logs = Annotated[
    LogFormat, typer.Option("--log-format", envvar="SUPERVISOR_LOG_FORMAT", help="Log as text, or as JSON lines.")
]


def open_supervisor(*, here: bool = True) -> "Supervisor":
    """The folder of a server says nothing of where its users are."""
    from supervisor.api import Supervisor

    supervisor = Supervisor()
    with suppress(FileNotFoundError):  # the shell may be in a worktree that has gone
        supervisor.folder = Path.cwd() if here else None
    return supervisor


@contextmanager
def naming(flag: str) -> Iterator[None]:
    """Turn a value's refusal into one that names its flag."""
    try:
        yield
    except ValueError as error:
        raise SupervisorError(f"{flag}: {error}") from None
