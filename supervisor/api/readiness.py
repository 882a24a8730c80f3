"""Whether a daemon will take what is handed to it."""

import os
from collections.abc import Iterator

from supervisor.api.doctor import quick_findings
from supervisor.goal.model import Goal
from supervisor.model.text import listed
from supervisor.process.environment import variables_of
from supervisor.store.daemons import daemon_is_up, daemon_variables, pool_hosts
from supervisor.store.database import Store

_REMEDY = "Add it to the daemon's environment file, and restart the daemon."


def daemon_warnings(store: Store, goal: Goal, host: str) -> Iterator[str]:
    if goal.pool:
        if not (members := [member.name for member in pool_hosts(store, goal.pool) if member.is_up]):
            yield f"No host of the pool is up, so nothing happens until one is: supervisor daemon --pool {goal.pool}"
        for name in sorted(variables_of(goal) - {"PATH"}):
            if lacking := [member for member in members if name not in daemon_variables(store, member)]:
                yield f"The daemon on {listed(lacking)} lacks {name}, which this goal needs. {_REMEDY}"
        return
    where = "" if host == store.host else f" on {host}"
    if not daemon_is_up(store, host):
        yield (
            f"No daemon is running{where}, so nothing happens until one is. "
            "Start `supervisor daemon`, or see `supervisor service install`."
        )
        return
    theirs = daemon_variables(store, host) | {"PATH"}
    if missing := sorted(variables_of(goal) - theirs):
        yield f"The daemon{where} lacks {', '.join(missing)}, which this goal needs. {_REMEDY}"
        return
    # A provider's key is named nowhere in the goal. It shows as a problem that appears when we do without it.
    shared = {name: value for name, value in os.environ.items() if name in theirs}
    ours = list(quick_findings(goal, os.environ))
    for finding in quick_findings(goal, shared):
        if finding.status != "ok" and finding not in ours and finding.subject != "disk":
            yield f"The daemon{where} lacks a variable that this shell has. {finding.detail}"
