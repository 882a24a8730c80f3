import threading

import pytest

from supervisor.errors import SupervisorError
from supervisor.process.lock import Lock, is_held, workspace_lock_path


def test_a_lock_has_one_holder_even_within_a_process(tmp_path):
    path = tmp_path / "locks" / "a.lock"
    assert not is_held(path)
    with Lock.acquire(path) as lock:
        assert is_held(path)
        assert Lock.acquire(path, wait=0.02) is None
        assert is_held(path)
    lock.release()
    assert not is_held(path)


def test_a_claim_waits_for_the_holder(tmp_path):
    threading.Timer(0.03, Lock.acquire(tmp_path / "a").release).start()
    with Lock.acquire(tmp_path / "a", wait=60):
        assert is_held(tmp_path / "a")


def test_asking_never_makes_a_claim_fail(tmp_path):
    done = threading.Event()

    def ask():
        while not done.is_set():
            is_held(tmp_path / "a")

    asker = threading.Thread(target=ask)
    asker.start()
    try:
        for _ in range(300):
            lock = Lock.acquire(tmp_path / "a")
            assert lock
            lock.release()
    finally:
        done.set()
        asker.join()


def test_every_way_to_a_folder_leads_to_one_lock(tmp_path, folder):
    (tmp_path / "link").symlink_to(folder.path)
    assert workspace_lock_path(tmp_path, tmp_path / "link") == workspace_lock_path(tmp_path, folder.path)
    assert workspace_lock_path(tmp_path, folder.path / "sub") != workspace_lock_path(tmp_path, folder.path)


def test_an_unusable_home_is_explained(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(SupervisorError, match="SUPERVISOR_HOME"):
        Lock.acquire(tmp_path / "file" / "a.lock")
