import shutil

import pytest

from tests.branches.repository import Repository


@pytest.fixture
def repo(tmp_path, migrated_home, monkeypatch):
    monkeypatch.setenv("ROOT", str(tmp_path))
    monkeypatch.setenv("PATH", f"{tmp_path}/bin", prepend=":")
    repo = Repository(tmp_path)
    shutil.copytree(migrated_home, repo.home)
    yield repo
    repo.close()
