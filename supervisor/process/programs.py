"""Finding programs: the PATH for those that run outside the sandbox, and telling a missing one from one that failed."""

import os
import re
import shlex
from collections.abc import Mapping
from pathlib import Path

from supervisor.errors import missing_program_error
from supervisor.process.executor import Finished
from supervisor.process.keeper import NOT_EXECUTABLE, NOT_FOUND

_SHELL_WORD = re.compile(
    r"""[.:] | alias | break | builtin | case | cd | command | continue | declare | echo | eval | exit | export | false
      | for | function | getopts | hash | if | kill | let | local | popd | printf | pushd | pwd | read | readonly
      | return | set | shift | shopt | source | test | time | times | trap | true | type | typeset | ulimit | umask
      | unalias | unset | until | wait | while""",
    re.VERBOSE,
)
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")
_LITERAL = re.compile(r"(?![-\d]+$|-)[\w./+@ -]+")
_COMPLAINT = re.compile(
    r"""^(?:/bin/sh|supervisor):\ (?:(?:line\ )?\d+:\ )?(?:exec:\ )?(?P<program>.+?):
            \ (?:(?:command\ )?not\ found|No\ such\ file|Permission\ denied|cannot\ execute|[Ii]s\ a\ directory)
      | ^(?:/usr/bin/)?env:\ ['\u2018]?(?P<interpreter>.+?)['\u2019]?:\ No\ such\ file""",
    re.VERBOSE | re.MULTILINE,
)


def missing_program(command: str, cwd: Path, path: str) -> str | None:
    """The program that a shell command starts with, if it is surely absent. In any doubt, None."""
    program = _first_program(command)
    if program is None:
        return None
    folders = [""] if "/" in program else path.split(os.pathsep)
    return None if any(os.access(Path(cwd, folder, program), os.F_OK) for folder in folders) else program


def require_program(role: str, command: str, cwd: Path, env: Mapping[str, str]) -> None:
    path = env.get("PATH", "")
    if program := missing_program(command, cwd, path):
        raise missing_program_error(role, program, path)


def not_found(finished: Finished) -> str | None:
    """The program that the shell could not find or execute, if that is why the command failed."""
    if finished.ending != "exited" or finished.exit_code not in (NOT_EXECUTABLE, NOT_FOUND):
        return None
    # An earlier complaint was survived, or is a test's own output.
    last_lines = (finished.errors or finished.output).rstrip().splitlines()[-3:]
    complaints = list(_COMPLAINT.finditer("\n".join(last_lines)))
    return complaints[-1]["program"] or complaints[-1]["interpreter"] if complaints else None


def _first_program(command: str) -> str | None:
    if "||" in command:  # it has its own plan for that
        return None
    lexer = shlex.shlex(command, posix=True, punctuation_chars="();<>|&")
    lexer.whitespace_split = True
    lexer.commenters = ""
    try:
        for word in lexer:
            if word.startswith("PATH=") or "$" in word or "`" in word:
                return None
            if word != "exec" and not _ASSIGNMENT.match(word):
                is_function = (lexer.get_token() or "").startswith("(")
                is_program = _LITERAL.fullmatch(word) and not _SHELL_WORD.fullmatch(word) and not is_function
                return word if is_program else None
    except ValueError:  # an open quote, which the shell will report
        return None
    return None


def folders_of(path: str) -> list[Path]:
    """A relative entry is left out: it leads into whatever folder a command runs in."""
    return [Path(os.path.normpath(folder)) for folder in path.split(os.pathsep) if Path(folder).is_absolute()]


def path_outside(workspace: Path | str, path: str) -> str:
    """Without the folders in which an agent could leave a `git` or a `sh` of its own, such as an active .venv/bin."""
    tops = (workspace, os.path.realpath(workspace))

    def is_inside(folder: Path) -> bool:
        return any(place.is_relative_to(top) for place in (folder, Path(os.path.realpath(folder))) for top in tops)

    return os.pathsep.join(str(folder) for folder in folders_of(path) if not is_inside(folder)) or os.defpath
