"""Real models, through Pydantic AI's direct requests. That is slow to import, so this module is loaded late."""

import inspect
import json
import re
import ssl
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

import httpx2
from pydantic_ai import exceptions
from pydantic_ai import messages as theirs
from pydantic_ai.direct import model_request
from pydantic_ai.models import Model, ModelRequestParameters, infer_model
from pydantic_ai.providers import Provider, infer_provider_class
from pydantic_ai.settings import ModelSettings
from pydantic_ai.tools import ToolDefinition
from pydantic_core import to_jsonable_python

from supervisor.agents.builtin.endpoint import Endpoint
from supervisor.agents.builtin.faults import Cause, Fault, ProviderError, classify
from supervisor.agents.builtin.model import Answer, ModelSetup, Request
from supervisor.agents.builtin.sdks import adapt_requests, bedrock_client
from supervisor.agents.builtin.tools import encodable
from supervisor.agents.prices import cost_of
from supervisor.conversation.messages import Message, Part, Reasoning, Text, ToolCall
from supervisor.conversation.sizes import estimate_tokens
from supervisor.conversation.view import digest
from supervisor.errors import SetupError
from supervisor.spend import Spend

# Anthropic requires a limit, and counts it against the window. The library's default is the model's whole maximum.
_ANTHROPIC_MAX_TOKENS = 16_384
_TIMEOUT = httpx2.Timeout(None, connect=15)  # the agent's own timeouts bound the rest
_NO_KEY = "not-needed"
_PART_FIELDS = ("id", "signature", "provider_name", "provider_details")
_REPLY_FIELDS = ("provider_name", "canonical_system", "model_name")
_DROPPED_REASONING = "input_transformations"  # without it, Anthropic refuses each request once after a reduction

# They would land in the user's terminal as Python warnings, and advise on code that is not theirs.
warnings.filterwarnings("ignore", module="pydantic_ai")


class Client:
    """One request at a time, on its own HTTP connection."""

    def __init__(self, setup: ModelSetup) -> None:
        self._endpoint = endpoint = setup.endpoint
        self._prices = setup.prices
        self._settings = _settings(setup)
        self._converted: dict[int, tuple[Message, theirs.ModelMessage]] = {}
        try:
            self._http = httpx2.AsyncClient(verify=_ssl_context(), timeout=_TIMEOUT)
            self._model = infer_model(endpoint.model, lambda _: _provider(endpoint, self._http, setup.env))
        except (exceptions.UserError, ImportError, ValueError) as error:
            raise SetupError(f"Cannot use the model {endpoint.model}: {error}") from error
        _adapt_schemas_once(self._model)

    async def ask(self, request: Request) -> Answer:
        tools = [
            ToolDefinition(name=t.name, description=t.description, parameters_json_schema=t.parameters, strict=False)
            for t in request.tools
        ]
        system = [theirs.InstructionPart(request.system)]
        call = model_request(
            self._model,
            self._convert(request.messages),
            model_settings=self._settings,
            model_request_parameters=ModelRequestParameters(function_tools=tools, instruction_parts=system),
            instrument=False,
        )
        try:
            response = await call
        except Exception as error:
            raise ProviderError(self._fault(error)) from error
        return self._answer(response, request)

    async def close(self) -> None:
        await self._http.aclose()

    def _convert(self, view: Sequence[Message]) -> list[theirs.ModelMessage]:
        """Most of a view is the same objects as last time. Holding each one keeps its `id` from being reused."""
        known, self._converted = self._converted, {}
        for index, message in enumerate(view):
            self._converted[id(message)] = known.get(id(message)) or (
                message,
                _sent(message, view[index - 1], self._id),
            )
        return [self._converted[id(message)][1] for message in view]

    def _id(self, call_id: str) -> str:
        """Another provider's ids, in an inherited history, may have characters that these two refuse."""
        if self._endpoint.provider in ("anthropic", "bedrock") and _legal(call_id) != call_id:
            return f"call_{digest(call_id)}"
        return call_id

    def _answer(self, response: theirs.ModelResponse, request: Request) -> Answer:
        usage = response.usage
        opaque = _fields(response, _REPLY_FIELDS)
        if dropped := (response.provider_details or {}).get(_DROPPED_REASONING):
            opaque["provider_details"] = {_DROPPED_REASONING: to_jsonable_python(dropped)}
        message = Message(
            "assistant",
            tuple(part for part in map(_received, response.parts) if part),
            context_tokens=usage.input_tokens + usage.output_tokens if usage.input_tokens else None,
            cut_off=response.finish_reason == "length",
            opaque=opaque,
        )
        sent, written = usage.input_tokens, usage.output_tokens
        if estimated := not sent:
            sent = estimate_tokens(request.system) + estimate_tokens(request.tools) + estimate_tokens(request.messages)
            written = written or message.tokens
        cost = cost_of(
            self._endpoint.model,
            input=sent,
            cached=usage.cache_read_tokens,
            cache_write=usage.cache_write_tokens,
            output=written,
            prices=self._prices,
            base_url=self._endpoint.base_url,
        )
        return Answer(message, Spend(sent + written, cost or 0.0, estimated))

    def _fault(self, error: BaseException) -> Fault:
        if isinstance(error, exceptions.ModelHTTPError):
            return classify(error.status_code, error.body, error.retry_after)
        if isinstance(error, exceptions.ModelRequestRejectedError):
            return classify(400, error.body or str(error))
        root = error
        while cause := root.__cause__ or root.__context__:
            root = cause
        where = httpx2.URL(self._model.base_url or "").netloc.decode()
        message = f"no usable answer from {where}: {root if str(root) else error}"
        if isinstance(error, exceptions.ModelAPIError) and not isinstance(root, ssl.SSLCertVerificationError):
            return classify(None, message, error.retry_after)
        return Fault(Cause.REFUSED, f"{message} ({type(root).__name__})")


@cache
def _ssl_context() -> ssl.SSLContext:
    return httpx2.create_ssl_context()


def _settings(setup: ModelSetup) -> ModelSettings:
    settings, endpoint = ModelSettings(cache=True), setup.endpoint
    if setup.max_tokens:
        settings["max_tokens"] = setup.max_tokens
    elif endpoint.model.startswith(("anthropic:", "bedrock:")) and "anthropic" in endpoint.model:
        settings["max_tokens"] = max(1, min(_ANTHROPIC_MAX_TOKENS, setup.context_window // 4))
    if endpoint.provider.startswith("google"):
        settings["max_retries"] = 0
    return settings


def _provider(endpoint: Endpoint, http: httpx2.AsyncClient, env: Mapping[str, str]) -> Provider[Any]:
    kind: Callable[..., Provider[Any]] = infer_provider_class(endpoint.provider)
    if endpoint.provider == "bedrock":
        return kind(bedrock_client=bedrock_client(endpoint, env))
    accepted = inspect.signature(kind).parameters
    if endpoint.base_url and "base_url" not in accepted:
        raise ValueError("this provider takes no `base_url`. Write openai-chat:NAME to reach a compatible server.")
    # Given no key, an SDK would take the one of this process, which may not be the run's.
    key = endpoint.api_key or (_NO_KEY if endpoint.base_url else None)
    options = {"api_key": key, "base_url": endpoint.base_url, "http_client": http}
    provider = kind(**{name: value for name, value in options.items() if value and name in accepted})
    if hasattr(provider.client, "max_retries"):
        provider.client.max_retries = 0  # the run does the waiting, where a person can see it
    adapt_requests(provider.client)
    return provider


def _adapt_schemas_once(model: Model) -> None:
    """The library copies and adapts every tool's schema for each request, and ours are the same each time."""
    adapt = model.customize_request_parameters
    last: list[ModelRequestParameters] = []

    def remembering(model_request_parameters: ModelRequestParameters) -> ModelRequestParameters:
        if last[:1] != [model_request_parameters]:
            last[:] = model_request_parameters, adapt(model_request_parameters)
        return last[1]

    model.customize_request_parameters = remembering  # type: ignore[method-assign]


def _sent(message: Message, previous: Message, id_for: Callable[[str], str]) -> theirs.ModelMessage:
    if message.role == "assistant":
        parts = [sent for part in message.parts if (sent := _sent_part(part, id_for))]
        return theirs.ModelResponse(parts, **(message.opaque or {}))
    names = {call.id: _legal(call.name) for call in previous.calls}
    results = [
        theirs.ToolReturnPart(names[r.id], r.content, id_for(r.id), outcome="failed" if r.is_error else "success")
        for r in message.results
    ]
    texts = [theirs.UserPromptPart(part.text) for part in message.parts if isinstance(part, Text) and part.text.strip()]
    return theirs.ModelRequest([*results, *texts])


def _sent_part(part: Part, id_for: Callable[[str], str]) -> theirs.ModelResponsePart | None:
    match part:
        case Text() if part.text.strip():
            return theirs.TextPart(part.text, **(part.opaque or {}))
        case Reasoning() if part.opaque and "provider_name" in part.opaque:
            return theirs.ThinkingPart(part.text, **part.opaque)
        case ToolCall():
            arguments = part.input if isinstance(part.input, dict | str) else json.dumps(part.input)
            return theirs.ToolCallPart(_legal(part.name), arguments, id_for(part.id), **(part.opaque or {}))
    return None


def _received(part: theirs.ModelResponsePart) -> Part | None:
    opaque = _fields(part, _PART_FIELDS) or None
    match part:
        case theirs.TextPart():
            return Text(encodable(part.content), opaque)
        case theirs.ThinkingPart():
            return Reasoning(encodable(part.content), opaque)
        case theirs.ToolCallPart():
            return ToolCall(part.tool_call_id, encodable(part.tool_name), encodable(_parsed(part.args)), opaque=opaque)
    return None


def _parsed(arguments: object) -> Any:
    """Arguments that are not JSON stay text, and the model is told so."""
    try:
        return json.loads(arguments) if arguments and isinstance(arguments, str) else arguments or {}
    except (ValueError, RecursionError):
        return arguments


def _fields(value: object, names: Sequence[str]) -> dict[str, Any]:
    return {name: to_jsonable_python(item) for name in names if (item := getattr(value, name, None))}


def _legal(name: str) -> str:
    """A provider refuses a history in which the model misspelt a tool's name with characters that no name may have."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)[:64] or "_"
