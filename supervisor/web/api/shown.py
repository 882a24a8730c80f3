"""What the API answers, for the OpenAPI document. The values are the commands' own JSON, so their types are too."""

from typing import Any, get_type_hints

from pydantic import BaseModel, create_model

from supervisor.model import run
from supervisor.model.evidence import ChangedFiles, Evidence
from supervisor.model.task import TaskStatus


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
