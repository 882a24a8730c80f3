"""The files that `protect` names, looked at before and after each check."""

from dataclasses import replace

from supervisor.git.checkpoints import Workspace
from supervisor.judge.verdict import Baseline
from supervisor.model.text import listed


def before_check(workspace: Workspace, baseline: Baseline) -> Baseline:
    """Store this before the check begins: after a crash, it tells the check's own files from the agent's."""
    if not workspace.protect:
        return baseline
    protection = workspace.protection
    if not baseline.protected or baseline.trusted:
        record = protection.baseline(baseline.protected)
    else:
        record = protection.adopt(baseline.protected) if baseline.checking else baseline.protected
    violated = bool(protection.violations(record))
    return replace(baseline, protected=record, checking=not violated, violated=violated)


def after_check(workspace: Workspace, baseline: Baseline) -> Baseline:
    """The check runs the agent's code, which could do what the agent may not."""
    if not (workspace.protect and baseline.protected):
        return baseline
    record = workspace.protection.adopt(baseline.protected, trusted=baseline.trusted)
    return replace(baseline, protected=record, checking=False, violated=bool(workspace.protection.violations(record)))


def violations(workspace: Workspace, baseline: Baseline) -> str:
    found = workspace.protection.violations(baseline.protected) if baseline.violated and baseline.protected else []
    return f"Protected files were changed: {listed(found)}." if found else ""
