"""Our side of one turn: shake hands, open a session, send the briefing, and answer what the agent asks.

The SDK's types spell what we send. Its connection is not used: that needs an event loop and a process of its own, and
ours belongs to the executor. What arrives is read leniently, since every agent adds to the protocol.
"""

import json
import os
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from acp import PROTOCOL_VERSION, RequestError, schema
from pydantic import BaseModel

from supervisor.agents.acp.meter import AcpMeter
from supervisor.agents.acp.updates import Updates, turn_usage
from supervisor.agents.presets.events import Event, Failure, FinalUsage, Finish, Refused, Session
from supervisor.agents.presets.fields import Fields
from supervisor.agents.presets.program import Program, as_prompt
from supervisor.agents.protocol import Iteration
from supervisor.goal.agents import AcpSpec
from supervisor.process.executor import Input

_HANDSHAKE_SECONDS = 120  # long enough for npx to fetch the agent first
_CANCEL_SECONDS = 3
_WRITES = ("edit", "delete", "move")
_READS = ("read", "search", "think")

_Handler = Callable[[Fields], Iterable[Event]]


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
