"""The `setup` that `supervisor init` writes for a worktree, which lacks all that git ignores."""

import shlex
import tomllib
from contextlib import suppress
from pathlib import Path

_BY_FILE = (
    {
        "pnpm-lock.yaml": "pnpm install --frozen-lockfile",
        "yarn.lock": "yarn install",
        "bun.lock*": "bun install --frozen-lockfile",
        "package-lock.json": "npm ci",
        "package.json": "npm install --no-package-lock",
    },
    {"Gemfile": "bundle install"},
    {"composer.json": "composer install"},
    {"mix.exs": "mix deps.get"},
)
_FOR_TESTS = ("dev", "test", "tests")
_PYTHON_LOCKS = {"uv.lock": "uv sync", "poetry.lock": "POETRY_VIRTUALENVS_IN_PROJECT=true poetry install"}


def in_repository(folder: Path) -> bool:
    return any((parent / ".git").exists() for parent in (folder.absolute(), *folder.absolute().parents))


def detect_setup(folder: Path, check: str | None) -> str | None:
    python = _first(folder, _PYTHON_LOCKS) or _virtualenv(folder, check or "")
    return " && ".join(filter(None, [python, *(_first(folder, commands) for commands in _BY_FILE)])) or None


def _first(folder: Path, commands: dict[str, str]) -> str | None:
    return next((command for glob, command in commands.items() if any(folder.glob(glob))), None)


def _virtualenv(folder: Path, check: str) -> str | None:
    name = "venv" if check.startswith("venv/") else ".venv"
    files = ("requirements.txt", "requirements-dev.txt", "requirements-test.txt")
    wanted = [*_package(folder), *(f"-r {file}" for file in files if (folder / file).is_file())]
    if not wanted and not check.startswith(f"{name}/"):
        return None
    wanted += ["pytest"] * ("pytest" in check)
    return " ".join([f"python3 -m venv {name} && {name}/bin/pip install -q", *dict.fromkeys(wanted)])


def _package(folder: Path) -> list[str]:
    with suppress(OSError, ValueError):
        file = tomllib.loads((folder / "pyproject.toml").read_text("utf-8-sig"))
        if project := file.get("project"):
            extras = [name for name in _FOR_TESTS if name in project.get("optional-dependencies", ())]
            # Spelt out, since the pip of a new virtualenv may be too old for --group.
            groups = (file.get("dependency-groups", {}).get(name, ()) for name in _FOR_TESTS)
            tools = [shlex.quote(tool) for group in groups for tool in group if isinstance(tool, str)]
            return [f"-e '.[{','.join(extras)}]'" if extras else "-e .", *tools]
    return ["-e ."] if (folder / "setup.py").is_file() else []
