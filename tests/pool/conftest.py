import pytest

from tests.pool.laptop import Laptop
from tests.pool.servers import running_servers
from tests.web.conftest import site, supervisor  # noqa: F401


@pytest.fixture(scope="session")
def servers():
    with running_servers() as running:
        yield running


@pytest.fixture
def laptop(tmp_path, servers, monkeypatch):
    database = f"postgresql://tester@127.0.0.1:{servers.postgres.port}/{servers.new_database()}"
    monkeypatch.setenv("SUPERVISOR_DATABASE_URL", database)
    monkeypatch.setenv("SUPERVISOR_HOST_NAME", "laptop")
    laptop = Laptop(tmp_path, servers)
    yield laptop
    laptop.close()
    for name, host in laptop.hosts.items():
        print(f"--- {name}\n{(said := host.output.read_text())}")
        assert "Traceback" not in said
