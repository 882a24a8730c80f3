"""Small transcripts in each program's own format."""

import json
from itertools import count

from tests.presets.bench import recording

_ids = count(1)


def says(name, text):
    return {
        "claude": [{"type": "assistant", "message": {"content": [{"type": "text", "text": text}]}}],
        "codex": [{"type": "item.completed", "item": {"type": "agent_message", "text": text}}],
        "gemini": [{"type": "message", "role": "assistant", "content": text, "delta": True}],
        "opencode": [{"type": "text", "part": {"text": text}}],
    }[name]


def runs(name, command, output, tool="run_shell_command"):
    call, arguments = f"call_{next(_ids)}", {"command": command}
    use = {"type": "tool_use", "id": call, "name": "Bash", "input": arguments}
    result = {"type": "tool_result", "tool_use_id": call, "content": output}
    item = {"id": call, "type": "command_execution", "command": command}
    state = {"status": "completed", "input": arguments, "output": output}
    return {
        "claude": [
            {"type": "assistant", "message": {"content": [use]}},
            {"type": "user", "message": {"content": [result]}},
        ],
        "codex": [
            {"type": "item.started", "item": item},
            {"type": "item.completed", "item": item | {"aggregated_output": output, "status": "completed"}},
        ],
        "gemini": [
            {"type": "tool_use", "tool_id": call, "tool_name": tool, "parameters": arguments},
            {"type": "tool_result", "tool_id": call, "status": "success", "output": output},
        ],
        "opencode": [{"type": "tool_use", "part": {"callID": call, "tool": "bash", "state": state}}],
    }[name]


def opening(name):
    return recording(name, "success")[:1]


def ending(name):
    return recording(name, "success")[-1:]


def fails(name, message):
    return {
        "claude": [{"type": "result", "is_error": True, "result": message}],
        "codex": [{"type": "turn.failed", "error": {"message": message}}],
        "gemini": [{"type": "result", "status": "error", "error": {"message": message}}],
        "opencode": [{"type": "error", "error": {"name": "APIError", "data": {"message": message}}}],
    }[name]


def logs(name, home, *requests):
    """A shell command that adds to the session log of the `success` recording. A request is (input, cached, output)."""
    if name == "codex":
        path = home / f".codex/sessions/2026/12/25/rollout-2026-{opening(name)[0]['thread_id']}.jsonl"
        records = [{"type": "turn_context", "payload": {"model": "gpt-5"}}]
        for number in range(1, len(requests) + 1):
            sums = map(sum, zip(*requests[:number], strict=True))
            total = dict(zip(("input_tokens", "cached_input_tokens", "output_tokens"), sums, strict=True))
            records += [
                {"type": "token_usage_record", "payload": {"thread_token_usage": total}},
                {"type": "event_msg", "payload": {"type": "token_count", "info": {"total_token_usage": total}}},
            ]
    else:
        path = home / f".gemini/tmp/work/chats/session-2026-{opening(name)[0]['session_id'][:8]}.jsonl"
        records = []
        for number, (sent, cached, output) in enumerate(requests):
            tokens = {"input": sent, "cached": cached, "output": output - 5, "total": sent + output}
            records += [{"id": str(number), "model": "gemini-2.5-pro", "tokens": tokens}] * 2
    path.parent.mkdir(parents=True, exist_ok=True)
    return f"cat >>'{path}' <<'END'\n" + "".join(f"{json.dumps(record)}\n" for record in records) + "END\n"


def prints(lines):
    """A shell command that prints these events."""
    return "cat <<'END'\n" + "".join(f"{json.dumps(line)}\n" for line in lines) + "END\n"
