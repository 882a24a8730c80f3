from tests.branches.conftest import repo  # noqa: F401
from tests.daemon.conftest import serve, store  # noqa: F401
from tests.web.conftest import site, supervisor  # noqa: F401
