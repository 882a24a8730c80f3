"""Real models, through Pydantic AI's direct requests. That is slow to import, so this module is loaded late."""

import asyncio
import inspect
import re
import ssl
import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import httpx2
from pydantic_ai import exceptions
from pydantic_ai import messages as theirs
from pydantic_ai.direct import model_request, model_request_stream
from pydantic_ai.models import ModelRequestParameters, StreamedResponse, infer_model
from pydantic_ai.providers import Provider, infer_provider_class
from pydantic_ai.settings import ModelSettings
from pydantic_ai.tools import ToolDefinition

from supervisor.agents.builtin.endpoint import Endpoint
from supervisor.agents.builtin.model_requests import Completion, Request
from supervisor.agents.builtin.network import TIMEOUT, NotStreamedError, Wire, proxy_for
from supervisor.agents.builtin.translation import Translator, finish_reason, received
from supervisor.agents.builtin.watch import POLL_SECONDS
from supervisor.agents.prices import cost_of
from supervisor.agents.provider_errors import Cause, Fault, ProviderError, classify
from supervisor.conversation.messages import estimate_tokens
from supervisor.errors import SetupError
from supervisor.goal.agents import BuiltinSpec
from supervisor.model.spend import NOTHING, Spend

# Anthropic requires a limit, and counts it against the window. The library's default is the model's whole maximum.
_ANTHROPIC_MAX_TOKENS = 16_384
_WINDOW_FULL = ("model_context_window_exceeded", "model_length")
_OPENAI_ACCOUNT = {"OPENAI_ORG_ID": "OpenAI-Organization", "OPENAI_PROJECT_ID": "OpenAI-Project"}
_CAUSES = {
    exceptions.ModelQuotaExceededError: Cause.CREDIT,
    exceptions.ModelAuthenticationError: Cause.LOGIN,
    exceptions.ModelContextWindowExceededError: Cause.OVERFLOW,
    exceptions.ModelUnavailableError: Cause.BUSY,
}

# They would land in the user's terminal as Python warnings, and advise on code that is not theirs.
warnings.filterwarnings("ignore", module="pydantic_ai")

_NO_KEY = "not-needed"
_ADDRESS_ARGUMENTS = {"base_url", "azure_endpoint", "api_base"}
_BEDROCK_READ_SECONDS = 3600


class Client:
    """One request at a time, on an HTTP connection and an event loop of its own."""

    def __init__(self, spec: BuiltinSpec, endpoint: Endpoint, window: int, env: Mapping[str, str]) -> None:
        self._endpoint = endpoint
        self._label = spec.label
        self._prices = spec.prices
        self._settings = _settings(endpoint, spec.max_tokens, window, env)
        self._translator = Translator(endpoint.provider)
        self._wire = Wire(env)
        self._wire.streaming = endpoint.provider != "bedrock"  # there it takes a permission that a role may lack
        self._http = httpx2.AsyncClient(transport=self._wire, timeout=TIMEOUT)
        self._stream: StreamedResponse | None = None
        self._heard = 0.0
        try:
            self._model = infer_model(endpoint.model, lambda _: provider_of(endpoint, self._http, env))
        except (exceptions.UserError, ImportError, ValueError) as error:
            raise SetupError(f"Cannot use the model {endpoint.model}: {error}") from error
        self._loop = asyncio.new_event_loop()

    def ask(self, request: Request, check: Callable[[float], None]) -> Completion:
        """Make one request, with no retry, or raise `ProviderError`.

        While it waits, `check` is given the seconds since the model last sent anything, and may raise.
        """
        self._stream, self._heard = None, time.monotonic()
        task = self._loop.create_task(self._ask(request))
        try:
            while not self._ends_soon(task):
                check(time.monotonic() - self._heard)
        finally:
            if task.cancel():
                self._ends_soon(task)
        return task.result()

    def close(self) -> None:
        self._loop.run_until_complete(self._http.aclose())
        self._loop.run_until_complete(self._loop.shutdown_asyncgens())
        self._loop.close()

    def _ends_soon(self, task: asyncio.Task[Completion]) -> bool:
        self._loop.run_until_complete(asyncio.wait([task], timeout=POLL_SECONDS))
        return task.done()

    async def _ask(self, request: Request) -> Completion:
        try:
            response = await self._response(request)
        except Exception as error:
            begun = self._stream.get() if self._stream else None
            spend = replace(self._spend(begun, request), estimated=True) if begun and begun.parts else NOTHING
            raise ProviderError(self._fault(error), spend) from error
        spend, usage = self._spend(response, request), response.usage
        if (reason := (response.provider_details or {}).get("finish_reason")) in _WINDOW_FULL:
            raise ProviderError(Fault(Cause.OVERFLOW, str(reason), limit=usage.total_tokens or None), spend)
        return Completion(received(response), spend, refused=finish_reason(response) == "content_filter")

    async def _response(self, request: Request) -> theirs.ModelResponse:
        messages = self._translator.translate(request.messages)
        tools = [
            ToolDefinition(name=t.name, description=t.description, parameters_json_schema=t.parameters, strict=False)
            for t in request.tools
        ]
        system = [theirs.InstructionPart(request.system)]
        options: dict[str, Any] = {
            "model_settings": self._settings,
            "model_request_parameters": ModelRequestParameters(function_tools=tools, instruction_parts=system),
            "instrument": False,
        }
        if self._wire.streaming:
            try:
                async with model_request_stream(self._model, messages, **options) as self._stream:
                    async for _ in self._stream:
                        self._heard = time.monotonic()
                    return _whole(self._stream.get())
            except Exception as error:
                if not _cannot_stream(error):
                    raise
                self._wire.streaming = False
        return await model_request(self._model, messages, **options)

    def _spend(self, response: theirs.ModelResponse, request: Request) -> Spend:
        usage = response.usage
        sent, written = usage.input_tokens, usage.output_tokens
        if estimated := not sent:
            sent = estimate_tokens(request.system) + estimate_tokens(request.tools) + estimate_tokens(request.messages)
            written = written or received(response).tokens
        cost = cost_of(
            self._endpoint.model,
            input=sent,
            cached=usage.cache_read_tokens,
            cache_write=usage.cache_write_tokens,
            output=written,
            prices=self._prices,
            base_url=self._endpoint.base_url,
        )
        return Spend(sent + written, cost or 0.0, estimated, self._label)

    def _fault(self, error: BaseException) -> Fault:
        *_, root = chain = list(_chain(error))
        if ours := next((each for each in chain if isinstance(each, ProviderError)), None):
            return ours.fault
        if setup := next((each for each in chain if isinstance(each, SetupError)), None):
            return Fault(Cause.SETTINGS, str(setup))
        known = next((cause for kind, cause in _CAUSES.items() if isinstance(error, kind)), None)
        if isinstance(error, exceptions.ModelHTTPError):
            return classify(error.status_code, error.body, error.retry_after, known)
        if isinstance(error, exceptions.ModelRequestRejectedError):
            return classify(400, error.body or str(error), known=known)
        where = httpx2.URL(self._model.base_url or "").netloc.decode()
        message = f"no usable answer from {where}: {root if str(root) else error}"
        if isinstance(error, exceptions.ModelAPIError) and not isinstance(root, ssl.SSLCertVerificationError):
            return classify(None, message, error.retry_after, known)
        return Fault(Cause.OTHER, f"{message} ({type(root).__name__})")


def _whole(streamed: theirs.ModelResponse) -> theirs.ModelResponse:
    """A proxy may end a stream early and cleanly. Pydantic AI then supplies no finish reason, or "stop"."""
    said_why = "finish_reason" in (streamed.provider_details or {}) or streamed.finish_reason not in (None, "stop")
    if not (said_why or (streamed.finish_reason and streamed.usage.input_tokens)):
        raise ProviderError(Fault(Cause.BUSY, "the reply broke off before its end"))
    return streamed


def _cannot_stream(error: Exception) -> bool:
    """Some servers ignore the request for a stream, and some refuse it for certain models or accounts."""
    if isinstance(error, exceptions.ModelHTTPError) and not error.in_stream:
        return error.status_code in (400, 422) and bool(re.search(r"(?i)\bstream", str(error.body)))
    return any(isinstance(each, NotStreamedError) for each in _chain(error))


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__ or error.__context__


def _settings(endpoint: Endpoint, max_tokens: int | None, window: int, env: Mapping[str, str]) -> ModelSettings:
    settings = ModelSettings(cache=True)
    if max_tokens:
        settings["max_tokens"] = max_tokens
    elif endpoint.model.startswith(("anthropic:", "bedrock:")) and "anthropic" in endpoint.model:
        settings["max_tokens"] = max(1, min(_ANTHROPIC_MAX_TOKENS, window // 4))
    if endpoint.provider.startswith("google"):
        settings["max_retries"] = 0
    if endpoint.provider.startswith("openai"):
        settings["extra_headers"] = {header: env[name] for name, header in _OPENAI_ACCOUNT.items() if env.get(name)}
    return settings


def provider_of(endpoint: Endpoint, http: httpx2.AsyncClient, env: Mapping[str, str]) -> Provider[Any]:
    kind: Callable[..., Provider[Any]] = infer_provider_class(endpoint.provider)
    if endpoint.provider == "bedrock":
        return kind(bedrock_client=_bedrock_client(endpoint, env))
    accepted = inspect.signature(kind).parameters
    # Given no key, an SDK would take the one of this process, which may not be the run's.
    key = endpoint.api_key or (_NO_KEY if endpoint.base_url else None)
    options = {"api_key": key, "http_client": http, **dict.fromkeys(_ADDRESS_ARGUMENTS, endpoint.base_url)}
    if "azure_endpoint" in accepted and not (endpoint.base_url or "").rstrip("/").endswith("/v1"):  # v1 has no versions
        options["api_version"] = env.get("OPENAI_API_VERSION")
    if endpoint.base_url and not accepted.keys() & _ADDRESS_ARGUMENTS:
        if "openai_client" not in accepted:
            raise ValueError("this provider takes no `base_url`. Write openai-chat:NAME to reach a compatible server.")
        from openai import AsyncOpenAI

        options = {"openai_client": AsyncOpenAI(base_url=endpoint.base_url, api_key=key, http_client=http)}
    if endpoint.is_bearer:
        from anthropic import AsyncAnthropic

        client = AsyncAnthropic(base_url=endpoint.base_url, auth_token=key, http_client=http)
        options = {"anthropic_client": client}
    provider = kind(**{name: value for name, value in options.items() if value and name in accepted})
    if hasattr(provider.client, "max_retries"):
        provider.client.max_retries = 0  # the run does the waiting, where a person can see it
    return provider


def _bedrock_client(endpoint: Endpoint, env: Mapping[str, str]) -> Any:
    """With the run's variables rather than this process's, and no retries."""
    import boto3  # type: ignore[import-untyped]
    from botocore import UNSIGNED  # type: ignore[import-untyped]
    from botocore.config import Config  # type: ignore[import-untyped]
    from botocore.exceptions import BotoCoreError  # type: ignore[import-untyped]

    region = env.get("AWS_REGION") or env.get("AWS_DEFAULT_REGION")
    address = httpx2.URL(endpoint.base_url or f"https://bedrock-runtime.{region}.amazonaws.com")
    proxy = proxy_for(address, env)
    config = Config(
        proxies={address.scheme: proxy} if proxy else {},
        tcp_keepalive=True,
        retries={"total_max_attempts": 1},
        read_timeout=_BEDROCK_READ_SECONDS,
        signature_version=UNSIGNED if endpoint.api_key else None,
    )
    try:
        session = boto3.Session(
            aws_access_key_id=env.get("AWS_ACCESS_KEY_ID"),
            aws_secret_access_key=env.get("AWS_SECRET_ACCESS_KEY"),
            aws_session_token=env.get("AWS_SESSION_TOKEN"),
            region_name=region,
            profile_name=env.get("AWS_PROFILE"),
        )
        certificates = env.get("AWS_CA_BUNDLE") or env.get("SSL_CERT_FILE")
        client = session.client("bedrock-runtime", endpoint_url=endpoint.base_url, config=config, verify=certificates)
    except BotoCoreError as error:
        raise SetupError(f"Cannot use Bedrock: {error} Check AWS_REGION and your AWS credentials.") from error
    if endpoint.api_key:
        bearer = {"Authorization": f"Bearer {endpoint.api_key}"}
        client.meta.events.register("before-send", lambda request, **_: request.headers.update(bearer))
    return client
