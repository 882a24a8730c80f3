"""OpenAI's Codex CLI."""

from collections.abc import Iterator
from glob import escape
from pathlib import Path
from secrets import token_hex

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
    Unreported,
    Usage,
)
from supervisor.agents.programs.program import Preset, SessionLog
from supervisor.agents.protocol import Iteration
from supervisor.conversation.messages import Reasoning, Text, ToolCall
from supervisor.goal.agents import PresetSpec

_SANDBOX_FLAGS = ("-s", "--full-auto", "--approve-for-me", "--yolo", "--dangerously-bypass-approvals-and-sandbox")
_SANDBOXES = ("bwrap: ", "sandbox-exec: ")  # how their complaints begin
_READ_ONLY = ("--sandbox", "read-only", "--ignore-rules")  # a command that a rule allows runs outside its sandbox


class Codex(Preset):
    title = "Codex"
    package = "@openai/codex"
    login = "run `codex login`, or set CODEX_API_KEY"
    permissions = (
        "the agent's `args` and Codex's config.toml. Where its sandbox cannot start, as in many containers, "
        "`args: [--sandbox, danger-full-access]` turns it off"
    )
    not_for_readers = ("--sandbox", *_SANDBOX_FLAGS, "--add-dir", "--ignore-rules", "--cd", "-C", "--worktree")

    def __init__(self, spec: PresetSpec, iteration: Iteration, session: str | None) -> None:
        super().__init__(spec, iteration, session)
        self._home = Path(self.env.get("CODEX_HOME") or self.home / ".codex")
        self._log = SessionLog(self.source_of(self._home / "sessions"), (b'"turn_context"', b'_token_usage"'))
        self._model = ""
        self._logged = Usage()
        # Every launch numbers its items from 0, and a run's history holds many launches.
        self._prefix = token_hex(4)
        self._find_log()
        list(self.poll())  # What is there already belongs to earlier launches.

    def arguments(self) -> list[str]:
        executor = self.iteration.executor
        writable = executor.sandbox.writable(executor.access) if executor.sandbox else []
        granted = [
            *self.option("--sandbox", "workspace-write", *_SANDBOX_FLAGS),
            *(word for folder in writable if folder != self._home for word in ("--add-dir", str(folder))),
        ]
        return [
            *["exec", "--json"],
            *([] if self.is_given("--skip-git-repo-check") else ["--skip-git-repo-check"]),
            # What its subagents do and spend is not in its output, so no budget could hold them.
            *["--config", "agents.enabled=false"],
            *(_READ_ONLY if self.iteration.read_only else granted),
            *self.option("--model", self.spec.model, "-m"),
            *self.args,
            *self.option("resume", self.session),
            "-",
        ]

    def read(self, event: Fields) -> Iterator[Event]:
        self._find_log()
        yield from self.poll()
        match event["type"].text:
            case "thread.started":
                self.session = event["thread_id"].text
                yield Session(self.session)
            case "item.started" | "item.completed" if event["item"]["type"].text == "collab_tool_call":
                yield Unreported()
            case "item.started":
                if call := self._call(event["item"]):
                    yield call
            case "item.completed":
                yield from self._completed(event["item"])
            case "turn.completed":
                total = _usage(event["usage"])
                self._logged = max(self._logged, total, key=lambda usage: usage.tokens)  # the log may still be behind
                yield from (Total((FinalUsage(total, self._model),), of_session=True), Finish())
            case "error":
                message = event["message"].text
                if "Incomplete response" in message:  # which is paid for, and left out of its figures
                    yield Unreported()
                yield Failure(message, retrying=message.startswith("Reconnecting"))
            case "turn.failed":
                yield Failure(event["error"]["message"].text, final=True)

    def poll(self) -> Iterator[Event]:
        for record in self._log.new_records():
            payload = record["payload"]
            if record["type"].text == "turn_context":
                self._model = payload["model"].text
            total = _usage(payload["thread_token_usage"] or payload["info"]["total_token_usage"])
            if total.tokens > self._logged.tokens:
                request, self._logged = total - self._logged, total
                yield FinalUsage(request, self._model)

    def _find_log(self) -> None:
        if self.session:
            self._log.find(f"*/*/*/rollout-*-{escape(self.session)}.jsonl")

    def _call(self, item: Fields) -> ToolCall | None:
        call_id = f"{self._prefix}_{item['id'].text}"
        match item["type"].text:
            case "command_execution":
                return ToolCall(call_id, "command_execution", {"command": item["command"].text})
            case "file_change":
                return ToolCall(call_id, "file_change", {"changes": item["changes"].value})
            case "mcp_tool_call":
                return ToolCall(call_id, f"{item['server'].text}___{item['tool'].text}", item["arguments"].value)
            case "web_search" if item["query"]:
                return ToolCall(call_id, "web_search", {"query": item["query"].text})
        return None

    def _completed(self, item: Fields) -> Iterator[Event]:
        kind, status = item["type"].text, item["status"].text
        if kind == "agent_message":
            yield Text(item["text"].text)
        elif kind == "reasoning":
            yield Reasoning(item["text"].text)
        elif call := self._call(item):
            yield call
            content = item["aggregated_output"].text or item["result"]["content"].prose or item["error"]["message"].text
            # A patch that does not apply never becomes an item, so a failed one was not allowed to write.
            if status == "declined" or (
                status == "failed" and (kind == "file_change" or content.startswith(_SANDBOXES))
            ):
                yield Refused(call.id)
            if code := item["exit_code"].count:
                content = f"Exit code {code}\n{content}"
            failed = status in ("failed", "declined")
            yield ToolEnded(call.id, content or status, failed, "input" if kind == "file_change" else None)


def _usage(usage: Fields) -> Usage:
    keys = ("input_tokens", "cached_input_tokens", "cache_write_input_tokens", "output_tokens")
    return Usage(*(usage[key].count for key in keys))
