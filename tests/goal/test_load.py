"""Goal files as people save and type them."""

import json
from pathlib import Path

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from supervisor.cli.advice import with_advice
from supervisor.goal.document import MAX_SIZE
from supervisor.goal.load import GoalError, load_goal, parse_goal
from supervisor.goal.model import Goal

START = "goal: g\nagent: claude\n"
CLEAN = """\
goal: |
  Répare 测试 🙂
  и всё
agent:
  command: ./agent.sh
check: pytest -q
breaker:
  max_iterations: 20
"""
VARIANTS = {
    **{name: CLEAN.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")},
    "crlf": CLEAN.replace("\n", "\r\n").encode(),
    "cr": CLEAN.replace("\n", "\r").encode(),
    "markers": f"%YAML 1.1\n---\n{CLEAN}...\n---\n",
    "kebab-case": CLEAN.replace("max_iterations", "max-iterations"),
    "camelCase": CLEAN.replace("max_iterations", "maxIterations").replace("check:", "Check:"),
    "quoted number": CLEAN.replace("20", '"20"'),
    "curly quotes": CLEAN.replace("pytest -q", "“pytest -q”"),
    "tabs": CLEAN.replace(": pytest -q", ":\tpytest -q\t# fast").replace("20", "20\t\n\t"),
    "no-break space": CLEAN.replace("check: ", "check:\xa0"),
    "empty sections": CLEAN + "briefing:\nprotect:\nagents:\nnotify: none\nschedule: off\nsetup: none\n",
    "json": json.dumps(
        {"goal": "Répare 测试 🙂\nи всё", "agent": {"command": "./agent.sh"}, "check": "pytest -q"}
        | {"breaker": {"max_iterations": 20}}
    ),
}


@pytest.mark.parametrize("name", VARIANTS)
def test_a_variant_gives_the_same_goal(load, name):
    goal = load(VARIANTS[name])
    assert goal == load(CLEAN)
    assert (goal.goal, goal.breaker.max_iterations) == ("Répare 测试 🙂\nи всё", 20)


def test_values_arrive_as_typed(load):
    goal = load("""
        goal: 2026-02-30
        agent: {command: true, env: {my_Var: 1.10, B: no, C: 010, D: 22:00, E: "", F: 'echo $HOME'}}
        check: false
    """)
    assert (goal.goal, goal.agent.command, goal.check.run) == ("2026-02-30", "true", "false")
    assert goal.agent.env == {"my_Var": "1.10", "B": "no", "C": "010", "D": "22:00", "E": "", "F": "echo $HOME"}


def test_a_checks_name_may_have_its_accents_as_separate_characters(load):
    assert load(START + "check: {name: qualite\u0301, run: make}").check.name == "qualité"


def test_only_our_keys_are_respelt(load):
    goal = load("""
        goal: g
        agent: myAgent
        agents: {myAgent: {}, my-agent: {}}
        mcpServers: {myServer: {url: "http://localhost", headers: {X-Api-Key: a, idleTimeout: b}}}
    """)
    assert list(goal.agents) == ["myAgent", "my-agent"]
    assert list(goal.mcp_servers["myServer"].headers) == ["X-Api-Key", "idleTimeout"]


def test_anchors_and_merges(load):
    goal = load("""
        goal: g
        agent: &first {preset: claude, model: small, args: --add-dir 'a b'}
        fallback: {<<: *first, model: large}
    """)
    assert (goal.fallback[0].model, goal.fallback[0].args) == ("large", ("--add-dir", "a b"))


@pytest.mark.parametrize(
    ("typed", "goal"),
    [
        ("Fix the parser  # see the notes", "Fix the parser"),
        ("Port it to C# # don't rush", "Port it to C#"),
        ("Fix the users' page # it's slow", "Fix the users' page"),
        ("'Fix issue #42'", "Fix issue #42"),
        (">\n  Fix issue #42", "Fix issue #42"),
    ],
)
def test_a_real_comment_is_a_comment(load, typed, goal):
    assert load(f"agent: claude\ngoal: {typed}").goal == goal


@pytest.mark.parametrize("typed", ["Fix issue #42 today", "#42 is broken", "Fix bug # 7", "Remove every # noqa"])
def test_a_goal_cut_short_is_refused(refusal, typed):
    (line,) = refusal(f"agent: claude\ngoal: {typed}").splitlines()
    assert line.startswith("goal.yaml:2: goal: YAML takes ` #` for the start of a comment")


def test_all_mistakes_come_at_once_with_line_key_and_suggestion(refusal):
    report = refusal("""
        gaol: g
        agent: claud
        check: x
        check: y
        workspace: nowhere
        breaker:
          maxIterations: 5m
          stagnaton: 3
        protect:
          - tests/**
          - ../other
    """)
    expected = [
        ("goal.yaml:1: gaol:", "Did you mean `goal`?"),
        ("goal.yaml:2: agent:", "Did you mean `claude`?"),
        ("goal.yaml:4: check:", "on line 3 too"),
        ("goal.yaml:5: workspace:", "there is no folder"),
        ("goal.yaml:7: breaker.max_iterations:", "write 5M"),
        ("goal.yaml:8: breaker.stagnaton:", "Did you mean `stagnation`?"),
        ("goal.yaml:11: protect[1]:", "leaves the workspace"),
    ]
    for line, (place, advice) in zip(report.splitlines(), expected, strict=True):
        assert line.startswith(place)
        assert advice in line


MISTAKES = {
    "max_iterations: 3": "max_iterations: unknown key. It belongs under `breaker:`",
    "breaker: {idle:3}": "a colon and a space",
    "breaker: {idle: true}": "breaker.idle: `true` is not a count",
    "breaker: {cost_budget: 0}": "Write null for no limit",
    "breaker: {cost_budget: .nan}": "not an amount",
    "breaker: {time_budget: 8}": "`8` has no unit",
    "breaker: {token_budget: 1,000,000}": "a comma ends a value",
    "breaker: {no_progress: 1, noProgress: 2}": "given twice, in two spellings",
    "breaker: {idle: 3": "is not closed",
    "briefing: {window: 0}": "more than 0",
    "until: check": "until: `until: check` needs a `check`",
    "check: ! grep TODO a.py": "check: YAML takes a leading ! for a tag",
    "check: [ -f done ]": "found a list",
    "check: echo a: b": "a colon and a space end a key",
    'check: grep "a #b" c': "cuts this short",
    "check: pytest\xa0-q": "no-break space",
    'check: "a\\0"': "no usable character",
    "check: 'pytest": "never closed",
    "check:pytest": "a space after the colon",
    "check: a\x07": "U+0007",
    "check: {run: x, score: {pattern: '(', better: lower}}": "check.score.pattern: this is not a regular expression",
    "check: {run: x, score: {pattern: '(.)/(.)', better: lower}}": "has 2 groups",
    'check: {run: x, score: {pattern: "(\\d+)", better: lower}}': "a backslash starts an escape",
    'check: {run: x, score: {pattern: "\\b(.)", better: lower}}': "is a backspace",
    "check: {run: x, score: {pattern: (.)}}": "check.score.better: this key is missing",
    "schedule: */5 * * * *": "schedule: a value that starts with * is an alias",
    "schedule: @daily": "single quotes",
    "schedule: {cron: '@daily', every: 1h}": "one of `cron` and `every`",
    "schedule: {every: 1h, timezone: UTC}": "the same in every zone",
    "schedule: {cron: '@daily', timezone: new york}": "Did you mean `America/New_York`?",
    "schedule: {cron: '@daily', timezone: ../etc}": "there is no time zone",
    "protect: /nowhere/x": "leaves the workspace",
    "protect: tests\\unit": "Write tests/unit",
    "protect: tests/**, Makefile": "several globs",
    "state_file: goal.yaml": "which holds the goal",
    "state_file: .": "is a folder",
    "goal_file: PROMPT.md": "there is a `goal` too",
    "notify: [send-mail]": "For a command, write {command: ...}",
    "fallback: [./a.sh]": "write {command: ./a.sh}",
    "fallback: [anthropic:x]": "write {model: anthropic:x}",
    "fallback: {comand: x}": "fallback[0].comand: unknown key. Did you mean `command`?",
    "fallback: {name: codex}": "Write `preset`",
    "fallback: {preset: codex, command: x}": "not both",
    "fallback: {tools: [shel]}": "Did you mean `shell`?",
    "fallback: {mcp: [shop]}": "no entry of `mcp_servers` called `shop`",
    "fallback: {delegates: [helper]}": "no entry of `agents` called `helper`",
    "fallback: {base_url: localhost:8080}": "starts with http://",
    "fallback: {api_key: $MY_KEY}": "Write ${MY_KEY}",
    "fallback: {api_key: '${KEY:-x}'}": "with no default",
    "fallback: {api_key: ${KEY}}": "needs quotes",
    "fallback: {env: {A B: c}}": "a variable's name",
    "fallback: {conversation_manager: null}": "Write sliding_window or none",
    "fallback: {conversation_manager: sliding}": "there is no manager",
    "fallback: {conversation_manager: ./no.py:Mine}": "there is no file",
    "fallback: {conversation_manager: {params: {compression_threshold: 70}}}": "at most 1",
    "fallback: {conversation_manager: {params: {window_size: -1}}}": "negative",
    "fallback: {conversation_manager: {type: summarizing, params: {window_size: 1}}}": "window_size: unknown key",
    "fallback: {context: {clear_tool_results: {keep_last: 1}}}": "trigger: this key is missing",
    "agents: {a: {delegates: b}, b: codex}": "agents.a.delegates[0]: only a built-in agent",
    "agents: {a: {delegates: a}}": "a → a",
    "agents: {a: {delegates: shell}, shell: {}}": "there is a tool `shell` already",
    "mcp_servers: {a: {}}": "one of `command` and `url`",
    "mcp_servers: {a: {command: x, headers: {A: b}}}": "`headers` goes with `url`",
    "mcp_servers: {a___b: {command: x}}": "part of a tool's name",
    "\tcheck: x": "indented with a tab",
    "\xa0\xa0check: x": "special kind of space",
    "<<<<<<< HEAD\ncheck: x": "merge conflict",
    "--- {check: x}": "a second document",
}


@pytest.mark.parametrize("typed", MISTAKES)
def test_a_mistake_is_reported_once_at_its_line(refusal, typed):
    (line,) = refusal(START + typed + "\n").splitlines()
    assert line.startswith("goal.yaml:3: ")
    assert MISTAKES[typed] in line


def test_a_faulty_entry_is_not_reported_again_where_it_is_named(refusal):
    (line,) = refusal("goal: g\nagent: a\nfallback: [a]\nagents:\n  a: {timeout: soon}").splitlines()
    assert line.startswith("goal.yaml:5: agents.a.timeout:")


def test_a_circle_of_delegates_is_spelt_out(refusal):
    assert "a → b → c → a" in refusal(START + "agents: {a: {delegates: b}, b: {delegates: c}, c: {delegates: a}}")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "goal.yaml:1: expected lines such as"),
        ("Fix the tests", "goal.yaml:1: expected lines such as"),
        ("goal:g\nagent: claude", "goal.yaml:1: goal: there is no space after"),
        ("agent: claude", "goal: this key is missing"),
        ("goal: g\nagents: {a: {}, b: {}}", "agent: no agent is named. Give one of a, b"),
        ("agent: claude\ngoal_file: PROMPT.md", "goal.yaml:2: goal_file: there is no file"),
        ("agent: claude\ngoal_file: .", "Is a directory"),
        ("agent: claude\ngoal: café".encode("cp1252"), "goal.yaml:2: this is neither UTF-8 nor UTF-16"),
    ],
)
def test_a_file_that_is_no_goal(refusal, content, cause):
    (line,) = refusal(content).splitlines()
    assert cause in line


def test_a_missing_file_points_to_init(tmp_path):
    with pytest.raises(GoalError) as refusal:
        load_goal(tmp_path / "goal.yaml")
    assert "supervisor init" in with_advice(refusal.value)


def test_a_report_shows_no_secret_and_no_escape(refusal):
    report = refusal(START + 'notify: [hunter2]\nfallback: {api_key: "hunter2${", env: hunter2}\n"\\e[2Ja\\nb": 1')
    assert len(report.splitlines()) == 4
    assert "hunter2" not in report
    assert "\x1b" not in report


LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}, *a{n}]\n" for n in range(40))
TOO_MUCH = {
    "limit of 2,000,000 bytes": "#" * (MAX_SIZE + 1),
    "30 levels deep": "- " * 100_000,
    "limit of 50,000 keys and values": LAUGHS,
    "limit of 2,000,000 characters": f"a: &a {'x' * 10_000}\nb: [{'*a, ' * 300}]",
    "names none": "a: &a [*a]",
    "and 10 more mistakes": START + "".join(f"k{n}: 1\n" for n in range(30)),
}


@pytest.mark.parametrize("limit", TOO_MUCH)
def test_limits(refusal, limit):
    assert limit in refusal(TOO_MUCH[limit])


KEYS = [*Goal.keys_to_type(), "command", "preset", "env", "run", "guard", "cron", "every", "conversation_manager"]
VALUES = st.recursive(
    st.sampled_from([None, True, 0, 3, "", "1h", "none", "claude", "~nobody/x", "/", "x" * 300]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(KEYS), inner, max_size=2),
    max_leaves=4,
)


@example({"plan": "none"}, "")
@given(
    st.dictionaries(st.sampled_from(Goal.keys_to_type()), VALUES, max_size=2),
    st.text(":#-[{}]'\"*&!|\t\n a", max_size=6),
)
def test_any_file_is_a_goal_that_can_be_stored_or_a_report(keys, noise):
    for text in (json.dumps({"goal": "g", "agent": "claude"} | keys), f"{START}check: {noise}"):
        try:
            goal = parse_goal(text, Path("goal.yaml"))
        except GoalError as error:
            report = str(error)
        else:
            assert Goal.model_validate(goal.model_dump(mode="json")) == goal
            continue
        assert all(line.startswith("goal.yaml:") for line in report.splitlines())
