"""The command that goes with each refusal. The API names none, since programs and pages call it too."""

from supervisor import errors
from supervisor.goal.load import NoGoalFileError
from supervisor.model.run import Run
from supervisor.reports.page import flag_of, raised_caps, resume_command


def with_advice(error: errors.SupervisorError) -> str:
    return f"{error}{_about_run(error, error.run) if isinstance(error, errors.RunError) else _general(error)}"


def ways_to_go_on(run: Run) -> str:
    return (
        " Choose:\n"
        f"  go on with the stored goal:  supervisor runs resume {run.id}\n"
        f"  go on with the changed one:  supervisor runs resume {run.id} --reload\n"
        f"  start afresh:                supervisor start {run.goal_file} --new"
    )


def _about_run(error: errors.RunError, run: Run) -> str:
    flags = " and ".join(map(flag_of, raised_caps(run)))
    advice: dict[type, str] = {
        errors.EndedError: f" Start another: supervisor start {run.goal_file}" if run.goal_file else "",
        errors.EscalatedError: f" See why: supervisor inbox {run.id}",
        errors.CapReachedError: f" Raise {flags} to a new total, or to `none`:\n    {resume_command(run)}",
        errors.GoalChangedError: ways_to_go_on(run),
        errors.WorkspaceChangedError: f" Start that with: supervisor start {run.goal_file} --new",
        errors.TamperedError: f" Run `supervisor runs restore {run.id}` first, or add --accept-changes.",
        errors.DamagedStateError: f" To cancel it: supervisor runs cancel {run.id}",
        errors.StorageLostError: f" To go on: {resume_command(run)}",
    }
    return advice.get(type(error), "")


def _general(error: errors.SupervisorError) -> str:
    if isinstance(error, errors.BusyError) and (holder := error.holder):
        return f"\nWatch it: supervisor runs logs {holder.id} --follow\nStop it:  supervisor runs pause {holder.id}"
    advice: dict[type, str] = {
        errors.NotFoundError: " List them: supervisor runs",
        errors.ScheduleNotFoundError: " List them: supervisor schedules",
        errors.ConflictError: " See how it stands: supervisor runs",
        errors.PlanFileError: " To write another file: --output FILE",
        NoGoalFileError: " `supervisor init` writes a goal file to start from.",
    }
    return advice.get(type(error), "")
