"""Real models, through Pydantic AI's direct requests. That is slow to import, so this module is loaded late."""

import asyncio
import ssl
import warnings
from collections.abc import Callable, Mapping

import httpx2
from pydantic_ai import exceptions
from pydantic_ai import messages as theirs
from pydantic_ai.direct import model_request
from pydantic_ai.models import ModelRequestParameters, infer_model
from pydantic_ai.settings import ModelSettings
from pydantic_ai.tools import ToolDefinition

from supervisor.agents.builtin.endpoint import Endpoint
from supervisor.agents.builtin.faults import Cause, Fault, ProviderError, classify
from supervisor.agents.builtin.network import TIMEOUT
from supervisor.agents.builtin.providers import provider_of
from supervisor.agents.builtin.request import Answer, Request
from supervisor.agents.builtin.translation import Translator, received
from supervisor.agents.builtin.watch import POLL_SECONDS
from supervisor.agents.builtin.wire import Wire
from supervisor.agents.prices import cost_of
from supervisor.conversation.sizes import estimate_tokens
from supervisor.errors import SetupError
from supervisor.goal.agents import BuiltinSpec
from supervisor.spend import Spend

# Anthropic requires a limit, and counts it against the window. The library's default is the model's whole maximum.
_ANTHROPIC_MAX_TOKENS = 16_384

# They would land in the user's terminal as Python warnings, and advise on code that is not theirs.
warnings.filterwarnings("ignore", module="pydantic_ai")


class Client:
    """One request at a time, on an HTTP connection and an event loop of its own."""

    def __init__(self, spec: BuiltinSpec, endpoint: Endpoint, window: int, env: Mapping[str, str]) -> None:
        self._endpoint = endpoint
        self._prices = spec.prices
        self._settings = _settings(endpoint, spec.max_tokens, window)
        self._translator = Translator(endpoint.provider)
        self._http = httpx2.AsyncClient(transport=Wire(env), timeout=TIMEOUT)
        try:
            self._model = infer_model(endpoint.model, lambda _: provider_of(endpoint, self._http, env))
        except (exceptions.UserError, ImportError, ValueError) as error:
            raise SetupError(f"Cannot use the model {endpoint.model}: {error}") from error
        self._loop = asyncio.new_event_loop()

    def ask(self, request: Request, check: Callable[[], None]) -> Answer:
        """Make one request, with no retry, or raise `ProviderError`. While waiting, call `check`, which may raise."""
        task = self._loop.create_task(self._ask(request))
        try:
            while not self._ends_soon(task):
                check()
        finally:
            if task.cancel():
                self._ends_soon(task)
        return task.result()

    def close(self) -> None:
        self._loop.run_until_complete(self._http.aclose())
        self._loop.run_until_complete(self._loop.shutdown_asyncgens())
        self._loop.close()

    def _ends_soon(self, task: asyncio.Task[Answer]) -> bool:
        self._loop.run_until_complete(asyncio.wait([task], timeout=POLL_SECONDS))
        return task.done()

    async def _ask(self, request: Request) -> Answer:
        tools = [
            ToolDefinition(name=t.name, description=t.description, parameters_json_schema=t.parameters, strict=False)
            for t in request.tools
        ]
        system = [theirs.InstructionPart(request.system)]
        call = model_request(
            self._model,
            self._translator.translate(request.messages),
            model_settings=self._settings,
            model_request_parameters=ModelRequestParameters(function_tools=tools, instruction_parts=system),
            instrument=False,
        )
        try:
            response = await call
        except Exception as error:
            raise ProviderError(self._fault(error)) from error
        return self._answer(response, request)

    def _answer(self, response: theirs.ModelResponse, request: Request) -> Answer:
        usage = response.usage
        message = received(response)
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


def _settings(endpoint: Endpoint, max_tokens: int | None, window: int) -> ModelSettings:
    settings = ModelSettings(cache=True)
    if max_tokens:
        settings["max_tokens"] = max_tokens
    elif endpoint.model.startswith(("anthropic:", "bedrock:")) and "anthropic" in endpoint.model:
        settings["max_tokens"] = max(1, min(_ANTHROPIC_MAX_TOKENS, window // 4))
    if endpoint.provider.startswith("google"):
        settings["max_retries"] = 0
    return settings
