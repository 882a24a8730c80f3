from tests.branches.conftest import repo  # noqa: F401
from tests.daemon.conftest import serve, store  # noqa: F401
