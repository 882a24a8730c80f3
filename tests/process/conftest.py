import os

import pytest

from supervisor.process.executor import Executor
from supervisor.process.masking import Masker


@pytest.fixture
def shell(folder):
    return Executor(folder.path, {"PATH": os.environ["PATH"]}, Masker())
