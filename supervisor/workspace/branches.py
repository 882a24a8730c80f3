"""Choosing a run's branch, with every refusal that can be made before an agent is paid."""

import re
import unicodedata
from pathlib import Path

from supervisor.branch import Branch
from supervisor.errors import SupervisorError
from supervisor.goal.branch import BranchSpec
from supervisor.goal.model import Goal
from supervisor.workspace.git import Git

SLUG_LIMIT = 40


class BranchError(SupervisorError):
    """The repository is not in a state that allows this. Nothing was changed."""


def choose_branch(git: Git, goal: Goal, run_id: str, worktrees: Path, *, inherited: bool = False) -> Branch:
    """`git` is in the goal's workspace. Nothing is made yet."""
    spec = goal.branch or BranchSpec()
    found = git.attempt("rev-parse", "--path-format=absolute", "--show-toplevel", "--git-common-dir")
    if not found.ok:
        raise BranchError(
            f"A run on a branch needs a git repository, and git finds none at {goal.workspace}. "
            f"Run `git init` there and commit your files, or do without `branch`.\n{found.errors.strip()}"
        )
    repository, git_dir = found.output.splitlines()
    if worktrees.is_relative_to(repository):
        raise BranchError(f"Worktrees would be inside {repository}. Set $SUPERVISOR_HOME to a folder outside it.")
    base = _base(git, spec.start, goal.workspace.relative_to(repository))
    _require_identity(git)
    name = spec.name or f"supervisor/{slug(goal.goal)}-{run_id}"
    if not inherited:
        require_free(git, name)
    remote, target = _destination(git, spec.start) if goal.deliver or goal.schedule else (None, None)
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


def uncommitted(git: Git, ours: list[Path]) -> list[str]:
    """The paths under git's folder that differ from the last commit, but for `ours`. None outside a repository."""
    folder = git.executor.cwd
    excluded = [f":(exclude,literal){path.relative_to(folder)}" for path in ours if path.is_relative_to(folder)]
    status = git.ask("-c", "status.relativePaths=true", "status", "--short", "--no-branch", "--", ".", *excluded)
    return [line[3:] for line in (status or "").splitlines()]


def newest(git: Git, start: str) -> str:
    """Fetch what `start` follows, and name that instead if `start` has merely fallen behind it."""
    upstream = git.ask("rev-parse", "--symbolic-full-name", f"{start}@{{upstream}}")
    followed = upstream or git.ask("rev-parse", "--symbolic-full-name", start) or ""
    if not followed.startswith("refs/remotes/"):
        return start
    git("fetch", "--quiet", "--no-write-fetch-head", followed.split("/")[2])
    return followed if git.is_ancestor(start, followed) else start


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


def _require_identity(git: Git) -> None:
    if not git.ask("var", "GIT_COMMITTER_IDENT"):
        raise BranchError(
            "Git does not know who you are, so the work could not be committed. Tell it:\n"
            '    git config --global user.name "Your Name"\n    git config --global user.email you@example.com'
        )


def _destination(git: Git, start: str) -> tuple[str | None, str | None]:
    """The remote to push to, and the branch there that `start` stands for."""
    remotes = git("remote").splitlines()
    ref = git.ask("rev-parse", "--symbolic-full-name", f"{start}@{{upstream}}")
    ref = ref or git.ask("rev-parse", "--symbolic-full-name", start) or ""
    followed, _, name = ref.removeprefix("refs/remotes/").partition("/")
    preferred = (git.ask("config", "remote.pushDefault"), "origin", followed, *remotes)
    remote = next((candidate for candidate in preferred if candidate in remotes), None)
    if ref.startswith("refs/remotes/"):
        return remote, name
    return remote, ref.removeprefix("refs/heads/") if ref.startswith("refs/heads/") else None
