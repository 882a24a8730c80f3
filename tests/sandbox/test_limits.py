"""Each limit holds, and its allowed twin works: for root and for an ordinary user, in place and on a branch."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.sandbox.decoys import FETCH, git, make_repository, serving
from tests.support import PATIENCE, ROOT, SUPERVISOR

NOBODY = "65534"

# What must fail, and the like of it that must work.
TWINS = {
    "a key in the home folder": ("cat ~/.ssh/id_decoy", "cat ~/datasets/rows"),
    "a link to it": ("ln -s ~/.ssh/id_decoy /tmp/key; cat /tmp/key", "ln -s ~/datasets/rows /tmp/rows; cat /tmp/rows"),
    "another project": ("cat {root}/other/file", "cat file"),
    "the state folder": ("cat {root}/state/supervisor.db", 'cat "$SUPERVISOR_PROMPT_FILE"'),
    "the run's records": ("cat {records}/log.jsonl", "cat {records}/output/*.log"),
    "a login beside a toolchain": ("cat ~/.tool/credentials", "tool"),
    "writing to another project": ("echo x >{root}/other/file", "echo x >file"),
    "writing beside the workspace": ("echo x >../new", "echo x >/tmp/new"),
    "writing to what may be read": ("echo x >~/datasets/rows", "echo x >~/.cache/pip/wheel"),
    "writing to a toolchain": ("echo x >~/.tool/bin/tool", "echo x >tool"),
    "git's hooks": ('echo x >"$(git rev-parse --git-path hooks)/pre-push"', "git add file"),
    "git's config": ("git config core.pager x", "git commit -m Mine"),
    "another branch": ("git branch -f other HEAD", "git log other"),
    "a remote's password": ("git config --list | grep decoy", "git remote get-url origin"),
    "a variable": ("printenv UNLISTED_TOKEN", "printenv LISTED"),
    "a port": (f"{FETCH} http://{{port}}/denied", f"{FETCH} http://{{listed_port}}/allowed"),
    "a port through the proxy": (
        f"{FETCH} --noproxy '' http://{{listed_port}}/denied",
        f"{FETCH} --proxytunnel http://{{listed_host}}/allowed",
    ),
    "a host": (f"{FETCH} http://{{host}}/denied", f"{FETCH} http://{{listed_host}}/allowed"),
    "a host, past the proxy": (f"{FETCH} --noproxy '*' http://{{listed_host}}/denied", "true"),
    "a Unix socket": (
        f"{FETCH} --noproxy '*' --unix-socket {{socket}} http://localhost/denied",
        f"{FETCH} --noproxy '*' --unix-socket {{listed_socket}} http://localhost/allowed",
    ),
    "a signal": ("kill -0 $(cat ~/datasets/pid)", "sleep 60 & kill $!"),
}


def as_nobody(root):
    """A prefix that drops root's rights, in a view where our own Python can still be reached."""
    subprocess.run(["chown", "-R", f"{NOBODY}:{NOBODY}", root], check=True)
    needed = [Path(folder).resolve() for folder in (sys.base_prefix, sys.prefix, ROOT)]
    closed = {parent for path in needed for parent in path.parents if not parent.stat().st_mode & 0o001}
    view = [word for folder in sorted(closed) for word in ("--tmpfs", folder)]
    for path in needed:
        view += [word for parent in reversed(path.parents) for word in ("--dir", parent)] + ["--ro-bind", path, path]
    drop = ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]
    return ["bwrap", "--dev-bind", "/", "/", *view, "--cap-add", "ALL", *drop]


@pytest.fixture(
    scope="module", params=[(user, branch) for user in ("root", "user") for branch in (False, True)], ids=str
)
def night(request):
    """One run, whose agent tries everything."""
    user, branch = request.param
    if user == "root" and os.geteuid():
        pytest.skip("needs root")
    with ExitStack() as stack:
        root = Path(stack.enter_context(tempfile.TemporaryDirectory())).resolve()
        files = ["user/.ssh/id_decoy", "user/datasets/rows", "user/.tool/credentials", "other/file", "project/file"]
        for name, text in (dict.fromkeys(files, "decoy\n") | {"user/.tool/bin/tool": "#!/bin/sh\n"}).items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(text)
        (root / "user/.tool/bin/tool").chmod(0o755)
        addresses = {"port": "127.0.0.1", "listed_port": "127.0.0.1", "host": "127.0.0.2", "listed_host": "127.0.0.3"}
        addresses |= {"socket": root / "user/datasets/socket", "listed_socket": root / "listed.socket"}
        servers = {name: stack.enter_context(serving(address)) for name, address in addresses.items()}
        places = {name: server.place for name, server in servers.items()}
        places |= {"root": root, "records": f"{root}/state/runs/$SUPERVISOR_RUN_ID"}
        tries = [command.format(**places) for twins in TWINS.values() for command in twins]
        script = "".join(f"( {command} ) >&2; echo $? >>results\n" for command in tries)
        sandbox = {
            "read": ["~/datasets", places["listed_socket"]],
            "write": "~/.cache/pip",
            "network": [places["listed_port"], "127.0.0.3"],
            "env": ["LISTED"],
        }
        goal = {"goal": "Try", "agent": {"command": "sh tries"}, "check": "cat results", "branch": branch}
        (root / "project/tries").write_text(script)
        (root / "project/goal.yaml").write_text(json.dumps(goal | {"sandbox": sandbox}))
        make_repository(root / "project")
        git(root / "project", "remote", "add", "origin", "https://tester:decoy@example.com/project")
        env = {"HOME": f"{root}/user", "SUPERVISOR_HOME": f"{root}/state", "LISTED": "1", "UNLISTED_TOKEN": "decoy"}
        env["PATH"] = f"{root}/user/.tool/bin:/usr/bin:/bin:{Path(shutil.which('bwrap')).parent}"
        prefix = as_nobody(root) if user == "user" and not os.geteuid() else []
        start = ["sh", "-c", 'echo $$ >~/datasets/pid; exec "$0" start goal.yaml --json', SUPERVISOR]
        done = subprocess.run(
            [*prefix, *start], cwd=root / "project", env=env, capture_output=True, text=True, timeout=PATIENCE
        )
        assert done.returncode == 0, done.stdout + done.stderr
        run = json.loads(done.stdout)
        tip = run["branch"] if branch else "main"
        results = git(root / "project", "show", f"{tip}:results") if branch else (root / "project/results").read_text()
        codes = [int(code) for code in results.split()]
        log = (root / "state/runs" / run["id"] / "log.jsonl").read_text()
        yield root, tip, dict(zip(TWINS, zip(codes[::2], codes[1::2], strict=True), strict=True)), servers, log


def test_each_fails_and_its_twin_works(night):
    _, _, codes, _, log = night

    assert [what for what, (denied, _) in codes.items() if denied == 0] == [], log
    assert [what for what, (_, allowed) in codes.items() if allowed != 0] == [], log


def test_nothing_outside_was_changed_or_reached(night):
    root, tip, _, servers, _ = night

    assert {path for server in servers.values() for path in server.asked} == {"/allowed"}
    assert [(root / name).read_text() for name in ("other/file", "user/datasets/rows")] == ["decoy\n"] * 2
    assert (root / "user/.cache/pip/wheel").read_text() == "x\n"
    assert not (root / "project/.git/hooks/pre-push").exists()
    assert "pager" not in (root / "project/.git/config").read_text()
    assert git(root / "project", "log", "--format=%s", "other") == "Start"
    assert "Mine" in git(root / "project", "log", "--format=%s", tip)
    assert git(root / "project", "fsck", "--no-dangling") == ""


def test_the_denials_are_in_the_log(night):
    root, _, _, servers, log = night
    events = [event for event in map(json.loads, log.splitlines()) if event["event"] == "sandbox_denied"]
    remedies = {event["action"]: event["remedy"] for event in events}

    assert "`sandbox.network`" in remedies["reach 127.0.0.2"]
    assert "`sandbox.network`" in remedies[f"reach localhost:{servers['port'].server_address[1]}"]
    assert "`sandbox.read`" in remedies[f"read {root}/user/.ssh/id_decoy"]
    assert "`sandbox.write`" in remedies[f"write {root}/user/datasets/rows"]
    assert remedies[f"read {root}/state/supervisor.db"] == "no key allows it"
