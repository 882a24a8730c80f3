import sqlite3
from contextlib import closing

import pytest

from supervisor.errors import StorageError
from supervisor.store.database import Store


def test_every_commit_is_synced_on_large_pages():
    with Store() as store, store.writing() as db:
        settings = {
            name: db.exec_driver_sql(f"PRAGMA {name}").scalar()
            for name in ("synchronous", "journal_mode", "page_size", "foreign_keys")
        }
    assert settings == {"synchronous": 2, "journal_mode": "wal", "page_size": 16384, "foreign_keys": 1}


@pytest.mark.new_home
def test_a_newer_database_is_left_byte_for_byte(project):
    project.home.mkdir()
    path = project.home / "supervisor.db"
    with closing(sqlite3.connect(path)) as db:
        db.executescript("CREATE TABLE alembic_version (version_num); INSERT INTO alembic_version VALUES ('9999');")
    before = path.read_bytes()
    with pytest.raises(StorageError, match="left untouched"):
        Store()
    assert path.read_bytes() == before


@pytest.mark.new_home
def test_a_file_that_is_no_database_is_named_and_left(project):
    project.home.mkdir()
    (project.home / "supervisor.db").write_text("not a database" * 100)
    with pytest.raises(StorageError, match=r"supervisor\.db.*backup"):
        Store()
    assert (project.home / "supervisor.db").read_text() == "not a database" * 100


@pytest.mark.parametrize("url", ["nonsense hunter2", "mysql://me:hunter2@127.0.0.1/db", "sqlite://"])
def test_a_wrong_url_is_refused_without_showing_it(url):
    with pytest.raises(StorageError, match="SUPERVISOR_DATABASE_URL") as refusal:
        Store(url=url)
    assert "hunter2" not in str(refusal.value)


def test_a_database_that_comes_back_from_a_backup_is_in_wal_again(tmp_path):
    with Store() as store:
        store.backup(copy := tmp_path / "copy.db")
    with Store(url=f"sqlite:///{copy}"), closing(sqlite3.connect(copy)) as db:
        assert db.execute("PRAGMA journal_mode").fetchone() == ("wal",)


@pytest.mark.new_home
@pytest.mark.parametrize("rest", [b"", b"S"])
def test_a_database_that_has_been_emptied_is_not_taken_for_new(project, rest):
    (project.home / "runs/0123").mkdir(parents=True)
    database, log = project.home / "supervisor.db", project.home / "supervisor.db-wal"
    database.write_bytes(rest)
    log.write_text("the last commits")
    with pytest.raises(StorageError, match="Put a backup in its place, or remove it"):
        Store()
    assert (database.read_bytes(), log.read_text()) == (rest, "the last commits")
    database.unlink()
    with Store():
        assert database.stat().st_size
