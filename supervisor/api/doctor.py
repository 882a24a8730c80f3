"""Finding what would stop a run before it starts, each problem with its remedy."""

import os
import shutil
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Literal, cast

from supervisor.agents.access import NO_RIPGREP, lacks_ripgrep
from supervisor.agents.factory import check_setup
from supervisor.api.branching import worktrees
from supervisor.api.pooling import require_pool
from supervisor.api.sandboxing import sandbox_fault, unit_fault
from supervisor.engine.executors import POLICY, SandboxRequiredError, require_sandbox
from supervisor.errors import MissingExtraError, SetupError, SupervisorError, missing_program_error, require_extra
from supervisor.forge.programs import installed_forges
from supervisor.git.branches import choose_branch, destination, uncommitted_work
from supervisor.git.command import Git, GitError, require_git
from supervisor.git.protection import Protection
from supervisor.goal.agents import BuiltinSpec
from supervisor.goal.load import load_goal
from supervisor.goal.model import Goal
from supervisor.model.home import home, worktrees_folder
from supervisor.model.run import ENDED
from supervisor.model.text import count, listed
from supervisor.plans.definition import plan_of
from supervisor.process.environment import current_path, environment, require_variables
from supervisor.process.programs import missing_program
from supervisor.reports.by_apprise import services_of
from supervisor.reports.by_telegram import telegram_settings
from supervisor.reports.links import web_url
from supervisor.reports.notifications import FOR_ALL_URLS
from supervisor.store.daemons import daemon_is_up, pool_hosts
from supervisor.store.database import Store
from supervisor.store.notifications import undelivered
from supervisor.store.runs import daemon_runs

LOW_DISK = 200_000_000
_UNBOUNDED = (
    "Nothing bounds what this run may spend: one iteration can go on for ever. "
    "Add `breaker: {cost_budget: 5}`, a `token_budget` or a `time_budget`, or give the agent a `timeout`."
)


@dataclass(frozen=True)
class Finding:
    subject: str
    status: Literal["ok", "warning", "problem"]
    detail: str
    """What was found and, unless it is ok, the remedy."""


def quick_findings(goal: Goal, env: Mapping[str, str]) -> Iterator[Finding]:
    """What can be known of a goal with no network and no command run."""
    said = set()
    for subject, detail, probe in _probes(goal, env):
        try:
            probe()
        except SupervisorError as error:
            if str(error) in said:
                continue
            said.add(str(error))
            # The setup has not run yet, and may be what installs it.
            might_mend = goal.setup and type(error) is SetupError and subject != "variables"
            yield Finding(subject, "warning" if might_mend else "problem", str(error))
        else:
            yield Finding(subject, "ok", detail)
    yield from _plan_findings(goal)
    if goal.breaker.cost_budget and not goal.agent.can.reports_usage:
        yield Finding(
            "cost budget",
            "warning",
            "It counts only what the agent reports (a command, as `costUsd` in its last line), or its `prices`.",
        )
    yield from _model_findings(goal, env)
    yield from (finding for finding in _disks(goal.workspace) if finding.status != "ok")


def _plan_findings(goal: Goal) -> Iterator[Finding]:
    try:
        plan = plan_of(goal) if goal.plan and goal.plan.file else None
    except SupervisorError as error:
        yield Finding("plan", "problem", str(error))
        return
    yield from (Finding("plan", "warning", remark) for remark in (plan.remarks if plan else ()))
    if plan and goal.parallel > 1 and len({task.stage for task in plan.tasks}) == len(plan.tasks) > 1:
        advice = "To work them side by side, say what each comes after, or `after: none` under any one."
        yield Finding("plan", "warning", f"It gives only an order, so its tasks run one at a time. {advice}")


def _model_findings(goal: Goal, env: Mapping[str, str]) -> Iterator[Finding]:
    specs, limits = (goal.agent, *goal.fallback), goal.breaker
    budgets = (limits.token_budget, limits.cost_budget, limits.time_budget)
    if all(budget is None for budget in budgets) and any(spec.timeout is None for spec in specs):
        yield Finding("spend", "warning", _UNBOUNDED)
    for spec in specs:
        if spec.can.has_view:
            from supervisor.agents.builtin.agent import unknown_windows

            warnings = dict.fromkeys(unknown_windows(cast(BuiltinSpec, spec), goal, env))
            yield from (Finding("context window", "warning", warning) for warning in warnings)


def start_findings(goal: Goal, goal_file: Path | None = None, *, detach: bool) -> list[Finding]:
    """What to warn of before a run starts. Raises if it could never work."""
    env = environment(current_path())
    require_workable(goal, env)
    found = (*quick_findings(goal, env), *_checkout_findings(goal, goal_file, env))
    findings = (finding for finding in found if finding.status != "ok")
    findings = (
        finding for finding in findings if (finding.subject, finding.status) != ("plan", "problem")
    )  # raised next
    return [
        finding for finding in findings if not (detach and finding.subject == "variables")
    ]  # the daemon has its own


def _checkout_findings(goal: Goal, goal_file: Path | None, env: Mapping[str, str]) -> Iterator[Finding]:
    if files := uncommitted_work(goal, goal_file, env):
        then = (
            "The run starts from the last commit, without it."
            if goal.branch
            else "The agent is told to leave it alone. To put it out of reach, write `branch: true`."
        )
        yield Finding("workspace", "warning", f"You have uncommitted work in {files}. {then}")


def require_workable(goal: Goal, env: Mapping[str, str]) -> None:
    """Refuse a goal that no change of surroundings can mend. What one can is the run's to escalate."""
    require_git(env)
    for _, _, probe in _probes(goal, env):
        try:
            probe()
        except SetupError as error:
            if isinstance(error, MissingExtraError | SandboxRequiredError):
                raise


def _probes(goal: Goal, env: Mapping[str, str]) -> Iterator[tuple[str, str, Callable[[], None]]]:
    if goal.pool and goal.pool != os.environ.get("SUPERVISOR_POOL"):  # these are for its hosts to have
        return
    yield "variables", "all that the goal names are set", partial(require_variables, goal, env)
    if os.environ.get(POLICY):
        yield "policy", f"${POLICY} is met", partial(require_sandbox, goal)
    yield "agent", goal.agent.label, partial(check_setup, goal.agent, goal, env)
    for spec in goal.fallback:
        yield "fallback", spec.label, partial(check_setup, spec, goal, env)
    for reviewer in (goal.reviewer_of(check) for check in goal.checks if check.review and check.agent):
        yield "reviewer", reviewer.label, partial(check_setup, reviewer, goal, env)
    for role, command in (("setup", goal.setup), *(("check", check.run) for check in goal.checks)):
        if command and not goal.is_wrapped:
            yield role, command, partial(_require_program, role, command, goal, env["PATH"])
    if goal.deliver == "pull-request":
        yield "deliver", "a forge's program is installed, and new enough", partial(_require_forge, goal, env)
    if env.get(FOR_ALL_URLS) or any(isinstance(target, str) for target in goal.notify):
        yield "notify", "Apprise is installed", partial(require_extra, "apprise", "notify", "A notification URL")


def _require_forge(goal: Goal, env: Mapping[str, str]) -> None:
    git = Git.at(goal.workspace, env)
    if remote := destination(git, goal.branch.start if goal.branch else "HEAD")[0]:
        installed_forges(git, remote)


def _require_program(role: str, command: str, goal: Goal, path: str) -> None:
    program = missing_program(command, goal.workspace, path)
    to_be_written = role == "check" and goal.until == "agent" and "/" in (program or "")
    if program and not to_be_written:
        raise missing_program_error(role, program, path)


def goal_findings(goal_file: Path) -> Iterator[Finding]:
    try:
        goal = load_goal(goal_file)
    except SupervisorError as error:
        yield Finding("goal", "problem", str(error))
        return
    yield Finding("goal", "ok", str(goal_file))
    yield from quick_findings(goal, environment(current_path()))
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
    yield from _checkout_findings(goal, goal_file.resolve(), environment(current_path()))
    if goal.branch:
        yield _branch_finding(goal)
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
    yield from _disks(home())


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


def _disks(folder: Path) -> Iterator[Finding]:
    free = shutil.disk_usage(next(path for path in (folder, *folder.parents) if path.exists())).free
    detail = f"{free / 1e9:,.1f} GB free for {folder}"
    if free < LOW_DISK:
        yield Finding("disk", "warning", f"Only {detail}. Make room, as with: supervisor runs prune --older-than 30d")
    else:
        yield Finding("disk", "ok", detail)
