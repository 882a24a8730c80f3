"""Handing a branch on. Each part looks before it acts, so a crash anywhere repeats nothing."""

from supervisor.errors import SetupError
from supervisor.forge.interface import Forge
from supervisor.forge.model import Request
from supervisor.forge.text import with_our_part, without_mentions
from supervisor.git.command import TIMEOUT, Git, all_output
from supervisor.model.branch import Branch
from supervisor.model.text import one_line
from supervisor.process.executor import Executor


def push(git: Git, branch: Branch, commit: str) -> None:
    """Never by force. `git` is in the user's repository."""
    remote, ref = branch.remote or "origin", f"refs/heads/{branch.name}"
    there = git("ls-remote", remote, ref).partition("\t")[0]
    if there and git.is_ancestor(commit, there):
        return
    finished = git.attempt("push", "--porcelain", remote, f"{commit}:{ref}")
    if "[rejected]" in finished.output:
        raise SetupError(
            f"{remote} has commits on {branch.name} that are not this run's, so nothing was pushed. The work is on "
            "your local branch of that name. Rename or delete the remote one, or else merge the two yourself."
        )
    if not finished.ok:
        raise git.error("push", finished)


def open_pull_request(forge: Forge, branch: Branch, request: Request) -> str:
    """Open the pushed branch's request, or bring the one that it has up to date. Returns its address."""
    opened = forge.find(branch.name)
    # Each run on the branch has a part of its own, known by where the run began, so the text covers them all.
    text = with_our_part(opened.text if opened else "", branch.base[:12], request.text)
    if opened:
        forge.update(opened, text, ready=opened.draft and not request.draft)
        return opened.url
    # A request against a branch that was never pushed goes to the default one.
    target = branch.target if branch.target and forge.tip(branch.target) else forge.base.default_branch
    return forge.create(branch.name, target, Request(without_mentions(request.title), text, request.draft)).url


def run_command(executor: Executor, command: str, run_json: str, git: Git) -> None:
    finished = executor.run(command, stdin=run_json, timeout=TIMEOUT, stop=lambda: bool(git.stop()))
    if not finished.ok:
        raise SetupError(
            f"The delivery `{one_line(command)}` exited with code {finished.exit_code}.\n{all_output(finished)}".strip()
        )
