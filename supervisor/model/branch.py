"""A run's branch, as a plain value that the machine and the workspace share."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Branch:
    name: str
    base: str
    """The commit that the run starts from."""
    repository: str
    """The top of the checkout that the run was started for."""
    git_dir: str
    """The git directory that this checkout and its worktrees share."""
    worktree: str
    """The top of the run's own checkout. Its workspace may be a folder in there."""
    remote: str | None = None
    url: str | None = None
    """The remote's, for the hosts of a pool."""
    target: str | None = None
    """The branch that a pull request asks to be merged into."""
    inherited: bool = False
    """The branch holds an earlier run's success, which this run revises."""

    made: bool = False
    """Whether the worktree is there."""
    tree: str | None = None
    """The files that the latest check was given."""
    rechecks: int = 0
    """How often in a row the files have changed between a pass and its commit."""
    refusals: int = 0
    """How often the commit has been refused."""
