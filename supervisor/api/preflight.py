"""What would stop a goal, found before its run starts, each problem with its remedy."""

import os
import shutil
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal, cast

from supervisor.agents.factory import check_setup
from supervisor.api.goals import read_goal
from supervisor.engine.executors import POLICY, SandboxRequiredError, require_sandbox
from supervisor.errors import (
    MissingExtraError,
    MissingProgramError,
    SetupError,
    SupervisorError,
    missing_program_error,
    require_extra,
)
from supervisor.forge.programs import installed_forges
from supervisor.git.branches import remote_of, uncommitted_work
from supervisor.git.command import Git, require_git
from supervisor.goal.agents import BuiltinSpec
from supervisor.goal.detect import detect_setup, in_repository
from supervisor.goal.load import Overrides
from supervisor.goal.model import Goal
from supervisor.model.text import listed
from supervisor.plans.definition import plan_of
from supervisor.process.environment import current_path, environment, require_variables, variables_of
from supervisor.process.programs import missing_program
from supervisor.reports.notifications import FOR_ALL_URLS
from supervisor.store.daemons import daemon_is_up, daemon_variables, pool_hosts
from supervisor.store.database import Store

LOW_DISK = 200_000_000
_UNBOUNDED = (
    "Nothing bounds what this run may spend: one iteration can go on for ever. "
    "Add `breaker: {cost_budget: 5}`, a `token_budget` or a `time_budget`, or give the agent a `timeout`."
)
_NO_REVIEWER = (
    "A `command` agent has no reviewer, so work that no test proves ends unverified. "
    "Name one, as with `reviewer: claude`, or write `reviewer: none`."
)
_REMEDY = "Add it to the daemon's environment file, and restart the daemon."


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
            might_mend = goal.setup and type(error) in (SetupError, MissingProgramError) and subject != "variables"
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
    is_reviewed = goal.reviewer_of_work(is_task=True) or any(check.review for check in goal.checks)
    if (goal.plan or goal.issues or goal.follow) and "reviewer" in goal.unwritten and not is_reviewed:
        yield Finding("reviewer", "warning", _NO_REVIEWER)
    yield from _model_findings(goal, env)
    yield from (finding for finding in disk_findings(goal.workspace) if finding.status != "ok")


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
    """What to warn of before a run starts."""
    env = environment(current_path())
    found = (*quick_findings(goal, env), *checkout_findings(goal, goal_file, env))
    # A plan's problem is raised when it is read, and the daemon has variables of its own.
    moot = {("plan", "problem"), *([("variables", "problem")] if detach else [])}
    return [finding for finding in found if finding.status != "ok" and (finding.subject, finding.status) not in moot]


def checkout_findings(goal: Goal, goal_file: Path | None, env: Mapping[str, str]) -> Iterator[Finding]:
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


def described(keys: Overrides) -> Overrides:
    """The keys of a goal that a person has typed in, completed as `init` would. A program that is missing is a slip.

    `branch` holds only in a repository. Refusals begin with the key that they are about.
    """
    folder, env = Path(str(keys["workspace"])), environment(current_path())
    keys = {key: value for key, value in keys.items() if key != "branch" or in_repository(folder)}
    goal, path = read_goal({}, keys), env["PATH"]
    check = next((check.run for check in goal.checks), None)
    setup = detect_setup(folder, check) if goal.branch and "setup" not in keys else None
    probes = {"setup": partial(_require_program, "setup", goal.setup or setup or "", goal, path)}
    if not goal.setup:  # one that is written may install anything
        program = Path(missing_program(check or "", folder, path) or "").name
        tools = f"{folder}/.venv/bin{os.pathsep}{path}" if setup else path
        if program not in (setup or "").split():
            probes["check"] = partial(_require_program, "check", check or "", goal, tools)
        if not goal.agent.can.runs_here:  # a model's key is for the daemon to have
            probes["agent"] = partial(check_setup, goal.agent, goal, env)
    for key, probe in probes.items():
        try:
            probe()
        except SetupError as error:
            raise SetupError(f"{key}: {error}") from None
    return {**keys, "setup": setup} if setup else keys


def _probes(goal: Goal, env: Mapping[str, str]) -> Iterator[tuple[str, str, Callable[[], None]]]:
    if goal.pool and goal.pool != os.environ.get("SUPERVISOR_POOL"):  # these are for its hosts to have
        return
    yield "variables", "all that the goal names are set", partial(require_variables, goal, env)
    if os.environ.get(POLICY):
        yield "policy", f"${POLICY} is met", partial(require_sandbox, goal)
    yield "agent", goal.agent.label, partial(check_setup, goal.agent, goal, env)
    named = (goal.reviewer_of(check) for check in goal.checks if check.review and check.agent)
    others = {"race": goal.race[1:], "fallback": goal.fallback, "reviewer": (*named, *filter(None, [goal.reviewer]))}
    for role, specs in others.items():
        yield from ((role, spec.label, partial(check_setup, spec, goal, env)) for spec in specs)
    for role, command in (("setup", goal.setup), *(("check", check.run) for check in goal.checks)):
        if command and not goal.is_wrapped:
            yield role, command, partial(_require_program, role, command, goal, env["PATH"])
    if goal.deliver == "pull-request":
        yield "deliver", "a forge's program is installed, and new enough", partial(_require_forge, goal, env)
    if env.get(FOR_ALL_URLS) or any(isinstance(target, str) for target in goal.notify):
        yield "notify", "Apprise is installed", partial(require_extra, "apprise", "notify", "A notification URL")


def _require_forge(goal: Goal, env: Mapping[str, str]) -> None:
    git = Git.at(goal.workspace, env)
    if remote := remote_of(git, goal):
        installed_forges(git, remote)


def _require_program(role: str, command: str, goal: Goal, path: str) -> None:
    program = missing_program(command, goal.workspace, path)
    to_be_written = role == "check" and goal.until == "agent" and "/" in (program or "")
    if program and not to_be_written:
        raise missing_program_error(role, program, path)


def disk_findings(folder: Path) -> Iterator[Finding]:
    free = shutil.disk_usage(next(path for path in (folder, *folder.parents) if path.exists())).free
    detail = f"{free / 1e9:,.1f} GB free for {folder}"
    if free < LOW_DISK:
        yield Finding("disk", "warning", f"Only {detail}. Make room, as with: supervisor runs prune --older-than 30d")
    else:
        yield Finding("disk", "ok", detail)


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
