"""Answering an escalation from its notification, which may be old by the time that someone acts on it."""

from supervisor.api.supervisor import Supervisor
from supervisor.errors import ConflictError
from supervisor.ledger.breaker import Trigger
from supervisor.reports.links import Button, page_link
from supervisor.reports.page import raised_caps
from supervisor.reports.totals import status_line, where_work_is


def press(supervisor: Supervisor, button: Button, run_id: str, escalation_id: str, message: str = "") -> str:
    """Returns what to tell the person. A second or late answer raises `ConflictError`."""
    run, escalation = supervisor.get(run_id), supervisor.escalation(run_id)
    if escalation is None or escalation.id != escalation_id:
        raise ConflictError(f"That was answered already, so nothing has changed. Run {run.id}: {status_line(run)}.")
    if button is Button.RESUME and escalation.trigger == Trigger.TAMPERING:  # it would only stop again
        where = page_link(run.id) or f"supervisor runs show {run.id}"
        raise ConflictError(f"Nothing has changed. First undo or accept what run {run.id} did to the files: {where}")
    if button is Button.CANCEL:
        run = supervisor.cancel(run.id, escalation_id=escalation_id)
        return f"Run {run.id} is cancelled. {where_work_is(run)}"
    if button is Button.ACCEPT:
        worked = supervisor.accept(run.id, escalation_id=escalation_id, detach=True)
        said = f"Run {run.id} is accepted as it is, unverified."
    else:
        caps = raised_caps(run)  # as in the command that the notification shows
        worked = supervisor.resume(run.id, message, caps=caps, escalation_id=escalation_id, detach=True)
        said = f"Run {run.id} goes on" + "".join(f", with a {cap} of {total}" for cap, total in caps.items()) + "."
    return (
        said
        if worked.pid or supervisor.daemon_is_up(worked.worked_by)
        else f"{said} It waits for a daemon on its host."
    )
