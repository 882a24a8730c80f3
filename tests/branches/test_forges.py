"""The real `tea` against a real Gitea, and the real `gh` and `glab` against mocks. Run by `make test-forges`."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import httpx2
import pytest

from supervisor import Supervisor
from tests.branches.forge_mock import serving
from tests.branches.repository import FIXES, PAUSE
from tests.harness import escalation_of, work
from tests.support import free_port, listening, needs

pytestmark = pytest.mark.forges

AGENT = f"{FIXES}; date +%N > stamp; echo '@tester look'; echo DONE"
GITEA_SETTINGS = """
WORK_PATH = {folder}
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
ROOT_URL = http://127.0.0.1:{port}/
DISABLE_SSH = true
OFFLINE_MODE = true
[database]
DB_TYPE = sqlite3
[security]
INSTALL_LOCK = true
[cron.update_checker]
ENABLED = false
"""


def real(program):
    return Path(needs("TEST_FORGES_BIN", "gitea, tea, gh and glab"), program)


@pytest.fixture(scope="module")
def gitea():
    """A client of its API, and a token."""
    with tempfile.TemporaryDirectory() as folder:
        port, user = free_port(), "nobody" if os.getuid() == 0 else None  # it refuses to run as root
        Path(folder, "app.ini").write_text(GITEA_SETTINGS.format(folder=folder, port=port))
        command = [shutil.copy(real("gitea"), folder), "--config", f"{folder}/app.ini"]
        for path in (folder, f"{folder}/app.ini") if user else ():
            shutil.chown(path, user)
        options = {"user": user, "cwd": folder, "env": {"PATH": os.defpath, "HOME": folder, "USER": "gitea"}}
        account = "--username tester --password not-a-secret --email tester@example.com --must-change-password=false"
        subprocess.check_output([*command, "migrate"], **options)
        subprocess.check_output([*command, "admin", "user", "create", *account.split()], **options)
        asking = "admin user generate-access-token --username tester --scopes all --raw"
        token = subprocess.check_output([*command, *asking.split()], text=True, **options).split()[-1]
        client = httpx2.Client(
            base_url=f"http://127.0.0.1:{port}/api/v1", headers={"Authorization": f"token {token}"}, timeout=60
        )
        with listening([*command, "web"], port, stdout=subprocess.DEVNULL, **options), client as api:
            yield api, token


def delivered_and_revised(repo):
    run = work(repo)
    assert run.status == "succeeded", escalation_of(run).reason
    with Supervisor() as supervisor:
        revised = supervisor.revise(run.id, "Stamp it again")
    assert revised.status == "succeeded", escalation_of(revised).reason
    assert revised.pull_request == run.pull_request
    return revised


@pytest.mark.parametrize("point", ["push", "before", "after"])
def test_gitea_gets_one_request_whenever_we_are_killed(repo, gitea, point):
    api, token = gitea
    site = f"http://127.0.0.1:{api.base_url.port}"
    api.post("/user/repos", json={"name": point}).raise_for_status()
    repo.git("config", "credential.helper", f"!echo username=tester; echo password={token}; :")
    repo.git("remote", "add", "origin", f"{site}/tester/{point}.git")
    repo.git("push", "-qu", "origin", "main")
    subprocess.check_output([real("tea"), "login", "add", "--name", "test", "--url", site, "--token", token])
    before, after = (f'if [ "$2" = create ]; then {PAUSE}; fi' if point == at else ":" for at in ("before", "after"))
    repo.program("tea", f'{before}; {real("tea")} "$@" || exit; {after}')
    repo.hook("pre-push", PAUSE if point == "push" else "true")
    repo.on_branch(AGENT, deliver="pull-request")
    repo.kill_at_pause("start")

    run = delivered_and_revised(repo)

    [request] = api.get(f"/repos/tester/{point}/pulls", params={"state": "all"}).json()
    assert (request["html_url"], request["title"]) == (run.pull_request, "Make the check pass")
    assert (request["head"]["ref"], request["base"]["ref"]) == (run.branch, "main")
    branches = {each["name"]: each["commit"]["id"] for each in api.get(f"/repos/tester/{point}/branches").json()}
    assert branches == {"main": repo.git("rev-parse", "main"), run.branch: run.commit}
    assert "Stamp it again" in request["body"]
    rendered = api.post("/markdown", json={"Text": request["body"], "Mode": "comment"}).text
    assert "@tester look" in rendered
    assert "mention" not in rendered


@pytest.mark.parametrize("program", ["gh", "glab"])
def test_gh_and_glab_against_a_mock(repo, monkeypatch, program):
    repo.add_remote()
    repo.program(program, f'exec {real(program)} "$@"')
    with tempfile.TemporaryDirectory() as short, serving(f"{short}/api" if program == "gh" else None) as mock:
        if program == "gh":
            host = "github.localhost"
            settings = {"GH_HOST": host, "GH_TOKEN": "dummy", "GH_NO_UPDATE_NOTIFIER": "1", "GH_TELEMETRY": "false"}
            repo.write("../user/.config/gh/config.yml", f"version: '1'\nhttp_unix_socket: {short}/api\n")
        else:
            host = f"127.0.0.1:{mock.server_port}"
            settings = {"GITLAB_HOST": host, "GITLAB_TOKEN": "dummy", "GLAB_CHECK_UPDATE": "false"}
            entry = f"{{api_protocol: http, api_host: '{host}'}}"
            config = f"telemetry: false\ncheck_update: false\nhosts:\n  '{host}': {entry}\n  127.0.0.1: {entry}\n"
            repo.write("../user/.config/glab-cli/config.yml", config).chmod(0o600)
        for name, value in settings.items():
            monkeypatch.setenv(name, value)
        repo.git("remote", "add", "upstream", f"http://{host}/team/app.git")  # names the project, and gets no push
        repo.on_branch(AGENT, deliver="pull-request")
        run = delivered_and_revised(repo)
    [request] = mock.requests
    assert (request["head"], request["base"]) == (run.branch, "main")
    assert "Stamp it again" in request["text"]
    assert run.pull_request.startswith(f"http://{host}/team/app/")
