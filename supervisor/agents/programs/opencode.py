"""OpenCode."""

import json
import re
from collections.abc import Iterator
from datetime import timedelta

from supervisor.agents.programs.events import (
    Event,
    Failure,
    Fields,
    FinalUsage,
    Finish,
    Progress,
    Refused,
    Session,
    ToolEnded,
    Unreported,
    Usage,
)
from supervisor.agents.programs.program import Preset
from supervisor.conversation.messages import Reasoning, Text, ToolCall

# Edits and commands are allowed by default.
_PERMISSIONS = {
    "webfetch": "deny",
    "websearch": "deny",
    "external_directory": "deny",
    "task": "deny",  # What its subagents do and spend is not in its output, so no budget could hold them.
    "doom_loop": "allow",  # Its loop check ignores results, and so stops polling.
}
# Its plan agent would tell the model to answer with a plan, and keeps the shell. `*_*` is each tool of an MCP server.
_READ_ONLY = {"*_*": "deny", "edit": "deny", "bash": "deny"} | _PERMISSIONS
_CONFIG = "OPENCODE_CONFIG_CONTENT"
_READER = "supervisor-reader"
_REFUSALS = ("The user rejected permission", "The user has specified a rule", "Model tried to call unavailable tool")
_LOGGED_ERROR = re.compile(
    r'timestamp=\S+ level=ERROR run=\S+ message=(?P<what>"stream error"|failed) '
    r'(?P<about>.*?)\berror="(?P<message>(?:[^"\\]|\\.)*)'
)


class OpenCode(Preset):
    title = "OpenCode"
    package = "opencode-ai"
    login = "run `opencode auth login`, or set the provider's key"
    permissions = "the `permission` in opencode.json, and OPENCODE_PERMISSION"
    reports_cost = True
    retry_silence = 45
    not_for_readers = ("--agent", "--auto", "--command", "--dir", "--continue", "-c", "--session", "-s", "--fork")

    _cause = ""
    _step_has_tools = False

    def arguments(self) -> list[str]:
        return [
            # Only the log tells of a request that will be retried, perhaps in hours.
            *["run", "--format", "json", "--print-logs"],
            *self.option("--log-level", "ERROR"),
            # It trusts an inherited $PWD over its real working directory.
            *self.option("--dir", str(self.iteration.executor.cwd)),
            # Without a title it pays a model for one, and leaves that out of its figures.
            *self.option("--title", "supervisor"),
            *self.option("--model", self.spec.model, "-m"),
            *self.option("--session", self.session),
            *self.option("--agent", _READER if self.iteration.read_only else None),
            *self.args,
        ]

    def command(self) -> list[str]:
        """Our limits go on the command line, since a container gets no variable that it is not told of."""
        granted = self.env.get("OPENCODE_PERMISSION", json.dumps(_PERMISSIONS))
        limits = [f"OPENCODE_PERMISSION={json.dumps(_READ_ONLY) if self.iteration.read_only else granted}"]
        if not self.env.get(_CONFIG):
            limits.append(f"{_CONFIG}={self._config(Fields({}))}")
        return ["env", *limits, *super().command()]

    def environment(self) -> dict[str, str]:
        """The user's own config may hold a key, so that stays off the command line."""
        own = Fields.parse(self.env.get(_CONFIG, ""))
        return {} if own.value is None else {_CONFIG: self._config(own)}

    def _config(self, own: Fields) -> str:
        # Nobody is there to allow what it asks for, such as reading .env.test, and by default that ends its turn.
        added = {"experimental": {"continue_loop_on_deny": True} | own["experimental"].mapping}
        if self.iteration.read_only:  # an agent's permissions come after all others
            added["agent"] = own["agent"].mapping | {_READER: {"mode": "primary", "permission": _READ_ONLY}}
        return json.dumps(own.mapping | added)

    def read(self, event: Fields) -> Iterator[Event]:
        part = event["part"]
        match event["type"].text:
            case "step_start":
                yield from (Session(event["sessionID"].text), Progress())
            case "text":
                yield Text(part["text"].text)
            case "reasoning":
                yield Reasoning(part["text"].text)
            case "tool_use":
                self._step_has_tools = True
                yield from _tool(part)
            case "step_finish":
                # A cost of 0 is what it says of a model whose price it does not know.
                yield FinalUsage(_usage(part["tokens"]), cost_usd=part["cost"].number or None)
                if part["reason"].text == "stop" and not self._step_has_tools:  # some providers always say "stop"
                    yield Finish()
                self._step_has_tools = False
            case "error":
                yield self._failure(event["error"])

    def read_error(self, line: str) -> Iterator[Event]:
        if not (logged := _LOGGED_ERROR.match(line[:4000])):
            return
        if logged["what"] == "failed":
            # The event that goes with this says only "Unexpected server error", and may come first or second.
            self._cause = logged["message"]
            yield Failure(self._cause)
        elif "mode=subagent" not in logged["about"] and "small=true" not in logged["about"]:
            yield Failure(logged["message"], retrying=True)

    def _failure(self, error: Fields) -> Failure:
        data = error["data"]
        wait = data["responseHeaders"]["retry-after"].text
        retry_at = self.iteration.now() + timedelta(seconds=int(wait)) if re.fullmatch("[0-9]{1,7}", wait) else None
        message = self._cause or f"{error['name'].text}: {data['message'].text}"
        return Failure(message, data["statusCode"].count, retry_at)


def _tool(part: Fields) -> Iterator[Event]:
    call_id, name, state = part["callID"].text, part["tool"].text, part["state"]
    # A call of a tool that its permissions have removed is reported as a call of `invalid`.
    error = state["input"]["error"].text if name == "invalid" else state["error"].text
    yield ToolCall(call_id, name, state["input"].value)
    if error.startswith(_REFUSALS):
        yield Refused(call_id)
    elif name == "task":
        yield Unreported()
    yield ToolEnded(call_id, error or state["output"].text, bool(error or state["metadata"]["exit"]))


def _usage(tokens: Fields) -> Usage:
    cached, written = tokens["cache"]["read"].count, tokens["cache"]["write"].count
    output = tokens["output"].count + tokens["reasoning"].count
    return Usage(tokens["input"].count + cached + written, cached, written, output)
