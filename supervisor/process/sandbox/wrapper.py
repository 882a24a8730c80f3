"""The sandboxes that need no bubblewrap: a command put before every other, such as `docker run`, and a refusal."""

import os
import shutil
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

from supervisor.errors import SetupError
from supervisor.goal.values import expand
from supervisor.model.text import one_line
from supervisor.process.confinement import Access, Confined, Sandbox
from supervisor.process.executor import Executor
from supervisor.process.files import Files
from supervisor.process.masking import Masker
from supervisor.process.programs import path_outside

_TRIAL_SECONDS = 600  # it may have an image to fetch
# A container gets no variable that it is not told of. None of these is a secret, so they can go on the command line.
_OURS = ("GIT_INDEX_FILE", "SUPERVISOR_RUN_ID", "SUPERVISOR_ITERATION", "SUPERVISOR_TASK_ID", "SUPERVISOR_REVIEW")


class Wrapper(Sandbox):
    def __init__(self, command: Sequence[str], workspace: Path) -> None:
        self._command = command
        self._workspace = workspace
        self._works = False

    def confine(self, argv: Sequence[str], env: Mapping[str, str], access: Access) -> AbstractContextManager[Confined]:
        command, passed = [expand(word, env) for word in self._command], access.passed(env)
        command[0] = self._program(command[0], env)
        if not self._works:
            self._try(command, passed)
        ours = [f"{name}={value}" for name, value in passed.items() if name in _OURS]
        return nullcontext(Confined([*command, *(["env", *ours] if ours else []), *argv], passed))

    def files(self, cwd: Path, access: Access) -> Files:
        return Files(cwd, lambda path, writing: self._permits(path, access, writing=writing))

    def _permits(self, path: Path, access: Access, *, writing: bool) -> bool:
        fixed = ".git" in path.parts or any(map(path.is_relative_to, access.fixed))
        return path.is_relative_to(self._workspace) and not (writing and fixed)

    def _program(self, name: str, env: Mapping[str, str]) -> str:
        """It runs with the user's rights, so it must not be the agent's to change."""
        path = path_outside(self._workspace, env.get("PATH", ""))
        found = shutil.which(Path(env["PWD"], name) if "/" in name else name, path=path)
        if not found or Path(os.path.normpath(found)).is_relative_to(self._workspace):
            raise SetupError(
                f"The sandbox cannot start: there is no program `{name}` outside the workspace. Mend `sandbox.command`."
            )
        return str(found)

    def _try(self, command: Sequence[str], env: Mapping[str, str]) -> None:
        """Otherwise a wrapper that fails would look like a failing check, and one that runs nothing like a pass."""
        outside = Executor(self._workspace, env, Masker.for_environment(env))
        trial = outside.run([*command, "/bin/sh", "-c", "echo $((6 * 7))"], timeout=_TRIAL_SECONDS)
        if not (trial.ok and "42" in trial.output.split()):
            raise SetupError(
                f"The sandbox cannot start: `{one_line(' '.join(self._command))}` did not run the command that was "
                f"put after it. Mend `sandbox.command`.\n{trial.output[-2000:]}".strip()
            )
        self._works = True


class Refusal(Sandbox):
    """For a goal that may not run here as it is."""

    def __init__(self, error: SetupError) -> None:
        self._error = error

    def confine(self, argv: Sequence[str], env: Mapping[str, str], access: Access) -> AbstractContextManager[Confined]:
        raise self._error

    def files(self, cwd: Path, access: Access) -> Files:
        raise self._error
