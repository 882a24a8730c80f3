"""What an agent needs inside the sandbox, and no other command gets: its provider, its login and its own state."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from supervisor.goal.agents import AgentSpec
from supervisor.goal.sandbox import is_loopback
from supervisor.process.confinement import Access

_PROVIDERS = {
    "anthropic": Access(hosts=("api.anthropic.com",), variables=("ANTHROPIC_*",)),
    "openai": Access(hosts=("api.openai.com", "auth.openai.com", "chatgpt.com"), variables=("OPENAI_*",)),
    "google": Access(
        hosts=("generativelanguage.googleapis.com",),
        variables=("GEMINI_*", "GOOGLE_API_KEY", "GOOGLE_GEMINI_*", "GOOGLE_GENERATIVE_AI_*"),
    ),
    "openrouter": Access(hosts=("openrouter.ai",), variables=("OPENROUTER_*",)),
}


@dataclass(frozen=True)
class _Program:
    """Paths are in the home folder, unless a variable of `_MOVED` says otherwise."""

    providers: tuple[str, ...]
    hosts: tuple[str, ...]
    """Where it renews a subscription's login."""
    variables: tuple[str, ...]
    state: tuple[str, ...]
    settings: tuple[str, ...]
    """They may name another provider, and commands that would run when the user next starts it."""
    fixed: tuple[str, ...] = ()
    copied: tuple[str, ...] = ()


_PROGRAMS = {
    "claude": _Program(
        providers=("anthropic",),
        hosts=("claude.ai", "platform.claude.com", "console.anthropic.com"),
        variables=("CLAUDE_*", "DISABLE_*", "MAX_THINKING_TOKENS", "API_TIMEOUT_MS"),
        state=(".claude",),
        settings=(".claude/settings.json",),
        fixed=tuple(f".claude/{n}" for n in ("CLAUDE.md", "hooks", "plugins", "skills", "commands", "agents", "local")),
        copied=(".claude.json",),
    ),
    "codex": _Program(
        providers=("openai",),
        hosts=(),
        variables=("CODEX_*",),
        state=(".codex",),
        settings=(".codex/config.toml",),
        fixed=tuple(f".codex/{name}" for name in ("AGENTS.md", "hooks.json", "rules", "packages")),
    ),
    "gemini": _Program(
        providers=("google",),
        hosts=("cloudcode-pa.googleapis.com", "oauth2.googleapis.com", "www.googleapis.com"),
        variables=("GOOGLE_CLOUD_PROJECT", "GOOGLE_CLOUD_LOCATION", "GOOGLE_GENAI_*"),
        state=(".gemini",),
        settings=(".gemini/settings.json",),
        fixed=tuple(f".gemini/{name}" for name in ("GEMINI.md", ".env", "extensions", "commands", "policies")),
    ),
    "opencode": _Program(
        providers=tuple(_PROVIDERS),
        hosts=("opencode.ai", "*.opencode.ai", "models.dev"),
        variables=("OPENCODE_*", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME", "XDG_CACHE_HOME"),
        state=(".config/opencode", ".local/share/opencode", ".local/state/opencode", ".cache/opencode"),
        settings=(".config/opencode/opencode.json", ".config/opencode/opencode.jsonc"),
        fixed=tuple(f".config/opencode/{name}" for name in ("AGENTS.md", "plugin", "plugins", "tool", "tools")),
    ),
}
_MOVED = {
    ".claude/": ("CLAUDE_CONFIG_DIR", ""),
    ".claude.json/": ("CLAUDE_CONFIG_DIR", ".claude.json"),
    ".codex/": ("CODEX_HOME", ""),
    ".gemini/": ("GEMINI_CLI_HOME", ".gemini"),
    ".config/": ("XDG_CONFIG_HOME", ""),
    ".local/share/": ("XDG_DATA_HOME", ""),
    ".local/state/": ("XDG_STATE_HOME", ""),
    ".cache/": ("XDG_CACHE_HOME", ""),
}
_ADDRESS_NAME = r"base_?url|api_base"
_ADDRESS = re.compile(rf"""(?:{_ADDRESS_NAME})["']?\s*[=:]\s*["']?(https?://[^\s"']+)""", re.IGNORECASE)
_KEY_NAME = re.compile(r"""(?:env_key\s*=\s*["']|\{env:)(\w+)""")


def access_of_program(spec: AgentSpec, env: Mapping[str, str]) -> Access:
    """For an agent that calls its model itself. A command gets what the programs that it names would get."""
    command = " ".join(str(getattr(spec, key, "")) for key in ("preset", "command", "acp"))
    named = {Path(word).name.partition("-")[0] for word in command.split()}
    access = Access(variables=tuple(spec.env))
    for name in named & _PROGRAMS.keys():
        access |= _access_of(_PROGRAMS[name], getattr(spec, "model", None) or "", env)
    for provider in _PROVIDERS.values():  # whose key the goal hands to the agent
        if any(map(provider.lists, spec.env)):
            access |= Access(hosts=provider.hosts)
    addresses = [value for name, value in access.passed(env).items() if re.search(_ADDRESS_NAME, name, re.IGNORECASE)]
    addresses += _ADDRESS.findall(" ".join(getattr(spec, "args", ())))
    return access | Access(hosts=tuple(_hosts(addresses)))


def _access_of(program: _Program, model: str, env: Mapping[str, str]) -> Access:
    def located(names: Iterable[str]) -> tuple[Path, ...]:
        return tuple(_locate(name, env) for name in names)

    state, settings = located(program.state), located(program.settings)
    for folder in state:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    text = "\n".join(_read_settings(file) for file in settings)
    access = Access(
        write=state,
        fixed=settings + located(program.fixed),
        copied=located(program.copied),
        hosts=(*program.hosts, *_hosts(_ADDRESS.findall(text))),
        variables=(*program.variables, *_KEY_NAME.findall(text)),
    )
    chosen = {model.partition("/")[0]} if "/" in model and program.providers[1:] else set(program.providers)
    for name in chosen & _PROVIDERS.keys():
        access |= _PROVIDERS[name]
    return access


def _locate(name: str, env: Mapping[str, str]) -> Path:
    for start, (variable, inside) in _MOVED.items():
        if f"{name}/".startswith(start) and env.get(variable):
            return Path(env[variable], inside, f"{name}/".removeprefix(start)).absolute()
    return Path(env.get("HOME") or Path.home(), name)


def _read_settings(file: Path) -> str:
    """Only a file that is there can be made read-only, so an absent one is made, with nothing set in it."""
    with suppress(OSError):
        if not os.path.lexists(file):
            file.write_text("" if file.suffix == ".toml" else "{}\n")
    return read_settings(file)


def policy_paths(settings: str) -> list[str]:
    """The policies that Gemini CLI's settings name."""
    return re.findall(r'"([^"]+)"', "".join(re.findall(r'"policyPaths"\s*:\s*\[([^\]]*)', settings)))


def read_settings(file: Path) -> str:
    """Without its comments. It may be JSON, JSON with comments, or TOML."""
    with suppress(OSError):
        return re.sub(r"(?m)^\s*(?:#|//).*", "", file.read_text(encoding="utf-8-sig", errors="replace"))
    return ""


def _hosts(addresses: Iterable[str]) -> Iterator[str]:
    for address in addresses:
        with suppress(ValueError):
            url = urlsplit(address)
            if url.hostname and re.fullmatch(r"[\w.-]+", url.hostname):
                yield f"{url.hostname}:{url.port}" if is_loopback(url.hostname) and url.port else url.hostname
