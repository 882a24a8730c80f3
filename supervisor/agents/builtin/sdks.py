"""Where a provider's own SDK needs more than a key and an address."""

from collections.abc import Mapping
from typing import Any

from supervisor.agents.builtin.endpoint import Endpoint
from supervisor.errors import SetupError

_BEDROCK_READ_SECONDS = 3600


def skip_type_walk(client: Any) -> None:
    """Hand OpenAI's SDK the conversation as `extra_body`, which it sends as it is.

    Otherwise it walks every message against its type hints, to change nothing: a third of a request's CPU time.
    """
    if type(client).__name__ != "AsyncOpenAI":
        return
    from openai import omit

    completions = client.chat.completions
    create = completions.create

    def create_quickly(*, messages: object, extra_body: Mapping[str, Any] | None = None, **rest: Any) -> Any:
        bulk = {"tools": rest.pop("tools")} if rest.get("tools") else {}
        return create(messages=omit, extra_body={**(extra_body or {}), **bulk, "messages": messages}, **rest)

    completions.create = create_quickly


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
