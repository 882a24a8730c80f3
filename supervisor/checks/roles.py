"""Which files hold tests, and which decide how they are run. It goes by the conventions of the common runners."""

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
    Role.TEST: r"""(^|/)([Tt]ests?|specs?|e2e|__(tests|snapshots|fixtures)__|test[_-]?(data|cases|suite|fixtures)
        |goldens?|[^/]+\.Tests?)/
        | (^|/)(test[_-][^/]*|tests?\.(py|[cm]?[jt]sx?|rs|rb)|[^/]*[._-](tests?|spec)\.\w+|[^/]*[a-z0-9]Tests?\.\w+
        |[^/]*\.(snap|golden|bats|feature))$""",
    Role.SHARED: r"""(^|/)((GNU)?[Mm]akefile|[^/]+\.mk|[Jj]ustfile|Taskfile\.ya?ml|Rakefile|package\.json|deno\.jsonc?
        |\.npmrc|pyproject\.toml|setup\.(cfg|py)|tox\.ini|noxfile\.py|Cargo\.toml|build\.rs|\.cargo/config(\.toml)?
        |go\.(mod|work)|pom\.xml|build\.gradle(\.kts)?|CMakeLists\.txt|mix\.exs|composer\.json|vite\.config\.\w+
        |tsconfig[^/]*\.json|[^/]+\.csproj)$""",
}
_ROLES = {role: re.compile(pattern, re.VERBOSE) for role, pattern in _PATTERNS.items()}
_CACHES = re.compile(r"(^|/)(__pycache__|\.pytest_cache|node_modules|\.?venv|site-packages|\.tox)/|^target/")
_SCRIPT = re.compile(r"[\w./-]+\.(sh|bash|py|[cm]?js|ts|rb|pl)\b|(?<![\w/.])\./[\w./-]+")
_CALLERS = re.compile(r"(^|/)((GNU)?[Mm]akefile|[Jj]ustfile|package\.json|[^/]+\.(sh|bash|mk))$")
_MOST_CALLERS = 50
# By convention, Rust keeps a file's unit tests in a module of the same file.
_INLINE_TESTS = re.compile(
    rb"^#\[cfg\(test\)\]\s*(?:pub )?mod \w+ *\{(?:[^\n]*\}[ \r]*$|.*?^\})", re.MULTILINE | re.DOTALL
)


def role_of(path: str, called: Iterable[str] = ()) -> Role | None:
    """`called` has the files that the check's command leads to."""
    if _CACHES.search(path):
        return None
    found = next((role for role, pattern in _ROLES.items() if pattern.search(path)), None)
    return found or (Role.SHARED if path in called else None)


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
    texts = [command]
    for text in texts:
        named = {normpath(match[0]) for match in _SCRIPT.finditer(text)}
        named.update(file for word in re.findall(r"\w+", text) for file in entries.get(word, ()))
        for path in sorted(named - found):
            found.add(path)
            if _CALLERS.search(path) and len(texts) < _MOST_CALLERS and (content := read(path)):
                texts.append(content.decode(errors="replace"))
    return found


def with_original_inline_tests(path: str, original: bytes | None, current: bytes | None) -> bytes | None:
    """For a source file that holds its own tests: today's code with the original tests, if those have changed."""
    if not (path.endswith(".rs") and original and current and (tests := _INLINE_TESTS.findall(original))):
        return None
    if tests == _INLINE_TESTS.findall(current):
        return None
    return b"\n".join([_INLINE_TESTS.sub(b"", current), *tests, b""])
