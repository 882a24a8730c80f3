from textwrap import dedent

import pytest

from supervisor.goal.load import GoalError, load_goal


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Save text or bytes as goal.yaml in the current folder, and load it."""
    monkeypatch.chdir(tmp_path)

    def load(content):
        path = tmp_path / "goal.yaml"
        path.write_bytes(content if isinstance(content, bytes) else dedent(content).lstrip("\n").encode())
        return load_goal(path.relative_to(tmp_path))

    return load


@pytest.fixture
def refusal(load):
    def refusal(content):
        with pytest.raises(GoalError) as caught:
            load(content)
        return str(caught.value)

    return refusal
