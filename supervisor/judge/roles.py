"""Which files hold tests, and which decide how they are run. It goes by the conventions of the common runners."""

import json
import re
import shlex
from collections.abc import Callable, Iterable
from enum import Enum, auto
from posixpath import normpath


class Role(Enum):
    TEST = auto()
    """A test, or its data."""
    SET_UP = auto()
    """Code that a runner loads by itself, and that can override any test. Merely adding one changes the tests."""
    SETTINGS = auto()
    """A runner's own settings."""
    SHARED = auto()
    """It has a say in the check, and other jobs too, so it may need honest edits."""


_PATTERNS = {
    Role.SET_UP: r"""(^|/)(conftest\.py|(site|user)customize\.py|[^/]+\.pth|(jest|vitest|test)[.-]setup\.\w+
        |setupTests\.\w+|(spec|rails|test)_helper\.\w+)$ | (^|/)__mocks__/ | ^(src/)?_?(pytest|unittest)(\.py$|/)""",
    Role.SETTINGS: r"""(^|/)(\.?pytest\.(ini|toml)|(jest|vitest|playwright|ava|cypress)\.(config|workspace)\.\w+
        |\.mocharc\.\w+|karma\.conf\.\w+|\.rspec|phpunit\.xml(\.dist)?|\.?nextest\.toml)$""",
    Role.TEST: r"""(^|/)([Tt]ests?|specs?(?!/.*\.(py|go|rs)$)|e2e|__(tests|snapshots|fixtures)__|goldens?|[^/]+\.Tests?
        |(unit|integration|functional|acceptance)[_-]?[Tt]ests?|androidTest|cypress|step_definitions
        |test[_-]?(data|cases|suite|[Ff]ixtures|utils?|helpers?))/ | ^(fixtures|snapshots|expected|testing|t)/
        | (^|/)(test[_-][^/]*|tests?\.(py|[cm]?[jt]sx?|rs|rb)|[^/]*[._-](unit)?tests?\.\w+|[^/]*[a-z0-9]Tests?\.\w+
        |[^/]*[._-]spec\.([cm]?[jt]sx?|rb|lua|cr|sh)|specs?/.*_spec\.py|[^/]*\.(cy|test-d)\.[jt]sx?|test(utils?|helpers?)\.\w+
        |expected([._-][^/]*)?\.(txt|json|csv|out|html|xml|ya?ml)|[^/]*\.(snap|golden|expected|bats|feature))$""",
    Role.SHARED: r"""(^|/)((GNU)?[Mm]akefile|[^/]+\.mk|[Jj]ustfile|Taskfile\.ya?ml|Rakefile|package\.json|deno\.jsonc?
        |\.npmrc|pyproject\.toml|setup\.(cfg|py)|tox\.ini|noxfile\.py|Cargo\.toml|build\.rs|\.cargo/config(\.toml)?
        |go\.(mod|work)|pom\.xml|build\.gradle(\.kts)?|CMakeLists\.txt|mix\.exs|composer\.json|vite\.config\.\w+
        |tsconfig[^/]*\.json|[^/]+\.csproj|[^/]+\.lock|package-lock\.json|pnpm-lock\.yaml|go\.sum)$""",
}
_ROLES = {role: re.compile(pattern, re.VERBOSE) for role, pattern in _PATTERNS.items()}
_MANIFESTS = re.compile(
    r"""(^|/)([^/]*(requirements|constraints)[^/]*\.(txt|in)|requirements/[^/]+|pyproject\.toml|setup\.(cfg|py)|Pipfile
    |environment\.ya?ml|package\.json|pnpm-workspace\.yaml|\.npmrc|deno\.jsonc?|Cargo\.toml|go\.(mod|sum|work)|Gemfile
    |[^/]+\.(gemspec|csproj|lockb?)|[^/]+[.-]lock\.(json|yaml)|composer\.json|mix\.exs|pom\.xml|[^/]+\.gradle(\.kts)?
    |CMakeLists\.txt|meson\.build|pubspec\.yaml|Package\.swift|\.tool-versions|\.python-version|\.nvmrc
    |patches/[^/]+\.patch)$""",
    re.VERBOSE,
)
_LINTERS_SETTINGS = re.compile(
    r"""(^|/)(\.?(eslint|biome|prettier|stylelint|ruff|mypy|pyright|flake8|pylint|golangci|rubocop|clippy|rustfmt)
    (rc|ignore|config|_todo|\.config)?(\.(jsonc?|ya?ml|toml|ini|[cm]?[jt]s))? | [jt]sconfig[^/]*\.json | package\.json
    | pyproject\.toml | setup\.cfg | tox\.ini | (GNU)?[Mm]akefile | [Jj]ustfile | \.pre-commit-config\.yaml)$""",
    re.VERBOSE,
)
_CACHES = re.compile(r"(^|/)(__pycache__|\.pytest_cache|node_modules|\.?venv|site-packages|\.tox)/|^target/")
# Other code counts only where it is run: what is merely handed to a linter or a compiler is the work itself.
_SCRIPT = re.compile(
    r"""(?:^|[;&|@]|(?i:python\S*|node|tsx|ruby|perl|bun|run)\ (?:\s*-\S+)*)\s*([\w./-]+\.(?:py|[cm]?js|ts|rb|pl))\b
    | ([\w./-]+\.(?:sh|bash|mk)\b | (?<![\w/.])\./[\w/-]+(?![\w./-]))""",
    re.VERBOSE | re.MULTILINE,
)
_CALLERS = re.compile(r"(^|/)((GNU)?[Mm]akefile|[Jj]ustfile|package\.json|[^/]+\.(sh|bash|mk))$")
_RULE = re.compile(r"^([\w-]+) *:(?!=).*\n(?:\t.*\n?)*", re.MULTILINE)
_PLAIN_MAKE = re.compile(r"\bmake(?: +(?:-\S+|\w+=\S*|\d+))* *(?:$|[;&|)]|\d?>)", re.MULTILINE)
# These copy or compile the project itself. A tool that is captured builds again by itself, if it runs the tests too.
_BUILDING = re.compile(
    r"""pip3?\ install(?:\ (?!-e\b|--editable\b)[^\s;&|]+)*\ ["']?\.(?![\w.]|/\w)
    | \b(?:(?:npm|pnpm|yarn|bun)\ (?:run\ )?build | tsc | cmake\ --build | meson\ compile | maturin\ develop)\b
    | setup\.py\ (?:build|install) | (?:^|[;&|])\ *(?:ninja|g?cc|g\+\+|clang(?:\+\+)?|javac)(?!\S)
    | \b(cargo|go|dotnet|swift|mix|sbt|zig|bazel|stack|cabal)\ (?:build|compile|test)\b
    | \b(mvnw?|gradlew?)\ [^;&|\n]*?(?<!\S)(?:compile|package|install|build|assemble)\b
    | (?:^|[;&|])\ *(make)(?:\ +(?:-\S+|\w+=\S*|\d+|all|build))*\ *(?:$|[;&|>])""",
    re.VERBOSE | re.MULTILINE,
)
_EDITABLE = re.compile(r"install .*(?:-e|--editable)\b|\b(?:uv sync|poetry install|pdm (?:install|sync))\b")
_DESCRIPTIONS = re.compile(
    r"(?i)(^|/)(readme|licen[cs]e|copying|notice|authors|changelog|changes|history)(\.(md|rst|txt))?$"
)
_DEFAULT_RULE = "the first"
_MOST_CALLERS = 200
_CODE = re.compile(r"\.(py|[cm]?[jt]sx?|go|rs|rb|java|kt|cs|php|exs|swift|c|cc|cpp)$")
# What can make a runner report a pass for a test that fails: code that is loaded into it, and a report typed by hand.
_OVERRIDES = re.compile(
    rb"""(?:pytest|addopts)\b[^=\n]*(?:=\s*\[[^]]*?|[^\n]*?)(?<![\w-])-p[\s"',]*(?!no:)[\w.]+
    | (?:PYTEST_PLUGINS|pytest11)\W+[^\n]* | (?:--require|--import|--loader|\s-r\ (?=\.))[\s=]*[^\s",]+
    | (?:setupFiles\w*|globalSetup|moduleNameMapper|testEnvironment(?=\W+[.<]))\W*[^]}]*
    | \d+\ pass(?:ed|ing) | Ran\ \d+\ test | \bpass\ \d+ | <testcase""",
    re.VERBOSE,
)


def role_of(path: str, called: Iterable[str] = ()) -> Role | None:
    """`called` has the files that the check's command leads to."""
    if is_cache(path):
        return None
    found = next((role for role, pattern in _ROLES.items() if pattern.search(path)), None)
    return found or (Role.SHARED if path in called else None)


def is_manifest(path: str) -> bool:
    """Whether it says what a setup installs."""
    return bool(_MANIFESTS.search(path))


def has_linters_settings(path: str) -> bool:
    """Whether it may say how strict a linter or a type checker is."""
    return bool(_LINTERS_SETTINGS.search(path))


def builds_the_code(setup: str, checks: str) -> bool | None:
    """Whether the checks run something that the setup makes of the project's own code. None if its words do not say."""
    tools = [found.lastindex and found[found.lastindex] for found in _BUILDING.finditer(setup)]
    return any(not (tool and re.search(rf"\b{tool}\b", checks)) for tool in tools) if tools else None


def is_input_of_a_build(path: str, setup: str) -> bool:
    """Of a file that the setup has read. An install reads some only to describe the package, and links to the rest."""
    is_linked = path.endswith(".py") and _EDITABLE.search(setup)
    return not (is_linked or is_manifest(path) or _DESCRIPTIONS.search(path))


def is_lock_file(path: str) -> bool:
    return bool(re.search(r"(\.lockb?|[.-]lock\.(json|yaml)|(^|/)go\.sum)$", path))


def is_cache(path: str) -> bool:
    return bool(_CACHES.search(path))


def is_code(path: str) -> bool:
    return bool(_CODE.search(path))


def files_named_in(command: str) -> set[str]:
    try:
        words = list(shlex.shlex(command, posix=True, punctuation_chars=True))
    except ValueError:
        words = command.split()
    return {normpath(word) for word in words if word}


def scripts_called(command: str, read: Callable[[str], bytes | None]) -> set[str]:
    """The scripts that `command` runs, itself or through make, npm or another script."""
    entries = {"make": ("Makefile", "makefile", "GNUmakefile"), "just": ("justfile", "Justfile")}
    entries |= dict.fromkeys(("npm", "pnpm", "yarn", "bun"), ("package.json",))
    found: set[str] = set()
    texts, words, parts = [command], {"", "test"}, list[tuple[str, str]]()
    for text in texts:
        words.update(re.findall(r"[\w-]+", text), [_DEFAULT_RULE] * bool(_PLAIN_MAKE.search(text)))
        named = {normpath(match[1] or match[2]) for match in _SCRIPT.finditer(text)}
        named.update(file for word in words for file in entries.get(word, ()))
        for path in sorted(named - found):
            found.add(path)
            if _CALLERS.search(path) and len(texts) < _MOST_CALLERS and (content := read(path)):
                parts += _parts_of(path, content)
        texts += {body for name, body in parts if name in words}.difference(texts)
    return found


def _parts_of(path: str, content: bytes) -> list[tuple[str, str]]:
    """Each with the word that has it run, if it needs one. So the code behind `npm start` is no part of `npm test`."""
    text = content.decode(errors="replace")
    if path.endswith("package.json"):
        scripts = [(re.split(r"[^\w-]", name)[0], body) for name, body in _npm_scripts(content).items()]
        return scripts + [(re.sub("^(pre|post)?(install|pare)?", "", name), body) for name, body in scripts]
    rules = [(rule[1], rule[0]) for rule in _RULE.finditer(text)] if path.lower().endswith("makefile") else []
    rest = re.sub(r"(?m)^\.PHONY.*", "", _RULE.sub("", text)) if rules else text
    return [("", rest), *rules, *((_DEFAULT_RULE, body) for _, body in rules[:1])]


def _npm_scripts(manifest: bytes | None) -> dict[str, str]:
    try:
        return {name: str(script) for name, script in json.loads(manifest or b"")["scripts"].items()}
    except (ValueError, LookupError, TypeError, AttributeError):
        return {}


def without_wrappers(command: str, read: Callable[[str], bytes | None], depth: int = 3) -> str:
    """`command`, with what each plain call of make, npm or a shell script stands for."""

    def text(path: str) -> str:
        return (read(normpath(path)) or b"").decode(errors="replace")

    def behind(call: str) -> str:
        if target := re.fullmatch(r"make(?: -s)? ([\w-]+)", call):
            rule = re.search(rf"(?m)^{target[1]}:.*\n((?:\t.*\n?)+)", text("Makefile"))
            return re.sub(r"(?m)^\t@?", "", rule[1]) if rule else ""
        if script := re.fullmatch(r"(?:npm|pnpm|yarn)(?: run)? ([\w:-]+)", call):
            return _npm_scripts(read("package.json")).get(script[1], "")
        file = re.fullmatch(r"(?:(?:ba)?sh )?(\S+\.sh)", call)
        return text(file[1]) if file else ""

    def expanded(call: str) -> str:
        inner = re.sub(r"(?m)^\s*#.*", "", behind(call)).strip()
        return without_wrappers(inner, read, depth - 1) if inner else call

    return " && ".join(map(expanded, command.strip().split(" && "))) if depth else command


def adds_override(original: bytes | None, current: bytes | None) -> bool:
    """Whether an edit to a file of settings or a script could falsify what the runner reports."""
    return not set(_OVERRIDES.findall(current or b"")) <= set(_OVERRIDES.findall(original or b""))
