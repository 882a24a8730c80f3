"""The executor that a goal's commands get: plain, or confined as its `sandbox` says."""

import os
import re
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from supervisor.agents.factory import access_of
from supervisor.engine.secrets import masker_for, masker_of
from supervisor.engine.state import RunState
from supervisor.errors import SetupError
from supervisor.git.checkouts import checkout_environment
from supervisor.goal.agents import AgentSpec, BuiltinSpec
from supervisor.goal.model import Goal
from supervisor.goal.values import expand_all
from supervisor.model.home import run_folder
from supervisor.process.confinement import Access, Sandbox
from supervisor.process.environment import environment
from supervisor.process.executor import Executor
from supervisor.process.lock import Lock
from supervisor.process.masking import Masker
from supervisor.process.sandbox.bubblewrap import Bubblewrap
from supervisor.process.sandbox.denials import Denial
from supervisor.process.sandbox.wrapper import Refusal, Wrapper

POLICY = "SUPERVISOR_SANDBOX"


class SandboxRequiredError(SetupError):
    pass


def require_sandbox(goal: Goal) -> None:
    """Raise if this machine's policy forbids the goal. A misspelt policy must not be taken for none."""
    policy = os.environ.get(POLICY, "").strip().lower()
    if policy not in ("", "optional", "required"):
        raise SandboxRequiredError(f"${POLICY} must be `required` or `optional`. Mend it, or unset it.")
    if policy == "required" and not goal.sandbox:
        raise SandboxRequiredError(f"${POLICY} is `required`, and this goal has no sandbox. Add `sandbox: true`.")


def environment_of(state: RunState) -> dict[str, str]:
    """For the commands that are run in its workspace."""
    env, branch = environment(state.path), state.branch
    return checkout_environment(env, branch.repository, branch.worktree, state.run.workspace) if branch else env


def executor_of(
    home: Path,
    state: RunState,
    lock: Lock | None = None,
    on_denial: Callable[[Denial], None] = lambda _: None,
    *,
    top: Path | None = None,
    records: Path | None = None,
    mask: Masker | None = None,
) -> Executor:
    """For the setup, the checks and the repository's hooks. `home` is the state folder."""
    goal, workspace, branch = state.goal_in_force, Path(state.run.workspace), state.branch
    plain = Executor(workspace, environment_of(state), mask or masker_of(state), lock)
    top = top or (Path(branch.worktree) if branch else workspace)
    records = records or run_folder(home, (branch and branch.place) or state.run.id)
    sandbox = _sandbox(goal, top, records / "sandbox", home, plain.env, on_denial)
    return replace(plain, sandbox=sandbox, access=_granted(goal, Path(state.run.project), state.run.goal_file))


@contextmanager
def passing_executor(home: Path, goal: Goal, env: Mapping[str, str], lock: Lock | None = None) -> Iterator[Executor]:
    """For commands in the goal's workspace that belong to no run."""
    with tempfile.TemporaryDirectory(prefix="supervisor-", ignore_cleanup_errors=True) as folder:
        sandbox = _sandbox(goal, goal.workspace, Path(folder, "sandbox"), home, env, lambda _: None)
        yield Executor(goal.workspace, env, masker_for(goal), lock, sandbox, _granted(goal, goal.workspace, None))


def for_agent(executor: Executor, spec: AgentSpec, goal: Goal, readable: tuple[Path, ...] = ()) -> Executor:
    """With the agent's variables and, in a sandbox, with its provider, its own state and the `readable` folders."""
    executor = executor.with_env(expand_all(spec.env, executor.env))
    if not goal.sandbox:
        return executor
    for folder in readable:
        folder.mkdir(exist_ok=True)
    return replace(executor, access=executor.access | access_of(spec, goal, executor.env) | Access(read=readable))


def _sandbox(
    goal: Goal, top: Path, folder: Path, home: Path, env: Mapping[str, str], on_denial: Callable[[Denial], None]
) -> Sandbox | None:
    try:
        require_sandbox(goal)
    except SandboxRequiredError as error:  # the run may have been queued by a process with no such policy
        return Refusal(error)
    if not goal.sandbox:
        return None
    if goal.sandbox.command:
        return Wrapper(goal.sandbox.command, top)
    return Bubblewrap(top, folder, home, env, on_denial)


def _granted(goal: Goal, project: Path, goal_file: str | None) -> Access:
    """`project` is the user's own folder, which for a run on a branch is not the goal's workspace."""
    if not (spec := goal.sandbox):
        return Access()
    fixed = (*_run_outside(goal, project, goal_file), *([Path(goal_file)] if goal_file else []))
    return Access(read=spec.read, write=spec.write, fixed=fixed, hosts=spec.network, variables=spec.env)


def _run_outside(goal: Goal, project: Path, goal_file: str | None) -> Iterator[Path]:
    """The files of code that the goal names, and that run with the user's rights."""
    folder = Path(goal_file).parent if goal_file else project
    for target in goal.notify:
        yield from scripts_in(getattr(target, "command", ""), folder, folder)
    # The worktree may be still to make, so the user's checkout tells which words are scripts.
    yield from scripts_in(getattr(goal.deliver, "command", ""), project, goal.workspace)
    managers = (spec.conversation_manager.type for spec in goal.all_agents if isinstance(spec, BuiltinSpec))
    yield from (Path(name.rpartition(":")[0]) for name in managers if ".py:" in name)


def scripts_in(command: str, found_in: Path, run_in: Path) -> list[Path]:
    words = map(os.path.expanduser, re.findall(r"~?[\w./@+-]+", command))
    return [Path(os.path.normpath(run_in / word)) for word in words if _is_script(found_in / word)]


def _is_script(path: Path) -> bool:
    is_code = path.suffix in (".sh", ".bash", ".py", ".js", ".mjs", ".ts", ".rb", ".pl")
    return os.path.isfile(path) and (is_code or os.access(path, os.X_OK))
