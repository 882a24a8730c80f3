import json
import re
from pathlib import Path
from textwrap import dedent

import pytest

from supervisor.api.goals import read_goal
from supervisor.goal.mistakes import GoalError
from supervisor.goal.plan import MAX_TASKS
from supervisor.plans import files
from supervisor.plans.definition import plan_of
from supervisor.plans.files import MAX_SIZE, find_plan, parse_plan, tick, ticked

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
KIRO = """\
# Implementation Plan

- [ ] 1. Lay out the project
  - Make the folders
  - _Requirements: 1.1_

- [ ]* 1.1 Test the layout

- [-] 2. Build the converters
  - _Requirements: 2_
  - [x] 2.1 Convert metres
  - [-] 2.2 Convert grams
    - [ ] and kilograms
  - [ ]\\* 2.3 Test them
  - [~] 2.4 Convert litres

- [ ] 3. Describe them
- [ ] 3.1 In the README
- [ ] Tidy up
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


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("### Task 1: A\n### Task 2: B\n## Success\n- [ ] It works\n", {"1": "todo", "2": "todo"}),
        ("## Task 1: A\n### Task 1.1: B\n## Task 2: C\n", {"1.1": "todo", "2": "todo"}),
        ("### Task A1: A\n### Task B (small): B\n### Task list\n", {"A1": "todo", "B": "todo"}),
        ("- [x] Task 1: A\n- [ ] Task 2: B\n### Task 1: A\n### Task 2: B\n", {"1": "done", "2": "todo"}),
        ("### Task 1: A ✅\n### Task 2: B (DONE)\n### Task 3: Print DONE\n", {"1": "done", "2": "done", "3": "todo"}),
        ("- [ ] A\n## Log\n### Iteration 7: What went wrong\n", {"1": "todo"}),
    ],
)
def test_which_sections_are_the_tasks(text, expected):
    assert {task.id: task.status for task in tasks_of(text)} == expected


CRITERIA = "## Success Criteria\n- [ ] It works\n"


@pytest.mark.parametrize(
    ("text", "titles"),
    [
        (f"### Step 1: A\n### Step 2: B\n{CRITERIA}", "AB"),
        (f"## Phase 1: A\n#{CRITERIA}#### By hand\n- [ ] Look\n## Phase 2: B\n#{CRITERIA}", "AB"),
        ("### US-001: A\n**Acceptance criteria:**\n- [ ] One\n\n- [ ] Two\n### US-002: B\n", "AB"),
        (f"## 1. Aims\n## 2. Tasks\n### 1. A\n### 2. B\n{CRITERIA}", "AB"),
        (f"- [ ] A\n- [ ] B\n{CRITERIA}## Later\n- [ ] C\n", "ABC"),
        (f"- [ ] 1.1 A\n- [ ] 1.2 B\n{CRITERIA}", "AB"),
        ("## Phase 1: Begin\n- [ ] A\n- [ ] B\n", "AB"),
        ("- [ ] A\n  Acceptance criteria:\n- [ ] B\n", "AB"),
        ("- [ ] A\n## Done when\n- [ ] B\n  check: make\n", "AB"),
        ("## 1. Aims\n## 2. Success criteria\n- [ ] A\n- [ ] B\n", "AB"),
    ],
)
def test_criteria_are_the_tasks_only_where_nothing_else_is(text, titles):
    assert [task.title for task in tasks_of(text)] == list(titles)


@pytest.mark.parametrize(
    ("text", "titles"),
    [
        ("## Steps\n### Step 1: A\n### Step 2: B\n## Verification\n- [ ] C\n", "AB"),
        ("## Today\n### Stage 1: C\n### Stage 2: D\n## Remaining work\n- [ ] A\n", "A"),
        ("## Tasks\nRules:\n- C\n## Backend\n- [ ] A\n", "A"),
        ("## Steps\n1. C\n## Fix\n- [ ] A\n", "A"),
        ("## Steps\n1. C\n## Fix\n- [x] A\n", ""),
        ("## Future/Promise API\n- [ ] A\n## Deferred (lazy) loading\n- [ ] B\n", "AB"),
        ("### Task 1: Future\n### Task 2: A (deferred) B\n### Task 3: C - deferred\n", ["Future", "A (deferred) B"]),
        ("- [ ] A\n## Future\n- [ ] B\n## Deferred (v2)\n- [ ] C\n## Future / out of scope\n- [ ] D\n", "A"),
        (f"## Tasks\n1. A\n2. B\n3. ~~C~~\n\n- A note\n{CRITERIA}", "AB"),
        ("## Tasks\n- A\n- B\n## Sign-off\n- [ ] C\n", "AB"),
        ("## Tasks\n1. C\n   - [ ] A\n   - [ ] B\n", "AB"),
        ("## Completed tasks\n- C\n## Backend\n- [ ] A\n", "A"),
        ("## Phase 1: C\n## Phase 2: D\n## Checklist\n- [ ] A\n", "A"),
        ("## Phase 1: C\n## Phase 2: D\n## Work\n- [ ] A\n  check: make\n", "A"),
        ("## Backend\n- [ ] A\n## Rollout\n### Phase 1: C\n", "A"),
        ("### FR-1: C\n## Backend\n- [ ] A\n", "A"),
        ("## Phase 1: D\n- [ ] A\n## Phase 2: B\nText\n## Phase 3: C\n- Text\n", "A"),
        ("## Phase 1: D (done)\n## Phase 2: E\n- [ ] A\n## Phase 3 (Future): F\n## Phase 2: Why\n", "A"),
        ("- [x] A\n  - [x] C\n  - [ ] D\n- [ ] B\n- [x] E\n  - [x] F\n  - [-] G\n", "AB"),
        ("- [x] 1.1 A\n  - [x] C\n  - [ ] D\n- [ ] 1.2 ~~E~~\n- [ ] ~~1.3 F~~\n- [ ] 1.4 B\n", "AB"),
        ("- [ ] A\n## Future work (not now)\n- [ ] C\n## Out of scope for v1\n- [ ] D\n  check: make\n", "A"),
        ("- [x] C\n## Won\u2019t do\n- [ ] D\n  ```py test=test_d.py\n  x\n  ```\n", ""),
        ("- [ ] A\n\n**Not in scope:**\n- [ ] C\n- [ ] D\n## Deferred loading\n- [ ] B\n", "AB"),
        ("- [ ] A\n## Email verification\n- [ ] B\n- [ ] ~~C~~ (too slow)\n", "AB"),
        ("# Future work\n- [ ] A\n", "A"),
    ],
)
def test_what_is_to_do_is_what_a_person_would_read(text, titles):
    assert [task.title for task in tasks_of(text) if task.status == "todo"] == list(titles)


@pytest.mark.parametrize(
    ("fields", "status", "after"),
    [
        ('"blockedBy": ["a"]', "todo", ("a",)),
        ('"dependsOn": [""]', "todo", ()),
        ('"done": true', "done", ()),
        ('"passes": "true"', "done", ()),
        ('"status": "skipped"', "dropped", ()),
    ],
)
def test_other_tools_words_for_how_a_story_stands(fields, status, after):
    _, task = tasks_of(f'[{{"id": "a", "title": "A"}}, {{"title": "B", {fields}}}]', "prd.json")
    assert (task.status, task.after) == (status, after)


def test_kiros_lists():
    tasks = tasks_of(KIRO)
    assert [(task.id, task.title, task.status) for task in tasks] == [
        ("1", "Lay out the project", "todo"),
        ("1.1", "Test the layout", "dropped"),
        ("2.1", "Convert metres", "done"),
        ("2.2", "Convert grams", "todo"),
        ("2.3", "Test them", "dropped"),
        ("2.4", "Convert litres", "todo"),
        ("3.1", "In the README", "todo"),
        ("item-10", "Tidy up", "todo"),
    ]
    assert tasks[3].text == "Convert grams\n\n- [ ] and kilograms\n\nIt is part of: 2. Build the converters"
    assert [task.stage for task in tasks] == list(range(8))


@pytest.mark.parametrize(("name", "status"), [(".kiro/specs/a/tasks.md", "todo"), ("PLAN.md", "dropped")])
def test_a_dash_means_in_progress_only_to_kiro(name, status):
    assert [task.status for task in tasks_of("- [-] 1. A\n- [ ] 1.1 B\n- [-] 2. C\n", name)] == [status] * 2


def test_a_heading_is_ticked_with_the_last_task_under_it():
    first = tick(KIRO.encode(), Path("a.md"), None, "2.4", "Convert litres")
    assert b"[-] 2. Build" in first
    assert b"[x] 2. Build" in tick(first, Path("a.md"), None, "2.2", "Convert grams")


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


@pytest.mark.parametrize(
    ("links", "stages"),
    [
        ({"dependsOn": []}, [0, 1]),
        ({"dependencies": None}, [0, 1]),
        ({"dependsOn": [2]}, [0, 0]),
        ({"after": []}, [0, 0]),
    ],
)
def test_with_no_dependency_anywhere_priority_is_the_order(links, stages):
    stories = [{"title": "B", "priority": 2} | links, {"title": "A", "priority": 1, "dependsOn": []}]
    assert [task.stage for task in tasks_of(json.dumps(stories), "prd.json")] == stages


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
        ("a.md", KIRO, "2.2", {"[-] 2.2": "[x] 2.2"}),
        ("a.md", KIRO, "3.1", {"[ ] 3": "[x] 3"}),
        ("a.md", "- [ ] Task 1: A\n\n### Task 1: A\n", "1", {"[ ]": "[x]"}),
        ("a.md", "- [x] A\n  - [x] B\n  - [ ] C\n", "1", {"[ ]": "[x]"}),
        ("a.md", "- [ ] A\n  - [x] B\n  - [ ] C\n", "1", {"[ ]": "[x]"}),
        ("a.md", "- [] A\n- [] B\n", "2", {"[] B": "[x] B"}),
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
    title = next(entry.task.title for entry in written.entries if entry.task.id == task)
    for before in (text, expected):
        assert tick(saved(before), Path(name), None, task, title) == saved(expected)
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
        ("a.md", "- [ ] a\n  tests: editible\n", "a.md:2: `tests:` takes one word. Write original or editable"),
        ("a.md", "- [ ] a\n\n```py test=test_a.py\nx\n```\n", "a.md:3: this test belongs to no task"),
        ("a.md", "- [ ] a\n  ```py test=test_a.py\n  x\ny\n  ```\n", "a.md:2: this test's block is never closed"),
        ("a.md", "- [ ] a\n\n      ```py test=test_a.py\n      x\n      ```\n", "a.md:3: this test is indented too"),
        ("a.md", "- [ ] a\n      ```py test=test_a.py\n      x\n      ```\n", "a.md:2: this test is indented too"),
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


@pytest.mark.parametrize(
    ("text", "task", "title", "expected"),
    [
        ("- [ ] New\n- [ ] Add it\n", "1", "Add it", "- [ ] New\n- [x] Add it\n"),
        ("- [x] Same\n- [ ] Same\n- [ ] Same\n", "3", "Same", "- [x] Same\n- [ ] Same\n- [x] Same\n"),
        ("- [ ] Add the table\n", "1", "Add the tabel", "- [x] Add the table\n"),
        ("- [ ] Other words\n  id: a\n", "a", "Add it", "- [x] Other words\n  id: a\n"),
        ("- [ ] Add c.txt\n", "1", "Add b.txt", None),
        ("- [ ] One\n", "2", "Two", None),
        ("No plan\n", "1", "One", None),
    ],
)
def test_a_tick_finds_its_task_in_a_file_that_a_person_has_changed_and_never_ticks_another(text, task, title, expected):
    assert tick(text.encode(), Path("a.md"), None, task, title) == (expected or text).encode()


def test_a_plan_is_parsed_for_its_first_tick_and_after_an_edit_and_for_no_other(monkeypatch):
    parsed = []
    monkeypatch.setattr(files, "parse_plan", lambda data, *rest: parsed.append(data) or parse_plan(data, *rest))
    data = first = "".join(f"- [] Count to {n}\n" for n in range(1, 6)).encode()
    for n in (3, 1, 5, 2):
        data = tick(data, Path(f"worktree-{n}/PLAN.md"), None, str(n), f"Count to {n}")
    assert tick(first, Path("PLAN.md"), None, "4", "Count to 4") == first.replace(b"[] Count to 4", b"[x] Count to 4")
    assert parsed == [first]
    edited = data + b"More\n"
    assert tick(edited, Path("PLAN.md"), None, "4", "Count to 4") == first.replace(b"[]", b"[x]") + b"More\n"
    assert parsed == [first, edited]


def plan_in(folder, text, name="PLAN.md"):
    folder.write({name: text})
    return plan_of(read_goal({"plan": name, "agent": "claude", "workspace": folder.path}))


def listed_in(folder, tasks):
    folder.write({"goal.yaml": f"agent: claude\nplan:\n{tasks}"})
    return plan_of(read_goal(folder.path / "goal.yaml"))


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("a.md", "- [x] A\n  - [ ] B\n- [ ] C\n", [r"under a task that is ticked: line 2 \(B\)"]),
        ("a.md", "# Plan\n## Aims\n- Be quick\n## Work\n- [ ] A\n  1. First\n## Notes\nNone.\n", []),
        ("a.md", "- [ ] Step 1: A\n- [ ] Step 2: B\n## Step 1: A\n1. First\n## Step 2: B\n", []),
        ("a.md", "- [ ] A\n- B\n", [r"neither a box nor a task's section: line 2 \(B\)"]),
        ("a.md", "## Hinten\n- [ ] A\n## Vorne\n- B\n- C\n", [r"^1 item .* line 4 \(the list under Vorne\)"]),
        ("a.md", "## Aufgaben\n1. A\n2. B\n## Abnahme\n- [ ] C\n", [r"line 2 \(the list under Aufgaben\)"]),
        ("a.md", "## Woche 1: A\nText\n## Woche 2: B\n- [ ] C\n## 3. D\n", [r"^2 items .*line 1 .*line 5"]),
        ("a.md", "## Phase 1: A\n- [ ] T001 B\n## Phase 2: C\nNone needed.\n", [r"line 3 \(Phase 2: C\)"]),
        ("a.md", "## Phase 1: A\n## Phase 2: B\n## Tasks\n- [ ] C\n", ["^2 items .* neither a box"]),
        ("a.md", "### Step 1: A\n## Abnahme\n- [ ] B\n", [r"neither a box.*line 1 \(Step 1: A\)"]),
        ("a.md", "## Before\n- [ ] C\n## Steps\n### Step 1: A\n### Step 2: B\n", ["^2 items .*line 4 .*line 5"]),
        ("a.md", "## Tasks\n- A\n## Backend\n- [ ] B\n", [r"line 2 \(the list under Tasks\)"]),
        ("a.md", "## Phase 0: Background\n## Phase 1: A\n- [ ] B\n## Phase 2: C\n", ["^2 items .*line 1 .*line 4"]),
        ("a.md", "## 1. Backend\n- [ ] A\n## 2. Frontend\n## 3. Risks\n", [r"^1 item .*line 3"]),
        ("a.md", "## Backend\n- [ ] A\n## Notes\n- B\n### Option 1: C\n## References\n1. D\n", []),
        ("a.md", "# Plan\n## 1. Why\n## 2. Limits\n1. A\n## 3. Tasks\n- [ ] B\n## 4. Who to ask\n- C\n", []),
        ("a.md", "### Task 1: A\n### Task 2 (future): B\n", ["out of scope: line 2"]),
        ("a.md", "### Task 1: A\n- [ ] B\n#### Won't do\n- [ ] C\n", [r"out of scope: line 4 \(C\)"]),
        ("a.md", "- [ ] A\n- [ ] ~~B~~\n", [r"struck through.*line 2"]),
        ("a.md", "- [-] A\n- [ ] B\n  after: 1\n", [r"marked \[-]: line 1 \(A\)", r"after a task .*: line 2 \(B\)"]),
        ("a.md", KIRO, [r"^2 items in a.md will not be worked, being marked as optional.*line 7 .*line 14"]),
        ("a.md", SECTIONS, [r"outside the sections.*line 2 \(agreed with design\), line 14"]),
        ("a.md", "- [ ] A\n## Out of scope\n- [ ] B\n", [r"out of scope: line 3 \(B\)"]),
        (
            "a.md",
            "**Task 1: A**\n\n- [ ] B\n## Task Two: C\n",
            ["not written as `### Task 1: title`: line 1 .* line 4"],
        ),
        ("a.md", PHASES, [r"outside the phases.*line 11"]),
        ("a.md", "- [ ] A\n- [?] B\n\n[ ] C\n", [r"not written as `- \[ ] text`: line 2 \(B\), line 4 \(C\)"]),
        ("a.md", "- [ ] A\n\n<details>\n- [ ] B\n", ["inside a comment or HTML that begins on line 3: line 4"]),
        ("a.md", "### Task 1: A\n```\n### Task 2: B\n", ["inside a code block that begins on line 2: line 3"]),
        ("a.md", "### Task 1: A\n### Task 2 B\n", [r"not written as `### Task 1: title`: line 2 \(Task 2 B\)"]),
        ("a.md", "### Task 1: Show a ✅\n", ["done, by its heading: line 1"]),
        ("a.json", TAGGED, [r"marked as deferred: line 4 \(Later\)"]),
        ("a.json", '{"master": {"tasks": [{"title": "A"}]},\n"v2": {"tasks": [{"title": "B"}]}}', ["`v2`: line 2"]),
        ("a.json", '{"userStories": [{"title": "A"}],\n"tasks": [{"title": "B"}]}', ["under `tasks`.*: line 2"]),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_all_that_will_not_be_worked_is_named_with_its_cause(folder, name, text, expected):
    for remark, pattern in zip(plan_in(folder, text, name).remarks, expected, strict=True):
        assert re.search(pattern, remark), remark


def test_a_task_says_whether_its_tests_may_be_edited(folder):
    plan = plan_in(folder, "- [ ] A\n  tests: `Editable`\n- [ ] B\n  tests: cover the empty case\n")
    assert [task.own for task in plan.tasks] == [{"tests": "editable"}, {}]
    assert "tests: cover the empty case" in plan.tasks[1].text
    assert listed_in(folder, "- {goal: A, tests: original}").tasks[0].own == {"tests": "original"}


TEST = 'KEY = "sk-dummy-0123456789"  \n\nif True:\n\tred = "\x1b[31m\xa0${x}"\n"""\n```\n- [ ] no task\nid: none\n"""\n'


def block(path, text="x\n", margin="  "):
    return "".join(margin + line for line in [f"````python test={path}\n", *text.splitlines(True), "````\n"])


@pytest.mark.parametrize(
    ("start", "margin"),
    [
        ("- [ ] Round\n", "  "),
        ("- [ ] Round\n\n", "\t"),
        ("### Task 1: Round\n", ""),
        ("- [ ] 1. All\n  _Requirements: 1_\n  - [ ] 1.1 Round\n", "    "),
    ],
)
@pytest.mark.parametrize("saved", [str.encode, lambda text: text.replace("\n", "\r\n").rstrip().encode("utf-16")])
def test_an_acceptance_test_is_read_as_it_was_written(folder, start, margin, saved):
    tests = block("./tests/test_a.py", TEST, margin) + block('"tests/a b.txt"', "", margin)
    plan = plan_in(folder, saved(start + tests))
    [task] = plan.tasks
    assert task.own == {"acceptance": {"tests/test_a.py": TEST, "tests/a b.txt": ""}}
    assert task.text.removesuffix("\n\nIt is part of: 1. All") == "Round"
    assert not plan.remarks


def test_an_acceptance_test_in_the_goal_file(folder):
    tasks = "- A\n- goal: B\n  acceptance:\n    {}: |\n      if x:\n          y = `${{z}}`\n"
    assert [task.own for task in listed_in(folder, tasks.format("a.test.js")).tasks] == [
        {},
        {"acceptance": {"a.test.js": "if x:\n    y = `${z}`\n"}},
    ]
    with pytest.raises(GoalError, match=r"goal.yaml:6: .*a.js is not a test"):
        listed_in(folder, tasks.format("a.js"))


@pytest.fixture
def checkout(folder):
    folder.write({"tests/test_old.py": "x\r\n", "src/main.py": "", ".git/hooks/a": ""})
    folder.sh("cd tests; ln -s ../.. out; ln -s ../.git/hooks hooks; ln -s ../src code; ln -s . here")
    return folder


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("../tests/test_a.py", "leads out of the project"),
        ("/tests/test_a.py", "leads out of the project"),
        ("tests/out/test_a.py", "leads out of the project"),
        (".GIT/tests/a.py", "leads into .git"),
        ("tests/hooks/test_a.py", "leads into .git"),
        ("src/a.py", "src/a.py is not a test"),
        ("tests/../src/a.py", "src/a.py is not a test"),
        ("tests/code/a.py", "src/a.py is not a test"),
        ("tests/conftest.py", "is not a test"),
        ("tests\\test_a.py", "with / between its folders"),
        ("", "needs the path of a file"),
        ("tests/here/test_first.py", "gives tests/test_first.py twice, with different text"),
        ("tests/test_old.py", "would overwrite tests/test_old.py"),
        ("tests/test_old.py/a.py", "would overwrite"),
    ],
)
def test_an_acceptance_test_is_refused_with_its_line(checkout, path, message):
    with pytest.raises(GoalError, match=f"PLAN.md:6: .*{message}"):
        plan_in(checkout, "- [ ] A\n" + block("tests/test_first.py") + "- [ ] B\n" + block(path, "other\n"))


@pytest.mark.parametrize(("mark", "text"), [(" ", "x\n"), ("x", "changed since\n")])
def test_a_file_may_be_there_if_it_is_the_same_or_its_task_is_done(checkout, mark, text):
    plan = plan_in(checkout, f"- [{mark}] A\n{block('tests/test_old.py', text)}" * 2)
    assert [task.own["acceptance"] for task in plan.tasks] == [{"tests/test_old.py": text}] * 2
