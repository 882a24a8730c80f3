"""A run's worktree: making it, reading its files as a tree, and removing it with nothing lost."""

import json
import os
import re
import shutil
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from supervisor.errors import SetupError
from supervisor.git.branches import require_free
from supervisor.git.command import Git, unquoted, without_git_location
from supervisor.git.durable import write_durably
from supervisor.git.furnishings import copy_missing, landmarks, matches
from supervisor.git.listing import LEFT_BY_TOOLS
from supervisor.model.branch import Branch

_SUBMODULE_MODE = "160000 "
_IN_TOOL_FOLDER = re.compile(rf"(?:[^/]+/)*?(?:{'|'.join(map(re.escape, LEFT_BY_TOOLS))})(?=/|$)")


@dataclass(frozen=True)
class Worktree:
    branch: Branch
    records: Path
    """The run's own folder."""
    outside: Git
    """In the user's repository, with their logins. It never runs in a folder that an agent has worked in."""
    inside: Git
    """With the run's executor, since a hook or a filter may be the agent's code."""
    _nested: set[str] = field(default_factory=set)
    """Repositories inside this one, which the last snapshot could not hold."""

    @property
    def path(self) -> Path:
        return Path(self.branch.worktree)

    @property
    def git_dir(self) -> Path:
        """Where git keeps this worktree's HEAD and index."""
        return Path(self.branch.git_dir, "worktrees", self.path.name)

    @cached_property
    def git(self) -> Git:
        """Told where the repository is, because the agent may have replaced the worktree's `.git`."""
        at_the_top = replace(self.inside.executor, cwd=self.path)
        return replace(self.inside, executor=at_the_top, options=(f"--git-dir={self.git_dir}", "--work-tree=."))

    def make(self, project: Path, copied: Sequence[str] = ()) -> None:
        """Safe to repeat after a crash."""
        name, base = self.branch.name, self.branch.base
        self._delete()
        self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        if self.outside.tip(name) != base:
            require_free(self.outside, name)
            self.outside("branch", "--no-track", name, base)
        if self.inside.executor.sandbox:  # the commit may be an agent's, and a hook or a filter may run its code
            self.outside("worktree", "add", "--quiet", "--no-checkout", str(self.path), name)
            self.git("checkout", "--quiet", "--force", "--no-recurse-submodules")
        else:
            self.outside("worktree", "add", "--quiet", str(self.path), name)
        if (self.path / ".gitmodules").exists():
            self.outside("-C", str(self.path), "submodule", "update", "--init", "--recursive")
        shutil.copy2(self.git_dir / "index", self._index)  # it knows that the files are unchanged
        if self.copy_in(project, copied):
            self.note_furnishings()

    def copy_in(self, project: Path, globs: Sequence[str]) -> bool:
        """Whether there is anything to copy. `globs` are relative to the `project` folder of the user's checkout."""
        sources = [*matches(project, globs), *self._hooks()]
        copy_missing(sources, Path(self.branch.repository), self.path)
        return bool(sources)

    def snapshot(self) -> str:
        """The id of a tree with the work: all the files, but for ignored ones and byproducts."""
        git = self._with_own_index
        Path(f"{self._index}.lock").unlink(missing_ok=True)
        git("read-tree", "--reset", head := git.commit_of("HEAD") or self.branch.base)
        git("add", "--update")
        if head != self.branch.base:  # an agent's `git add -A` does not make work of a byproduct
            added = git("diff-index", "--cached", "--name-only", "--diff-filter=A", self.branch.base).splitlines()
            self._update_index("--force-remove", paths=set(added).difference(self._work_among(added)))
        new = self._work_among(self._untracked())
        self._nested.update(path for path in new if unquoted(path).endswith("/"))
        self._update_index("--add", "--replace", paths=set(new) - self._nested)
        return git("write-tree")

    def stage(self, tree: str) -> None:
        """Make the files and git's index hold `tree`, whatever the agent had staged. Take a snapshot first."""
        self._with_own_index("read-tree", "--reset", "-u", tree)
        (self.git_dir / "index.lock").unlink(missing_ok=True)
        (self.git_dir / "index").unlink(missing_ok=True)
        shutil.copy2(self._index, self.git_dir / "index")

    def check_out(self, commit: str) -> None:
        """Detached, and in place of whatever work is there. Safe to repeat after a crash."""
        self.snapshot()
        self._refs("update-ref", "--no-deref", "HEAD", commit)
        self.stage(commit)

    def point_at(self, commit: str) -> None:
        """Put the run's branch there, and HEAD on that branch. No file changes."""
        self._refs("update-ref", f"refs/heads/{self.branch.name}", commit)
        self.hold_branch()

    def hold_branch(self) -> None:
        """Put HEAD on the run's branch, so that git lets no other worktree check it out, reset it or delete it."""
        self._refs("symbolic-ref", "HEAD", f"refs/heads/{self.branch.name}")

    @property
    def head(self) -> str:
        return self._refs.commit_of("HEAD") or self.branch.base

    @property
    def furnishings(self) -> list[str]:
        """The files that `copy` and the setup made, but for ignored ones."""
        return [unquoted(path) for path in self._noted("furnishings")]

    @property
    def holds_branch(self) -> bool:
        return self._refs.ask("symbolic-ref", "--quiet", "HEAD") == f"refs/heads/{self.branch.name}"

    @property
    def _refs(self) -> Git:
        """A change of branch that was made in a sandbox would stay there."""
        return replace(self.outside, options=(f"--git-dir={self.git_dir}", "-c", "core.hooksPath=/dev/null"))

    def note_byproducts(self) -> None:
        """What has appeared since the last snapshot is no work until someone edits it."""
        self._note(
            "byproducts", {path: self._signature(path) for path in self._untracked() if path not in self._nested}
        )

    @property
    def byproducts(self) -> set[Path]:
        return {self.path / unquoted(path) for path in self._noted("byproducts")}

    def note_furnishings(self) -> None:
        """The byproducts of `copy` and the setup, as opposed to a check's."""
        self.note_byproducts()
        self._note("furnishings", self._noted("byproducts"))
        made = self._with_own_index("ls-files", "--others", "--directory").splitlines()  # ignored ones too
        self._note("landmarks", dict.fromkeys(map(str, landmarks(self.path / unquoted(path) for path in made)), ""))

    @property
    def has_lost_furnishings(self) -> bool:
        """As after `git clean -x`, or `git add -A` and a reset."""
        return not all(map(os.path.lexists, self._noted("landmarks")))

    def has_furnishings(self, commit: str) -> bool:
        """Whether the commits of this run that lead to `commit` have added any, as `git add -A` does."""
        if commit == self.branch.base or not (furnishings := self._noted("furnishings")):
            return False
        added = self.git("log", "--format=", "--name-only", "--diff-filter=A", f"{self.branch.base}..{commit}")
        return not furnishings.keys().isdisjoint(added.splitlines())

    def nested_work(self, tree: str) -> list[str]:
        """Repositories inside this one with work that `tree` cannot hold, and that would go with the worktree."""
        found = [path.rstrip("/") for path in map(unquoted, self._work_among(self._untracked())) if path.endswith("/")]
        for line in self.git("ls-tree", "-r", tree).splitlines():
            path = unquoted(line.partition("\t")[2])
            if line.startswith(_SUBMODULE_MODE) and (self.path / path / ".git").exists():
                git = replace(self.git, options=("-C", str(self.path / path)))
                edited = git("status", "--porcelain", "--untracked-files=no")
                moved = line != self.git("ls-tree", self.branch.base, "--", path)
                if edited or (moved and git("rev-list", "-1", "HEAD", "--not", "--remotes")):
                    found.append(path)
        return found

    def save(self, message: str, name: str) -> bool:
        """Commit all that the run's branch lacks on the branch `name`, with no hook to refuse it, if there is any."""
        if not self.path.exists():
            return False
        tree, tip, head = self.snapshot(), self.git.tip(self.branch.name), self.git.commit_of("HEAD")
        if nested := self.nested_work(tree):
            raise SetupError(f"{self.path / nested[0]} is a repository of its own, with work that is nowhere else.")
        parents = [tip or self.branch.base]
        if head and not self.git.is_ancestor(head, parents[0]):
            parents.append(head)
        elif any(tree == self.git.tree_of(commit) for commit in (parents[0], head) if commit):
            return False
        commit = self.git("commit-tree", "--no-gpg-sign", *(f"-p{parent}" for parent in parents), tree, stdin=message)
        self.outside("update-ref", f"refs/heads/{name}", commit)
        return True

    def discard(self) -> None:
        """With its branch. For a worktree whose work is elsewhere, or that has none."""
        self.remove()
        self.outside("update-ref", "-d", f"refs/heads/{self.branch.name}")

    def remove(self) -> None:
        """Call `save` first."""
        if self.path.exists():
            self.path.rename(self._removed)  # half a worktree must never be taken for work that deleted files
        self._delete()

    def _delete(self) -> None:
        for folder in (self.git_dir, self.path, self._removed):
            shutil.rmtree(folder, ignore_errors=True)

    @property
    def _removed(self) -> Path:
        return self.path.with_name(f"{self.path.name}.removed")

    @property
    def _index(self) -> Path:
        return self.git_dir / "supervisor-index"

    @property
    def _with_own_index(self) -> Git:
        """The agent's staging stays as it is, and the flags with which an index hides a change have no say."""
        return self.git.with_env(GIT_INDEX_FILE=str(self._index))

    def _update_index(self, *options: str, paths: Collection[str]) -> None:
        if paths:
            self._with_own_index("update-index", *options, "--stdin", stdin="".join(f"{path}\n" for path in paths))

    def _work_among(self, new: Sequence[str]) -> list[str]:
        """All but unedited byproducts and what tools leave behind, unless the repository keeps that very folder."""
        left = {path: found[0] for path in new if (found := _IN_TOOL_FOLDER.match(unquoted(path)))}
        listed = self.git("ls-tree", "--name-only", self.branch.base, "--", *set(left.values())) if left else ""
        kept, byproducts = {None, *map(unquoted, listed.splitlines())}, self._noted("byproducts")
        return [path for path in new if left.get(path) in kept and byproducts.get(path) != self._signature(path)]

    def _untracked(self) -> list[str]:
        """Quoted, as git prints and reads them. A repository inside this one ends in a slash."""
        return self._with_own_index("ls-files", "--others", "--exclude-standard").splitlines()

    def _note(self, kind: str, files: dict[str, str]) -> None:
        if files != self._noted(kind):
            write_durably(self.records / f"{kind}.json", json.dumps(files).encode())

    def _noted(self, kind: str) -> dict[str, str]:
        with suppress(FileNotFoundError):
            return dict(json.loads((self.records / f"{kind}.json").read_bytes()))
        return {}

    def _signature(self, path: str) -> str:
        if unquoted(path).endswith("/"):
            return "a repository"
        status = (self.path / unquoted(path)).lstat()
        return f"{status.st_size} {status.st_mtime_ns}"

    def _hooks(self) -> list[Path]:
        """Hooks in an ignored folder of the checkout, as husky's are, would be skipped without a word."""
        folder = Path(self.outside.ask("config", "--type=path", "core.hooksPath") or "/")
        source = self.branch.repository / folder
        return [source] if not folder.is_absolute() and ".." not in folder.parts and source.is_dir() else []


def worktree_environment(env: Mapping[str, str], branch: Branch, workspace: str) -> dict[str, str]:
    """`env` for commands in the worktree, whose own tools and modules come before those of the user's checkout."""

    def twin(folder: str) -> str:
        inside = Path(folder).is_relative_to(branch.repository)
        return str(branch.worktree / Path(folder).relative_to(branch.repository)) if inside else folder

    path = env.get("PATH", os.defpath).split(os.pathsep)
    twins = [twin(folder) for folder in path if twin(folder) != folder]
    moved = {"PATH": os.pathsep.join([f"{workspace}/.venv/bin", *twins, *path])}
    for name in {"PYTHONPATH", "NODE_PATH", "VIRTUAL_ENV"} & env.keys():
        moved[name] = os.pathsep.join(map(twin, env[name].split(os.pathsep)))
    return without_git_location(env) | moved
