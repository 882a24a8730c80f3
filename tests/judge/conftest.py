import os
import sys
from pathlib import Path

import pytest

from tests.branches.conftest import repo  # noqa: F401


@pytest.fixture(autouse=True)
def _our_python_first(monkeypatch, private_environment):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    # These agents edit a file within the second in which Python compiled it, which no real one does.
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
