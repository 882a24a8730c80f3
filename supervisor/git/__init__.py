"""One way to run git, and what is built on it: trees, checkpoints, worktrees and restore."""
