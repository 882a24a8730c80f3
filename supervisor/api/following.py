"""Following runs on their forge: a look at each issue and pull request, and what that calls for."""

import hashlib
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timedelta
from functools import cache, partial
from itertools import takewhile

from supervisor.api import control, polling
from supervisor.api.answers import Answer, answer_and_work, hand_to_daemon
from supervisor.api.polling import ISSUE_STAMP_LAG, Poller
from supervisor.api.revisions import news_in_words, revision, standing_of
from supervisor.api.start import submit
from supervisor.engine import at_rest, driver, storage
from supervisor.engine.open_run import POLL_SECONDS, Worker
from supervisor.engine.secrets import masker_for
from supervisor.engine.state import RunState, with_branch, with_order, with_run
from supervisor.engine.stopping import settle_orphans
from supervisor.errors import ConflictError, DamagedStateError, SetupError, StorageError, SupervisorError
from supervisor.forge import news
from supervisor.forge.delivery import base_tip
from supervisor.forge.interface import Forge
from supervisor.forge.model import OF_THE_LOGIN, PASSING, ForgeError, HiddenError, Issue, Opened, Thread
from supervisor.forge.programs import number_in
from supervisor.goal.units import read_caps
from supervisor.model.order import Order
from supervisor.model.run import AT_WORK, ENDED, FOR_THE_DAEMON, NOT_LOOKED_AT, Escalation, Run, Status
from supervisor.model.text import clip, one_line
from supervisor.process.lock import Lock, workspace_lock_path
from supervisor.process.masking import Masker
from supervisor.reports.delivery import farewell_comment, question_comment, takes_a_reply
from supervisor.reports.log import make_logger
from supervisor.reports.notifier import send_now
from supervisor.reports.page import raised_caps
from supervisor.store.daemons import daemon_is_up
from supervisor.store.database import Store
from supervisor.store.escalations import open_escalation
from supervisor.store.following import followed_runs, follower_of, key_holder, note_following
from supervisor.store.liveness import require_host
from supervisor.store.runs import find_run, latest_run

CI_PATIENCE = timedelta(minutes=15)
"""For so long a failed job waits for the others, some of which may never end."""
_AT_ONCE = timedelta(0)
_DELETED = Issue(number=0, url="", is_open=False, author="", title="", text="", labelled=None)


def look(poller: Poller, project: str, only: str | None = None) -> SupervisorError | None:
    """At all that is followed in a project, or at the run with one key. Returns what the forge could not answer."""
    store, fault = poller.store, None
    # The daemon and a terminal take turns, or both might post one comment.
    if not (lock := Lock.acquire(workspace_lock_path(store.home, store.home / project).with_suffix(".follow"))):
        return None
    with lock:
        groups: dict[object, list[RunState]] = {}
        for run in followed_runs(store, project):
            with suppress(DamagedStateError):
                if only in (None, run.follow_key) and (state := storage.load(store, run)).branch:
                    groups.setdefault((state.branch.remote, state.goal.trust), []).append(state)
        for states in groups.values():
            try:
                _look_at_all(poller, states)
            except SetupError as error:
                fault = error
                for state in states:
                    _note_fault(poller, state.run, error)
    return fault


def _look_at_all(poller: Poller, states: list[RunState]) -> None:
    """With no news, that is one list of issues and one of stamps."""
    assert states[0].branch
    with poller.asking(states[0].goal, states[0].path, states[0].branch.remote) as forge:
        stamps = forge.stamps(number_in(state.run.pull_request) for state in states if state.run.pull_request)
        lists = {label: poller.labelled(forge, label, fresh=False) for label in set(filter(None, map(_label, states)))}
        note_following(poller.store, *(state.run.id for state in states), looked_at=poller.worker.clock.now())
        base_jobs = cache(lambda branch: forge.jobs(tip) if (tip := base_tip(forge, branch)) else [])
        for state in takewhile(lambda _: not poller.worker.signalled(), states):
            run, order = state.run, state.order or Order()
            listed = lists.get(_label(state) or "", {}).get(order.issue or 0)
            try:
                on_base = base_jobs(state.branch.target) if order.excused and state.branch else ()
                awaited = [job.outcome for job in on_base if job.name in order.excused]
                _look_at(poller, forge, state, listed, f"{stamps.get(number_in(run.pull_request or '0'))} {awaited}")
            except (*OF_THE_LOGIN, StorageError):
                raise
            except ConflictError:  # it has just moved on
                pass
            except SupervisorError as error:
                _note_fault(poller, run, error)


def _label(state: RunState) -> str | None:
    return state.goal.issues.label if state.goal.issues and state.order and state.order.labelled_at else None


def _look_at(poller: Poller, forge: Forge, state: RunState, listed: str | None, request_stamp: str) -> None:
    store, run, order = poller.store, state.run, state.order or Order()
    escalation = open_escalation(store, run.id) if run.status is Status.ESCALATED else None
    stamp = hashlib.sha256(f"{listed} {request_stamp} {run.status} {escalation and escalation.id}".encode()).hexdigest()
    known, _, words = (run.follow_stamp or "").partition(" ")
    # No list tells of an issue that has no label, so that is read each time while there is work to cancel.
    if known == stamp and (listed or not order.issue or run.status in ENDED):
        return _note(poller, run, words)
    # In this order, an issue that a merge has just closed is not taken for one that was called off.
    issue = None
    if order.issue and not listed:
        issue = forge.unless_gone(partial(forge.issue, order.issue, _label(state))) or _DELETED
    request = forge.unless_gone(partial(forge.request, number_in(run.pull_request))) if run.pull_request else None
    patience = _AT_ONCE
    if why := news.why_over(run, order, issue, request, follow=state.goal.follow):
        return _end(poller, forge, state, request, why)
    if escalation:
        words, patience = _ask(poller, forge, state, escalation), _AT_ONCE if request else ISSUE_STAMP_LAG
    elif request and run.status is Status.SUCCEEDED:
        words, patience = _hear(poller, forge, state, request, stamp)
    else:
        words = AT_WORK
    is_settled = poller.has_stood(run.id, stamp, patience)
    return _note(poller, run, words, follow_stamp=f"{stamp} {words}" if is_settled else None)


def _end(poller: Poller, forge: Forge, state: RunState, request: Opened | None, why: str) -> None:
    _note(poller, state.run, why)
    run = state.run if state.run.status in ENDED else control.cancel(poller.store, state.run)
    if run.status not in ENDED:  # it keeps its key until it has stopped
        return
    if request and request.state == "open" and state.goal.follow:  # or its people would wait for an answer
        with suppress(HiddenError):  # it may be locked
            forge.post("request", request.number, f"end-{run.id}", farewell_comment(run, why))
    control.stop_following(poller.store, state, why)


def _ask(poller: Poller, forge: Forge, state: RunState, escalation: Escalation) -> str:
    """Put an escalation where its people are, and pass on their replies."""
    run, order, key = state.run, state.order or Order(), f"question-{escalation.id}"
    thread: Thread = "request" if run.pull_request else "issue"
    number = number_in(run.pull_request) if run.pull_request else order.issue or 0
    said = forge.comments(thread, number)
    if not any(each.key == key for each in said):
        forge.post(thread, number, key, masker_for(state.goal)(question_comment(run, escalation)))
    if not takes_a_reply(run):
        return "waits for you, in the inbox"
    if not (replies := news.replies_to(key, said)):
        return f"waits for a reply on the {thread}"
    # In this order, a crash in between neither loses the replies nor lets them start a round later.
    heard = with_order(state, heard=(*order.heard, *(each.id for each in replies if each.id not in order.heard)))
    run = at_rest.apply(poller.store, state, driver.noted, heard).run
    words = clip(news.quoted(replies), control.GUIDANCE_LIMIT)
    answer = Answer(words, read_caps(raised_caps(run)), escalation_id=escalation.id)
    hand_to_daemon(poller.store, run, answer, poller.worker)
    return AT_WORK


def _hear(poller: Poller, forge: Forge, state: RunState, request: Opened, stamp: str) -> tuple[str, timedelta]:
    """Start a round if the news calls for one. Returns what it waits for, and for how long to look again."""
    seen, order = standing_of(forge, state, request), state.order or Order()
    if (excusing := news.with_excuses(order, seen)) != order:  # while there are any, the base's CI is watched too
        noted = replace(with_branch(state, target=request.target), order=excusing)
        state = at_rest.apply(poller.store, state, driver.noted, noted)
    new = news.news_in(seen, order.heard)
    if not new.calls_for_work:
        return news.waits_for(seen), _AT_ONCE
    if new.is_partial and not poller.has_stood(state.run.id, stamp, CI_PATIENCE):
        return news.waits_for(seen), timedelta.max
    first = revision(poller.store, state, "", new, news_in_words(forge, state, new, request.target), detach=True)
    rounds, left = news.rounds_with(new, order), news.budgets_left(state.run)
    first = with_order(first, rounds=rounds, held=news.why_held(rounds, left, news.headline(new, request.target)))
    # What is used up stays as the goal has it, for the person who lets the round go on.
    run = first.run.with_caps({cap: total for cap, total in left.items() if total is None or total > 0})
    if not find_run(poller.store, state.run.id).follow_key:  # a person has revised it, or ended this
        raise ConflictError(f"Run {state.run.id} has just moved on.")
    submit(poller.store, replace(first, run=replace(run, looked_at=poller.worker.clock.now())))
    return f"revised by run {run.id}", _AT_ONCE


def _note(poller: Poller, run: Run, words: str, **columns: object) -> None:
    if words != run.following:
        make_logger(Masker(), poller.worker.listener).info("following", run_id=run.id, reason=words)
    if words != run.following or columns:
        note_following(poller.store, run.id, following=words, **columns)


def _note_fault(poller: Poller, run: Run, error: SupervisorError) -> None:
    if not poller.worker.signalled():
        whom = "the forge" if isinstance(error, ForgeError) else "you"
        _note(poller, run, f"waits for {whom}: {one_line(str(error), 300)}")


def take_up(store: Store, run: Run, key: str, issue: int | None = None, labelled_at: datetime | None = None) -> Run:
    """Follow the request of a run that has succeeded, whatever its goal said."""
    state = storage.load(store, run)
    order = replace(state.order or Order(), issue=issue, labelled_at=labelled_at)
    followed = replace(state, goal=state.goal.model_copy(update={"follow": True}), order=order)
    followed = with_run(followed, follow_key=key, follow_stamp=None, following=NOT_LOOKED_AT)
    return at_rest.commit(store, state, driver.Transition(followed)).run


def follow_here(store: Store, run: Run, worker: Worker) -> Run:
    """Until its request is merged or closed, or a run stops for what no reply can answer. Returns the last run."""
    if run.pool:
        raise SupervisorError(f"Run {run.id} is a pool's, which cannot be followed. `runs revise` brings it the news.")
    require_host(store, run, "follow it")
    run, poller = _followed(store, run), Poller(store, worker)
    key = run.follow_key or ""
    while not worker.signalled():
        settle_orphans(store)
        if (fault := look(poller, run.project, key)) and not isinstance(fault, PASSING) and not worker.signalled():
            raise fault
        run = key_holder(store, key) or find_run(store, run.id)
        is_for_the_inbox = run.status is Status.ESCALATED and not takes_a_reply(run)
        if not run.follow_key or run.status is Status.PAUSED or is_for_the_inbox:
            break
        if _has_no_worker(store, run):
            run = answer_and_work(store, run, Answer(), worker, detach=False)
            send_now(store, run.id, worker.listener)
            continue
        until = worker.clock.now() + polling.INTERVAL
        while worker.clock.now() < until and not worker.signalled():
            worker.clock.sleep(POLL_SECONDS)
    return run


def ask_now(store: Store, run: Run, worker: Worker) -> Run:
    """Put the question of a run that was worked here on its forge, as there may be no daemon. A reply is worked."""
    while run.status is Status.ESCALATED and run.follow_key and not worker.signalled():
        look(Poller(store, worker), run.project, run.follow_key)
        if not _has_no_worker(store, run := find_run(store, run.id)):
            break
        run = answer_and_work(store, run, Answer(), worker, detach=False)
    return run


def _has_no_worker(store: Store, run: Run) -> bool:
    return run.status in FOR_THE_DAEMON and not (run.pid or (run.detached and daemon_is_up(store, run.host)))


def _followed(store: Store, run: Run) -> Run:
    """The run that has this one's issue or request now."""
    holder = follower_of(store, run.pull_request) if run.pull_request else run if run.issue and run.follow_key else None
    if holder and holder.status not in ENDED:
        return holder
    if holder and holder.status is Status.SUCCEEDED and storage.load(store, holder).goal.follow:
        return holder
    if not (last := run.pull_request and latest_run(store, [Status.SUCCEEDED], pull_request=run.pull_request)):
        raise SupervisorError(
            f"Run {run.id} has opened no pull request. That takes a success, with `deliver: pull-request`."
        )
    if holder:
        control.stop_following(store, storage.load(store, holder), "cancelled")
    return take_up(store, find_run(store, last.id), last.id)
