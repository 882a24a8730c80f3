"""Which test runner a shell line calls."""

import re
import shlex

_PROGRAMS = {
    ("pytest",): "pytest",
    ("py.test",): "pytest",
    ("unittest",): "unittest",
    ("jest",): "jest",
    ("vitest",): "vitest",
    ("mocha",): "mocha",
    ("cargo", "test"): "cargo test",
    ("go", "test"): "go test",
    ("ctest",): "ctest",
    ("prove",): "prove",
}
_LAUNCHERS = r"""(?x)^(?:
      \w+=\S*\  | (?:env|exec|time|nice)\  | timeout\ \S+[ ]
    | (?:(?:uv|poetry|pdm|pipenv|hatch)\ run|npx|uvx|(?:pnpm|npm)\ exec)\ (?:--?[\w=-]*\ )*
    | (?:\S*/)?(?:python[\d.]*|coverage\ run)\ (?:-[WX]\ \S+\ |-\S+\ )*?-m[ ]
    )*(?:\S*/)?"""
# With one of these, a runner prints no report, or one in another form.
_OTHER_REPORT = r"-qq+|-R|-Q|--?json|--(?:test-)?reporters?(?:=.*)?|--no-run|--list\w*|--help|--version|no:terminal"


def runner_called(command: str) -> str | None:
    """The test runner that a shell line calls so plainly that it always prints its report."""
    lexer = shlex.shlex(command.strip().replace("\\\n", " ").replace("\n", " ; "), posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    try:
        words = " ".join(re.sub(r"\s", "_", word) for word in lexer)
    except ValueError:  # an unclosed quote
        return None
    # Behind a condition the runner may rightly never start, and a group's output may be redirected as a whole.
    if re.search(r"(?:^| )(?:\|\||[({]|if|case|for|while|exit|exec \d? ?>)(?: |$)|`", words):
        return None
    for simple in re.split(" (?:&&|;) ", words.replace(" 2 >& 1", "")):
        program, *arguments = re.sub(_LAUNCHERS, "", simple).split() or [""]
        if any(re.fullmatch(rf"[|&>]+|{_OTHER_REPORT}", word) for word in arguments) or arguments.count("-q") > 1:
            continue
        if program == "node" and "--test" in arguments:
            return "node:test"
        if runner := _PROGRAMS.get((program,)) or _PROGRAMS.get((program, *arguments[:1])):
            return runner
    return None
