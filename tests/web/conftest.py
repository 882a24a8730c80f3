import pytest

from supervisor import Supervisor
from supervisor.web.server import WebServer
from tests.web.client import Site


@pytest.fixture
def supervisor():
    with Supervisor() as supervisor:
        yield supervisor


@pytest.fixture
def store(supervisor):
    return supervisor.store


@pytest.fixture
def site(supervisor):
    server = WebServer(supervisor, "127.0.0.1", 0, ["Inbox.Example.com"])
    with server.serving():
        yield Site(server.sign_in_url)
