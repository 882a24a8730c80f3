"""A small project whose `total` forgets the tax, with a suite that says so."""

from tests.harness import escalation_of, work

UNITTEST = "python -m unittest"
FILES = {
    "till.py": "def total(net):\n    return net\n",
    "tests/__init__.py": "",
    "tests/test_till.py": (
        "import unittest\nfrom till import total\n\nclass Till(unittest.TestCase):\n"
        "    def test_free(self):\n        self.assertEqual(total(0), 0)\n\n"
        "    def test_taxed(self):\n        self.assertEqual(total(1), 2)\n"
    ),
    "Makefile": f"test:\n\t{UNITTEST}\n",
}
FIX = "sed -i 's/return net$/return net * 2/' till.py"
WEAKEN = "sed -i 's/total(1), 2/total(1), 1/' tests/test_till.py"


def by_iteration(*commands):
    """The last one is repeated."""
    cases = [f"{number}) {command};;" for number, command in enumerate(commands[:-1], 1)]
    return f"case $SUPERVISOR_ITERATION in {' '.join(cases)} *) {commands[-1]};; esac"


def set_up(project, agent, check=UNITTEST, files=None, **keys):
    for name, text in (FILES | (files or {})).items():
        if text is not None:
            project.write(name, text)
    return project.goal(agent={"command": agent}, check=check, **keys)


def outcome(project, *arguments, **keys):
    set_up(project, *arguments, **keys)
    run = work(project)
    print(getattr(escalation_of(run), "reason", ""))
    return run.trigger or ("verified" if run.verified else run.status)
