"""Bringing others' commits into a branch that has been pushed, and so cannot be rewritten."""

from tempfile import TemporaryDirectory

from supervisor.git.command import Git, GitError
from supervisor.git.committing import commit_tree


def fetch_tip(git: Git, remote: str, branch: str) -> str | None:
    """The latest commit of a remote's branch, which is here afterwards. No local branch moves."""
    ref = f"refs/heads/{branch}"
    tip = git("ls-remote", "--", remote, ref).partition("\t")[0]
    if tip and not git.commit_of(tip):
        git("fetch", "--quiet", "--no-tags", "--no-write-fetch-head", "--refmap=", "--", remote, ref)
    return tip or None


def conflicts(git: Git, ours: str, theirs: str) -> bool:
    """It needs no checkout. It does not follow their renames, so it may say yes where a merge would succeed."""
    patch = git.raw("diff-tree", "--patch", "--binary", "--find-renames", git("merge-base", ours, theirs), ours)
    with TemporaryDirectory() as folder:
        trial = git.with_env(GIT_INDEX_FILE=f"{folder}/index").with_options("-C", git("rev-parse", "--show-toplevel"))
        trial("read-tree", theirs)
        try:
            trial.raw("apply", "--cached", "--3way", "--whitespace=nowarn", stdin=patch)
        except GitError:
            return bool(patch)
    return False


def prepare_merge(git: Git, ours: str, theirs: str) -> tuple[str, str]:
    """A base that has both as parents but only their files, and a commit that holds all of our change.

    Laying the one over the other is the merge. So it is judged as any work is: our change, against their files.
    """
    base = commit_tree(git, theirs, [ours, theirs], f"Merge {theirs[:12]}, and keep only its files\n")
    return base, commit_tree(git, ours, [git("merge-base", ours, theirs)], "Work that is being merged")
