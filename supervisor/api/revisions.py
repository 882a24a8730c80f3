"""A new run on a succeeded run's work: for what a person says, and for the news of its pull request."""

from dataclasses import replace

from supervisor.api.control import guidance_from
from supervisor.api.preflight import require_workable
from supervisor.api.start import on_branch, on_branch_from, queue_and_work, require_no_revision, submit
from supervisor.engine import storage
from supervisor.engine.open_run import Worker
from supervisor.engine.secrets import masker_for
from supervisor.engine.state import Preparing, Rebasing, RunState, with_branch, with_loop, with_phase, with_run
from supervisor.errors import ConflictError, SupervisorError
from supervisor.forge.delivery import base_tip, conflicts, fetch_tip, prepare_merge
from supervisor.forge.interface import Forge
from supervisor.forge.model import Opened
from supervisor.forge.news import News, Standing, headline, in_words, mended_on_base, news_in, with_base
from supervisor.forge.programs import forge_of, number_in
from supervisor.git.branches import fetch_branch, require_not_checked_out
from supervisor.git.command import Git
from supervisor.model.order import Order
from supervisor.model.run import AT_WORK, UNFINISHED, Run, Status
from supervisor.plans.children import proving_checks
from supervisor.process.environment import current_path, environment
from supervisor.store.database import Store
from supervisor.store.following import follower_of
from supervisor.store.runs import latest_run

_EARLIER = "This revises work that is here already, and is to be kept. Its goal was:"
_BASE_COMMITS = 5


def revise(store: Store, run: Run, message: str, worker: Worker, *, detach: bool) -> Run:
    """A person's revision has the goal's budgets afresh."""
    if run.status is not Status.SUCCEEDED:
        raise ConflictError(f"Run {run.id} is {run.status}. Only a run that has succeeded can be revised.")
    if run.parent_id:
        raise ConflictError(f"Run {run.id} is part of run {run.parent_id}, which has its work. Revise that one.")
    require_no_revision(store, run, "or cancel it")
    if run.pull_request:
        if busy := latest_run(store, UNFINISHED, pull_request=run.pull_request):
            raise ConflictError(f"Run {busy.id} revises {run.pull_request} already, and is {busy.status}.")
        run = latest_run(store, [Status.SUCCEEDED], pull_request=run.pull_request) or run
    old = replace(storage.load(store, run), path=current_path())
    if old.planning:
        raise ConflictError(f"Run {run.id} wrote a plan, which is yours now. Edit {old.planning.file}.")
    wanted, news, words = guidance_from(message, old.goal), News(), ""
    if old.branch and run.pull_request:
        forge = forge_of(old.goal, old.path, old.branch.remote)
        if (request := forge.request(number_in(run.pull_request))).state == "open":
            news = news_in(standing_of(forge, old, request), old.order.heard if old.order else ())
            words = news_in_words(forge, old, news, request.target)
        else:  # its work will need another
            old = replace(with_run(old, pull_request=None, issue=None), order=None)
    if not (wanted or words):
        raise SupervisorError("Say what is to change." + (" Its pull request has no news." if run.pull_request else ""))
    first = revision(store, old, wanted, news, words, detach=detach)
    return queue_and_work(store, first.run, lambda: submit(store, first), worker, detach=detach)


def standing_of(forge: Forge, state: RunState, request: Opened) -> Standing:
    assert state.branch
    git, jobs = forge.client.git, forge.request_jobs(request)
    excused = frozenset(state.order.excused if state.order else ())
    seen = with_base(Standing(request, forge.comments("request", request.number), jobs, excused=excused), [])
    fails = any(job.outcome == "failed" for job in jobs)
    may_conflict = request.conflicts is not False  # Gitea never says of a draft
    if not (may_conflict or fails):
        return seen
    ours, theirs = fetch_tip(git, state.branch.remote or "origin", state.branch.name), base_tip(forge, request.target)
    if not (ours and theirs):
        return seen
    # The base's latest commits that the branch lacks, and the one that it has come from.
    lacked = git("rev-list", "--first-parent", f"--max-count={_BASE_COMMITS}", f"{ours}..{theirs}").split()
    if fails:
        seen = with_base(seen, [forge.jobs(commit) for commit in (*lacked, git("merge-base", ours, theirs))])
    if not lacked:  # with all of a sound base in it, the next failure is its own
        return replace(seen, excused=seen.excused - mended_on_base(seen))
    # Gitea reports a conflict while it is still checking, and any forge just after a push.
    needs_it = mended_on_base(seen) or (may_conflict and conflicts(git, ours, theirs, request.conflicts))
    return replace(seen, to_merge=theirs) if needs_it else seen


def news_in_words(forge: Forge, state: RunState, news: News, target: str) -> str:
    if not news.calls_for_work:
        return ""
    mask = masker_for(state.goal)
    logs = {job: forge.log(job, mask) for job in news.failed}
    return mask(f"{headline(news, target)}\n\n{in_words(news, target, logs)}")


def revision(store: Store, old: RunState, wanted: str, news: News, words: str, *, detach: bool) -> RunState:
    """Its first state. `words` are those of the `news`."""
    order = old.order or Order()
    earlier = order.earlier_goal or old.goal.goal
    # The check passes already, so only the agent can say when this is done.
    keys = {
        "goal": "\n\n".join(filter(None, [wanted, words, _EARLIER, earlier])),
        "until": "agent",
        "schedule": None,
        "plan": None,
        "parallel": 1,
        "race": (),
        "agent": old.agent if old.run.kind == "race" else old.goal.agent,  # the winner
        "tests": "editable" if "tests" in old.goal.unwritten else old.goal.tests or "editable",
    }
    first = storage.first_state(old.goal.model_copy(update=keys), None, old.path, store.host, detached=detach)
    require_workable(first.goal, environment(first.path))
    if not old.run.commit:
        return on_branch(store, first)
    first = _on_its_branch(store, first, old, news.to_merge)
    assert first.branch
    proofs = proving_checks(old, Git.at(first.branch.repository, environment(first.path)), first.branch.base)
    first = replace(first, goal=first.goal.model_copy(update={"check": (*first.goal.checks, *proofs)}))
    if not old.run.pull_request:
        return first
    order = replace(
        order,
        heard=(*order.heard, *news.keys),
        excused=() if news.to_merge else order.excused,
        rounds=0,
        is_round=bool(words),
        earlier_goal="\n\n".join([wanted, _EARLIER, earlier]) if wanted else earlier,
        must_change=bool(news.failed or news.to_merge),  # a comment may only ask a question
    )
    # A merge that needs no agent after all is only judged.
    first = with_loop(replace(first, order=order), signed_off=not (wanted or news.comments or news.failed))
    key = followed.follow_key if (followed := follower_of(store, old.run.pull_request)) else None
    following = AT_WORK if key else None
    return with_run(first, pull_request=old.run.pull_request, issue=old.run.issue, follow_key=key, following=following)


def _on_its_branch(store: Store, first: RunState, old: RunState, to_merge: str | None) -> RunState:
    """With whatever a reviewer has pushed to it since."""
    assert old.branch
    git, name = Git.at(first.goal.workspace, environment(first.path)), old.branch.name
    require_not_checked_out(git, name)
    fetch_branch(git, old.branch, old.run.commit if old.run.pull_request else None)
    tip = git.tip(name) or old.run.commit or ""
    first = on_branch_from(store, first, name, tip, inherited=True)
    first = with_branch(first, remote=old.branch.remote, target=old.branch.target, revises=tip)
    if not to_merge:
        return first
    merging = Preparing(Rebasing(*prepare_merge(git, tip, to_merge)))
    return with_phase(with_branch(first, merges=(tip, to_merge)), merging)
