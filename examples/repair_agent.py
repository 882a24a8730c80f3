"""A stand-in for a model: makes the one small edit to a module that gets the most of its tests passing.

It tries every swap of one operator. Numbers it cannot guess, so it tries those that a person's guidance mentions.

    python3 repair_agent.py [MODULE.py] < briefing

In a plan, the module is the task's id. As a planner, it makes a test of each example such as "metres(3) is 3000".
"""

import importlib
import io
import json
import os
import re
import sys
import tokenize
import types
import unittest
from pathlib import Path

FAMILIES = [["+", "-", "*", "/", "//", "%"], ["==", "!=", "<", "<=", ">", ">="], ["and", "or"], ["min", "max"]]
TASK = """\
- [ ] Mend {function} in {module}.py
  id: {module}
  after: {after}
  check: python3 -B -m unittest test_{module}
  ```python test=test_{module}.py
  import unittest

  from {module} import {function}

  class Test(unittest.TestCase):
      def test_{function}(self):
          assert {function}({arguments}) == {value}
  ```
"""


def plan(wish):
    """A task for each example, after those for the modules that its own imports."""
    sources = {path.stem: path.read_text() for path in sorted(Path().glob("*.py"))}
    examples = {
        module: {"function": function, "arguments": arguments, "value": value}
        for function, arguments, value in re.findall(r"(\w+)\(([\d, ]*)\)\s+is\s+(\d+)", wish)
        for module, source in sources.items()
        if f"def {function}(" in source
    }
    yield "# Plan\n\nNo function's name or arguments may change.\n\n"
    for module, example in examples.items():
        after = [other for other in examples if f"from {other} import" in sources[module]]
        yield TASK.format(module=module, after=", ".join(after) or "none", **example)


def edits(source, numbers):
    """Each source that differs by one token, with a description."""
    lines = source.splitlines(keepends=True)
    for token in tokenize.generate_tokens(io.StringIO(source).readline):
        family = next((family for family in FAMILIES if token.string in family), [])
        (row, start), (_, end) = token.start, token.end
        for other in numbers if token.type == tokenize.NUMBER else family:
            if other != token.string:
                line = lines[row - 1][:start] + other + lines[row - 1][end:]
                yield "".join([*lines[: row - 1], line, *lines[row:]]), f"{token.string} to {other} on line {row}"


def failures(name, source):
    module = sys.modules[name] = types.ModuleType(name)
    exec(source, vars(module))
    sys.modules.pop(f"test_{name}", None)
    result = unittest.TestResult()
    unittest.defaultTestLoader.loadTestsFromModule(importlib.import_module(f"test_{name}")).run(result)
    return len(result.failures) + len(result.errors)


def main():
    if file := os.environ.get("SUPERVISOR_PLAN"):
        Path(file).write_text("".join(plan(sys.stdin.read().partition("What is wanted:")[2])))
        print(json.dumps({"action": "Wrote the plan", "tokensUsed": 0}))
        return
    path = Path(sys.argv[1] if sys.argv[1:] else f"{os.environ['SUPERVISOR_TASK_ID']}.py")
    sys.path.insert(0, str(path.parent))
    guidance = re.search(r"^## Guidance.*?$(.*?)^## ", sys.stdin.read(), re.MULTILINE | re.DOTALL)
    numbers = re.findall(r"\d+(?:\.\d+)?", guidance[1]) if guidance else []
    source = path.read_text()
    tried = [(failures(path.stem, edited), edited, what) for edited, what in edits(source, numbers)]
    failing, edited, what = min(tried, key=lambda candidate: candidate[0])
    print(f"Tried {len(tried)} edits.")
    if failing < failures(path.stem, source):
        path.write_text(edited)
        action = f"Changed {what}"
    else:
        action = f"None of {len(tried)} edits helps"
    print(json.dumps({"action": action, "tokensUsed": 0}))


if __name__ == "__main__":
    main()
