"""A scripted model on loopback, as strict as the real ones. It speaks OpenAI's chat format and Anthropic's.

    with ModelServer([Say(calls=[shell("touch done")]), "Finished"]) as server:
        project.goal(agent=server.agent(), check="test -e done")

A script is a list of answers, whose last one repeats, or a function from a `Request` to an answer. An answer is a text,
a `Say` or a `Fail`. A request that is invalid or over `limit` tokens is refused, and never reaches the script.
"""

import json
import re
import threading
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count, pairwise

FORMATS = ("openai", "anthropic")


@dataclass
class Say:
    text: str = ""
    calls: list = field(default_factory=list)
    """Each a tool's name and its arguments. In OpenAI's format, arguments given as text are sent as they are."""
    reasoning: str = ""
    cut_off: bool = False
    usage: bool = True
    cached: int = 0
    call_id: str | None = None
    written_to_cache: int = 0
    refusal: str = ""
    stop_reason: str | None = None


@dataclass
class Fail:
    status: int
    message: str = "It failed"
    code: str | None = None
    headers: dict = field(default_factory=dict)


def shell(command):
    return "shell", {"command": command}


def signature(reasoning):
    return f"signed+{reasoning[::-1]}=="


@dataclass
class Turn:
    role: str
    texts: list = field(default_factory=list)
    calls: list = field(default_factory=list)
    """Each an id, a name and arguments."""
    results: list = field(default_factory=list)
    """Each an id and a text."""
    reasoning: list = field(default_factory=list)


@dataclass
class Request:
    body: bytes
    headers: dict
    system: str
    tools: list
    turns: list
    number: int = 0
    """How many requests reached the script before it."""

    @property
    def text(self):
        """All that the user said."""
        return "\n".join(text for turn in self.turns if turn.role == "user" for text in turn.texts)

    @property
    def results(self):
        """The results of the last step."""
        return [text for _, text in self.turns[-1].results]


class InvalidRequestError(Exception):
    pass


class ModelServer:
    def __init__(self, script, *, limit=None, bytes_per_token=4, keep=True):
        """With `keep=False`, `requests` stays empty, for runs of many steps."""
        self.script, self.limit, self.bytes_per_token, self.keep = script, limit, bytes_per_token, keep
        self.requests, self.invalid, self.overflows = [], [], []
        self.answered = self.tokens = self.largest = 0
        self._sent = self._repeated = 0
        self._previous = b""
        self._ids = count(1)
        self._lock = threading.Lock()
        self._http = _Server(("127.0.0.1", 0), _Handler)
        self._http.model = self
        self.url = f"http://127.0.0.1:{self._http.server_port}"

    def __enter__(self):
        threading.Thread(target=self._http.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._http.shutdown()
        self._http.server_close()

    def agent(self, wire="openai", **keys):
        """A goal's `agent` that reaches this server."""
        model, path = {"openai": ("openai-chat:scripted", "/v1"), "anthropic": ("anthropic:scripted", "")}[wire]
        return {"model": model, "base_url": self.url + path, "context_window": 200_000} | keys

    @property
    def reuse(self):
        """The share of all request bytes that repeated the start of the request before."""
        return self._repeated / self._sent

    def respond(self, path, headers, body):
        """The status, the JSON or a generator of events, and the headers."""
        wire = _Anthropic if "/messages" in path else _OpenAI
        try:
            request = Request(body, headers, *wire.read(json.loads(body)))
            _validate(request)
        except InvalidRequestError as error:
            self.invalid.append(str(error))
            return 400, wire.error(Fail(400, str(error))), {}
        tokens = int(len(body) / self.bytes_per_token)
        if self.limit and tokens > self.limit:
            self.overflows.append(tokens)
            return 400, wire.error(wire.overflow(tokens, self.limit)), {}
        self._note(request)
        script = self.script
        answer = script(request) if callable(script) else script[min(request.number, len(script) - 1)]
        if isinstance(answer, Fail):
            return answer.status, wire.error(answer), answer.headers
        say = Say(answer) if isinstance(answer, str) else answer
        calls = [(say.call_id or f"call_{next(self._ids)}", *call) for call in say.calls]
        written = 1 + len(say.text + say.reasoning + json.dumps(say.calls)) // 4
        with self._lock:
            self.tokens += tokens + written
        reply = wire.reply(say, calls, tokens, written)
        return 200, self.stream(wire.events(reply)) if json.loads(body).get("stream") else reply, {}

    def stream(self, events):
        """What is sent of a reply's events. A subclass may hold some back."""
        return events

    def _note(self, request):
        with self._lock:
            request.number, self.answered = self.answered, self.answered + 1
            self.largest = max(self.largest, len(request.body))
            self._sent += len(request.body)
            self._repeated += _shared(self._previous, request.body)
            self._previous = request.body
            if self.keep:
                self.requests.append(request)


class Canned(ModelServer):
    """Its script is a list of statuses with bodies, which it sends whatever it is asked."""

    def respond(self, path, headers, body):
        self.requests.append((headers, body.decode()))
        status, reply = self.script[min(len(self.requests), len(self.script)) - 1]
        return status, iter(reply) if isinstance(reply, tuple) else reply, {}


def _shared(one, other):
    """The length of their common prefix."""
    return bisect_left(range(1, len(one) + 1), True, key=lambda length: one[:length] != other[:length])


def _halves(text):
    return [text[: len(text) // 2], text[len(text) // 2 :]] if text else []


def _require(condition, complaint):
    if not condition:
        raise InvalidRequestError(complaint)


def _validate(request):
    turns = request.turns
    _require(turns and turns[0].role == turns[-1].role == "user", "must start and end with a user message")
    _require(not turns[0].results, "a result has no call")
    for turn, following in pairwise(turns):
        _require(turn.role != following.role, "roles must alternate")
        asked, answered = (sorted(item[0] for item in items) for items in (turn.calls, following.results))
        _require(asked == answered, f"the calls {asked} are followed by the results {answered}")
    calls = [call for turn in turns for call in turn.calls]
    _require(len({call[0] for call in calls}) == len(calls), "ids of calls must be unique")
    for name in [*request.tools, *(call[1] for call in calls)]:
        _require(re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name), f"{name!r} is no valid name of a tool")
    for turn in turns:
        _require(turn.texts or turn.calls or turn.results, "a message is empty")
        _require(all(text.strip() for text in turn.texts), "a text is empty")


class _OpenAI:
    @staticmethod
    def read(data):
        system, turns = "", []
        for message in data["messages"]:
            role, content = message["role"], message.get("content")
            if role in ("system", "developer"):
                system += content
            elif role == "assistant":
                calls = [(call["id"], *_OpenAI.function(call["function"])) for call in message.get("tool_calls", [])]
                reasoning = [message["reasoning_content"]] if "reasoning_content" in message else []
                turns.append(Turn(role, [content] if content else [], calls, reasoning=reasoning))
            else:
                if not turns or turns[-1].role != "user":
                    turns.append(Turn("user"))
                if role == "tool":
                    _require(not turns[-1].texts, "results must come straight after their calls")
                    turns[-1].results.append((message["tool_call_id"], content))
                else:
                    turns[-1].texts.append(content)
        _require(data.get("tools") != [], "tools must not be empty")
        return system, [tool["function"]["name"] for tool in data.get("tools", [])], turns

    @staticmethod
    def function(function):
        try:
            return function["name"], json.loads(function["arguments"])
        except ValueError as error:
            raise InvalidRequestError("a call's arguments are not JSON") from error

    @staticmethod
    def reply(say, calls, read, written):
        message = {"role": "assistant", "content": say.text or None}
        if say.reasoning:
            message["reasoning_content"] = say.reasoning
        for call_id, name, arguments in calls:
            function = {"name": name, "arguments": arguments if isinstance(arguments, str) else json.dumps(arguments)}
            message.setdefault("tool_calls", []).append({"id": call_id, "type": "function", "function": function})
        if say.refusal:
            message["refusal"] = say.refusal
        reason = say.stop_reason or ("length" if say.cut_off else "tool_calls" if calls else "stop")
        usage = {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}
        usage["prompt_tokens_details"] = {"cached_tokens": say.cached}
        choices = [{"index": 0, "message": message, "finish_reason": reason}]
        reply = {"id": "reply", "object": "chat.completion", "created": 1, "model": "scripted", "choices": choices}
        return reply | ({"usage": usage} if say.usage else {})

    @staticmethod
    def events(reply):
        [choice] = reply["choices"]
        message = choice["message"]
        deltas = [{key: message[key]} for key in ("role", "reasoning_content") if key in message]
        deltas += [{"content": half} for half in _halves(message["content"] or "")]
        for index, call in enumerate(message.get("tool_calls", [])):
            first, second = _halves(call["function"]["arguments"]) or ("", "")
            deltas.append(
                {"tool_calls": [call | {"index": index, "function": call["function"] | {"arguments": first}}]}
            )
            deltas.append({"tool_calls": [{"index": index, "function": {"arguments": second}}]})
        deltas += [{"refusal": message["refusal"]}] if "refusal" in message else []
        chunk = reply | {"object": "chat.completion.chunk", "usage": None}
        for delta in deltas:
            yield chunk | {"choices": [{"index": 0, "delta": delta}]}
        yield chunk | {"choices": [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]}
        yield chunk | {"choices": [], "usage": reply.get("usage")}

    @staticmethod
    def overflow(tokens, limit):
        message = f"This model's maximum context length is {limit} tokens. Your messages resulted in {tokens} tokens."
        return Fail(400, message, "context_length_exceeded")

    @staticmethod
    def error(fail):
        return {"error": {"message": fail.message, "type": fail.code or "error", "code": fail.code}}


class _Anthropic:
    @staticmethod
    def read(data):
        _require(data.get("max_tokens"), "needs max_tokens")
        turns = [Turn(message["role"]) for message in data["messages"]]
        for turn, message in zip(turns, data["messages"], strict=True):
            for block in message["content"]:
                match block["type"]:
                    case "text":
                        turn.texts.append(block["text"])
                    case "thinking":
                        _require(block["signature"] == signature(block["thinking"]), "reasoning has been changed")
                        turn.reasoning.append(block["thinking"])
                    case "tool_use":
                        _require(isinstance(block["input"], dict), "a call's input must be an object")
                        turn.calls.append((block["id"], block["name"], block["input"]))
                    case "tool_result":
                        _require(not turn.texts, "results must come first")
                        turn.results.append((block["tool_use_id"], _Anthropic.text(block["content"])))
        return _Anthropic.text(data.get("system", "")), [tool["name"] for tool in data.get("tools", [])], turns

    @staticmethod
    def text(content):
        return content if isinstance(content, str) else "".join(block["text"] for block in content)

    @staticmethod
    def reply(say, calls, read, written):
        thought = {"type": "thinking", "thinking": say.reasoning, "signature": signature(say.reasoning)}
        content = [thought] * bool(say.reasoning) + [{"type": "text", "text": say.text}] * bool(say.text)
        content += [{"type": "tool_use", "id": id_, "name": name, "input": given} for id_, name, given in calls]
        usage = {"cache_read_input_tokens": say.cached, "cache_creation_input_tokens": say.written_to_cache}
        usage |= {"input_tokens": read - sum(usage.values()), "output_tokens": written}
        reason = "refusal" if say.refusal else "max_tokens" if say.cut_off else "tool_use" if calls else "end_turn"
        return {
            "id": "reply",
            "type": "message",
            "role": "assistant",
            "model": "scripted",
            "content": content,
            "stop_reason": say.stop_reason or reason,
            "stop_details": {"type": "refusal", "explanation": say.refusal} if say.refusal else None,
            "usage": usage if say.usage else dict.fromkeys(usage, 0),
        }

    @staticmethod
    def events(reply):
        ending, usage = {key: reply[key] for key in ("stop_reason", "stop_details")}, reply["usage"]
        begun = reply | dict.fromkeys(ending) | {"content": [], "usage": usage | {"output_tokens": 0}}
        yield {"type": "message_start", "message": begun}
        for index, block in enumerate(reply["content"]):
            if block["type"] == "tool_use":
                empty = {"input": {}}
                halves = _halves(json.dumps(block["input"]))
                deltas = [{"type": "input_json_delta", "partial_json": half} for half in halves]
            else:
                empty = {key: "" for key in block if key != "type"}
                deltas = [{"type": f"{key}_delta", key: block[key]} for key in empty]
            yield {"type": "content_block_start", "index": index, "content_block": block | empty}
            yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
            yield {"type": "content_block_stop", "index": index}
        yield {"type": "message_delta", "delta": ending, "usage": {"output_tokens": usage["output_tokens"]}}
        yield {"type": "message_stop"}

    @staticmethod
    def overflow(tokens, limit):
        return Fail(400, f"prompt is too long: {tokens} tokens > {limit} maximum")

    @staticmethod
    def error(fail):
        return {"type": "error", "error": {"type": fail.code or "api_error", "message": fail.message}}


class _Server(ThreadingHTTPServer):
    request_queue_size = 512
    block_on_close = False


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    wbufsize = -1

    def handle(self):
        try:
            super().handle()
        except ConnectionError:  # a client may be stopped or killed in mid-request
            self.wfile.raw.close()

    def do_POST(self):
        size = int(self.headers["Content-Length"])
        if len(body := self.rfile.read(size)) < size:
            raise ConnectionResetError
        headers = {name.lower(): value for name, value in self.headers.items()}
        status, reply, extra = self.server.model.respond(self.path, headers, body)
        if isinstance(reply, Iterator):
            self.send_events(reply)
            return
        payload = json.dumps(reply).encode()
        self.send_response(status)
        for name, value in ({"Content-Type": "application/json", "Content-Length": len(payload)} | extra).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(payload)

    def send_events(self, events):
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        for event in events:
            name = f"event: {event['type']}\n" if "type" in event else ""
            payload = f"{name}data: {json.dumps(event)}\n\n".encode()
            self.wfile.write(b"%x\r\n%s\r\n" % (len(payload), payload))
            self.wfile.flush()
        self.wfile.write(b"0\r\n\r\n")

    def log_message(self, *_):
        pass
