"""Setting up a provider's SDK with the run's key, address and variables."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import httpx2
from pydantic_ai.providers import Provider, infer_provider_class

from supervisor.agents.builtin.endpoint import Endpoint
from supervisor.agents.builtin.network import proxy_for
from supervisor.errors import SetupError

_NO_KEY = "not-needed"
_ADDRESS_ARGUMENTS = {"base_url", "azure_endpoint", "api_base"}
_BEDROCK_READ_SECONDS = 3600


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
