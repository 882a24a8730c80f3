"""Which model an agent means, where it is and with which key. Quick: the usual providers need no model library."""

import threading
from collections.abc import Mapping
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from supervisor.errors import SetupError, SupervisorError, require_extra
from supervisor.goal.agents import BuiltinSpec
from supervisor.goal.values import expand

importing = threading.RLock()
"""Many runs may start at once, and threads that import parts of one library together can see it half made."""


_HOW_TO_SET = "Export it in your shell or, for the daemon, add it to its environment file and restart it."
_BEARER = "ANTHROPIC_AUTH_TOKEN"


@dataclass(frozen=True, slots=True)
class _Provider:
    keys: tuple[str, ...] = ()
    """The variables that may hold its key."""
    needs_key: bool = True
    address: str | None = None
    """The variable that may hold its address."""
    default_address: str | None = None
    extra: tuple[str, str] | None = None
    """A module, and the extra that brings it."""


_OPENAI = _Provider(("OPENAI_API_KEY",), address="OPENAI_BASE_URL")
_AZURE = _Provider(("AZURE_OPENAI_API_KEY",), address="AZURE_OPENAI_ENDPOINT")
_PROVIDERS = {
    "openai": _OPENAI,
    "openai-chat": _OPENAI,
    "openai-responses": _OPENAI,
    "anthropic": _Provider(("ANTHROPIC_API_KEY", _BEARER), address="ANTHROPIC_BASE_URL"),
    "google": _Provider(
        ("GOOGLE_API_KEY", "GEMINI_API_KEY"), True, "GOOGLE_GEMINI_BASE_URL", extra=("google.genai", "google")
    ),
    "bedrock": _Provider(
        ("AWS_BEARER_TOKEN_BEDROCK",), False, "AWS_ENDPOINT_URL_BEDROCK_RUNTIME", extra=("boto3", "bedrock")
    ),
    "azure": _AZURE,
    "azure-responses": _AZURE,
    "openrouter": _Provider(("OPENROUTER_API_KEY",)),
    "ollama": _Provider(("OLLAMA_API_KEY",), False, "OLLAMA_BASE_URL", "http://localhost:11434/v1"),
    "vllm": _Provider(("VLLM_API_KEY",), False, "VLLM_BASE_URL", "http://localhost:8000/v1"),
}


@dataclass(frozen=True, slots=True)
class Endpoint:
    model: str
    """provider:name"""
    base_url: str | None
    api_key: str | None = field(repr=False)
    is_bearer: bool = False
    """The key goes in `Authorization`, as gateways want it, and not in Anthropic's own header."""

    @property
    def provider(self) -> str:
        return self.model.partition(":")[0]


def model_name(spec: BuiltinSpec, env: Mapping[str, str]) -> str:
    if spec.model != "default":
        return spec.model
    if not (name := env.get("SUPERVISOR_MODEL", "").strip()):
        raise SetupError(f"The agent's model is $SUPERVISOR_MODEL (provider:name), which is not set. {_HOW_TO_SET}")
    return name


def endpoint_of(spec: BuiltinSpec, env: Mapping[str, str]) -> Endpoint:
    model = model_name(spec, env)
    provider = _provider_of(model)
    if provider.extra:
        require_extra(*provider.extra, purpose=f"The model {model}")
    base_url = expand(spec.base_url, env) if spec.base_url else env.get(provider.address or "")
    base_url = base_url or provider.default_address
    if base_url and not _is_address(base_url):
        raise SetupError(f"The address of {model} is no http:// or https:// URL. Check `base_url` and its variables.")
    names = sorted(provider.keys, key=lambda name: name not in spec.env)  # the agent's own come before the shell's
    keys = [expand(spec.api_key, env)] if spec.api_key else [env.get(name, "") for name in names]
    api_key = next((key.strip() for key in keys if key.strip()), None)
    if api_key is None and provider.needs_key and not base_url:
        raise SetupError(f"The model {model} needs a key in {' or '.join(provider.keys)}, or `api_key`. {_HOW_TO_SET}")
    if api_key and not (api_key.isascii() and api_key.isprintable()):
        raise SetupError(f"The key for {model} holds a line break or a character that is not ASCII. Copy it again.")
    is_bearer = not spec.api_key and next((name for name in names if env.get(name, "").strip()), None) == _BEARER
    return Endpoint(model, base_url, api_key, is_bearer)


def _provider_of(model: str) -> _Provider:
    name, _, rest = model.partition(":")
    if rest and name in _PROVIDERS:
        return _PROVIDERS[name]
    if rest and (keys := _key_variables(name)) is not None:
        return _Provider(keys, needs_key=bool(keys))
    raise SupervisorError(
        f"The model `{model}` names no provider that we know. Write provider:name, with one of "
        f"{', '.join(_PROVIDERS)} or another of Pydantic AI's. "
        "For any server that speaks OpenAI's format, write openai-chat:NAME and give its `base_url`."
    )


def _key_variables(provider: str) -> tuple[str, ...] | None:
    """The variables that may hold the key of one of Pydantic AI's other providers, or None if it has no such one."""
    with importing:
        from pydantic_ai.providers import infer_provider_class

        try:
            return infer_provider_class(provider).credential_env_vars
        except ValueError:
            return None
        except ImportError as error:
            raise SetupError(f"The provider {provider} needs another package. {error}") from error


def _is_address(text: str) -> bool:
    try:
        parts = urlsplit(text)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
