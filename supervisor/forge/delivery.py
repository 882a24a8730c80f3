"""Handing a branch on. Each part looks before it acts, so a crash anywhere repeats nothing."""

from supervisor.errors import SetupError
from supervisor.forge.programs import Request, find_request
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


def open_pull_request(git: Git, branch: Branch, request: Request) -> str:
    """Open the pushed branch's request, or bring the one that it has up to date. Returns its address."""
    remote = branch.remote or "origin"
    forge, opened = find_request(git, remote, branch.name)
    if opened:
        forge.update(opened, request)
        return opened.url
    # A request against a branch that was never pushed goes to the default one.
    on_remote = branch.target and git("ls-remote", remote, f"refs/heads/{branch.target}")
    forge.create(branch.name, branch.target if on_remote else None, request)
    if not (opened := forge.find(branch.name)):
        raise SetupError(f"`{forge.program}` made a pull request for {branch.name}, and does not list it yet.")
    return opened.url


def run_command(executor: Executor, command: str, run_json: str, git: Git) -> None:
    finished = executor.run(command, stdin=run_json, timeout=TIMEOUT, stop=lambda: bool(git.stop()))
    if not finished.ok:
        raise SetupError(
            f"The delivery `{one_line(command)}` exited with code {finished.exit_code}.\n{all_output(finished)}".strip()
        )
