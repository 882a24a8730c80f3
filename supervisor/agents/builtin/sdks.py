"""Where a provider's own SDK needs more than a key and an address."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from pydantic_core import to_json

from supervisor.agents.builtin.endpoint import Endpoint
from supervisor.errors import SetupError

_BEDROCK_READ_SECONDS = 3600


def adapt_requests(client: Any) -> None:
    """Send the messages last, so that each request starts with the bytes of the one before, and encode them cheaply."""
    match type(client).__name__:
        case "AsyncOpenAI":
            client.post = partial(_post_encoded, client.post)
            _as_extra_body(client.chat.completions)
        case "AsyncAnthropic":
            post = client.post

            def reordered(path: str, *, body: dict[str, Any], **rest: Any) -> Any:
                return post(path, body=dict(sorted(body.items(), key=lambda item: item[0] == "messages")), **rest)

            client.post = reordered


def _as_extra_body(completions: Any) -> None:
    """This also spares the SDK a walk over every message, which changes nothing and took a third of its CPU time."""
    from openai import omit

    create = completions.create

    def rerouted(*, extra_body: Mapping[str, Any] | None = None, **rest: Any) -> Any:
        last = {name: rest[name] for name in ("tools", "messages") if rest.get(name)}
        return create(**rest | dict.fromkeys(last, omit), extra_body={**(extra_body or {}), **last})

    completions.create = rerouted


def _post_encoded(post: Callable[..., Any], path: str, *, body: dict[str, Any], options: Any, **rest: Any) -> Any:
    """The SDK's own encoder walks the body twice, in Python."""
    from openai import Omit

    whole = body | options.pop("extra_json", {})
    content = to_json({name: value for name, value in whole.items() if not isinstance(value, Omit)})
    return post(path, content=content, options=options, **rest)


def bedrock_client(endpoint: Endpoint, env: Mapping[str, str]) -> Any:
    """With the run's variables rather than this process's, and no retries."""
    import boto3  # type: ignore[import-untyped]
    from botocore import UNSIGNED  # type: ignore[import-untyped]
    from botocore.config import Config  # type: ignore[import-untyped]
    from botocore.exceptions import BotoCoreError  # type: ignore[import-untyped]

    config = Config(
        retries={"total_max_attempts": 1},
        read_timeout=_BEDROCK_READ_SECONDS,
        signature_version=UNSIGNED if endpoint.api_key else None,
    )
    try:
        session = boto3.Session(
            aws_access_key_id=env.get("AWS_ACCESS_KEY_ID"),
            aws_secret_access_key=env.get("AWS_SECRET_ACCESS_KEY"),
            aws_session_token=env.get("AWS_SESSION_TOKEN"),
            region_name=env.get("AWS_REGION") or env.get("AWS_DEFAULT_REGION"),
            profile_name=env.get("AWS_PROFILE"),
        )
        client = session.client("bedrock-runtime", endpoint_url=endpoint.base_url, config=config)
    except BotoCoreError as error:
        raise SetupError(f"Cannot use Bedrock: {error} Check AWS_REGION and your AWS credentials.") from error
    if endpoint.api_key:
        bearer = {"Authorization": f"Bearer {endpoint.api_key}"}
        client.meta.events.register("before-send", lambda request, **_: request.headers.update(bearer))
    return client
