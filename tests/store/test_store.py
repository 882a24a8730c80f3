"""The store's rules, on both databases."""

import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import UTC, date, datetime, timedelta, timezone

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import text

from supervisor.conversation import Message, Reasoning, Text
from supervisor.errors import ConflictError, StorageError, SupervisorError
from supervisor.model.clock import Clock
from supervisor.model.run import Escalation, Run, Status, StoredAttempt
from supervisor.model.spend import Spend
from supervisor.process.lock import Lock
from supervisor.store import transitions
from supervisor.store.database import Store
from supervisor.store.escalations import inbox
from supervisor.store.liveness import lock_path, mark_orphans
from supervisor.store.notifications import Notification, undelivered
from supervisor.store.owner import Owner
from supervisor.store.records import StoredMessage, load_state, read_attempts, read_guidance, read_messages
from supervisor.store.runs import daemon_runs, find_run, get_run, list_runs
from supervisor.store.spend import notify_once, spent_on
from supervisor.store.tables import metadata


@pytest.fixture
def store(any_database):
    with Store() as store:
        yield store


def queued(store, name="a", **columns):
    run = Run(goal="g", goal_file=f"/{name}.yaml", workspace=f"/{name}", host=store.host, agent="x")
    return transitions.create(store, replace(run, **columns), {"kept": 1})


def owner_of(store, run):
    return Owner(store, transitions.claim(store, run), Clock())


def message(seq, words="hello"):
    return StoredMessage(Message("user", (Text(words),), seq=seq), "", 1)


def test_replaying_the_migrations_gives_the_declared_schema(store):
    with store.reading() as db:
        assert compare_metadata(MigrationContext.configure(db), metadata) == []


def test_a_newer_database_is_refused(store):
    with store.writing() as db:
        db.execute(text("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(StorageError, match=r"newer than this supervisor.*Upgrade"):
        Store()


def test_an_owner_whose_epoch_has_passed_cannot_write(store):
    old = owner_of(store, queued(store))
    new = owner_of(store, get_run(store, old.run.id))
    for write in (old.refresh, lambda: old.commit(message=message(1), spend=Spend(5), status=Status.SUCCEEDED)):
        with pytest.raises(ConflictError, match="another process"):
            write()
    new.commit(message=message(1, "new"))
    run = get_run(store, old.run.id)
    assert (run.status, run.tokens_used) == ("running", 0)
    assert [stored.message.text for stored in read_messages(store, run.id)] == ["new"]


def test_a_commit_that_is_retried_after_it_landed_counts_once(store):
    owner = owner_of(store, queued(store, detached=True))
    unaware = Owner(store, owner.run, Clock())
    for one in (owner, unaware):
        one.commit(message=message(1), spend=Spend(5, 0.5))
    unaware.commit(message=message(2))
    assert get_run(store, owner.run.id).tokens_used == 5
    assert spent_on(store, date.today()) == Spend(5, 0.5)  # noqa: DTZ011
    assert len(list(read_messages(store, owner.run.id))) == 2


def test_an_attempt_its_escalation_and_its_notification_commit_together_or_not_at_all(store):
    owner = owner_of(store, queued(store))
    run_id = owner.run.id
    records = {
        "attempt": StoredAttempt(1, "a", "b", False, {"action": "x"}),
        "escalation": Escalation(run_id=run_id, iteration=1, trigger="idle", reason="r", summary="s", command="c"),
        "state": {"kept": 2},
        "status": Status.ESCALATED,
    }
    told = Notification(run_id=run_id, host=store.host, target={}, event={})

    def stored():
        counts = map(len, (read_attempts(store, run_id), inbox(store), undelivered(store)))
        return get_run(store, run_id).status, load_state(store, run_id, "kept"), *counts

    with pytest.raises(ConflictError):
        owner.commit(notifications=[told, told], **records)
    assert stored() == ("running", 1, 0, 0, 0)
    owner.commit(notifications=[told], **records)
    assert stored() == ("escalated", 2, 1, 1, 1)


def test_of_many_answers_at_once_one_wins(store):
    run = queued(store, status=Status.ESCALATED)

    def answer(words):
        try:
            return transitions.change(store, run, run.at_rest(Status.QUEUED), guidance=words) and words
        except ConflictError:
            return None

    with ThreadPoolExecutor(8) as pool:
        winners = list(filter(None, pool.map(answer, "abcdefgh")))
    assert len(winners) == 1
    assert read_guidance(store, run.id, 0, 99) == winners


def test_the_database_allows_one_holder_a_workspace_and_one_unfinished_run_a_goal(store):
    transitions.claim(store, queued(store))
    with pytest.raises(ConflictError):
        transitions.claim(store, queued(store, "b", workspace="/a"))
    with pytest.raises(ConflictError):
        queued(store)
    transitions.claim(store, queued(store, host="elsewhere"))


def test_a_run_is_interrupted_as_soon_as_its_lock_is_free_unless_it_is_another_hosts(store):
    ours, theirs = (
        transitions.claim(store, queued(store, host=host, detached=True)) for host in (store.host, "elsewhere")
    )
    with Lock.acquire(lock_path(store, ours.workspace)):
        mark_orphans(store)
        assert get_run(store, ours.id).status == "running"
    mark_orphans(store)
    assert [(run.id, run.status, run.crashes) for run in daemon_runs(store)] == [(ours.id, "interrupted", 1)]
    assert get_run(store, theirs.id).status == "running"


def test_a_cancel_outlives_the_owner_that_never_saw_it(store):
    run = transitions.request(store, transitions.claim(store, queued(store)), Status.CANCELLED)
    assert [(orphan.id, orphan.requested) for orphan in mark_orphans(store)] == [(run.id, "cancelled")]


def test_hosts_share_a_days_spend_and_its_one_notification(store):
    today = date.today()  # noqa: DTZ011
    for host in ("one", "two"):
        owner_of(store, queued(store, host=host, detached=True)).commit(spend=Spend(10, 1))
        notify_once(store, today, [Notification(run_id=None, host=store.host, target={}, event={})])
    owner_of(store, queued(store)).commit(spend=Spend(1000))  # a terminal's run is not the daemon's
    assert (spent_on(store, today), len(undelivered(store))) == (Spend(20, 2), 1)


def test_messages_and_moments_come_back_as_they_went_in(store):
    moment = datetime(2026, 3, 29, 2, 30, tzinfo=timezone(timedelta(hours=5, minutes=45)))
    owner = owner_of(store, queued(store, waiting_until=moment))
    parts = (Text("\x00 \ud800 '; DROP TABLE runs; --"), Reasoning("é" * 5000, {"signature": os.urandom(99).hex()}))
    owner.commit(message=StoredMessage(Message("assistant", parts, seq=1), "", 1))
    assert [stored.message for stored in read_messages(store, owner.run.id)] == [Message("assistant", parts, seq=1)]
    found = get_run(store, owner.run.id).waiting_until
    assert (found, found.tzinfo) == (moment, UTC)


def test_a_run_is_found_by_a_unique_prefix_or_as_the_last(store):
    first, second = queued(store, "a", id="abc111", goal="100%"), queued(store, "b", id="abc222")
    assert (find_run(store, "ABC1"), find_run(store, "last")) == (first, second)
    assert list_runs(store, search="%") == [first]
    for name, says in [("abc", "could be"), ("%", "No run"), ("", "No run")]:
        with pytest.raises(SupervisorError, match=says):
            find_run(store, name)


def test_a_backup_is_private_and_whole(store, tmp_path, monkeypatch):
    if tools := os.environ.get("TEST_POSTGRES_BIN"):
        monkeypatch.setenv("PATH", tools)
    queued(store)
    store.backup(tmp_path / "copy")
    assert (tmp_path / "copy").read_bytes().startswith((b"SQLite format 3", b"PGDMP"))
    assert (tmp_path / "copy").stat().st_mode & 0o077 == 0
