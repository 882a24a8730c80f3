"""A run's branch, as a plain value that the machines and git share."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Branch:
    name: str
    base: str
    """The commit that the work is built on."""
    repository: str
    """The top of the checkout that the run was started for."""
    git_dir: str
    """The git directory that this checkout and its worktrees share."""
    worktree: str
    """The top of the run's own checkout. Its workspace may be a folder in there."""
    place: str | None = None
    """For a worktree that runs take turns in: where its records are, under `runs/`. Otherwise they are the run's."""
    remote: str | None = None
    url: str | None = None
    """The remote's, for the hosts of a pool."""
    target: str | None = None
    """The branch that a pull request asks to be merged into."""
    inherited: bool = False
    """The branch holds an earlier run's success, which this run revises."""
    revises: str | None = None
    """The branch's latest commit when this run began to do so."""
    made: bool = False
    """Whether the worktree holds this run's work."""
    head: str | None = None
    """The agent's own newest commit, if it has made any."""
    merges: tuple[str, str] | None = None
    """Our commit and theirs, if the work is their merge. It has them as parents, in place of the base."""
