"""Google's Gemini CLI."""

import re
from collections.abc import Iterator
from dataclasses import replace
from glob import escape
from pathlib import Path

from supervisor.agents.access import policy_paths, read_settings
from supervisor.agents.programs.events import (
    Event,
    Failure,
    Fields,
    FinalUsage,
    Finish,
    Refused,
    Session,
    ToolEnded,
    Total,
    Usage,
)
from supervisor.agents.programs.program import Preset, SessionLog
from supervisor.agents.protocol import Iteration
from supervisor.conversation.messages import Text, ToolCall
from supervisor.goal.agents import PresetSpec

# It exits with the HTTP status, modulo 256.
_STATUSES = {status % 256: status for status in (401, 403, 404, 429, 500, 502, 503, 504)}
_REFUSALS = ("tool_not_registered", "policy_violation")
# For these, no output means that there was none. What the other tools read is shown to the model alone.
_FULLY_SHOWN = ("run_shell_command", "write_file", "replace")
_LONGEST_TEXT = 1_000_000
# It cuts a pasted file at these.
_MOST_LINES = _LONGEST_LINE = 2000

_POLICIES = {
    # At the lowest priority, so that each rule of the user's comes first.
    "commands": '[[rule]]\ntoolName = "run_shell_command"\ndecision = "allow"\npriority = 0',
    # Its plan mode is no bar: with nobody to ask, the model may leave that by itself.
    "read-only": """[[rule]]
toolName = [
  "run_shell_command", "write_file", "replace", "enter_plan_mode", "exit_plan_mode", "invoke_agent", "activate_skill",
  "web_fetch", "mcp_*", "discovered_tool_*",
]
decision = "deny"
priority = 999""",
}
# A policy must be a file, and a container sees none of ours, so it is written where the program runs.
# `--policy` takes the place of the user's own policies, so those are named too.
_WITH_POLICY = """home=${GEMINI_CLI_HOME:-$HOME}/.gemini; policy=$home/supervisor-$1.toml
mkdir -p "$home" && echo "$2" >"$policy.$$" && mv "$policy.$$" "$policy" && shift 2 &&
exec gemini "$@" --policy "$home/policies" --policy "$policy"
"""


class Gemini(Preset):
    title = "Gemini CLI"
    package = "@google/gemini-cli"
    login = "run `gemini` and sign in, or set GEMINI_API_KEY"
    permissions = "the agent's `args`, Gemini CLI's policies and the `tools` in its settings.json"
    aliases = ("auto", "pro", "flash", "flash-lite")
    not_for_readers = (
        *("--approval-mode", "--yolo", "-y", "--allowed-tools", "--worktree", "-w"),
        *("--resume", "-r", "--session-id", "--session-file"),
    )

    def __init__(self, spec: PresetSpec, iteration: Iteration, session: str | None) -> None:
        super().__init__(spec, iteration, session)
        self._home = Path(self.env.get("GEMINI_CLI_HOME") or self.home, ".gemini")
        self._log = SessionLog(self.source_of(self._home / "tmp"), (b'"tokens"',))
        self._logged: set[str] = set()
        self._totalled = False
        self._tools: dict[str, str] = {}
        self._text = ""
        self._failure: Failure | None = None
        self._attachment = (
            self.iteration.scratch / "gemini/briefing.md" if _needs_attaching(self.iteration.briefing.text) else None
        )
        self._find_log()
        list(self.poll())  # What is there already belongs to earlier launches.

    def command(self) -> list[str]:
        if self.is_given("--allowed-tools"):
            return super().command()
        name = "read-only" if self.iteration.read_only else "commands"
        files = (self._home / "settings.json", self.iteration.executor.cwd / ".gemini/settings.json")
        named = [f"--policy={path}" for file in files for path in policy_paths(read_settings(file))]
        return ["/bin/sh", "-c", _WITH_POLICY, "gemini", name, _POLICIES[name], *self.arguments(), *named]

    def arguments(self) -> list[str]:
        return [
            *["--output-format", "stream-json", "--skip-trust"],
            *self.option("--approval-mode", "default" if self.iteration.read_only else "auto_edit", "--yolo", "-y"),
            *self.option("--model", self.spec.model, "-m"),
            *self.option("--resume", self.session),
            *(["--include-directories", str(self._attachment.parent)] if self._attachment else []),
            *self.args,
        ]

    def stdin(self) -> str:
        """It takes each @word of a prompt for a path to paste in, but leaves the words of what it pastes alone."""
        if self._attachment is None:
            return re.sub(r"(?<!\\)@", r"\\@", super().stdin())
        self._attachment.parent.mkdir(parents=True, exist_ok=True)
        self._attachment.write_text(self.iteration.briefing.text, encoding="utf-8", errors="replace")
        return "Your briefing follows. Act on it.\n@" + re.sub(
            r"[^\w/]", r"\\\g<0>", str(self._attachment), flags=re.ASCII
        )

    def read(self, event: Fields) -> Iterator[Event]:
        self._find_log()
        yield from self.poll()
        match event["type"].text:
            case "init":
                self.session = event["session_id"].text
                yield Session(self.session, event["model"].text)
            case "message" if event["role"].text == "assistant":
                self._text += event["content"].text
                if not event["delta"] or len(self._text) > _LONGEST_TEXT:
                    yield from self._flush()
            case "tool_use":
                yield from self._flush()
                self._tools[event["tool_id"].text] = event["tool_name"].text
                yield ToolCall(event["tool_id"].text, event["tool_name"].text, event["parameters"].value)
            case "tool_result":
                yield from self._outcome(event)
            case "error" if event["severity"].text != "warning":
                yield from self._flush()
                yield Failure(event["message"].text)
            case "result":
                yield from self._flush()
                yield from self._result(event)
                self._totalled = True

    def poll(self) -> Iterator[Event]:
        for record in () if self._totalled else self._log.new_records():  # the total holds what is logged late
            # A message is logged again whenever one of its tool calls moves on.
            if (tokens := record["tokens"]) and record["id"].text not in self._logged:
                self._logged.add(record["id"].text)
                yield FinalUsage(
                    _usage(tokens["input"], tokens["cached"], tokens["output"], tokens["total"]), record["model"].text
                )

    def close(self, exit_code: int) -> Iterator[Event]:
        yield from self.poll()
        yield from self._flush()
        if self._failure:
            yield replace(self._failure, status=_STATUSES.get(exit_code, 0))

    def _find_log(self) -> None:
        if self.session:
            self._log.find(f"*/chats/session-*-{escape(self.session[:8])}.jsonl", f"{escape(self.session)}/*.jsonl")

    def _flush(self) -> Iterator[Event]:
        text, self._text = self._text, ""
        yield Text(text)

    def _outcome(self, event: Fields) -> Iterator[Event]:
        call_id, content = event["tool_id"].text, event["output"].text or event["error"]["message"].text
        if event["error"]["type"].text in _REFUSALS:
            yield Refused(call_id)
        shown = self._tools.pop(call_id, "") in _FULLY_SHOWN or content
        yield ToolEnded(call_id, content, event["status"].text == "error", None if shown else "output")

    def _result(self, event: Fields) -> Iterator[Event]:
        models = event["stats"]["models"].entries or [("", event["stats"])]
        keys = ("input_tokens", "cached", "output_tokens", "total_tokens")
        yield Total(tuple(FinalUsage(_usage(*(stats[key] for key in keys)), model) for model, stats in models))
        if event["status"].text != "error":
            yield Finish()
        elif event["error"]["type"].text != "FatalCancellationError":
            self._failure = Failure(event["error"]["message"].text, final=True)
            yield self._failure


def _needs_attaching(briefing: str) -> bool:
    lines = briefing.split("\n")
    return "@" in briefing and len(lines) <= _MOST_LINES and max(map(len, lines)) <= _LONGEST_LINE


def _usage(prompt: Fields, cached: Fields, output: Fields, total: Fields) -> Usage:
    # Reasoning is counted only in the total.
    return Usage(prompt.count, cached.count, 0, max(output.count, total.count - prompt.count))
