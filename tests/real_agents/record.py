"""Record what the real programs print, for the default suite to replay.

tests/real_agents/run.sh .venv/bin/python -m tests.real_agents.record [PROGRAM[:CASE] ...]

To add a preset:

1. Copy `supervisor/agents/programs/opencode.py`. `arguments()` gives the command line, a reviewer's too. `read()` turns
   one JSON line into the events of `events.py`, and yields `Failure` only for the program's own errors.
2. Add its name to `PRESETS` in `programs/agent.py`, and to `PRESETS` and `PresetSpec` in `goal/agents.py`.
3. Add its package to `run.sh`, its settings and tools to `programs.py`, and its cases here.
4. Record it, and say in `tests/presets/test_recordings.py` what each recording means.

The programs are installed under `.cache/agents`, and get a dummy key, a fresh home and no network but loopback. So the
errors and usage limits are imitations. `TEST_AGENT_PACKAGES` tries other versions.
"""

import json
import os
import re
import signal
import subprocess
import sys
import time
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace

from supervisor.agents.programs.agent import PRESETS
from supervisor.conversation import Message
from supervisor.goal.agents import PresetSpec
from supervisor.process.executor import Executor
from supervisor.process.masking import Masker
from tests.real_agents import programs
from tests.real_agents.server import SILENCE, Answer, Refusal, Server
from tests.support import ROOT, wait_for

FOLDER = ROOT / "tests/presets/recordings"
NO_SUCH_SESSION = "00000000-0000-4000-8000-000000000000"
DONE = Answer("Done: wrote hello.txt.")
NO_QUOTA = "Quota exceeded for metric: requests, limit: 0\nPlease retry in 57s."
BULK = {"tools", "slash_commands", "agents", "skills", "plugins", "capabilities", "subagent_stats", "memory_paths"}
BULK |= {"terminal_slash_commands", "messaging_socket_path", "uuid", "snapshot", "server"}
NOISE = ("    ", "Warning: 256", "WARNING: proceeding", "- To ")


@dataclass
class Case:
    script: list
    spec: dict = field(default_factory=dict)
    env: dict = field(default_factory=dict)
    session: str | None = None


def cases(name, workspace):
    def first(tool):
        return Answer("I will write the file.", tool, fresh=100, cached=1000, output=20)

    write = first(programs.write_file(name, workspace / "hello.txt", "hello"))
    command = first(programs.run_command(name, "echo out; python3 -c 'import sys; sys.exit(3)'"))
    echo = first(programs.run_command(name, "echo x"))
    broken = Refusal(500, "Internal server error", "INTERNAL" if name == "gemini" else "api_error")
    common = {
        "success": Case([write, DONE]),
        "resume": Case([DONE], session="of the last case"),
        "shell_fail": Case([command, DONE]),
        "sigterm": Case([write, SILENCE]),
        "http401": Case([Refusal(401, "The key is not valid", "authentication_error")]),
        "http429": Case([Refusal(429, "Slow down", "rate_limit_error")]),
        "http500": Case([broken]),
        "http500_midrun": Case([write, broken]),
        "refusal": Case([write, programs.refused_answer(name)]),
        "resume_unknown": Case([DONE], session="ses_unknown" if name == "opencode" else NO_SUCH_SESSION),
    }
    own = {
        "claude": {
            "denied": Case([command, DONE], {"args": ["--allowedTools", "Read"]}),
            "max_turns": Case([echo], {"args": ["--max-turns", "2"]}),
            "max_budget": Case([echo], {"args": ["--max-budget-usd", "0.002"]}),
            "no_key": Case([DONE], env={"ANTHROPIC_API_KEY": ""}),
            "no_credit": Case([Refusal(400, "Your credit balance is too low", "invalid_request_error")]),
            "usage_limit": Case(
                [programs.usage_limit(name)], env={"ANTHROPIC_API_KEY": "", "CLAUDE_CODE_OAUTH_TOKEN": programs.KEY}
            ),
        },
        "codex": {
            "denied": Case([write, DONE], {"args": ["--sandbox", "read-only"]}),
            "unknown_model": Case([write, DONE], {"model": "no-such-model"}),
            "no_credit": Case([Refusal(429, "No quota", "insufficient_quota", details={"code": "insufficient_quota"})]),
            "usage_limit": Case([programs.usage_limit(name)]),
        },
        "gemini": {
            "denied": Case([command, DONE], {"args": ["--allowed-tools", "read_file"]}),
            "blocked_prompt": Case([Answer("", stop="PROHIBITED_CONTENT")]),
            "malformed_call": Case([write, Answer("", stop="MALFORMED_FUNCTION_CALL")]),
            "no_quota": Case([Refusal(429, NO_QUOTA, "RESOURCE_EXHAUSTED")]),
            "auto_model": Case([write, DONE], {"model": None}),
            "no_key": Case([DONE], env={"GEMINI_API_KEY": ""}),
            "usage_limit": Case([programs.usage_limit(name)]),
        },
        "opencode": {
            "denied": Case([write, DONE], env={"OPENCODE_PERMISSION": '{"edit": "ask"}'}),
            "tool_removed": Case([command, DONE], env={"OPENCODE_PERMISSION": '{"bash": "deny"}'}),
            "no_model": Case([DONE], {"model": "scripted/no-such-model"}),
        },
    }
    return common | own[name]


def record(name, case, workspace, home):
    """The program's stdout, stderr and exit code."""
    (workspace / "hello.txt").unlink(missing_ok=True)
    spec = PresetSpec.model_validate({"preset": name, "model": programs.MODELS[name]} | case.spec)
    with Server(*case.script) as server:
        env = programs.environment(name, home, server.url, retries=False)
        executor = Executor(workspace, env | case.env, Masker())
        iteration = SimpleNamespace(executor=executor, briefing=Message.user(""), scratch=home, read_only=False)
        preset = PRESETS[name](spec, iteration, case.session)
        env = {key: value for key, value in (env | case.env | preset.environment()).items() if value}
        (home / "prompt").write_text("Create hello.txt containing hello.")
        with (home / "prompt").open() as prompt:
            pipes = {"stdin": prompt, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
            process = subprocess.Popen(preset.command(), cwd=workspace, env=env, process_group=0, **pipes)
        if SILENCE in case.script:
            wait_for(lambda: len(server.requests) == len(case.script))
            time.sleep(1)  # Its output may lag behind its requests.
            os.killpg(process.pid, signal.SIGTERM)
        output, errors = process.communicate(timeout=300)
    return output, errors, process.returncode if process.returncode >= 0 else 128 - process.returncode


def trimmed(value):
    if isinstance(value, dict):
        return {key: trimmed(item) for key, item in value.items() if key not in BULK}
    return [trimmed(item) for item in value] if isinstance(value, list) else value


def main(names):
    for name, _, only in (name.partition(":") for name in names):
        (FOLDER / name).mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory() as root:
            workspace, home = Path(root, "workspace"), Path(root, "home")
            workspace.mkdir()
            home.mkdir()
            output = ""
            for title, case in cases(name, workspace).items():
                if only not in ("", title):
                    continue
                if title == "resume":
                    case.session = re.search(r'"(?:session_id|thread_id|sessionID)":"(.+?)"', output)[1]
                started = datetime.now(UTC).isoformat(timespec="seconds")
                output, errors, code = record(name, case, workspace, home)
                events = [trimmed(json.loads(line)) for line in output.splitlines()]
                stderr = [line[:300] for line in errors.splitlines() if not line.startswith(NOISE)][:12]
                files = {
                    f"{title}.jsonl": "".join(json.dumps(event, separators=(",", ":")) + "\n" for event in events),
                    f"{title}.end.json": json.dumps({"started": started, "exit": code, "stderr": stderr}) + "\n",
                }
                for file, text in files.items():
                    scrubbed = text.replace(root, "").replace(Path(root).name, "").replace(str(ROOT), "")
                    (FOLDER / name / file).write_text(re.sub(r"127\.0\.0\.1:\d+", "127.0.0.1", scrubbed))
                print(name, title, code, flush=True)


if __name__ == "__main__":
    main(sys.argv[1:] or programs.NAMES)
