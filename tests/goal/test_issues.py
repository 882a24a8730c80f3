import pytest

from supervisor.goal.load import GoalError, parse_goal
from supervisor.goal.model import Goal


def read(tmp_path, text, **overrides):
    return parse_goal(f"agent: claude\ncheck: make\n{text}", tmp_path / "goal.yaml", overrides)


@pytest.mark.parametrize(
    ("text", "label", "follow", "sandbox"),
    [
        ("issues: {label: agents}", "agents", True, True),
        ("issues: true\nsandbox:", "supervisor", True, True),
        ("Issues: 7\nsandbox: off\nfollow: no", "7", False, False),
        ("goal: Mend it\nfollow: yes", None, True, False),
    ],
)
def test_what_the_keys_imply_is_stored_as_it_is(tmp_path, text, label, follow, sandbox):
    goal = read(tmp_path, text)
    assert (goal.issues and goal.issues.label, goal.follow, bool(goal.sandbox)) == (label, follow, sandbox)
    assert (goal.deliver, bool(goal.branch)) == ("pull-request", True)
    assert Goal.model_validate(goal.model_dump(mode="json")) == goal


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("issues: true\ngoal: Mend it", "takes the place of `goal`"),
        ("issues: true\nplan: [One, Two]", "one run"),
        ("issues: true\nbranch: fix", "a branch of its own"),
        ("issues: true\nbranch: false", "needs a branch"),
        ("issues: true\nuntil: check", "cannot say"),
        ("issues: true\npool: builders", "a pool's runs cannot have `issues`"),
        ("goal: Mend it\nfollow: true\npool: builders", "a pool's runs cannot have `follow`"),
        ("issues: {lable: x}", "Did you mean `label`"),
        ("goal: Mend it\nfollow: true\ndeliver: push", "goes with `deliver: pull-request`"),
    ],
)
def test_mistakes(tmp_path, text, said):
    with pytest.raises(GoalError, match=said):
        read(tmp_path, text)


def test_an_issue_takes_the_place_of_any_files_goal(tmp_path):
    goal = read(tmp_path, "goal: Mend it\nuntil: check\ndeliver: push", issues=True)
    assert ("Mend" in goal.goal, goal.until, goal.deliver, bool(goal.sandbox)) == (False, "agent", "pull-request", True)
