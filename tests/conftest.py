import gc
import inspect
import os
import re
import shutil
import signal
import sys
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import is_hypothesis_test, settings

from supervisor.store.database import Store
from tests.folder import Folder
from tests.support import Project, needs

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

KEPT_VARIABLES = {"PATH", "LANG", "TMPDIR", "PYTEST_CURRENT_TEST"}


def pytest_configure():
    gc.set_threshold(200_000)  # by default, looking for cycles takes a tenth of the time
    # Under nohup or in the background these are ignored, which children would inherit. A handler they do not.
    for number, handler in ((signal.SIGHUP, lambda *_: None), (signal.SIGINT, signal.default_int_handler)):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, handler)
    # A version manager's `python3` is a script that takes several times as long as Python does to start.
    os.environ["PATH"] = os.pathsep.join([str(Path(sys.executable).resolve().parent), os.environ["PATH"]])
    # A killed process loses nothing that it wrote, so no test can tell whether a sync reached a disk, only wait for it.
    with suppress(OSError):
        memory = os.statvfs("/dev/shm")
        if memory.f_bavail * memory.f_frsize > 4e9 and not memory.f_flag & os.ST_NOEXEC:
            os.environ.setdefault("PYTEST_DEBUG_TEMPROOT", "/dev/shm")


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="only the tables, and other tests with no fixture")


def pytest_collection_modifyitems(config, items):
    if config.getoption("quick"):
        items[:] = filter(_is_quick, items)


def _is_quick(item):
    """It takes rows of a table and no fixture, and is no property test."""
    columns = re.findall(r"\w+", " ".join(str(table.args[0]) for table in item.iter_markers("parametrize")))
    fixtures = set(inspect.signature(item.function).parameters) - {*columns, "monkeypatch"}
    return not (fixtures or is_hypothesis_test(item.function) or item.get_closest_marker("slow"))


def pytest_collection_finish():
    gc.freeze()


@pytest.fixture(autouse=True)
def private_environment(tmp_path, monkeypatch):
    """No test sees a key, a login or a database of this machine's user."""
    for name in set(os.environ) - KEPT_VARIABLES:
        if not name.startswith("TEST_"):
            monkeypatch.delenv(name)
    (tmp_path / "user").mkdir()
    monkeypatch.setenv("HOME", str(tmp_path / "user"))
    monkeypatch.setenv("SUPERVISOR_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")


@pytest.fixture(scope="session")
def migrated_home(tmp_path_factory):
    home = tmp_path_factory.mktemp("migrated")
    with Store(home, f"sqlite:///{home}/supervisor.db"):
        return home


@pytest.fixture
def project(tmp_path, request):
    """Unless the test is marked `new_home`, its empty database is a copy, which is quicker than migrating one."""
    project = Project(tmp_path)
    if not request.node.get_closest_marker("new_home") and not project.home.exists():
        shutil.copytree(request.getfixturevalue("migrated_home"), project.home)
    yield project
    project.close()


@pytest.fixture
def folder(tmp_path):
    return Folder(tmp_path / "workspace")


@pytest.fixture(params=["sqlite", "postgres"])
def any_database(request, monkeypatch):
    """Runs the test on both. Every store and command in it then uses that database."""
    if request.param == "sqlite":
        yield request.param
        return
    import psycopg

    url, name = needs("TEST_POSTGRES_URL", "a PostgreSQL server"), f"test_{os.urandom(6).hex()}"
    with psycopg.connect(url, autocommit=True) as server:
        server.execute(f"CREATE DATABASE {name}")
        monkeypatch.setenv("SUPERVISOR_DATABASE_URL", f"{url.rpartition('/')[0]}/{name}")
        yield request.param
        server.execute(f"DROP DATABASE {name} WITH (FORCE)")
