"""No commit, push, page or record holds a secret that we know, and none of the work is lost for that."""

import json
import re
import shutil
import subprocess

import pytest

from supervisor import Supervisor
from supervisor.errors import SetupError
from supervisor.process.masking import MASK
from tests.branches.repository import CHECK, FIXES, KEY, everything_in, git
from tests.harness import escalation_of, messages_of, work
from tests.plans.night import plan_goal, statuses, tasks

SECRET = "plum-Zq7Jw2Xv9Kp4"
ENV = f"DEBUG=true\nexport DB_PASSWORD='{SECRET}'\n"
WHEN_TOLD = "if grep -q 'holds a secret'; then {mend}; else {leak}; fi; " + FIXES


@pytest.mark.parametrize(
    "agent",
    [
        "echo dist > .gitignore; echo MORE=1 >> .env; cp .env .env.bak",
        "echo more >> local/settings.txt; git add -f .env local; git commit -qm Mine",
        "mv .env .env.old; git add -Af; git commit -qm Mine; git rm -q .env.old; git commit -qm Gone",
        "cp .env x; git add x; git commit -qm Mine; git rm -q x; git commit -qm Gone",
        "cp local/settings.txt x; git add x; git commit -qm Mine; git rm -q x; git commit -qm Gone",
        'git commit -q --allow-empty -m "Used $(cat .env)"',
    ],
)
def test_what_copy_brings_is_never_pushed(repo, agent):
    remote = repo.add_remote()
    repo.write(".env", ENV)
    repo.write("local/settings.txt", "not for the repository\n")
    repo.on_branch(f"{agent}; {FIXES}", branch={"copy": [".env", "local"]}, deliver="push")
    run = work(repo)
    assert (run.status, run.iterations, git(remote, "show", f"{run.branch}:answer.txt")) == ("succeeded", 1, "42")
    assert not any(text in everything_in(remote) for text in (SECRET, "DEBUG", "not for the repository"))


@pytest.mark.parametrize(
    ("leak", "place"),
    [
        ("cp .env leak", "leak:2"),
        ("sed 's/true/false/' .env > leak; git add leak; git commit -qm Mine", "leak:2"),
        ("cp local.json leak", "leak:1"),
        ("cp .env.made leak", "leak:1"),
        ("grep -o 'OLD.*' private/credentials.yml > leak", "leak:1"),
        ("(cat private/hosts; echo more) > leak; git add leak", "leak:1 (a copy of the private hosts)"),
        ('echo "$MY_TOKEN" > leak', "leak:1"),
        (f"echo {KEY[:9]}''{KEY[9:]} > leak", "leak:1"),
    ],
)
def test_work_that_holds_a_secret_goes_back_to_its_agent(repo, monkeypatch, leak, place):
    monkeypatch.setenv("MY_TOKEN", f"{SECRET[::-1]}")
    remote = repo.add_remote()
    repo.write(".env", ENV)
    repo.write("local.json", json.dumps({"region": "north", "client_secret": SECRET.upper()}))
    repo.write("private/credentials.yml", f"mail:\n  password: OLD{SECRET.lower()}\n")
    repo.write("private/hosts", "vault.corp.internal\n")
    setup = "echo SESSION_SECRET=made-by-the-setup-$((6 * 7)) > .env.made"
    agent = WHEN_TOLD.format(leak=f"echo kept > more.txt; {leak}", mend="rm leak")
    repo.on_branch(agent, branch={"copy": [".env", "local.json", "private"]}, deliver="push", setup=setup)

    run = work(repo)

    assert (run.status, run.iterations, git(remote, "show", f"{run.branch}:more.txt")) == ("succeeded", 2, "kept")
    briefing = messages_of(run)[2].text
    assert f"at {place}." in briefing
    for secret in (SECRET, SECRET[::-1], SECRET.upper(), KEY, "made-by-the-setup-42", "vault.corp"):
        assert secret not in everything_in(remote) + briefing


@pytest.mark.parametrize("on_branch", [True, False])
def test_what_an_agent_prints_of_an_env_file_is_nowhere(repo, on_branch):
    repo.write("server/.env", ENV)
    remote, printing = repo.add_remote(), f"cat {repo.workspace}/server/.env"
    reviewer = {"command": "cat > $ROOT/reviewed; echo APPROVED"}
    keys = {"deliver": "push"} if on_branch else {"branch": False}
    # In place, it even commits the file, which makes nothing public.
    agent = f"{FIXES}; test -d server && git add -f server && git commit -qm Mine; {printing}; echo DONE"
    repo.on_branch(agent, check=f"{printing}; true", reviewer=reviewer, notify={"command": "cat > $ROOT/told"}, **keys)

    done = repo.run("start")

    told = (repo.root / "told").read_text()
    assert f"DEBUG=true\\nexport DB_PASSWORD='{MASK}'" in told
    shown = [repo.run("runs", command, "last").stdout for command in ("show", "diff", "logs", "messages", "ledger")]
    stored = [file.read_text(errors="replace") for file in (*repo.home.glob("supervisor.db*"), repo.root / "reviewed")]
    texts = [told, done.stdout, done.stderr, (repo.workspace / "STATE.md").read_text(), everything_in(remote)]
    assert SECRET not in "".join([*shown, *stored, *texts])


@pytest.mark.parametrize("on_branch", [True, False])
def test_harmless_values_and_the_projects_own_dummies_are_neither_masked_nor_stopped(repo, monkeypatch, on_branch):
    monkeypatch.setenv("CI_TOKEN", "token-for-the-tests")
    repo.commit({".env.example": f"SECRET_KEY={SECRET}\n", "tests/keys.py": f"{KEY} token-for-the-tests\n"})
    repo.write(".env", f"DEBUG=true\nSECRET_KEY={SECRET}\nPOSTGRES_PASSWORD=postgres\nAPP_NAME=invoicing-service\n")
    agent = f"{FIXES}; cat {repo.workspace}/.env tests/keys.py | tee notes.txt"
    repo.on_branch(agent, branch=on_branch, goal=f"Use {KEY}")
    run = work(repo)
    assert (run.status, run.iterations, run.goal) == ("succeeded", 1, f"Use {KEY}")
    assert run.result.endswith(f"{(repo.workspace / '.env').read_text()}{KEY} token-for-the-tests")


def test_a_secret_cannot_be_accepted_and_a_cancel_keeps_the_work_without_it(repo):
    repo.write(".env", ENV)
    agent = "(echo mine; cat .env) > settings.py; git add settings.py; git commit -qm Mine; echo 'BLOCKED: which?'"
    repo.on_branch(agent, branch={"copy": ".env"})
    with Supervisor() as supervisor:
        run = supervisor.accept(work(repo).id)
        assert (run.trigger, run.commit, run.iterations) == ("not-done", None, 1)
        assert "at settings.py:3." in escalation_of(run).reason
        listed = repo.run("runs", "branches", run.id)
        assert (listed.stdout, "settings.py:3 in commit" in listed.stderr) == ("", True)
        supervisor.cancel(run.id)
    assert repo.git("show", f"{run.branch}:settings.py") == f"mine\n{ENV.replace(SECRET, MASK)}".strip()
    assert SECRET not in everything_in(repo.workspace, "--branches")
    assert repo.run("runs", "branches", run.id).stdout == f"{run.branch}\n"


def test_a_patch_has_a_mask_for_each_secret_and_still_applies(repo):
    repo.write(".env", ENV)
    writing = f"cp {repo.workspace}/.env settings.py; printf '\\033[1mbold\\r\\n' > colours; printf '\\0\\1' > logo"
    repo.on_branch(f"{writing}; echo 'BLOCKED: which?'")
    done = repo.run("runs", "diff", (run := work(repo)).id)
    assert (SECRET in done.stdout, "in place of a secret" in done.stderr) == (False, True)
    with Supervisor() as supervisor:
        subprocess.run(["git", "apply"], input=supervisor.patch(run.id), cwd=repo.workspace, check=True)
    written = [(repo.workspace / name).read_bytes() for name in ("settings.py", "colours", "logo")]
    assert written == [ENV.replace(SECRET, MASK).encode(), b"\x1b[1mbold\r\n", b"\0\1"]


@pytest.mark.parametrize("writer", ["check", "hook"])
def test_a_secret_that_a_check_or_a_hook_writes_is_stopped_too(repo, monkeypatch, writer):
    monkeypatch.setenv("MY_TOKEN", SECRET)
    writing = "grep -q 42 answer.txt && echo 42 $MY_TOKEN > answer.txt"
    if writer == "hook":
        repo.hook("pre-commit", f"{writing}; git add answer.txt")
    repo.on_branch(check=writing if writer == "check" else CHECK)
    run = work(repo)
    assert (run.status, run.commit) == ("escalated", None)
    assert "answer.txt:1" in escalation_of(run).summary
    assert SECRET not in everything_in(repo.workspace, "--branches")


def test_a_task_is_sent_back_and_a_commit_made_by_hand_is_not_delivered(repo, monkeypatch):
    monkeypatch.setenv("MY_TOKEN", SECRET)
    agent = """b=$(cat); t=$SUPERVISOR_TASK_ID; case $t:$b in
        *"secret, or the mask for one, at a.txt:1"*|*"half to even"*) echo ok > $t.txt;;
        a:*) echo $MY_TOKEN > a.txt;;
        b:*) echo 'BLOCKED: which?'; exit;;
    esac; echo DONE"""
    plan_goal(repo, tasks("a", "b"), agent, deliver={"command": "echo >> $ROOT/delivered"})
    remote, run = repo.add_remote(), work(repo)
    assert statuses(run.to_dict()) == {"a": "landed", "b": "parked"}
    assert SECRET not in everything_in(repo.workspace, run.branch)

    repo.git("switch", "-q", run.branch)
    commit = repo.commit({"mine.txt": f"\nthe key is\n{KEY}\n"})
    repo.git("switch", "-q", "main")
    run = work(repo, message="half to even")
    assert (run.trigger, len(repo.lines("delivered"))) == ("environment", 1)
    assert f"mine.txt:2 in commit {commit[:7]}" in escalation_of(run).reason

    git(repo.workspace, "push", "-q", "origin", run.branch)
    assert (work(repo).status, len(repo.lines("delivered")), run.branch in repo.branches(remote)) == (
        "succeeded",
        2,
        True,
    )


@pytest.mark.parametrize("where", ["main", "its branch"])
def test_a_secret_in_a_persons_own_commit_is_not_taken_along(repo, where):
    remote = repo.add_remote()
    repo.write(".env", ENV)
    repo.on_branch(f"{FIXES}; date +%N > stamp; echo DONE", branch="fix", deliver="push")
    if where == "main":
        repo.commit({"notes": ENV})
        repo.commit({"notes": f"Gone, and {KEY} is a dummy"})
        run = work(repo)
    else:
        work(repo)
        repo.git("switch", "-q", "fix")
        repo.commit({"notes": ENV})
        repo.git("switch", "-q", "main")
        with Supervisor() as supervisor:
            run = supervisor.revise("last", "Stamp it again")
    assert re.match(r"There is a secret at notes:2 in commit \w+\. ", escalation_of(run).reason)
    assert SECRET not in everything_in(remote)


def test_neither_a_tag_nor_a_remotes_login_is_pushed(repo):
    remote = repo.add_remote()
    repo.git("config", "push.followTags", "true")
    for name, login in (("mirror", f"me:{SECRET}"), ("work", "LongNameOfAnOrganisation")):
        repo.git("remote", "add", name, f"https://{login}@forge.example/app.git")
    repo.on_branch(f'{FIXES}; git tag -a v1 -m "$(git remote -v)"; git remote -v', deliver="push")
    assert work(repo).status == "succeeded"
    assert [text in everything_in(remote) for text in (SECRET, MASK, "AnOrganisation")] == [False, True, True]


def test_a_plan_that_holds_a_secret_is_refused_before_there_is_a_run(repo):
    repo.write("PLAN.md", f"# Plan\n\n- [ ] Log in with {KEY}\n")
    repo.on_branch(plan="PLAN.md")
    with pytest.raises(SetupError, match=r"secret at PLAN\.md:3\."):
        work(repo)
    assert repo.look("runs") == []


@pytest.mark.parametrize("commits", ["", "git add -Af; git commit -qm Mine"])
def test_leftovers_stay_out_and_are_named(repo, commits):
    repo.commit({"logs/kept.log": "old\n"})
    junk = ["a.py.orig", "a.py.rej", "build.log", "notes.txt~", "src/nohup.out", "src/.a.py.swp", "test_run.log"]
    junk += ["server.log.1", "server.pid", "core.4711", "out.tmp"]
    agent = f"mkdir src; touch {' '.join(junk)}; echo new >> logs/kept.log; {FIXES}; {commits}"
    repo.on_branch(agent)
    run = work(repo)
    assert repo.git("log", "--format=", "--name-only", f"main..{run.commit}").split() == ["answer.txt", "logs/kept.log"]
    page = repo.run("runs", "show", "last").stdout
    assert (run.tests_changed, [name for name in junk if name not in page]) == ([], [])


@pytest.mark.parametrize("commits", ["", "git add -A; git commit -qm Mine"])
@pytest.mark.parametrize(("answer", "stays"), [("rm dump.bin", False), ("true", True)])
def test_a_large_new_file_goes_back_once(repo, commits, answer, stays):
    writing = "head -c 10000001 /dev/zero > dump.bin"
    repo.on_branch(f"if grep -q 'over 10 MB'; then {answer}; else {writing}; fi; {FIXES}; {commits}")
    run = work(repo)
    assert (run.status, run.iterations) == ("succeeded", 2)
    assert ("dump.bin" in repo.git("log", "--name-only", "--format=", run.commit)) == stays


@pytest.mark.parametrize("shape", ["run", "plan", "race"])
@pytest.mark.parametrize(
    ("breaker", "spent"), [({}, 120), ({"max_iterations": 50}, 120), ({"cost_budget": None, "max_iterations": 3}, None)]
)
def test_no_night_is_without_a_bound_unless_that_is_written(repo, shape, breaker, spent):
    agent = {"command": """date +%N > "f$SUPERVISOR_ITERATION"; echo '{"action": "wrote", "costUsd": 60}'"""}
    keys = {"run": {"agent": agent}, "plan": {"agent": agent, "plan": ["a", "b"]}, "race": {"race": [agent, agent]}}
    repo.goal(check="true", **keys[shape], **{"breaker": breaker} if breaker else {})
    run = work(repo)
    assert (run.status, run.cost_budget) == ("escalated", spent and 100)
    assert 120 <= run.cost_usd <= 180 if spent else run.cost_usd >= 180


@pytest.mark.skipif(not (shutil.which("bwrap") and shutil.which("ssh-keygen")), reason="needs bubblewrap and ssh")
@pytest.mark.parametrize("is_plan", [False, True])
def test_a_sandboxed_runs_commits_are_signed_with_a_key_that_its_agent_cannot_read(repo, is_plan):
    key = repo.root / "user/signing"
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
    for name, value in {"gpg.format": "ssh", "user.signingKey": key, "commit.gpgSign": "yes"}.items():
        repo.git("config", "--global", name, value)
    repo.write("PLAN.md", "- [ ] Answer\n")
    agent = f"{FIXES}; cat {key} > seen.txt; git add seen.txt; git commit -qam Mine && echo Committed; echo DONE"
    repo.on_branch(agent, sandbox=True, **{"plan": "PLAN.md"} if is_plan else {})
    run = work(repo)
    commits = repo.git("rev-list", f"main..{run.branch}").split()
    assert (run.status, repo.git("show", f"{run.branch}:seen.txt"), len(commits)) == ("succeeded", "", 1 + is_plan)
    assert all("BEGIN SSH SIGNATURE" in repo.git("cat-file", "commit", commit) for commit in commits)
