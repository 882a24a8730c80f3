"""Choosing a run's branch, with every refusal that can be made before an agent is paid."""

import re
import unicodedata
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from supervisor.errors import SetupError, SupervisorError
from supervisor.git.command import Git, unquoted
from supervisor.goal.branch import BranchSpec
from supervisor.goal.detect import in_repository
from supervisor.goal.model import Goal
from supervisor.model.branch import Branch
from supervisor.model.text import one_line

SLUG_LIMIT = 40
NAMED_FILES = 20


class BranchError(SupervisorError):
    """The repository is not in a state that allows this. Nothing was changed."""


def choose_branch(git: Git, goal: Goal, run_id: str, worktrees: Path, *, inherited: bool = False) -> Branch:
    """`git` is in the goal's workspace. Nothing is made yet."""
    spec = goal.branch or BranchSpec()
    found = git.attempt("rev-parse", "--path-format=absolute", "--show-toplevel", "--git-common-dir")
    if not found.ok:
        raise BranchError(
            f"Git cannot use the repository at {goal.workspace}.\n{found.errors.strip()}"
            if in_repository(goal.workspace)
            else f"A plan, a race or a run on a branch needs a git repository, and there is none at {goal.workspace}. "
            "Run `git init` there, and commit your files."
        )
    repository, git_dir = found.output.splitlines()
    if worktrees.is_relative_to(repository):
        raise BranchError(f"Worktrees would be inside {repository}. Set $SUPERVISOR_HOME to a folder outside it.")
    base = _base(git, spec.start, goal.workspace.relative_to(repository))
    require_identity(git)
    name = spec.name or f"supervisor/{slug(goal.goal)}-{run_id}"
    if not inherited:
        require_free(git, name)
    remote, target = destination(git, spec.start) if goal.deliver else (None, None)
    if goal.pool and not remote:
        raise BranchError("A pool's hosts share their work through a remote. Add one with: git remote add origin URL")
    if goal.deliver in ("push", "pull-request") and not remote:
        raise BranchError(f"`deliver: {goal.deliver}` needs a remote. Add one with: git remote add origin URL")
    return Branch(
        name=name,
        base=base,
        repository=repository,
        git_dir=git_dir,
        worktree=str(worktree_path(worktrees, repository, run_id)),
        remote=remote,
        target=target,
        inherited=inherited,
    )


def worktree_path(worktrees: Path, repository: str, run_id: str) -> Path:
    return worktrees / f"{slug(Path(repository).name)}-{run_id}"


def slug(text: str) -> str:
    letters = unicodedata.normalize("NFKD", text.strip().partition("\n")[0]).encode("ascii", "ignore").decode()
    words = "-".join(re.findall(r"[a-z0-9]+", letters.lower()))
    return (words if len(words) <= SLUG_LIMIT else words[: SLUG_LIMIT + 1].rsplit("-", 1)[0][:SLUG_LIMIT]) or "run"


def require_free(git: Git, name: str) -> None:
    if git.ask("check-ref-format", "--branch", name) != name:
        raise BranchError(f"Git allows no branch called `{name}`. Choose a name such as fix/login.")
    # Branches are files, so `fix` and `fix/login` cannot both be there.
    similar = git("for-each-ref", "--format=%(refname:lstrip=2)", f"refs/heads/{name.partition('/')[0]}")
    for taken in similar.splitlines():
        if Path(taken).is_relative_to(name) or Path(name).is_relative_to(taken):
            raise BranchError(
                f"The branch `{taken}` exists, so `{name}` cannot be made. Give `branch` another name, "
                f"or rename that one. To build on it, write: branch: {{from: {taken}}}"
            )


def require_not_checked_out(git: Git, name: str) -> None:
    if folder := git.checkout_of(name):
        raise BranchError(
            f"The branch {name} is checked out in {folder}, and git allows that in one place only. "
            "Switch to another branch there, or end the run that works there."
        )


def uncommitted_work(goal: Goal, goal_file: Path | str | None, env: Mapping[str, str]) -> str:
    """In words, the files of the workspace that differ from its last commit. Empty outside a repository."""
    folder = goal.workspace
    ours = [Path(path) for path in (goal.state_file, goal_file, goal.plan and goal.plan.file) if path]
    excluded = [f":(exclude,literal){path.relative_to(folder)}" for path in ours if path.is_relative_to(folder)]
    status = None
    with suppress(SetupError):  # a run needs no git
        if in_repository(folder):
            status = Git.at(folder, env).ask("status", "--short", "--no-branch", "--", ".", *excluded)
    paths = [one_line(unquoted(line[3:].rpartition(" -> ")[2])) for line in (status or "").splitlines()]
    return ", ".join(paths[:NAMED_FILES]) + (f" and {len(paths) - NAMED_FILES:,} more" if paths[NAMED_FILES:] else "")


def fetch_branch(git: Git, branch: Branch, pushed: str | None = None) -> None:
    """Bring the local branch up to the remote's, if that can be reached and is simply ahead.

    If it is still as we `pushed` it, a person's rebase of the remote's is taken too.
    """
    if branch.remote:
        ref, force = f"refs/heads/{branch.name}", "+" if pushed and git.tip(branch.name) == pushed else ""
        git.ask("fetch", "--quiet", "--no-write-fetch-head", branch.remote, f"{force}{ref}:{ref}")


def newest(git: Git, start: str) -> str:
    """Fetch what `start` follows, and name that instead if `start` has merely fallen behind it."""
    followed = _followed(git, start)
    if not followed.startswith("refs/remotes/"):
        return start
    git("fetch", "--quiet", "--no-write-fetch-head", followed.split("/")[2])
    return followed if git.is_ancestor(start, followed) else start


def _followed(git: Git, start: str) -> str:
    """The full name of the branch that `start` pulls from, or else its own. Empty for a bare commit."""
    names = (git.ask("rev-parse", "--symbolic-full-name", name) for name in (f"{start}@{{upstream}}", start))
    return next(filter(None, names), "")


def _base(git: Git, start: str, folder: Path) -> str:
    if not (base := git.commit_of(start)):
        raise BranchError(
            "The repository has no commit to start a branch from. Make one: git add -A && git commit -m Start"
            if start == "HEAD"
            else f"`from: {start}` is no branch, tag or commit of this repository. Check its spelling, or fetch it."
        )
    if folder.parts and git.ask("cat-file", "-e", f"{base}:{folder}") is None:
        raise BranchError(f"The folder {folder} is not in `{start}`, so a worktree would lack it. Commit it first.")
    return base


def require_identity(git: Git) -> None:
    if not git.ask("var", "GIT_COMMITTER_IDENT"):
        raise BranchError(
            "Git does not know who you are, so the work could not be committed. Tell it:\n"
            '    git config --global user.name "Your Name"\n    git config --global user.email you@example.com'
        )


def remote_of(git: Git, goal: Goal) -> str | None:
    return destination(git, goal.branch.start if goal.branch else "HEAD")[0]


def destination(git: Git, start: str) -> tuple[str | None, str | None]:
    """The remote to push to, and the branch there that `start` stands for."""
    remotes = git("remote").splitlines()
    ref = _followed(git, start)
    followed, _, name = ref.removeprefix("refs/remotes/").partition("/")
    preferred = (git.ask("config", "remote.pushDefault"), "origin", followed, *remotes)
    remote = next((candidate for candidate in preferred if candidate in remotes), None)
    if ref.startswith("refs/remotes/"):
        return remote, name
    return remote, ref.removeprefix("refs/heads/") if ref.startswith("refs/heads/") else None
