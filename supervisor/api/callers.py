"""Telling a run's own agent from a person's assistant. They may be one program, with one set of MCP servers."""

import os

from supervisor.api.supervisor import Supervisor
from supervisor.errors import SupervisorError
from supervisor.model.run import HOLDING
from supervisor.process.keeper import owners
from supervisor.store.runs import runs_here


def require_outside_runs(supervisor: Supervisor) -> None:
    """Refuse if a run started this process, however far down.

    The variable alone would not do, since some agents give their MCP servers a bare environment. Other runs are refused
    too: an agent could otherwise start a run to answer for it, or to spend outside its budget.
    """
    workers = {run.pid for run in runs_here(supervisor.store, HOLDING)}
    if os.environ.get("SUPERVISOR_RUN_ID") or workers & owners():
        raise SupervisorError(
            "You are working inside a supervisor run, and only a person may start, answer, accept or cancel one. "
            "If you need a decision, end your reply with `BLOCKED:` and your question."
        )
