"""What `supervisor init` finds in a folder and on this machine. It only reads: nothing of the project is run."""

import os
import re
import shlex
import shutil
import tomllib
from contextlib import suppress
from pathlib import Path

from supervisor.goal.agents import PRESETS

# A file, what it must hold, and the check that this points to. The project's own entry point comes first.
_CHECKS = (
    *((name, r"^test\s*:(?!=)", "make test") for name in ("GNUmakefile", "Makefile", "makefile")),
    *((name, r"^check\s*:(?!=)", "make check") for name in ("GNUmakefile", "Makefile", "makefile")),
    *((name, r"^@?test\b[^:\n]*:(?!=)", "just test") for name in ("justfile", "Justfile")),
    ("Cargo.toml", "", "cargo test --no-fail-fast"),
    ("go.mod", "", "go test -v ./..."),  # without -v it names no test that passes
    ("gradlew", "", "./gradlew test"),
    ("mvnw", "", "./mvnw -q test"),
    ("pom.xml", "", "mvn -q test"),
    ("build.gradle*", "", "gradle test"),
    ("mix.exs", "", "mix test"),
    (".rspec", "", "bundle exec rspec"),
    ("*.sln", "", "dotnet test"),
    ("Package.swift", "", "swift test"),
    ("phpunit.xml*", "", "vendor/bin/phpunit"),
    ("package.json", r'"test"\s*:\s*"(?![^\n]*no test specified)', "npm test"),
    ("deno.json*", "", "deno test"),
    ("pytest.ini", "", "pytest -q"),
    *((name, r"^\[(tool[.:])?pytest", "pytest -q") for name in ("pyproject.toml", "setup.cfg", "tox.ini")),
    ("manage.py", "django", "python3 manage.py test"),
    *((glob, "", "pytest -q") for glob in ("test_*.py", "*_test.py", "test*/test_*.py", "test*/*/test_*.py")),
)
# A file that shows how this project runs such a check.
_RUNNERS = {
    "npm test": {
        "pnpm-lock.yaml": "pnpm test",
        "yarn.lock": "yarn test",
        "bun.lock": "bun run test",
        "bun.lockb": "bun run test",
    },
    "pytest -q": {
        ".venv/bin/pytest": ".venv/bin/pytest -q",
        "venv/bin/pytest": "venv/bin/pytest -q",
        "uv.lock": "uv run pytest -q",
        "poetry.lock": "poetry run pytest -q",
    },
}


def detect_agent() -> str | None:
    """A preset that is installed, or else `default` if there is a default model."""
    installed = next((preset for preset in PRESETS if shutil.which(preset)), None)
    return installed or ("default" if os.environ.get("SUPERVISOR_MODEL") else None)


def detect_check(folder: Path) -> str | None:
    for glob, pattern, check in _CHECKS:
        if any(_holds(file, pattern) for file in folder.glob(glob)):
            runners = _RUNNERS.get(check, {})
            return next((runner for name, runner in runners.items() if os.path.lexists(folder / name)), check)
    return None


def _holds(file: Path, pattern: str) -> bool:
    try:
        return file.is_file() and bool(re.search(pattern, file.read_text("utf-8-sig", "replace"), re.MULTILINE))
    except OSError:
        return False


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
