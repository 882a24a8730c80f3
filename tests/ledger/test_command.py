import json
import subprocess
import sys

import pytest
import typer
from typer.testing import CliRunner

from supervisor.cli.ledger import ledger
from supervisor.errors import SupervisorError
from tests.output.outputs import ledger_of

app = typer.Typer()
app.command()(ledger)

STUCK = ledger_of(*[{"error": "KeyError: 'café'", "tokensUsed": 1000}] * 3).to_dict()
TEXT = json.dumps(STUCK, ensure_ascii=False, indent=1)


def run(*arguments, stdin=TEXT):
    return CliRunner().invoke(app, list(arguments), input=stdin, catch_exceptions=False)


def test_check_prints_one_line_and_exits_2_to_escalate():
    stop, go = run("--check"), run("--check", "--stagnation", "none")
    assert (stop.exit_code, go.exit_code) == (2, 0)
    assert stop.stdout == "ESCALATE [stagnation] — The same failure 3 times in a row: \"KeyError: 'café'\"\n"
    assert go.stdout.startswith("CONTINUE [ok] — ")


def test_check_as_json():
    assert json.loads(run("--check", "--json", "--stagnation=4", "--token-budget", "3k").stdout) == {
        "shouldContinue": False,
        "escalate": True,
        "trigger": "token-budget",
        "reason": "Used 3,000 tokens of a budget of 3,000.",
        "iterations": 3,
        "tokensUsed": 3000,
    }


def test_summary_as_json():
    summary = json.loads(run("--summary", "--json").stdout)
    [error] = summary.pop("distinctErrors")
    assert (error["count"], error["sample"], set(error)) == (3, "KeyError: 'café'", {"signature", "count", "sample"})
    assert summary == {
        "totalAttempts": 3,
        "successes": 0,
        "failures": 3,
        "noops": 0,
        "tokensUsed": 3000,
        "actionsTried": ["try 1", "try 2", "try 3"],
    }


def test_status_is_the_default_and_only_it_and_check_escalate():
    assert "Attempts: 3" in run().stdout
    assert json.loads(run("--json").stdout)["trigger"] == "stagnation"
    assert [run(flag).exit_code for flag in ("--status", "--inject", "--summary", "--prune")] == [2, 0, 0, 0]


def test_prune_keeps_unknown_keys_even_those_named_like_ours():
    attempt = {"iteration": 1, "action": "a", "outcome": "noop", "files": 3, "score": "high", "note": None}
    record = {"goal": "g", "startedAt": 1700000000, "owner": {"team": "shop"}, "attempts": [attempt]}
    assert json.loads(run("--prune", stdin=json.dumps(record)).stdout) == record


@pytest.mark.parametrize(
    "raw",
    [
        *(TEXT.replace("\n", "\r\n").encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-be")),
        TEXT.replace("1000", '"1000"').replace("failure", " Failure").encode(),
        TEXT.replace("1000", '999.75, "repeated": null, "timestamp": null, "failing": null').encode(),
        TEXT.replace("\"KeyError: 'café'\"", "[\"KeyError: 'café'\"]").encode(),
        TEXT.replace("'café'", "'café'\n").encode(),
    ],
)
def test_ledgers_as_scripts_write_them_read_the_same(raw, tmp_path):
    (tmp_path / "run.json").write_bytes(raw)
    expected = run("--json").stdout
    assert run("--json", "-f", str(tmp_path / "run.json")).stdout == run("--json", stdin=raw).stdout == expected


@pytest.mark.parametrize("operation", ["--status", "--inject", "--prune"])
def test_broken_characters_do_no_harm(operation):
    for raw in (TEXT.encode("cp1252"), TEXT.replace("é", "\\ud83d").replace("try", "\\ud83d\\u001b[2J")):
        printed = run(operation, stdin=raw).stdout
        assert "KeyError" in printed
        assert "\x1b" not in printed


@pytest.mark.parametrize(
    ("arguments", "stdin", "message"),
    [
        *((["--stagnation", bad], TEXT, "--stagnation must be a positive integer") for bad in ("0", "1.5", "-1", "x")),
        (["--token-budget", "1.5"], TEXT, "--token-budget must be a positive integer"),
        (["--window", "none"], TEXT, "--window must be a positive integer"),
        (["--check", "--prune"], TEXT, "Choose one of"),
        (["-f", "absent.json"], "", "Cannot read the ledger absent.json"),
        ([], "", "No ledger in stdin"),
        ([], TEXT[:-9], "not valid JSON.*line"),
        pytest.param([], "[" * 100_000, "not valid JSON", id="deep"),
        ([], "[]", "it should be an object"),
        ([], '{"goal": "g"}', '"attempts" is missing'),
        ([], '{"goal": "g", "attempts": [{"outcome": "noop"}, 7]}', "attempt 2 .* should be an object"),
        ([], '{"goal": "g", "attempts": [{"outcome": "fine"}]}', 'attempt 1 .*"outcome" should be .*, not "fine"'),
        ([], TEXT.replace("1000", "-5"), 'attempt 1 .*"tokensUsed" should be greater'),
    ],
)
def test_bad_input_is_named(arguments, stdin, message):
    with pytest.raises(SupervisorError, match=message):
        run(*arguments, stdin=stdin)


def test_on_exceed_gets_the_decision_and_cannot_change_the_exit_code(project):
    hook = project.write("hook.sh", '#!/bin/sh\ncat > "$0.json"\nexit 1\n')
    assert run("--check", "--on-exceed", str(hook)).exit_code == 2
    assert json.loads(hook.with_suffix(".sh.json").read_text())["trigger"] == "stagnation"
    assert run("--check", "--on-exceed", str(hook) + ".absent").exit_code == 2


@pytest.mark.new_home
def test_the_real_command_imports_no_database_code(project):
    done = project.run("ledger", "--check", input=TEXT, exits=2, env={"PYTHONPROFILEIMPORTTIME": "1"}, forked=False)
    assert done.stdout.startswith("ESCALATE [stagnation]")
    assert "supervisor.ledger.breaker" in done.stderr
    assert not any(name in done.stderr for name in ("sqlalchemy", "sqlite3", "supervisor.store"))
    assert not project.home.exists()


def test_importing_the_package_loads_nothing():
    code = "import supervisor, sys; assert 'pydantic' not in sys.modules; from supervisor import *"
    subprocess.run([sys.executable, "-c", code], check=True)
