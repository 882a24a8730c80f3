"""What the API takes and, for the OpenAPI document, what it answers: the types of the commands' own JSON."""

from typing import Any, get_type_hints

from pydantic import BaseModel, ConfigDict, Field, StrictFloat, create_model

from supervisor.model import run
from supervisor.model.evidence import ChangedFiles, Evidence
from supervisor.model.run import CAPS, Status
from supervisor.model.spend import SpendBy
from supervisor.model.task import TaskStatus
from supervisor.web.forms import LARGEST_NUMBER


class _Asked(BaseModel):
    # A misspelt `escalation_id` that was ignored would answer whichever escalation is open.
    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)


class RunQuery(_Asked):
    q: str = Field("", max_length=200)
    """Words to search for."""
    limit: int = Field(50, ge=1, le=500)
    offset: int = Field(0, ge=0, le=LARGEST_NUMBER)


class RunListing(RunQuery):
    status: list[Status] = []
    """May be repeated."""


class SpendQuery(_Asked):
    by: SpendBy = SpendBy.PROJECT
    since: str | None = Field(None, max_length=200)
    """Such as 7d, 12h or 2026-03-01."""


class OfTask(_Asked):
    task: str | None = None
    """Of a plan: the id of the task that is meant."""


class DiffQuery(OfTask):
    iteration: int | None = Field(None, ge=1, le=LARGEST_NUMBER)
    stat: bool = False
    """Only how much each file changed."""


class Start(_Asked):
    """Give a `goal_file`, or else a `goal`, an `agent` and a `workspace`. Paths are absolute, and the server's."""

    goal_file: str | None = None
    """A goal.yaml. `goal`, `agent`, `check`, `workspace` and `branch` override it."""
    goal: str | None = None
    agent: str | None = None
    """A preset such as `claude`, provider:model or a command."""
    check: str | None = None
    workspace: str | None = None
    branch: bool = False
    keys: dict[str, Any] = {}
    """With no file, any other keys of a goal."""
    new: bool = False
    """Cancel the file's unfinished run, and start afresh."""


class Nothing(_Asked):
    pass


class Seen(OfTask):
    escalation_id: str | None = None
    """The escalation that was read. If that is no longer open, nothing is done."""


class Answer(Seen):
    message: str = ""
    caps: dict[str, StrictFloat | str | None] = Field(
        {}, description=f"New totals of {', '.join(CAPS)}. Null lifts one."
    )
    agent: str | None = None
    check: str | None = None
    """A new one, for a run that has no goal file. So is `setup`."""
    setup: str | None = None
    reload: bool = False
    """Read the goal file again."""
    restore: bool = False
    """First undo the tampering that stopped the run."""
    accept_changes: bool = False
    """Accept the changes to tests and protected files."""
    done: bool = False
    """It was finished by hand, so judge it as it is, with no agent working on it."""


class Words(_Asked):
    message: str


class Revision(Words, OfTask):
    pass


class Drop(_Asked):
    task: str


class Task(BaseModel):
    id: str
    title: str
    after: list[str]
    run_id: str | None
    status: TaskStatus
    commit: str | None
    evidence: Evidence | None
    change: str | None
    files: ChangedFiles
    summary: str | None
    notes: list[str]


class Diff(BaseModel):
    files: list[str]
    diff: str


def _fields(kind: type, names: tuple[str, ...]) -> dict[str, Any]:
    types = get_type_hints(kind)
    return {name: types[name] for name in names}


Escalation: Any = create_model("Escalation", **_fields(run.Escalation, run.ESCALATION_JSON))
Run: Any = create_model("Run", **_fields(run.Run, run.RUN_JSON), tasks=(list[Task], []))
RunInFull: Any = create_model("RunInFull", __base__=Run, escalation=Escalation | None)
RunWithWarnings: Any = create_model("RunWithWarnings", __base__=RunInFull, warnings=list[str])
