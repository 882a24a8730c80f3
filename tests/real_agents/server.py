"""A model server on loopback that follows a script, in the wire formats of all four programs."""

import json
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count

PROVIDER = "provider.test"
REASONING = 5
"""Of each answer's output tokens, in the formats that count reasoning."""
CACHE_WRITE = 50
"""For each answer, in Anthropic's format alone."""

_ids = count(1)


@dataclass(frozen=True)
class Answer:
    text: str
    tool: tuple | None = None
    """A name and its input."""
    fresh: int = 200
    cached: int = 2000
    output: int = 30
    stop: str | None = None
    """The provider's own word for an answer that it has refused or failed to finish."""


@dataclass(frozen=True)
class Refusal:
    status: int
    message: str
    kind: str = "api_error"
    headers: dict = field(default_factory=dict)
    details: dict = field(default_factory=dict)


SILENCE = object()
"""Accept the request and never answer."""


class Server(ThreadingHTTPServer):
    """Gives each request the next entry of `script`, and repeats the last one."""

    def __init__(self, *script):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.script = list(script)
        self.requests = []
        self.headers = []
        self.tls = None
        """Set it to have the server be an HTTP proxy as well, behind which it is https://provider.test."""
        self.hosts = [PROVIDER]
        self.closing = threading.Event()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def renew(self, request):
        """The status and the body for a request to renew a login."""
        return 404, {}

    def next_entry(self, request):
        self.requests.append(request)
        return self.script.pop(0) if len(self.script) > 1 else self.script[0]


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_CONNECT(self):
        if self.path.removesuffix(":443") not in self.server.hosts:
            self._send(403, "{}")
            return
        self.send_response(200)
        self.end_headers()
        with self.server.tls.wrap_socket(self.connection, server_side=True) as tunnel:
            _Handler(tunnel, self.client_address, self.server)

    def do_POST(self):
        self.server.headers.append(str(self.headers))
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        path = self.path.partition("?")[0]
        if path.endswith("/oauth/token"):
            status, body = self.server.renew(request)
            return self._send(status, json.dumps(body))
        if path.endswith(":generateContent"):
            # Gemini CLI's router, which asks a small model which model should do the work.
            choice = {"complexity_reasoning": "Routine.", "complexity_score": 90}
            return self._send(200, json.dumps(_gemini(Answer(json.dumps(choice)), "")[0]))
        events = next((events for ending, events in _FORMATS.items() if path.endswith(ending)), None)
        if events is None:
            return self._send(404, "{}")
        entry = self.server.next_entry(request)
        if entry is SILENCE:
            return self.server.closing.wait()
        if isinstance(entry, Refusal):
            error = {"type": entry.kind, "message": entry.message} | entry.details
            if events is _gemini:
                error |= {"code": entry.status, "status": entry.kind}
            return self._send(entry.status, json.dumps({"type": "error", "error": error}), entry.headers)
        stream = "".join(map(_frame, events(entry, request.get("model"))))
        return self._send(200, stream, {"content-type": "text/event-stream"})

    def _send(self, status, text, headers=None):
        body = text.encode()
        self.send_response(status)
        for name, value in (
            {"content-type": "application/json", "content-length": len(body)} | (headers or {})
        ).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)


def _frame(event):
    if isinstance(event, str):
        return f"data: {event}\n\n"
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event)}\n\n"


def _anthropic(answer, model):
    usage = {
        "input_tokens": answer.fresh,
        "cache_read_input_tokens": answer.cached,
        "cache_creation_input_tokens": CACHE_WRITE,
        "output_tokens": 1,
    }
    message = {"id": f"msg_{next(_ids)}", "type": "message", "role": "assistant", "model": model, "content": []}
    yield {"type": "message_start", "message": message | {"usage": usage}}
    blocks = [({"type": "text", "text": ""}, {"type": "text_delta", "text": answer.text})]
    if answer.tool:
        name, arguments = answer.tool
        call = {"type": "tool_use", "id": f"toolu_{next(_ids)}", "name": name, "input": {}}
        blocks.append((call, {"type": "input_json_delta", "partial_json": json.dumps(arguments)}))
    for index, (block, delta) in enumerate(blocks):
        yield {"type": "content_block_start", "index": index, "content_block": block}
        yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    reason = answer.stop or ("tool_use" if answer.tool else "end_turn")
    yield {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": {"output_tokens": answer.output}}
    yield {"type": "message_stop"}


def _responses(answer, _model):
    response = {"id": f"resp_{next(_ids)}"}
    yield {"type": "response.created", "response": response}
    content = [{"type": "output_text", "text": answer.text}]
    items = [{"type": "message", "role": "assistant", "id": f"msg_{next(_ids)}", "content": content}]
    if answer.tool:
        name, arguments = answer.tool
        namespace, _, name = name.rpartition(".")
        call = {"call_id": f"call_{next(_ids)}", "name": name} | ({"namespace": namespace} if namespace else {})
        if isinstance(arguments, str):
            items.append(call | {"type": "custom_tool_call", "input": arguments})
        else:
            items.append(call | {"type": "function_call", "arguments": json.dumps(arguments)})
    for item in items:
        yield {"type": "response.output_item.done", "item": item}
    usage = {
        "input_tokens": answer.fresh + answer.cached,
        "input_tokens_details": {"cached_tokens": answer.cached},
        "output_tokens": answer.output,
        "output_tokens_details": {"reasoning_tokens": REASONING},
        "total_tokens": answer.fresh + answer.cached + answer.output,
    }
    if answer.stop:
        response |= {"status": "incomplete", "incomplete_details": {"reason": answer.stop}}
    yield {"type": f"response.{response.get('status', 'completed')}", "response": response | {"usage": usage}}


def _chat(answer, model):
    chunk = {"id": f"chat_{next(_ids)}", "object": "chat.completion.chunk", "created": 0, "model": model}
    delta = {"role": "assistant", "content": answer.text}
    yield chunk | {"choices": [{"index": 0, "delta": delta}]}
    if answer.tool:
        name, arguments = answer.tool
        function = {"name": name, "arguments": json.dumps(arguments)}
        call = {"index": 0, "id": f"call_{next(_ids)}", "type": "function", "function": function}
        yield chunk | {"choices": [{"index": 0, "delta": {"tool_calls": [call]}}]}
    usage = {
        "prompt_tokens": answer.fresh + answer.cached,
        "prompt_tokens_details": {"cached_tokens": answer.cached},
        "completion_tokens": answer.output,
        "completion_tokens_details": {"reasoning_tokens": REASONING},
        "total_tokens": answer.fresh + answer.cached + answer.output,
    }
    end = {"index": 0, "delta": {}, "finish_reason": answer.stop or ("tool_calls" if answer.tool else "stop")}
    yield chunk | {"choices": [end], "usage": usage}
    yield "[DONE]"


def _gemini(answer, _model):
    parts = [{"text": answer.text}]
    if answer.tool:
        parts.append({"functionCall": {"name": answer.tool[0], "args": answer.tool[1]}})
    usage = {
        "promptTokenCount": answer.fresh + answer.cached,
        "cachedContentTokenCount": answer.cached,
        "candidatesTokenCount": answer.output - REASONING,
        "thoughtsTokenCount": REASONING,
        "totalTokenCount": answer.fresh + answer.cached + answer.output,
    }
    if answer.stop == "PROHIBITED_CONTENT":  # of the prompt, so there is no answer at all
        return [{"promptFeedback": {"blockReason": answer.stop}, "usageMetadata": usage}]
    candidate = {"index": 0, "content": {"role": "model", "parts": parts}, "finishReason": answer.stop or "STOP"}
    return [{"candidates": [candidate], "usageMetadata": usage}]


_FORMATS = {"/messages": _anthropic, "/responses": _responses, "/completions": _chat, ":streamGenerateContent": _gemini}
