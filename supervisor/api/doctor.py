"""`doctor`: all that can be tried of a goal and of this machine, each problem with its remedy."""

import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from itertools import groupby
from pathlib import Path

from supervisor.agents.access import NO_RIPGREP, lacks_ripgrep
from supervisor.api.pools import require_pool
from supervisor.api.preflight import Finding, checkout_findings, disk_findings, quick_findings
from supervisor.api.upkeep import worktrees
from supervisor.engine.executors import for_agent, passing_executor, scripts_in
from supervisor.errors import SetupError, SupervisorError
from supervisor.forge.model import PASSING
from supervisor.forge.programs import connect
from supervisor.git.branches import choose_branch, remote_of
from supervisor.git.command import Git, GitError, require_git
from supervisor.git.protection import Protection
from supervisor.goal.load import load_goal
from supervisor.goal.model import Goal
from supervisor.model.home import home, worktrees_folder
from supervisor.model.run import ENDED
from supervisor.model.text import count, listed
from supervisor.process.confinement import Access
from supervisor.process.environment import current_path, environment
from supervisor.process.executor import Executor
from supervisor.process.sandbox.bubblewrap import UNIT_OBSTACLES
from supervisor.reports.by_apprise import services_of
from supervisor.reports.by_telegram import telegram_settings
from supervisor.reports.links import web_url
from supervisor.reports.notifications import FOR_ALL_URLS
from supervisor.store.daemons import daemon_is_up, pool_hosts
from supervisor.store.database import Store
from supervisor.store.notifications import undelivered
from supervisor.store.runs import daemon_runs

_SYSTEM_UNIT = Path("/etc/systemd/system/loop-supervisor.service")


def goal_findings(goal_file: Path) -> Iterator[Finding]:
    try:
        goal = load_goal(goal_file)
    except SupervisorError as error:
        yield Finding("goal", "problem", str(error))
        return
    yield Finding("goal", "ok", str(goal_file))
    yield from (quick := list(quick_findings(goal, environment(current_path()))))
    if not os.access(goal.workspace, os.W_OK):
        yield Finding("workspace", "problem", f"You may not write in {goal.workspace}. Change its owner or its mode.")
    if not goal.check:
        yield Finding("check", "warning", "There is none, so a success rests on the agent's word. Add `check:`.")
    if _git_finding().status != "ok":  # the rest needs it, and the machine's findings say so
        return
    if goal.pool:
        yield _pool_finding(goal)
    elif goal.sandbox:
        yield from _sandbox_findings(goal)
    yield from checkout_findings(goal, goal_file.resolve(), environment(current_path()))
    if goal.branch:
        yield _branch_finding(goal)
    if any((finding.subject, finding.status) == ("deliver", "ok") for finding in quick):
        yield from _login_findings(goal)
    for glob in Protection(home(), goal.workspace, goal.protect).unmatched():
        yield Finding("protect", "warning", f"`{glob}` matches no file. Check its spelling.")


def _git_finding() -> Finding:
    try:
        return Finding("git", "ok", require_git(environment(current_path())))
    except GitError as error:
        return Finding("git", "problem", str(error))


def _pool_finding(goal: Goal) -> Finding:
    try:
        with Store() as store:
            require_pool(store, goal)
    except SupervisorError as error:
        return Finding("pool", "problem", str(error))
    return Finding("pool", "ok", f"{goal.pool}. To try a host, run this there with SUPERVISOR_POOL={goal.pool}")


def _host_findings(store: Store) -> Iterator[Finding]:
    for pool, members in groupby(pool_hosts(store), lambda host: host.pool):
        hosts = list(members)
        if up := [host for host in hosts if host.is_up]:
            load = f"{sum(host.working for host in up):,} of {count(sum(host.slots for host in up), 'slot')} in use"
            yield Finding("hosts", "ok", f"{pool} has {listed([host.name for host in up])}, with {load}")
        if down := [host.name for host in hosts if not host.is_up]:
            remedy = f"Start `supervisor daemon --pool {pool}` there, or read its log."
            yield Finding("hosts", "warning", f"Down in {pool}, or cut off from Temporal: {listed(down)}. {remedy}")


def _sandbox_findings(goal: Goal) -> Iterator[Finding]:
    assert goal.sandbox
    fault = sandbox_fault(goal)
    yield Finding("sandbox", "problem", fault) if fault else Finding("sandbox", "ok", "it starts for this goal")
    if any(lacks_ripgrep(spec, goal, os.environ) for spec in goal.all_agents):
        yield Finding("sandbox", "warning", NO_RIPGREP)
    for path in goal.sandbox.read:
        if not os.path.lexists(path):
            yield Finding("sandbox", "warning", f"`read` names {path}, which is not there. Check its spelling.")


def _branch_finding(goal: Goal) -> Finding:
    try:
        branch = choose_branch(Git.at(goal.workspace, os.environ), goal, "ID", worktrees_folder(home()))
    except SupervisorError as error:
        return Finding("branch", "problem", str(error))
    return Finding("branch", "ok", f"{branch.name}, from {branch.base[:12]}")


def _login_findings(goal: Goal) -> Iterator[Finding]:
    git = Git.at(goal.workspace, environment(current_path()))
    try:
        if remote := remote_of(git, goal):
            forge = connect(git, remote)
            yield Finding("forge", "ok", f"{forge.base.name} on {forge.client.host}, as {forge.login}")
    except SupervisorError as error:
        yield Finding("forge", "warning" if isinstance(error, PASSING) else "problem", str(error))


def _worktree_findings(store: Store) -> Iterator[Finding]:
    for folder, run in worktrees(store):
        if run is None:
            yield Finding(
                "worktree", "warning", f"{folder} belongs to no run. Save what you want of it, and delete it."
            )
        elif run.status in ENDED:
            remedy = "If it stays after `supervisor runs prune --older-than 30d`, it holds work that no branch can."
            yield Finding("worktree", "warning", f"{folder} has outlived run {run.id}. {remedy}")
        else:
            yield Finding("worktree", "ok", f"{folder}, of run {run.id}, which is {run.status}")


def machine_findings() -> Iterator[Finding]:
    yield (git := _git_finding())
    if git.status != "ok":
        yield Finding("sandbox", "warning", "It needs git, so it was not tried.")
    elif fault := sandbox_fault() or unit_fault():
        yield Finding("sandbox", "warning", f"Runs work without it, but not with `sandbox: true`. {fault}")
    else:
        yield Finding("sandbox", "ok", "`sandbox: true` works here")
    try:
        with Store() as store:
            yield from _store_findings(store)
            yield from _host_findings(store)
            yield from _worktree_findings(store)
    except SupervisorError as error:
        yield Finding("database", "problem", str(error))
    yield from _phone_findings()
    yield from disk_findings(home())


def _phone_findings() -> Iterator[Finding]:
    def services() -> list[object]:
        return [services_of(url) for url in os.environ.get(FOR_ALL_URLS, "").split()]

    for subject, probe in (("notify", services), ("links", web_url), ("telegram", telegram_settings)):
        try:
            if probe():
                yield Finding(subject, "ok", "set up")
        except SupervisorError as error:
            yield Finding(subject, "problem", str(error))


def _store_findings(store: Store) -> Iterator[Finding]:
    if damage := store.backend.damage():
        yield Finding("database", "problem", f"{store.backend.name} is damaged ({damage}). Put a backup in its place.")
    else:
        yield Finding("database", "ok", store.backend.name)
    if daemon_is_up(store, store.host):
        yield Finding("daemon", "ok", "running")
    elif left := daemon_runs(store):
        yield Finding("daemon", "warning", f"Not running, with {count(len(left), 'run')} to work: supervisor daemon")
    else:
        yield Finding("daemon", "ok", "not running; only --detach and schedules need it")
    for stuck in [notification for notification in undelivered(store) if notification.error][:5]:
        about = f"`{stuck.event['title']}` (run {stuck.run_id})" if stuck.run_id else f"`{stuck.event['title']}`"
        yield Finding("notify", "warning", f"{about} is undelivered after {stuck.tries:,} tries. {stuck.error}")


def sandbox_fault(goal: Goal | None = None) -> str | None:
    """Why the goal's sandbox cannot start here, with the remedy. With no goal, the same for any with a provider."""
    try:
        with tempfile.TemporaryDirectory(prefix="supervisor-") as folder:
            trial = {"goal": "Try", "agent": {"command": ":"}, "sandbox": {"network": "example.com"}}
            goal = goal or Goal.model_validate(trial | {"workspace": folder})
            with passing_executor(home(), goal, environment(current_path())) as executor:
                agents = executor if goal.agent.can.runs_here else for_agent(executor, goal.agent, goal)
                agents.require_sandbox()
                if goal.sandbox and goal.sandbox.setup_network:
                    executor.granted(Access(hosts=goal.sandbox.setup_network)).require_sandbox()
                _require_readable(agents, getattr(goal.agent, "command", ""), goal)
                for command in filter(None, (goal.setup, *(check.run for check in goal.checks))):
                    _require_readable(executor, command, goal)
    except (SupervisorError, OSError) as error:
        return str(error)
    return None


def _require_readable(executor: Executor, command: str, goal: Goal) -> None:
    for script in () if goal.is_wrapped else scripts_in(command, goal.workspace, goal.workspace):
        if not executor.run(["test", "-r", str(script)]).ok:
            raise SetupError(f"The sandbox hides {script}, which the goal runs. Add it to `sandbox.read`.")


def unit_fault(unit: Path = _SYSTEM_UNIT) -> str | None:
    """Why a daemon under this systemd unit could start no sandbox, which a trial from a shell does not show."""
    settings: dict[str, str] = {}
    for file in (unit, *sorted(unit.parent.glob(f"{unit.name}.d/*.conf"))):
        with suppress(OSError):
            settings |= re.findall(r"(?m)^\s*(\w+) *= *(\S*)", file.read_text(errors="replace"))
    if obstacles := [key for key in UNIT_OBSTACLES if settings.get(key, "").lower() in ("yes", "true", "on", "1")]:
        remedy = ", ".join(f"{key}=no" for key in obstacles)
        return f"Under {unit}, the daemon cannot start it. With `systemctl edit`, add under [Service]: {remedy}"
    return None
