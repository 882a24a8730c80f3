"""The transcript and the guard, on a live stream that may hold anything."""

import json
import re

import pytest

from supervisor.agents.programs.agent import PRESETS
from supervisor.agents.programs.events import Fields
from supervisor.agents.programs.recorder import LONGEST_PART
from supervisor.agents.protocol import Ending
from supervisor.conversation.messages import Message, Text, ToolCall, ToolResult
from supervisor.goal.agents import PresetSpec
from tests.presets.bench import HANG, NAMES, RECORDINGS, Bench, recording
from tests.presets.scripts import ending, fails, opening, runs, says

each_program = pytest.mark.parametrize("name", NAMES)


@each_program
def test_messages_are_stored_while_the_program_runs(name, tmp_path):
    bench = Bench(tmp_path, name)
    bench.program.will(opening(name) + says(name, "Looking.") + runs(name, "ls", "a.py"), then=HANG)
    bench.halt_when = lambda: len(bench.parts()) == 3
    assert bench.work().ending is Ending.HALTED
    said, call, result = bench.parts()
    assert (said, call.input, result) == (Text("Looking."), {"command": "ls"}, ToolResult(call.id, "a.py"))
    assert [message.role for message in bench.histories[""]] == ["assistant", "assistant", "user"]


@each_program
def test_the_guard_stops_a_loop_in_mid_iteration(name, tmp_path):
    bench = Bench(tmp_path, name)
    bench.program.will([line for _ in range(8) for line in runs(name, "make", "no rule")], then=HANG)
    reply = bench.work()
    assert reply.ending is Ending.LOOPING
    assert "make" in reply.reason


def test_a_stop_by_the_guard_is_no_outage_whatever_the_program_says_as_it_goes(tmp_path):
    bench = Bench(tmp_path, "codex")
    loop = [line for _ in range(8) for line in runs("codex", "make", "no rule")]
    bench.program.will(loop + fails("codex", "stream disconnected before completion"), then=HANG)
    assert bench.work().ending is Ending.LOOPING


@each_program
def test_polling_is_no_loop(name, tmp_path):
    bench = Bench(tmp_path, name)
    bench.program.will([line for done in range(12) for line in runs(name, "status", f"{done}/12")] + ending(name))
    assert bench.work().ending is Ending.FINISHED


def test_edits_that_codex_reports_by_path_alone_are_no_loop(tmp_path):
    bench = Bench(tmp_path, "codex")
    edit = {"type": "file_change", "changes": [{"path": "a.py", "kind": "update"}], "status": "completed"}
    bench.program.will(
        [{"type": "item.completed", "item": edit | {"id": f"item_{n}"}} for n in range(12)] + ending("codex")
    )
    assert bench.work().ending is Ending.FINISHED


@pytest.mark.parametrize(("edits", "expected"), [(True, Ending.FINISHED), (False, Ending.LOOPING)])
def test_a_read_that_gemini_does_not_show_repeats_only_if_nothing_came_between(edits, expected, tmp_path):
    bench, lines = Bench(tmp_path, "gemini"), []
    for number in range(12):
        lines += runs("gemini", "a.py", "", tool="read_file")
        lines += runs("gemini", f"a.py, version {number}", "", tool="write_file") if edits else []
    bench.program.will(lines + ending("gemini"))
    assert bench.work().ending is expected


def test_each_subagent_has_its_own_history_and_guard(tmp_path):
    bench = Bench(tmp_path, "claude")
    work = [line | {"parent_tool_use_id": f"task{n}"} for n in range(8) for line in runs("claude", "ls", "a.py")]
    bench.program.will(work + ending("claude"))
    assert bench.work().ending is Ending.FINISHED
    assert bench.parts() == []
    assert [type(part) for part in bench.parts("subagent-task7")] == [ToolCall, ToolResult]


@pytest.mark.parametrize("name", ["claude", "codex", "gemini"])
def test_a_call_that_was_cut_off_gets_a_result(name, tmp_path):
    bench = Bench(tmp_path, name)
    bench.program.will(says(name, "DONE") + runs(name, "make", "")[:1], then="exit 9")
    reply = bench.work()
    _, call, result = bench.parts()
    assert (result.id, result.is_error) == (call.id, True)
    assert "unknown" in result.content
    assert (reply.ending, reply.text) == (Ending.CRASHED, "")


@each_program
def test_stray_lines_and_unknown_events_change_nothing(name, tmp_path):
    strays = ["", "Update available!", "[1, 2]", "null", '{"type": "novel"}', '{"type": [1]}', '{"cut', "[" * 9999]
    bench = Bench(tmp_path, name)
    bench.program.will([line for event in recording(name, "success") for line in (event, *strays)])
    reply = bench.work()
    assert (reply.ending, reply.text, len(bench.parts())) == (Ending.FINISHED, "Done: wrote hello.txt.", 4)
    assert {"event": "output", "line": "Update available!", "log_level": "info"} in bench.logged.entries


ODD = [None, True, -1, 1e300, 10**30, 10**13, "", "../*", [], [None], {}, {"type": 7}]


def spoilings(value):
    """Each way to replace one field of `value` with something odd."""
    yield from ODD
    if isinstance(value, dict):
        yield from (value | {key: spoilt} for key, item in value.items() for spoilt in spoilings(item))
    elif isinstance(value, list) and value:
        yield from ([spoilt] for spoilt in spoilings(value[0]))


def shape(event):
    return tuple(re.findall(r'"type": "[^"]+"|"\w+":', json.dumps(event)))


@each_program
def test_no_field_of_the_wrong_type_can_break_a_preset(name, tmp_path):
    events = {}
    for file in sorted((RECORDINGS / name).glob("*.jsonl")):
        events |= {shape(event): event for event in recording(name, file.stem)}
    spec = PresetSpec.model_validate({"preset": name})
    preset = PRESETS[name](spec, Bench(tmp_path, name), None)
    read = [news for event in events.values() for spoilt in spoilings(event) for news in preset.read(Fields(spoilt))]
    assert any(isinstance(news, ToolCall) for news in read)


@each_program
def test_a_stream_of_wrong_types_is_stored_and_judged(name, tmp_path):
    bench = Bench(tmp_path, name)
    spoilt = [line for event in recording(name, "success") for line in list(spoilings(event))[::7]]
    bench.program.will(spoilt + recording(name, "success"))
    assert bench.work(session="resume").text == "Done: wrote hello.txt."
    calls, results = ({part.id for part in bench.parts() if isinstance(part, kind)} for kind in (ToolCall, ToolResult))
    assert calls == results


def test_a_huge_line_is_read_and_stored_by_its_head_and_tail(tmp_path):
    bench = Bench(tmp_path, "claude")
    bench.program.will(runs("claude", "y" * 200_000, f"head{'x' * 20_000_000}tail") + ending("claude"))
    assert bench.work().ending is Ending.FINISHED
    call, result = bench.parts()
    assert (result.content[:4], result.content[-4:], len(result.content)) == ("head", "tail", LONGEST_PART)
    assert len(json.dumps(call.input)) < LONGEST_PART + 100


def test_input_that_no_database_would_take_is_tamed(tmp_path):
    bench = Bench(tmp_path, "opencode")
    odd = f'{{"deep": {"[" * 800}{"]" * 800}, "nan": NaN, "huge": 1e999, "half": "\\ud800"}}'
    line = f'{{"type": "tool_use", "part": {{"callID": "1", "state": {{"input": {odd}, "output": "\\udfff"}}}}}}'
    bench.program.will([line, *ending("opencode")])
    assert bench.work().ending is Ending.FINISHED
    assert set(bench.parts()[0].input) == {"deep", "nan", "huge", "half"}


def test_a_secret_split_between_deltas_is_masked(tmp_path):
    bench = Bench(tmp_path, "gemini", GEMINI_API_KEY="sk-0123456789abcdefghij")
    bench.program.will(says("gemini", "It is sk-0123456789") + says("gemini", "abcdefghij.") + ending("gemini"))
    reply = bench.work()
    assert reply.text.startswith("It is ")
    assert "0123456789" not in reply.text


@pytest.mark.parametrize("briefing", ["/usage", "\n /clear the cache", "!ls", "@README.md"])
def test_a_briefing_is_never_a_command_to_the_program(briefing, tmp_path):
    bench = Bench(tmp_path, "claude")
    bench.briefing = Message.user(briefing)
    bench.program.will_replay("success")
    bench.work()
    assert bench.program.prompt()[0].isalpha()
    assert bench.program.prompt().endswith(briefing)


@pytest.mark.parametrize(
    ("keys", "reason"), [({"timeout": 0.2}, "timeout of 0.2s"), ({"idle_timeout": 0.2}, "silent for 0.2s")]
)
def test_timeouts(keys, reason, tmp_path):
    bench = Bench(tmp_path, "codex")
    bench.program.will(opening("codex"), then=HANG)
    reply = bench.work(**keys)
    assert reply.ending is Ending.TIMED_OUT
    assert reason in reply.reason


def test_a_program_that_lingers_after_its_result_has_finished(tmp_path):
    bench = Bench(tmp_path, "claude")
    bench.program.will_replay("success", then=HANG)
    bench.halt_when = lambda: bench.spend.tokens > 0
    assert bench.work().ending is Ending.FINISHED
