"""What an agent needs inside the sandbox, and no other command gets: its provider, its login and its own state."""

import json
import os
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from supervisor.errors import SetupError
from supervisor.goal.agents import AgentSpec, BuiltinSpec
from supervisor.goal.model import Goal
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
    """Its folders. They hold the transcripts of all the user's projects, so a run has its own in their place."""
    settings: tuple[str, ...]
    """They may name another provider, and commands that would run when the user next starts it."""
    shown: tuple[str, ...]
    """Patterns for what else the user has set up, which is read-only too."""
    logins: tuple[str, ...]
    caches: tuple[str, ...] = ()
    copied: tuple[str, ...] = ()
    named_by: tuple[str, ...] = ()
    """Variables that name more settings."""


def _in(folder: str, *names: str) -> tuple[str, ...]:
    return tuple(f"{folder}/{name}" for name in names)


_CUSTOM = ("*.md", "*.sh", "*.py", "*.js", "agents", "commands", "hooks", "plugins", "rules", "scripts", "skills")
_PROGRAMS = {
    "claude": _Program(
        providers=("anthropic",),
        hosts=("claude.ai", "platform.claude.com", "console.anthropic.com"),
        variables=("CLAUDE_*", "DISABLE_*", "MAX_THINKING_TOKENS", "API_TIMEOUT_MS"),
        state=(".claude",),
        settings=(".claude/settings.json",),
        shown=_in(".claude", *_CUSTOM, "settings*.json", "output-styles", "local"),
        logins=_in(".claude", ".credentials.json", ".credentials.json.sealed"),
        copied=(".claude.json",),
    ),
    "codex": _Program(
        providers=("openai",),
        hosts=(),
        variables=("CODEX_*",),
        state=(".codex",),
        settings=(".codex/config.toml",),
        shown=(*_in(".codex", *_CUSTOM, "*.toml", ".env", "hooks.json", "prompts", "packages"), ".agents/skills"),
        logins=_in(".codex", "auth.json", ".credentials.json"),
    ),
    "gemini": _Program(
        providers=("google",),
        hosts=("cloudcode-pa.googleapis.com", "oauth2.googleapis.com", "www.googleapis.com"),
        variables=("GOOGLE_CLOUD_PROJECT", "GOOGLE_CLOUD_LOCATION", "GOOGLE_GENAI_*"),
        state=(".gemini",),
        settings=(".gemini/settings.json",),
        shown=_in(".gemini", *_CUSTOM, ".env", "extensions", "policies", "trusted*.json", "*enablement.json"),
        logins=_in(
            ".gemini", "oauth_creds.json", "google_accounts.json", "gemini-credentials.json", "mcp-oauth-tokens.json"
        ),
        named_by=("GEMINI_CLI_SYSTEM_SETTINGS_PATH", "GEMINI_CLI_SYSTEM_DEFAULTS_PATH"),
    ),
    "opencode": _Program(
        providers=tuple(_PROVIDERS),
        hosts=("opencode.ai", "*.opencode.ai", "models.dev"),
        variables=("OPENCODE_*", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME", "XDG_CACHE_HOME"),
        state=(".config/opencode", ".local/share/opencode", ".local/state/opencode"),
        settings=_in(".config/opencode", "opencode.json", "opencode.jsonc"),
        shown=(".config/opencode/*", ".local/state/opencode/model.json"),
        logins=_in(".local/share/opencode", "auth.json", "mcp-auth.json"),
        caches=(".cache/opencode",),
        named_by=("OPENCODE_CONFIG", "OPENCODE_CONFIG_DIR"),
    ),
    "qwen": _Program(
        providers=(),
        hosts=(),
        variables=(),
        state=(".qwen",),
        settings=(".qwen/settings.json",),
        shown=_in(".qwen", *_CUSTOM, ".env", "extensions"),
        logins=(".qwen/oauth_creds.json",),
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
# The script that a hook or an MCP server starts with. Its arguments may name files that it is to guard.
_HOOK = re.compile(
    r"""\bcommand"?\s*[=:]\s*"(?:\S*?(?:sh|python3?|node|bun|uv run) )?(?:\\")?((?:~|\$HOME|\$\{HOME\})?/[\w.@+/-]+)"""
)
_GEMINI_KEY = re.compile(r"(?m)^\s*(?:export +)?GEMINI_API_KEY\s*=\s*\S")
_LIMITED = re.compile(r"(?i)\bcodex(-acp)?(@\S*)?( |$)|--((dis)?allowed-?tools|sandbox|policy)\b|OPENCODE_PERMISSION")
_UNLIMITED = re.compile(r"danger-full-access|--dangerously-bypass|\bcodex\b.*--yolo")
NO_RIPGREP = "OpenCode searches with `rg`, and cannot download that where the network is closed. Install ripgrep."


def access_of_program(spec: AgentSpec, workspace: Path, env: Mapping[str, str]) -> Access:
    """For an agent that calls its model itself. A command gets what the programs that it names would get."""
    command = " ".join(str(getattr(spec, key, "")) for key in ("preset", "command", "acp"))
    named = {Path(word).name.partition("-")[0] for word in command.split()}
    access = Access(variables=tuple(spec.env))
    for name in named & _PROGRAMS.keys():
        access |= _access_of(_PROGRAMS[name], getattr(spec, "model", None) or "", workspace, env)
    for provider in _PROVIDERS.values():  # whose key the goal hands to the agent
        if any(map(provider.lists, spec.env)):
            access |= Access(hosts=provider.hosts)
    addresses = [value for name, value in access.passed(env).items() if re.search(_ADDRESS_NAME, name, re.IGNORECASE)]
    addresses += _ADDRESS.findall(" ".join(getattr(spec, "args", ())))
    return access | Access(hosts=tuple(_hosts(addresses)))


def limits_its_commands(spec: AgentSpec) -> bool:
    """Whether the goal shows that this agent may not run whatever it likes, with or without our sandbox."""
    if isinstance(spec, BuiltinSpec):
        return spec.tools is not None and "shell" not in spec.tools
    program = [str(getattr(spec, key, "")) for key in ("preset", "command", "acp")]
    words = " ".join([*program, *getattr(spec, "args", ()), *spec.env])
    return bool(_LIMITED.search(words)) and not _UNLIMITED.search(words)


def require_login(spec: AgentSpec, goal: Goal, env: Mapping[str, str]) -> None:
    """Raise if Gemini CLI takes its key from an env file that the sandbox hides, with all the other keys in it."""
    if not (goal.sandbox and _is_confined("gemini", spec, goal)) or env.get("GEMINI_API_KEY"):
        return
    if re.search(r'"selectedType"\s*:\s*"(?!gemini-api-key)', read_settings(_locate(".gemini/settings.json", env))):
        return
    own, granted = _locate(".gemini/.env", env), (goal.workspace, *goal.sandbox.read, *goal.sandbox.write)
    folders = (goal.workspace / ".gemini", goal.workspace, *goal.workspace.parents, own.parent, own.parent.parent)
    files = [file for folder in folders if _GEMINI_KEY.search(read_settings(file := folder / ".env"))]
    if files and own not in files and not any(file.is_relative_to(path) for file in files for path in granted):
        raise SetupError(f"Gemini CLI's key is in {files[0]}, which the sandbox hides. Put GEMINI_API_KEY in {own}.")


def lacks_ripgrep(spec: AgentSpec, goal: Goal, env: Mapping[str, str]) -> bool:
    path = os.pathsep.join([env.get("PATH", ""), str(_locate(".cache/opencode/bin", env))])
    is_closed = goal.sandbox is not None and "*" not in goal.sandbox.network
    return is_closed and _is_confined("opencode", spec, goal) and not shutil.which("rg", path=path)


def _is_confined(name: str, spec: AgentSpec, goal: Goal) -> bool:
    """Whether the agent is surely this program, and runs on this machine's own files."""
    command = str(getattr(spec, "preset", "") or getattr(spec, "acp", ""))
    return Path(command.partition(" ")[0]).name == name and not goal.is_wrapped


def _access_of(program: _Program, model: str, workspace: Path, env: Mapping[str, str]) -> Access:
    def located(names: Iterable[str]) -> tuple[Path, ...]:
        return tuple(_locate(name, env) for name in names)

    state = located(program.state)
    for folder in state:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    named = [path for name in program.named_by if (path := Path(env.get(name, ""))).is_absolute()]
    text = "\n".join([*map(_made_and_read, located(program.settings)), *map(read_settings, named)])
    shown = [path for pattern in located(program.shown) for path in pattern.parent.glob(pattern.name)]
    hooks = "\n".join(read_settings(path) for path in shown if path.name == "hooks.json")
    home = _locate("", env)
    for name in (*_HOOK.findall(text + hooks), *policy_paths(text)):
        path = Path(re.sub(r"^(~|\$HOME|\$\{HOME\})", lambda _: str(home), name))
        named += [path] * path.is_absolute()
    settings = tuple(dict.fromkeys(_with_targets([*located(program.settings), *shown, *named], home, workspace)))
    access = Access(
        private=state,
        logins=located(program.logins),
        write=located(program.caches),
        read=settings,
        fixed=settings,
        copied=tuple((file, _without_prompts(file)) for file in located(program.copied) if file.is_file()),
        hosts=(*program.hosts, *_hosts(_ADDRESS.findall(text))),
        variables=(*program.variables, *_KEY_NAME.findall(text)),
    )
    chosen = {model.partition("/")[0]} if "/" in model and program.providers[1:] else set(program.providers)
    for name in chosen & _PROVIDERS.keys():
        access |= _PROVIDERS[name]
    return access


def _with_targets(paths: Sequence[Path], home: Path, workspace: Path) -> Iterator[Path]:
    """And where they and the links in them lead, such as into ~/dotfiles. A link that dangles would set nothing."""
    links = [inner for path in paths for inner in (*path.glob("*"), *path.glob("*/*")) if inner.is_symlink()]
    for path in (*paths, *links):
        step = Path(os.path.normpath(path.parent / path.readlink())) if path.is_symlink() else path
        target, work = Path(os.path.realpath(path)), workspace.resolve()
        # A link in the workspace may be the agent's, to anywhere.
        passes_work = any(Path(os.path.realpath(place.parent)).is_relative_to(work) for place in (path, step))
        passes_work |= path.is_relative_to(workspace) or step.is_relative_to(workspace)
        if (target.is_relative_to(work) or not passes_work) and not home.resolve().is_relative_to(target):
            yield from (step, target) if path in links else (path, step, target)


def _without_prompts(file: Path) -> bytes:
    """Claude Code's record of each project holds what was last asked there."""

    def kept(record: dict[str, object]) -> dict[str, object]:
        return {key: value for key, value in record.items() if not key.startswith(("history", "last"))}

    with suppress(ValueError, AttributeError):
        data = json.loads(read_settings(file))
        projects = {name: kept(record) for name, record in data.get("projects", {}).items()}
        return json.dumps(data | {"projects": projects}).encode()
    return b"{}"


def _locate(name: str, env: Mapping[str, str]) -> Path:
    for start, (variable, inside) in _MOVED.items():
        if f"{name}/".startswith(start) and env.get(variable):
            return Path(env[variable], inside, f"{name}/".removeprefix(start)).absolute()
    return Path(env.get("HOME") or Path.home(), name)


def _made_and_read(file: Path) -> str:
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
