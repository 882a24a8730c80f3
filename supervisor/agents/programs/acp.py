"""Our side of one turn of the Agent Client Protocol: open a session, send the briefing, and answer the agent.

The SDK's types spell what we send. Its connection is not used: that needs an event loop and a process of its own, and
ours belongs to the executor. What arrives is read leniently, since every agent adds to the protocol.
"""

import json
import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from acp import PROTOCOL_VERSION, RequestError, schema
from pydantic import BaseModel

from supervisor.agents.programs.events import (
    ContextSize,
    Event,
    Failure,
    Fields,
    FinalUsage,
    Finish,
    Progress,
    Refused,
    Session,
    SessionCost,
    Spending,
    ToolEnded,
    Usage,
)
from supervisor.agents.programs.meter import Meter
from supervisor.agents.programs.program import Program, as_prompt
from supervisor.agents.protocol import Iteration
from supervisor.conversation.messages import Reasoning, Text, ToolCall
from supervisor.goal.agents import AcpSpec, Prices
from supervisor.model.spend import Spend
from supervisor.process.child import Input

# A sum of several requests is well above the size of the last. A figure below this is that request alone.
_SUM_OF_REQUESTS = 1.2

_HANDSHAKE_SECONDS = 120  # long enough for npx to fetch the agent first
_CANCEL_SECONDS = 3
_WRITES = ("edit", "delete", "move")
_READS = ("read", "search", "think")
_Handler = Callable[[Fields], Iterable[Event]]
_LONGEST_TEXT = 1_000_000


class AcpMeter(Meter):
    """Takes the agent's figure where that is surely the whole turn's, and otherwise the larger of it and a guess."""

    def __init__(self, model: str, prices: Prices | None, *, briefing: str, saved: Mapping[str, Any]) -> None:
        super().__init__(model, prices, briefing=briefing, saved=saved)
        self._resumed = bool(saved)
        self._earlier_cost = self._session_cost = float(saved.get("cost", 0))
        self._reported = Usage()
        self._steps = 0
        self._size = 0
        self._unseen = 0  # what each request holds beyond the transcript, such as the agent's own prompt

    @property
    def provisional(self) -> Spend:
        guess = self._guess.usage + Usage(self._unseen * self._steps, self._unseen * max(0, self._steps - 1))
        is_sum = self._steps <= 1 or 0 < _SUM_OF_REQUESTS * self._size < self._reported.tokens
        trusted = is_sum and self._reported.tokens > 0
        usage = self._reported if trusted else max(self._reported, guess, key=lambda usage: usage.tokens)
        cost = self._own_cost if self._own_cost and not self._prices else self._estimate(usage, "").cost
        # In a resumed session, agents differ in where their counts begin.
        return Spend(usage.tokens, cost, estimated=usage.tokens > 0 and (self._resumed or not trusted))

    def to_save(self) -> dict[str, Any]:
        return {"cost": self._session_cost}

    def count(self, event: Spending) -> None:
        match event:
            case ContextSize():
                self._size = max(self._size, event.tokens)
                self._unseen = max(self._unseen, event.tokens - self._context)
            case SessionCost():
                if event.usd < self._earlier_cost:
                    self._earlier_cost = 0  # its count has started again
                self._session_cost = event.usd
            case FinalUsage():
                self._reported = event.usage
                if not self._own_cost and self._cost(event.usage, self.model) is None:
                    self.unpriced = self.model

    def estimate_from_text(self, size: int, *, from_model: bool, new_step: bool) -> None:
        self._steps += new_step
        super().estimate_from_text(size, from_model=from_model, new_step=new_step)

    @property
    def _own_cost(self) -> float:
        return self._session_cost - self._earlier_cost


class AcpClient(Program):
    login = "run the agent by itself and sign in, or give its key in `env`"
    permissions = "the agent's own settings, and its flags in `acp`"
    meter = AcpMeter
    exit_grace = 2
    exit_code_counts = False

    def __init__(self, spec: AcpSpec, iteration: Iteration, session: str | None) -> None:
        self.title = f"`{spec.label}`"
        self._spec, self._workspace, self._briefing = spec, iteration.executor.cwd.absolute(), iteration.briefing.text
        self._read_only = iteration.read_only
        self._session = session or ""
        self._can_load = False
        self._updates = Updates()
        self._outbox = ""
        self._requests = 0
        self._on_result: _Handler | None = None  # for the one request that is open; None once the turn is over
        self._started = time.monotonic()
        self._cancelled: float | None = None
        hello = schema.InitializeRequest(
            protocol_version=PROTOCOL_VERSION, client_capabilities=schema.ClientCapabilities()
        )
        self._request("initialize", hello, self._open_session)

    @property
    def remedy(self) -> str:
        return "Check that the command in `acp` starts the agent in its ACP mode, and the agent's own settings."

    def command(self) -> str:
        return self._spec.acp

    def stdin(self) -> Input:
        return self._take_outbox

    def read(self, event: Fields) -> Iterator[Event]:
        method, params, request_id = event["method"].text, event["params"], event["id"].value
        if method == "session/update":
            if self._in_turn:  # before it, a session that is being loaded replays its history
                yield from self._updates.read(params["update"])
        elif method == "session/request_permission":
            yield from self._decide(request_id, params)
        elif method:
            if request_id is not None:
                self._send(id=request_id, error=RequestError.method_not_found(method).to_error_obj())
        elif self._on_result and request_id == self._requests:
            yield from self._updates.flush()
            handler, self._on_result = self._on_result, None
            if not event["error"]:
                yield from handler(event["result"])
            elif self._cancelled is None:
                yield _failure(event["error"])

    def poll(self) -> Iterator[Event]:
        if self._on_result == self._open_session and time.monotonic() - self._started > _HANDSHAKE_SECONDS:
            self._on_result = None
            yield Failure("it does not answer the protocol's first request", final=True)

    def cancel(self) -> bool:
        if not self._in_turn:
            return True
        if self._cancelled is None:
            self._cancelled = time.monotonic()
            self._send(method="session/cancel", params=_wire(schema.CancelNotification(session_id=self._session)))
        return time.monotonic() - self._cancelled > _CANCEL_SECONDS

    def close(self, exit_code: int) -> Iterator[Event]:
        return self._updates.flush()

    @property
    def _in_turn(self) -> bool:
        return self._on_result == self._end_turn

    def _open_session(self, hello: Fields) -> Iterator[Event]:
        self._can_load, cwd = bool(hello["agentCapabilities"]["loadSession"]), str(self._workspace)
        if (version := hello["protocolVersion"].count) != PROTOCOL_VERSION:
            yield Failure(f"it speaks version {version} of the protocol, and we speak {PROTOCOL_VERSION}", final=True)
        elif self._session and self._can_load:
            load = schema.LoadSessionRequest(cwd=cwd, session_id=self._session, mcp_servers=[])
            self._request("session/load", load, self._begin_turn)
        else:
            self._request("session/new", schema.NewSessionRequest(cwd=cwd, mcp_servers=[]), self._begin_turn)

    def _begin_turn(self, session: Fields) -> Iterator[Event]:
        self._session = session["sessionId"].text or self._session
        yield Session(self._session if self._can_load else "", _model_of(session))
        briefing = schema.TextContentBlock(type="text", text=as_prompt(self._briefing))
        prompt = schema.PromptRequest(session_id=self._session, prompt=[briefing])
        self._request("session/prompt", prompt, self._end_turn)

    def _end_turn(self, result: Fields) -> Iterator[Event]:
        usage = turn_usage(result)
        if usage.tokens or self._cancelled is None:
            yield FinalUsage(usage)
        if self._cancelled is None:
            reason = result["stopReason"].text
            yield Finish() if reason == "end_turn" else Failure(f"stop reason {reason}", final=True)

    def _decide(self, request_id: object, params: Fields) -> Iterator[Event]:
        """Answer for the person who is not there. Never "always" if it can be helped, which would outlast the run."""
        call = self._updates.merge(params["toolCall"])
        verb = "allow" if self._is_granted(call) else "reject"
        options = {option["kind"].text: option["optionId"].text for option in reversed(params["options"].items)}
        choice = None if self._cancelled else options.get(f"{verb}_once") or options.get(f"{verb}_always")
        outcome = {"outcome": "selected", "optionId": choice} if choice else {"outcome": "cancelled"}
        self._send(id=request_id, result=_wire(schema.RequestPermissionResponse.model_validate({"outcome": outcome})))
        yield from self._updates.begin(call)
        if verb == "reject" or not choice:
            yield Refused(call["toolCallId"].text)

    def _is_granted(self, call: Fields) -> bool:
        """As for a preset: it may run commands and edit the workspace, but not fetch pages or edit other files."""
        kind, root = call["kind"].text, os.path.realpath(self._workspace)
        if self._read_only:
            return kind in _READS
        paths = [place["path"].text for place in call["locations"].items + call["content"].items]
        inside = (Path(os.path.realpath(Path(root, path.replace("\0", "")))).is_relative_to(root) for path in paths)
        return all(inside) if kind in _WRITES else kind != "fetch"

    def _request(self, method: str, params: BaseModel, on_result: _Handler) -> None:
        self._requests, self._on_result = self._requests + 1, on_result
        self._send(id=self._requests, method=method, params=_wire(params))

    def _send(self, **message: object) -> None:
        self._outbox += json.dumps({"jsonrpc": "2.0", **message}) + "\n"

    def _take_outbox(self) -> str | None:
        text, self._outbox = self._outbox, ""
        return text if text or self._on_result else None


def _wire(message: BaseModel) -> dict[str, Any]:
    return message.model_dump(by_alias=True, exclude_none=True, exclude_unset=True)


def _model_of(session: Fields) -> str:
    chosen = (
        option["currentValue"].text for option in session["configOptions"].items if option["category"].text == "model"
    )
    return next(chosen, session["models"]["currentModelId"].text)


def _failure(error: Fields) -> Failure:
    # JSON-RPC's "Internal error" stands before every cause, and would read as an outage of the provider.
    message, data = error["message"].text.removeprefix("Internal error").lstrip(": "), error["data"]
    details = data.text or data["details"].text or data["message"].text or (json.dumps(data.value) if data else "")
    status = 401 if error["code"].value == RequestError.auth_required().code else error["code"].count
    return Failure(f"{message} {details}".strip(), status, final=True)


class Updates:
    """Text arrives in chunks, and a tool call as a series of changes. Both are passed on whole."""

    def __init__(self) -> None:
        self._text = ""
        self._kind: type[Text | Reasoning] = Text
        self._calls: dict[str, Fields] = {}
        self._ended: set[str] = set()

    def read(self, update: Fields) -> Iterator[Event]:
        if tokens := update["_meta"]["usage"]["totalTokens"].count:  # Qwen Code's, for each request
            yield ContextSize(tokens)
        match update["sessionUpdate"].text:
            case "agent_message_chunk":
                yield from self._chunk(Text, update)
            case "agent_thought_chunk":
                yield from self._chunk(Reasoning, update)
            case "tool_call":
                self._ended.discard(update["toolCallId"].text)  # some models give every call the same id
                yield from self._tool(update)
            case "tool_call_update" if update["toolCallId"].text not in self._ended:
                yield from self._tool(update)
            case "usage_update":
                yield ContextSize(update["used"].count)
                if update["cost"]["currency"].text == "USD" and (amount := update["cost"]["amount"].number):
                    yield SessionCost(amount)

    def merge(self, change: Fields) -> Fields:
        """The whole of a tool call, with this change to it."""
        call_id = change["toolCallId"].text
        fields = self._calls.get(call_id, Fields()).entries + change.entries
        self._calls[call_id] = Fields({key: field.value for key, field in fields if field})
        return self._calls[call_id]

    def begin(self, call: Fields) -> Iterator[Event]:
        yield from self._flush_text()
        name = call["name"].text or call["kind"].text or "tool"
        diffs = [block.value for block in call["content"].items if block["type"].text == "diff"]
        given = call["rawInput"].value or {"title": call["title"].text} | ({"changes": diffs} if diffs else {})
        yield ToolCall(call["toolCallId"].text, name, given)

    def flush(self) -> Iterator[Event]:
        """All that has been held back."""
        yield from self._flush_text()
        while self._calls:
            yield from self.begin(self._calls.pop(next(iter(self._calls))))

    def _chunk(self, kind: type[Text | Reasoning], update: Fields) -> Iterator[Event]:
        if kind is not self._kind or len(self._text) > _LONGEST_TEXT:
            yield from self._flush_text()
        self._kind, self._text = kind, self._text + update["content"]["text"].text
        yield Progress()

    def _flush_text(self) -> Iterator[Event]:
        text, self._text = self._text, ""
        yield self._kind(text)

    def _tool(self, change: Fields) -> Iterator[Event]:
        call = self.merge(change)
        call_id, status = call["toolCallId"].text, call["status"].text
        # While it is pending, its input may still be on the way.
        yield from self._flush_text() if status in ("", "pending") else self.begin(call)
        if status in ("completed", "failed"):
            del self._calls[call_id]
            self._ended.add(call_id)
            output = _output(call)
            shown = output or call["kind"].text in ("execute", "edit")
            yield ToolEnded(call_id, output, status == "failed", None if shown else "output")


def turn_usage(result: Fields) -> Usage:
    """What the agent says at a turn's end, which may be nothing, or only its last request."""
    if not (usage := result["usage"]):
        counts = result["_meta"]["quota"]["token_count"]  # Gemini CLI's
        return Usage(counts["input_tokens"].count, output=counts["output_tokens"].count)
    # Agents differ in whether `inputTokens` includes the cached ones, so the total decides.
    output = usage["outputTokens"].count
    sent = max(usage["inputTokens"].count, usage["totalTokens"].count - output)
    return Usage(sent, usage["cachedReadTokens"].count, usage["cachedWriteTokens"].count, output)


def _output(call: Fields) -> str:
    texts = (block["content"]["text"].text for block in call["content"].items)
    raw = call["rawOutput"]
    if raw.text and call["kind"].text == "execute":
        return raw.text  # its content may add a process id, and then no two results would look alike to the guard
    return "\n".join(filter(None, texts)) or raw.text or (json.dumps(raw.value, ensure_ascii=False) if raw else "")
