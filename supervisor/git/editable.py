"""Making sure that a check on a bench tests the bench, and not the user's checkout."""

import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path

from supervisor.errors import SetupError
from supervisor.git.checkouts import Checkout
from supervisor.git.command import Git
from supervisor.goal.detect import detect_setup
from supervisor.process.executor import Executor

_OWN_VIRTUALENV = "python3 -m venv .venv && .venv/bin/pip install -e . pytest"
# An editable install is a folder on the path, or else a finder that names its source in direct_url.json.
_PRINT_SOURCES = """
import glob, json, sys, urllib.parse
for folder in filter(None, sys.path):
    print(folder)
    for name in glob.glob(glob.escape(folder) + "/*.dist-info/direct_url.json"):
        origin = json.load(open(name))
        if origin.get("dir_info", {}).get("editable"):
            print(urllib.parse.unquote(urllib.parse.urlparse(origin["url"]).path))
"""


def require_bench_tested(bench: Checkout, command: str) -> None:
    """Raises `SetupError` if this check would reach the tracked files of the user's checkout, or of an agent's."""
    executor, checkout = bench.executor, bench.outside
    parts = [re.findall(r"[^\s()'\"=:]+", part) for part in re.split(r"[;&|\n]+", command)]
    for word in chain(*parts):
        if _holds_tracked_files(checkout, word):
            raise SetupError(
                f"The check names {word}, so it would test your checkout and not the run's worktree. "
                "Write that path relative to the workspace."
            )
    index = (bench.git_dir / "index").read_bytes()
    if b".py\0" not in index and b"pyproject.toml\0" not in index:
        return  # there is nothing for Python to import
    # `python` and `python3` of one folder are usually one program.
    found = (Path(python) for words in parts if words for python in _interpreters(executor, words))
    pythons = {(python.parent, python.resolve()): str(python) for python in found}
    for python in pythons.values():
        for folder in executor.run([python, "-c", _PRINT_SOURCES], merge=False, timeout=60).output.splitlines():
            in_another = Path(folder).is_relative_to(bench.path.parent) and not Path(folder).is_relative_to(bench.path)
            if in_another or _holds_tracked_files(checkout, folder):
                setup = detect_setup(executor.cwd, "pytest") or _OWN_VIRTUALENV
                raise SetupError(
                    f"{python} imports from {folder}, as after an editable install, so the check would test your "
                    "checkout and not the run's worktree. Give the worktree a virtualenv of its own, with your test "
                    f"tools in it:\n    setup: {setup}"
                )


def _holds_tracked_files(checkout: Git, folder: str) -> bool:
    path = Path(folder)
    inside = path.is_absolute() and path.resolve().is_relative_to(checkout.executor.cwd) and path.is_dir()
    return inside and bool(checkout.ask("ls-files", "--", f":(literal){path.resolve()}"))


def _interpreters(executor: Executor, words: Sequence[str]) -> Iterator[str]:
    """Those that a command names or whose scripts it names, or else the one that a wrapper such as make finds."""
    named = [python for word in words if (python := _python_of(executor, word))]
    return iter(named or filter(None, (_python_of(executor, name) for name in ("python3", "python", "pytest"))))


def _python_of(executor: Executor, word: str) -> str | None:
    program = shutil.which(executor.cwd / word if "/" in word else word, path=executor.env["PATH"])
    if not program or Path(program).name.startswith("python"):
        return program and str(program)
    with suppress(OSError), Path(program).open(errors="replace") as script:
        if found := re.match(r"#!.*?(\S*python[\d.]*)(?:\s|$)", script.readline(500)):
            return shutil.which(found[1], path=executor.env["PATH"])
    return None
