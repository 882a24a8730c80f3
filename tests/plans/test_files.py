import json
import re
from pathlib import Path
from textwrap import dedent

import pytest

from supervisor.goal.mistakes import GoalError
from supervisor.goal.order import MAX_TASKS
from supervisor.plans.files import MAX_SIZE, find_plan, parse_plan, ticked

CHECKLIST = """\
# Exports

Money is in cents.

- [X] Sketch the table
* [ ] Add the table
  With an index on the date.
  - [ ] and a test
  - Check: that it looks right
  check: `pytest -q tests/test_table.py`
  agent: codex

```
- [ ] not a task
```
<!--
- [ ] nor this
-->
> - [ ] nor this

1. [ ] Serve it, as [x] says
2. [-] Print it
- [a link](to/somewhere)
"""
SECTIONS = """\
# Dark mode
- [ ] agreed with design

### Task 1: Colours
- [x] pick them
### Task 2.5: Switch
- [x] draw it
- [ ] wire it
#### Tests
- [ ] test it
### Iteration 2a: Docs
- [ ] write them
## Afterwards
- [ ] announce it
"""
PHASES = """\
## Format: `[ID] [P?] Description`
## Phase 1: Setup
- [x] T001 Make the folders
- [ ] T002 [P] Add the linter
## Phase 2: Models
- [ ] T003 [P] [US1] Add users
- [ ] **T004** [P] [US1] Add teams
- [ ] T005 [US1] Add members (depends on T003-T004)
- [ ] T006 Add invitations
## Before you merge
- [ ] Every model has a test
"""
STORIES = """\
{"project": "Shop", "description": "Coupons", "userStories": [
  {"id": "US-1", "title": "Apply", "acceptanceCriteria": ["Says \\"passes\\": false"], "priority": 2, "passes" :false},
  {"id": "US-2", "title": "Créer", "priority": 1, "passes": false, "notes": null},
  {"id": "US-3", "title": "List", "priority": 3, "passes": true}
]}
"""
TAGGED = """\
{"coupons": {"metadata": {}, "tasks": [
  {"id": 1, "title": "Model", "subtasks": [{"id": 1, "title": "Fields", "status": "pending"}], "status": "in-progress"},
  {"id": "2", "title": "Form", "testStrategy": "By hand", "dependencies": ["1.1", 1], "status": "pending"},
  {"id": 3, "title": "Later", "dependencies": [], "status": "deferred"},
  {"id": 4, "title": "Old", "dependencies": [99], "status": "done"}
]}}
"""


def read(text, name="PLAN.md", tag=None):
    return parse_plan(text if isinstance(text, bytes) else dedent(text).encode(), Path(name), tag)


def tasks_of(*arguments, **options):
    return [entry.task for entry in read(*arguments, **options).entries]


def test_a_checklist():
    _, table, *_ = tasks = tasks_of(CHECKLIST)
    assert [(task.id, task.title, task.status, task.stage) for task in tasks] == [
        ("1", "Sketch the table", "done", 0),
        ("2", "Add the table", "todo", 1),
        ("3", "Serve it, as [x] says", "todo", 2),
        ("4", "Print it", "dropped", 3),
    ]
    assert table.own == {"check": "pytest -q tests/test_table.py", "agent": "codex"}
    assert "With an index on the date.\n- [ ] and a test" in table.text
    assert "Money is in cents." in read(CHECKLIST).context
    assert "Add the table" not in read(CHECKLIST).context


def test_no_break_spaces_hide_no_task():
    assert tasks_of(CHECKLIST.replace(" ", "\xa0"), "a.md") == tasks_of(CHECKLIST, "a.md")


@pytest.mark.parametrize("coloured", [r"(.+)", r"([-#]+ )", r"(\[.\])", r"(?<=\[)(x)"])
def test_colour_codes_hide_no_task_and_stay_when_it_is_ticked(coloured):
    data = re.sub(coloured, "\x1b[32m\\1\x1b[0m", CHECKLIST).encode()

    written = read(data, "a.md")

    assert [entry.task for entry in written.entries] == tasks_of(CHECKLIST, "a.md")
    assert ticked(data, written, ["2"]) == data.replace(b"[ ]", b"[x]", 1)


def test_after_makes_a_checklist_a_graph():
    tasks = tasks_of("""
        - [ ] Add the table
          id: schema
        - [ ] api: Serve it
          after: schema
        - [ ] US-7: Show it
          - after: API, schema
        - [ ] S3 upload
          after: Task 2, US-7
        """)
    assert [(task.id, task.after, task.stage) for task in tasks] == [
        ("schema", (), 0),
        ("2", ("schema",), 0),
        ("US-7", ("2", "schema"), 0),
        ("4", ("2", "US-7"), 0),
    ]


def test_task_sections():
    assert [(task.id, task.title, task.status) for task in tasks_of(SECTIONS)] == [
        ("1", "Colours", "done"),
        ("2.5", "Switch", "todo"),
        ("2a", "Docs", "todo"),
    ]


def test_phases():
    assert [(task.id, task.title, set(task.after), task.stage) for task in tasks_of(PHASES)][1:] == [
        ("T002", "Add the linter", set(), 2),
        ("T003", "Add users", {"T001", "T002"}, 3),
        ("T004", "Add teams", {"T001", "T002"}, 3),
        ("T005", "Add members (depends on T003-T004)", {"T001", "T002", "T003", "T004"}, 4),
        ("T006", "Add invitations", {"T001", "T002"}, 5),
    ]


def test_stories_go_by_priority():
    tasks = tasks_of(STORIES, "prd.json")
    assert [(task.id, task.status, task.stage) for task in tasks] == [
        ("US-2", "todo", 0),
        ("US-1", "todo", 1),
        ("US-3", "done", 2),
    ]
    assert 'Says "passes": false' in tasks[1].text
    assert "Coupons" in read(STORIES, "prd.json").context


def test_tagged_tasks():
    tasks = tasks_of(TAGGED, "tasks.json")
    assert [(task.id, task.after, task.status) for task in tasks] == [
        ("1", (), "todo"),
        ("2", ("1",), "todo"),
        ("3", (), "dropped"),
        ("4", (), "done"),
    ]
    assert "Fields" in tasks[0].text
    assert "By hand" in tasks[1].text


def test_one_of_several_tags_is_chosen():
    tags = {name: {"tasks": [{"id": 1, "title": name, "status": "pending"}]} for name in ("one", "two")}
    assert tasks_of(json.dumps(tags), "tasks.json", "two")[0].title == "two"
    assert tasks_of(json.dumps(tags | {"master": tags["one"]}), "tasks.json")[0].title == "one"
    with pytest.raises(GoalError, match="under the tags one, two"):
        read(json.dumps(tags), "tasks.json")


@pytest.mark.parametrize(
    ("name", "text", "task", "changes"),
    [
        ("a.md", CHECKLIST, "2", {"* [ ]": "* [x]"}),
        ("a.md", CHECKLIST, "3", {"1. [ ]": "1. [x]"}),
        ("a.md", SECTIONS, "2.5", {"[ ] wire": "[x] wire", "[ ] test": "[x] test"}),
        ("a.md", PHASES, "T004", {"[ ] **T004": "[x] **T004"}),
        ("a.json", STORIES, "US-1", {'"passes" :false': '"passes" :true'}),
        ("a.json", TAGGED, "1", {'"in-progress"': '"done"'}),
        ("a.json", '[{"title": "One"}]', "1", {"[{": '[{"passes": true, '}),
    ],
    ids=lambda value: value if len(value) < 9 and isinstance(value, str) else "",
)
@pytest.mark.parametrize(
    "saved",
    [
        str.encode,
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r").rstrip().encode(),
        lambda text: text.encode("utf-16"),
        lambda text: f"\ufeff{text}".encode("utf-16-be"),
    ],
)
def test_a_tick_changes_no_other_byte_however_the_file_was_saved(name, text, task, changes, saved):
    written, expected = read(saved(text), name), text
    for old, new in changes.items():
        expected = expected.replace(old, new)
    assert [entry.task for entry in written.entries] == tasks_of(text, name)
    assert ticked(saved(text), written, [task]) == saved(expected)
    assert {other.id: other.status for other in tasks_of(expected, name)}[task] == "done"


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.md", "# Notes\n\n- one\n", "a.md:1: there are no tasks"),
        ("a.md", "- [ ] a\n- [ ] b\n  after: 3\n- [ ] c\n  after: 2\n", "a.md:2: these tasks form a cycle: 2 after 3"),
        ("a.md", "- [ ] a\n  id: schema\n- [ ] b\n  after: shema\n", "a.md:3: .*Did you mean `schema`"),
        ("a.md", "- [ ] T001 a\n- [ ] T001 b\n", "a.md:2: an earlier task has the id `T001`"),
        ("a.md", "- [ ] a\n- [ ]\n", "a.md:2: this task has no text"),
        ("a.md", "- [ ] a\n  check: x\n  check: y\n", "a.md:3: this task has `check:` twice"),
        ("a.md", b"- [ ] a\n- [ ] caf\xe9\n", "a.md:2: this is neither UTF-8"),
        ("a.md", "- [ ] a\n" * (MAX_TASKS + 1), "a.md:5001: this passes the limit of 5,000 tasks"),
        ("a.md", b"x" * (MAX_SIZE + 1), "over the limit of 5,000,000 bytes"),
        ("a.json", '{"tasks": [\n{"title": "a"},\n]}', "a.json:[23]: this is not JSON"),
        ("a.json", '{"tasks": [\n{"title": "a"},\n7]}', "a.json:3: a task is an object"),
        ("a.json", '{"tasks": [\n{"id": 1, "title": "a", "dependencies": [1]}]}', "a.json:2: .*cycle"),
        ("a.json", "[" * 100_000, "nested too deeply"),
        ("a.json", "7", "a.json:1: there are no tasks"),
    ],
    ids=lambda value: value[:30],
)
def test_a_mistake_is_named_with_its_line(name, text, message):
    with pytest.raises(GoalError, match=message):
        read(text, name)


def test_only_a_plan_with_work_left_is_found(folder):
    folder.write({"PLAN.md": "- [x] done\n", "TODO.md": "Nothing.\n", "tasks.json": '{"tasks": [{"label": "build"}]}'})
    assert find_plan(folder.path) is None
    folder.write({"specs/001-old/tasks.md": PHASES, "specs/002-new/tasks.md": PHASES})
    assert find_plan(folder.path) == folder.path / "specs/002-new/tasks.md"
