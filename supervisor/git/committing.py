"""Committing the very tree that passed, and moving a branch."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

from supervisor.errors import SetupError
from supervisor.git.checkouts import Checkout
from supervisor.git.command import Git, all_output
from supervisor.git.worktree import counts
from supervisor.model.branch import Branch

TRAILER = "Supervisor-Run"
_REFUSED_BY_A_HOOK = 1
"""The exit code of `git commit`. Where git itself fails, that is 128."""
_COMMIT_HOOKS = ("pre-commit", "prepare-commit-msg", "commit-msg", "post-commit")


class Tip(NamedTuple):
    commit: str
    tree: str
    checked_out_in: str = ""


@dataclass(frozen=True)
class Settings:
    """What the user's repository asks of a commit."""

    signed: bool
    hooks: str | None
    """Their folder, if there may be any."""

    @classmethod
    def of(cls, git: Git, branch: Branch) -> Self:
        lines = (git.ask("config", "--get-regexp", r"^(commit\.gpgsign|core\.hookspath|hook\..*)$") or "").splitlines()
        values = {key: value for key, _, value in (line.partition(" ") for line in lines)}
        signed = values.pop("commit.gpgsign", "false").lower() not in ("false", "no", "off", "0")
        usual = Path(branch.git_dir, "hooks")
        has_hooks = values or any(os.access(usual / name, os.X_OK) for name in _COMMIT_HOOKS)
        return cls(signed, values.get("core.hookspath", str(usual)) if has_hooks else None)


@dataclass(frozen=True)
class Hooked:
    """What the repository's hooks made of a commit."""

    tree: str
    message: str = ""
    refusal: str = ""


def through_hooks(bench: Checkout, settings: Settings, name: str, parent: str, message: str) -> Hooked:
    """Commit what the bench has staged, on the branch `name` since a hook may ask for that, and take it back."""
    git, before = bench.git, bench.outside.tip(name)
    if not bench.executor.sandbox:  # the user's, and none that a setup has installed here
        git = git.with_options("-c", f"core.hooksPath={settings.hooks}")
    bench.attach(name, parent)
    try:
        options = ("--quiet", "--allow-empty", "--no-gpg-sign", "--cleanup=whitespace", "--file=-")
        finished = git.attempt("commit", *options, stdin=message)
        if finished.exit_code not in (0, _REFUSED_BY_A_HOOK):
            raise git.error("commit", finished)
        said = git("log", "-1", "--no-show-signature", "--format=%B") if finished.ok else ""
        git("add", "--update")
        tree = git("write-tree")
    finally:
        bench.detach(parent)
        bench.refs("update-ref", f"refs/heads/{name}", before or parent)
    refusal = (
        "The check passed, but a hook of the repository refused the commit. Mend what it asks for. If that is the "
        f"commit's message, put a line `Subject: ...` in your reply.\n\n{all_output(finished)}"
    )
    return Hooked(tree, said, "" if finished.ok else refusal)


def commit_tree(git: Git, tree: str, parent: str | Sequence[str], message: str, *, signed: bool = False) -> str:
    """It looks at no file, so `git` may be outside any sandbox, where the user's signing key is."""
    parents = (f"-p{each}" for each in ([parent] if isinstance(parent, str) else parent))
    return git("commit-tree", "-S" if signed else "--no-gpg-sign", *parents, f"{tree}^{{tree}}", stdin=message)


def made_by(git: Git, commit: str) -> str:
    """The run that a commit names."""
    return git("log", "-1", "--no-show-signature", f"--format=%(trailers:key={TRAILER},valueonly)", commit).strip()


def size_of_change(git: Git, base: str, commit: str) -> str:
    """Such as "3 files, +40 -2"."""
    files, added, removed = counts(git, "--find-renames", base, commit)
    return f"{files:,} file{'' if files == 1 else 's'}, +{added:,} -{removed:,}"


@dataclass(frozen=True)
class LocalBranches:
    """The user's repository's. A pool's hosts have the remote's instead."""

    git: Git
    branch: Branch

    def tip(self, name: str) -> Tip | None:
        ref = f"refs/heads/{name}"
        for line in self.git(
            "for-each-ref", "--format=%(refname) %(objectname) %(tree) %(worktreepath)", ref
        ).splitlines():
            if line.startswith(f"{ref} "):
                return Tip(*line.split(" ", 3)[1:])
        return None

    def move(self, name: str, old: str | None, new: str, *, dropping: str | None = None) -> bool:
        """Whether it was at `old`, and is now at `new`. The branch `dropping` goes in the same step."""
        Path(self.branch.git_dir, f"refs/heads/{name}.lock").unlink(missing_ok=True)  # left by a git that was killed
        orders = f"update refs/heads/{name} {new} {old or '0' * len(new)}\n"
        finished = self.git.attempt(
            "update-ref", "--stdin", stdin=orders + (f"delete refs/heads/{dropping}\n" if dropping else "")
        )
        if not finished.ok and self.git.tip(name) == old:
            raise self.git.error("update-ref", finished)
        return finished.ok

    def obtain(self, run_id: str) -> None:
        """Another run's trees are here already."""


def require_movable(name: str, tip: Tip, branch: Branch) -> None:
    if tip.checked_out_in and Path(tip.checked_out_in).parent != Path(branch.worktree).parent.resolve():
        raise SetupError(
            f"{name} is checked out in {tip.checked_out_in}, so nothing can land on it. Switch to another branch."
        )
