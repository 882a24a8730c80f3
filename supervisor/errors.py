"""The errors that a person can act on. They name no command: the command line adds its own, by the error's type."""

from importlib.util import find_spec
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from supervisor.model.run import Run


class SupervisorError(Exception):
    """Its message names the cause and the remedy."""


class SetupError(SupervisorError):
    """The machine lacks what the goal needs: a program, a variable, a key or an extra.

    In a run, it becomes an `environment` escalation.
    """


class MissingProgramError(SetupError):
    """A command names a program that cannot be run."""


class MissingExtraError(SetupError):
    """An optional part of supervisor is not installed."""


class PlanFileError(SupervisorError):
    """A planner cannot write its plan to that file."""


class RefusedError(SupervisorError):
    """A service will not take a notification, however often it is asked."""


class StorageError(SupervisorError):
    """The database cannot be read or written."""


class UnavailableError(StorageError):
    """The database is out of reach or locked, and may come back."""


class NotFoundError(SupervisorError):
    """No run goes by that name, or several do."""


class TaskNotFoundError(NotFoundError):
    """A plan has no task with that id."""


class ScheduleNotFoundError(SupervisorError):
    """No schedule goes by that name, or several do."""


class ConflictError(SupervisorError):
    """The run is not in a state that allows this, or has just moved on. Nothing was changed."""


class BusyError(SupervisorError):
    """Another run, or another command, has the workspace."""

    def __init__(self, message: str, holder: "Run | None" = None) -> None:
        super().__init__(message)
        self.holder = holder


class RunError(SupervisorError):
    """A refusal that is about one run."""

    def __init__(self, message: str, run: "Run") -> None:
        super().__init__(message)
        self.run = run


class EndedError(RunError, ConflictError):
    """The run has succeeded or was cancelled."""


class EscalatedError(RunError, ConflictError):
    """The run waits for an answer."""


class CapReachedError(RunError):
    """The run cannot go on until a cap is raised."""


class GoalChangedError(RunError):
    """The goal file no longer says what its unfinished run was started with."""


class WorkspaceChangedError(RunError):
    """The goal file now names another workspace than its run's."""


class TamperedError(RunError):
    """Protected files differ from what the run is held to."""


class DamagedStateError(RunError):
    """What is stored of the run cannot be read."""


class StorageLostError(RunError, StorageError):
    """The database failed under a working run, which has stopped and can be resumed."""


def require_extra(module: str, extra: str, purpose: str) -> None:
    """Raise with the install command unless `module`, which comes with `extra`, can be imported."""
    try:
        found = find_spec(module) is not None
    except ModuleNotFoundError:
        found = False
    if not found:
        raise MissingExtraError(
            f"{purpose} needs the `{extra}` extra. Install it from your clone of supervisor with: "
            f"pip install '.[{extra}]' (or pipx install --force '.[all]')"
        )


def missing_program_error(role: str, program: str, path: str) -> SetupError:
    if "/" in program:
        remedy = (
            "See that it is there (a relative path starts at the workspace), that it is executable, "
            "and that its `#!` line is right and has no Windows line ending."
        )
    else:
        remedy = f"Install it, or add its folder to the PATH, which is {path}"
    return MissingProgramError(f"Cannot run `{program}`, the {role}'s program. {remedy}")
