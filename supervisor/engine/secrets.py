"""All the secrets that a run may meet. Masking and the gate before a commit both go by these."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from supervisor.engine.state import RunState
from supervisor.errors import SetupError
from supervisor.git.command import Git
from supervisor.git.leaks import HeldBy
from supervisor.goal.model import Goal
from supervisor.goal.values import expand
from supervisor.process.environment import environment
from supervisor.process.masking import Masker
from supervisor.process.secrets import env_files, logins_in, secrets_of


def masker_for(goal: Goal) -> Masker:
    """Hides this process's secrets, the project's, and whatever the goal uses as one."""
    mask = Masker.for_environment(os.environ, _credentials(goal))
    for part in (*goal.all_agents, *goal.mcp_servers.values()):
        for name, value in (*part.env.items(), *getattr(part, "headers", {}).items()):
            with suppress(SetupError):
                mask = mask.including({name: expand(value, os.environ)})
    top = next((at for at in (goal.workspace, *goal.workspace.parents) if os.path.lexists(at / ".git")), goal.workspace)
    mask.learn((*secrets_of(_files(goal, top)), *logins_in(top / ".git/config")))
    return replace(mask, public=HeldBy(Git.at(goal.workspace, os.environ), "HEAD"))


def masker_of(state: RunState) -> Masker:
    """It goes by the commit that the run began on, so no agent makes a secret public by committing it."""
    branch = state.branch
    git = Git.at(branch.repository if branch else state.run.workspace, environment(state.path))
    return replace(masker_for(state.goal), public=HeldBy(git, branch.base if branch else state.first_commit))


def _files(goal: Goal, top: Path) -> Iterator[Path]:
    """In the workspace, above it as far as the repository's top, and among what `copy` brings."""
    folder = goal.workspace
    yield from env_files(folder)
    for above in (above for above in folder.parents if above.is_relative_to(top)):
        yield from env_files(above, depth=0)
    for copied in (path for glob in (goal.branch.copied if goal.branch else ()) for path in folder.glob(glob)):
        yield from (copied, *env_files(copied, is_private=True))


def _credentials(goal: Goal) -> Iterator[str]:
    keys = [key for spec in goal.all_agents if (key := getattr(spec, "api_key", None))]
    headers = [value for server in goal.mcp_servers.values() for value in server.headers.values() if "${" in value]
    for text in (*keys, *headers, *(target for target in goal.notify if isinstance(target, str))):
        with suppress(SetupError):
            yield expand(text, os.environ)
