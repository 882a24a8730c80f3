"""Whether a test's text asks anything of the code. One that fails today only at an import may ask nothing. Pure."""

import ast
import re
from collections.abc import Collection, Mapping
from posixpath import basename

from supervisor.judge.old_tests import mentions
from supervisor.judge.roles import is_code

_READABLE = (".py", ".js", ".mjs", ".cjs", ".jsx", ".ts", ".mts", ".cts", ".tsx", ".rs", ".go", ".rb")
_DATA = (".json", ".yaml", ".yml", ".toml", ".csv", ".txt", ".xml", ".html", ".snap", ".ambr", ".golden")
_EXAMPLE = re.compile(r">>> |// (?:Unordered o|O)utput:")
_DEFINES_A_TEST = re.compile(r"""def test|func Test|#\[(?:\w+::)?test|(?<![\w.])x?(?:it|test)[.\w]*(?:\(| ["'])""")
_STRING = r"""\\.|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'|`(?:\\.|[^`\\])*`"""
_IMPORT = re.compile(
    r"""^[ \t]*(?:import|use|from)\ [^\n{(;]*(?:[{(][^})]*[})])?[^\n;]*
    | \b(?:const|let|var)\ [\w\s{},:]*=\s*require\([^)]*\)[\w.]*""",
    re.VERBOSE | re.MULTILINE,
)
_OF_HELPERS = re.compile(r"test|helper|support|util", re.IGNORECASE)
_WORD = re.compile(
    r"""(?P<unrun> \b(?:x(?:it|test|describe)|\w+\.(?:skip|todo|fixme))\b
        | (?=\(""\s*,\s*\{\s*(?:skip|todo)\s*:\s*(?:true|"")) | \#\[ignore[^{]* | (?=\{\s*t\.Skip(?:Now)?\() )
    | (?P<defined> \b(?:def|fn|func|function)\ \w+ )
    | \b(?: \w*[aA]ssert\w* | refute\w* | expect(?:[A-Z_]\w*)?(?=[(.<\ ]) | should(?:_\w+)? | must_\w+ | unwrap\w*
        | throw | panic | raise(?!\ NotImplemented) | check=True | \w+(?=\(t,)
        | (?:t|require)\.(?!Run|Log|Parallel|Helper|Cleanup|Temp|Setenv|test|pass|plan|end)\w+(?=\()
        | (?:\w*[eE]qual\w*|eq_?|ok|raises|warns|throws|rejects?|fail|exit|check_call|check_output)(?=\()
        | (?:\w*[vV]alidate\w*|\w+match_\w+|\w*[tT]ester\.run|pytest\.(?!mark|fixture|param|\w*skip)\w+)(?=\()
        | (?:get|find)(?:All)?By(?:Text|Role|LabelText|TestId) )\b
    | \b(?P<helper>(?:check|verify|match)(?:[A-Z_]\w*)?)(?=\()""",
    re.VERBOSE,
)
_LINK = re.compile(r"\s*\??\.\w+|!(?=[(\[{])|<[^()\n]*>(?=\()")
_COMPARISON = re.compile(
    r"(?i)(?:assert|expect|require)[._]?(?:(?:deep|strict|not)*equals?|eq|ne|true|false|ok|is|assertions)?!?\("
)
# Go's assertions are handed the test, `t`, first.
_LITERALS = re.compile(r"^\w+\.[A-Z]\w*\(t,|^[\w.]+|\)(?:\s*\.\w+)+|\b(?:[tT]rue|None|null|undefined|nil)\b")
_NO_MATCHER = re.compile(r"(?:\s*\.(?:not|resolves|rejects))*(?:\s*\.to[A-Z]\w*)?")
_SNAPSHOT = re.compile(r"(?:\.to\w*(?<!Inline)Snapshot|\.snapshot|^assert\w*_snapshot!)\((?!.*@)", re.DOTALL)


def asserts_nothing(tests: Mapping[str, str], files: Collection[str]) -> bool:
    """`files` are the project's. A test in a language that is not read here is taken to assert something."""
    code = [path for path in tests if not path.endswith(_DATA)]
    snapshots = [basename(path) for path in (*tests, *files) if "snap" in path and not is_code(path)]

    def asserts(path: str) -> bool:
        is_stored = any(mentions(name.replace("__", " "), path) for name in snapshots)
        return not path.endswith(_READABLE) or _asserts(path, tests[path], has_snapshot=is_stored)

    # A file that defines no test may be a fixture, or feed a runner that asserts for it.
    return any(_DEFINES_A_TEST.search(tests[path]) for path in code) and not any(map(asserts, code))


def _asserts(path: str, text: str, *, has_snapshot: bool) -> bool:
    if _EXAMPLE.search(text):
        return True
    imported = " ".join(line for line in _IMPORT.findall(text) if not _OF_HELPERS.search(line))
    try:
        code = ast.unparse(_Python(text, has_snapshot).visit(ast.parse(text))) if path.endswith(".py") else text
    except (SyntaxError, ValueError, RecursionError):
        return True  # it may be a newer Python's
    comment = r"#.*" if path.endswith((".py", ".rb")) else r"//.*|/\*[\s\S]*?\*/"
    code, at = _IMPORT.sub("", re.sub(f"({_STRING})|{comment}", _blanked, code)), 0
    if path.endswith(".rs") and "?" in code:  # it fails the test on an error
        return True
    while found := _WORD.search(code, at):
        at = _end_of_calls(code, found.end())
        call, is_method = code[found.start() : at], code.endswith(".", 0, found.start())
        if found["defined"] or (found["helper"] and re.search(rf"\b{found['helper']}\b", imported)):
            at = found.end()  # it is a function's own name, or the code under test
        elif found["unrun"] is None and not _is_hollow(call, is_method=is_method, has_snapshot=has_snapshot):
            return True
    return False


def _blanked(found: re.Match[str]) -> str:
    return "" if not found[1] else "value" if "${" in found[1] or "#{" in found[1] else '""'


def _end_of_calls(code: str, at: int) -> int:
    """Of a chain such as `(a).not.toBe(b)`."""
    while (link := _LINK.match(code, at)) or code.startswith(("(", "{"), at):
        at = link.end() if link else _end_of_brackets(code, at)
    return at


def _end_of_brackets(code: str, start: int) -> int:
    depth = 0
    for at in range(start, len(code)):
        if not (depth := depth + (code[at] in "({") - (code[at] in ")}")):
            return at + 1
    return len(code)


def _is_hollow(call: str, *, is_method: bool, has_snapshot: bool) -> bool:
    """It is about literals alone, lacks its matcher, or would record whatever it is first given."""
    if "(" not in call or (is_method and call.startswith(("expect(", "assert_"))) or call.startswith("assert.fail"):
        return False
    if re.search(r"InlineSnapshot\(\s*\)$", call) or (_SNAPSHOT.search(call) and not has_snapshot):
        return True
    if call.startswith("expect(") and _NO_MATCHER.fullmatch(call, _end_of_brackets(call, len("expect"))):
        return True
    is_complete = call.endswith(")")  # Ruby gives its arguments no brackets
    return bool(is_complete and _COMPARISON.match(call)) and not re.search(r"[^\W\d]|\$", _LITERALS.sub("", call))


class _Python(ast.NodeTransformer):
    """Takes out what is skipped, the strings, and each `assert` that holds whatever the code does."""

    def __init__(self, text: str, has_snapshot: bool) -> None:
        is_a_fixture = re.search(r"def test\w*\([^)]*\bsnapshot\b", text) and "def snapshot" not in text
        self._unrecorded = {"snapshot"} if is_a_fixture and not has_snapshot else set()

    def visit(self, node: ast.AST) -> ast.AST:
        if isinstance(node, ast.Constant) and isinstance(node.value, str | bytes):
            return ast.Constant("")
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            starts = (ast.unparse(part) for part in (*node.decorator_list, node.body[0]))
            if any(re.match(r"(?:\w+\.)*(?:skip|skipTest|xfail)(?:\(|$)", start) for start in starts):
                return ast.Pass()
        return ast.Pass() if isinstance(node, ast.Assert) and self._holds(node.test) else self.generic_visit(node)

    def _holds(self, claim: ast.expr) -> bool:
        match claim:
            case ast.Constant(value):
                return bool(value)
            case ast.BoolOp(ast.Or(), values):
                return any(map(self._holds, values))
            case ast.Compare(ast.Name(left), [ast.Eq() | ast.Is()], [ast.Name(right)]) if left == right:
                return True
        names = {node.id for node in ast.walk(claim) if isinstance(node, ast.Name)}
        return isinstance(claim, ast.Tuple) or not names or bool(names & self._unrecorded)
