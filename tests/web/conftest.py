import pytest

from supervisor.store.database import Store
from supervisor.web.server import WebServer
from tests.web.client import Site


@pytest.fixture
def store():
    with Store() as store:
        yield store


@pytest.fixture
def site(store):
    server = WebServer(store, "127.0.0.1", 0, ["Inbox.Example.com"])
    with server.serving():
        yield Site(server.sign_in_url)
