"""How to point each real program at the scripted server, and what its tools are called."""

import json
import shutil
import time
from pathlib import Path

import psutil

from tests.real_agents.server import Answer, Refusal
from tests.support import ROOT

BIN = ROOT / ".cache/agents/node_modules/.bin"
KEY = "dummy-key-for-the-scripted-server"
NAMES = ("claude", "codex", "gemini", "opencode")
MODELS = {"claude": None, "codex": None, "gemini": "gemini-2.5-pro", "opencode": "scripted/coder"}


def environment(name, home, url, *, retries=True):
    """Write the program's settings under `home`, and return the whole of its environment."""
    interfaces = [interface for interface, state in psutil.net_if_stats().items() if state.isup]
    assert interfaces == ["lo"], "The real programs run only where loopback is the one network: use `make test-agents`."
    path = f"{BIN}:{Path(shutil.which('node')).parent}:/usr/bin:/bin"
    return {"HOME": str(home), "PATH": path, "TZ": "UTC"} | _SETTINGS[name](home, url, retries)


def log_in(name, home, env):
    """Move the key out of `env` and the settings, into the file where the program keeps its login."""
    if name == "claude":
        login = {"accessToken": KEY, "expiresAt": int(time.time() + 86_400) * 1000, "scopes": ["user:inference"]}
        _write(home / ".claude/.credentials.json", json.dumps({"claudeAiOauth": login}))
    elif name == "codex":
        _replace(home / ".codex/config.toml", 'env_key = "SCRIPTED_API_KEY"', "requires_openai_auth = true")
        _write(home / ".codex/auth.json", json.dumps({"OPENAI_API_KEY": KEY}))
    elif name == "gemini":
        _write(home / ".gemini/.env", f"GEMINI_API_KEY={KEY}\n")
    else:
        _replace(home / ".config/opencode/opencode.json", f', "apiKey": "{KEY}"', "")
        _write(home / ".local/share/opencode/auth.json", json.dumps({"scripted": {"type": "api", "key": KEY}}))
    return {variable: value for variable, value in env.items() if value != KEY}


def write_file(name, path, line):
    """A call of the program's own tool that writes one line to a file."""
    return {
        "claude": ("Write", {"file_path": str(path), "content": f"{line}\n"}),
        "codex": ("apply_patch", f"*** Begin Patch\n*** Add File: {path}\n+{line}\n*** End Patch\n"),
        "gemini": ("write_file", {"file_path": str(path), "content": f"{line}\n"}),
        "qwen": ("write_file", {"file_path": str(path), "content": f"{line}\n"}),
        "opencode": ("write", {"filePath": str(path), "content": f"{line}\n"}),
    }[name]


def read_file(name, path):
    return {
        "claude": ("Read", {"file_path": str(path)}),
        "codex": run_command("codex", f"cat {path}"),
        "gemini": ("read_file", {"file_path": str(path)}),
        "qwen": ("read_file", {"file_path": str(path)}),
        "opencode": ("read", {"filePath": str(path)}),
    }[name]


def run_command(name, command):
    return {
        "claude": ("Bash", {"command": command}),
        "codex": ("exec_command", {"cmd": command}),
        "gemini": ("run_shell_command", {"command": command}),
        "qwen": ("run_shell_command", {"command": command, "is_background": False}),
        "opencode": ("bash", {"command": command, "description": "Run it"}),
    }[name]


def delegate(name):
    """A call that hands work to a subagent."""
    task = {"description": "Look", "prompt": "Look around."}
    return {
        "claude": ("Task", task | {"subagent_type": "general-purpose", "run_in_background": False}),
        "codex": ("collaboration.spawn_agent", {"task_name": "look", "message": "Look around."}),
        "gemini": ("invoke_agent", {"agent_name": "generalist", "prompt": "Look around."}),
        "opencode": ("task", task | {"subagent_type": "general"}),
    }[name]


def refused_answer(name):
    """An answer that the provider's filter has stopped."""
    return Answer("", stop={"claude": "refusal", "gemini": "SAFETY"}.get(name, "content_filter"))


def usage_limit(name):
    """An imitation of the provider's answer to a subscription that is used up for the next two hours."""
    reset = int(time.time()) + 7200
    prefix = "anthropic-ratelimit-unified"
    headers = {f"{prefix}-status": "rejected", f"{prefix}-reset": reset, f"{prefix}-representative-claim": "five_hour"}
    delay = {"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "7200s"}
    spent = "You have exhausted your capacity on this model. Your quota will reset after 2h0m0s."
    return {
        "claude": Refusal(429, "Limit reached", "rate_limit_error", headers),
        "codex": Refusal(
            429, "Limit reached", "usage_limit_reached", details={"plan_type": "plus", "resets_at": reset}
        ),
        "gemini": Refusal(429, spent, "RESOURCE_EXHAUSTED", details={"details": [delay]}),
        "opencode": Refusal(429, "Usage limit reached. It resets in 2 hours.", "rate_limit", {"retry-after": 7200}),
    }[name]


def _claude(_home, url, retries):
    quiet = dict.fromkeys(["CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "DISABLE_AUTOUPDATER", "DISABLE_TELEMETRY"], "1")
    return (
        {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": KEY}
        | quiet
        | ({} if retries else {"CLAUDE_CODE_MAX_RETRIES": "1"})
    )


def _codex(home, url, retries):
    lines = [
        'model_provider = "scripted"',
        "check_for_update_on_startup = false",
        "analytics.enabled = false",
        "[model_providers.scripted]",
        'name = "scripted"',
        f'base_url = "{url}/v1"',
        'env_key = "SCRIPTED_API_KEY"',
        'wire_api = "responses"',
        *([] if retries else ["request_max_retries = 0", "stream_max_retries = 1"]),
    ]
    _write(home / ".codex/config.toml", "\n".join(lines))
    return {"SCRIPTED_API_KEY": KEY}


def _gemini(home, url, retries):
    settings = {
        "security": {"auth": {"selectedType": "gemini-api-key"}},
        "privacy": {"usageStatisticsEnabled": False},
        "general": {"enableAutoUpdate": False} | ({} if retries else {"maxAttempts": 1}),
    }
    _write(home / ".gemini/settings.json", json.dumps(settings))
    return {"GOOGLE_GEMINI_BASE_URL": url, "GEMINI_API_KEY": KEY}


def _opencode(home, url, _retries):
    limit = {"context": 200_000, "output": 32_000}
    provider = {
        "npm": "@ai-sdk/openai-compatible",
        "options": {"baseURL": f"{url}/v1", "apiKey": KEY},
        "models": {"coder": {"cost": {"input": 3, "cache_read": 0.3, "output": 15}, "limit": limit}},
    }
    config = {"provider": {"scripted": provider}, "model": MODELS["opencode"], "agent": {"title": {"disable": True}}}
    _write(home / ".config/opencode/opencode.json", json.dumps(config))
    switches = ["AUTOUPDATE", "MODELS_FETCH", "LSP_DOWNLOAD", "DEFAULT_PLUGINS"]
    return {f"OPENCODE_DISABLE_{switch}": "1" for switch in switches}


def _qwen(home, url, _retries):
    settings = {
        "privacy": {"usageStatisticsEnabled": False},
        "general": {"enableAutoUpdate": False},
        "memory": {"enableManagedAutoMemory": False},
    }
    _write(home / ".qwen/settings.json", json.dumps(settings))
    return {"OPENAI_BASE_URL": f"{url}/v1", "OPENAI_API_KEY": KEY, "OPENAI_MODEL": "coder"}


def _replace(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def _write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


_SETTINGS = {"claude": _claude, "codex": _codex, "gemini": _gemini, "opencode": _opencode, "qwen": _qwen}
