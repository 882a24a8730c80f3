import pytest

from tests.sandbox.decoys import require_programs


@pytest.fixture(autouse=True, scope="module")
def _programs():
    require_programs()
