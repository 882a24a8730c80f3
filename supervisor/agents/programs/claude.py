"""Claude Code."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime, timedelta

from supervisor.agents.programs.events import (
    Activity,
    Delegated,
    Event,
    Failure,
    Fields,
    FinalUsage,
    Finish,
    PartialUsage,
    Progress,
    Refused,
    Session,
    ToolEnded,
    Total,
    Usage,
)
from supervisor.agents.programs.program import Preset
from supervisor.agents.provider_errors import from_epoch
from supervisor.conversation.messages import Reasoning, Text, ToolCall

_STATUSES = {"authentication_failed": 401, "billing_error": 402, "rate_limit": 429, "server_error": 500}
# Its plan mode would tell the model to answer with a plan, and leaves it the shell.
_READ_ONLY = ("--permission-mode", "dontAsk", "--tools", "Read,Grep,Glob", "--strict-mcp-config")


class Claude(Preset):
    title = "Claude Code"
    package = "@anthropic-ai/claude-code"
    login = "run `claude auth login`, or set ANTHROPIC_API_KEY"
    permissions = "the agent's `args`, and the `permissions` in Claude Code's settings files"
    reports_cost = True
    not_for_readers = (
        *("--permission-mode", "--dangerously-skip-permissions", "--allowedTools", "--allowed-tools", "--tools"),
        *("--mcp-config", "--strict-mcp-config", "--worktree", "-w", "--continue", "-c", "--resume", "-r"),
        *("--session-id", "--fork-session"),
    )

    _request: PartialUsage | None = None
    _reset: datetime | None = None

    def arguments(self) -> list[str]:
        granted = [
            *self.option("--permission-mode", "acceptEdits", "--dangerously-skip-permissions"),
            *self.option("--allowedTools", "Bash", "--allowed-tools"),
        ]
        return [
            # Only the partial messages hold a request's output tokens before the end.
            *["-p", "--output-format", "stream-json", "--verbose", "--include-partial-messages"],
            *(_READ_ONLY if self.iteration.read_only else granted),
            *self.option("--model", self.spec.model),
            *self.option("--resume", self.session),
            *self.args,
        ]

    def read(self, event: Fields) -> Iterator[Event]:
        match event["type"].text:
            case "system":
                yield from self._notice(event)
            case "stream_event":
                yield from self._partial(event["event"])
            case "assistant" if event["error"] or event["is_api_error_message"]:
                if not event["parent_tool_use_id"]:
                    yield self._failure(event, event["message"]["content"].prose)
            case "assistant" | "user":
                yield from self._message(event)
            case "rate_limit_event":
                # No failure in itself: extra usage or another model may take over.
                limit = event["rate_limit_info"]
                self._reset = from_epoch(limit["resetsAt"].count) if limit["status"].text == "rejected" else None
            case "result":
                yield from self._result(event)

    def _notice(self, event: Fields) -> Iterator[Event]:
        match event["subtype"].text:
            case "init":
                yield Session(event["session_id"].text, event["model"].text)
            case "permission_denied":
                yield Refused(event["tool_use_id"].text)
            case "api_retry":
                delay = timedelta(milliseconds=event["retry_delay_ms"].count)
                retry_at = self.iteration.now() + delay if delay > timedelta(minutes=1) else None
                yield Failure(event["error"].text, event["error_status"].count, retry_at, retrying=True)

    def _partial(self, event: Fields) -> Iterator[Event]:
        if event["type"].text == "message_start":
            self._request = _request(event["message"])
            yield from (Progress(), self._request)
        elif event["type"].text == "message_delta" and self._request:
            yield replace(
                self._request, usage=replace(self._request.usage, output=event["usage"]["output_tokens"].count)
            )

    def _message(self, event: Fields) -> Iterator[Event]:
        message, parent = event["message"], event["parent_tool_use_id"].text
        request = _request(message)
        if request.usage.tokens and not (self._request and self._request.id == request.id):
            yield request
        for block in message["content"].items:
            if activity := _activity(event["type"].text, block):
                yield Delegated(f"subagent-{parent[-8:]}", activity) if parent else activity

    def _result(self, event: Fields) -> Iterator[Event]:
        for denial in event["permission_denials"].items:
            yield Refused(denial["tool_use_id"].text)
        # `modelUsage` and `total_cost_usd` cover the whole session, and `usage` can miss the last request.
        models = event["model_usage_since_last_result"] or (Fields() if self.session else event["modelUsage"])
        cost = None if self.session else event["total_cost_usd"].number
        yield Total(tuple(_used(*entry) for entry in models.entries) or (FinalUsage(_usage(event["usage"]), "", cost),))
        if event["is_error"]:
            errors = "\n".join(error.text for error in event["errors"].items)
            yield replace(self._failure(event, event["result"].text or errors or event["subtype"].text), final=True)
        else:
            yield Finish(event["result"].text)

    def _failure(self, event: Fields, message: str) -> Failure:
        if (event["stop_reason"] or event["message"]["stop_reason"]).text == "refusal":
            return Failure(f"stop reason refusal: {message}")  # its words for that change from model to model
        status = event["api_error_status"].count or _STATUSES.get(event["error"].text, 0)
        return Failure(message, status, self._reset if status in (0, 429) else None)


def _activity(role: str, block: Fields) -> Activity | None:
    match role, block["type"].text:
        case "assistant", "text":
            return Text(block["text"].text)
        case "assistant", "thinking":
            return Reasoning(block["thinking"].text)
        case "assistant", "tool_use":
            return ToolCall(block["id"].text, block["name"].text, block["input"].value)
        case "user", "tool_result":
            return ToolEnded(block["tool_use_id"].text, block["content"].prose, bool(block["is_error"]))
    return None


def _request(message: Fields) -> PartialUsage:
    return PartialUsage(message["id"].text, _usage(message["usage"]), message["model"].text)


def _usage(usage: Fields) -> Usage:
    cached, written = usage["cache_read_input_tokens"].count, usage["cache_creation_input_tokens"].count
    return Usage(usage["input_tokens"].count + cached + written, cached, written, usage["output_tokens"].count)


def _used(model: str, usage: Fields) -> FinalUsage:
    cached, written = usage["cacheReadInputTokens"].count, usage["cacheCreationInputTokens"].count
    tokens = Usage(usage["inputTokens"].count + cached + written, cached, written, usage["outputTokens"].count)
    return FinalUsage(tokens, model, usage["costUSD"].number)
