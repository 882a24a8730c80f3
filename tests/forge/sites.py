"""Fixtures that put the test's repository on a forge, with the forge's real program logged in as `ME`."""

import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.forge.mock import ME, serving
from tests.forge.real_gitea import RealGitea, running
from tests.forge.stand_in import write_relay
from tests.support import needs, wait_for


def real(program):
    return Path(needs("TEST_FORGES_BIN", "gitea, tea, gh and glab"), program)


@pytest.fixture(scope="session")
def gitea_server():
    with running(real("gitea")) as api:
        yield api


@contextmanager
def on_gitea(repo, request):
    site = RealGitea(request.getfixturevalue("gitea_server"), repo.root)
    subprocess.check_output([real("tea"), "login", "add", "--name", "test", "--url", site.site, "--token", site.token])
    yield site


@contextmanager
def on_github(repo, request):
    from tests.forge.mock_github import MockGitHub

    site, environment = MockGitHub(repo.root), request.getfixturevalue("monkeypatch")
    environment.setenv("GH_NO_UPDATE_NOTIFIER", "1")
    environment.setenv("GH_TELEMETRY", "false")
    with tempfile.TemporaryDirectory() as short, serving(site, f"{short}/api"):
        repo.write("../user/.config/gh/config.yml", f"version: '1'\nhttp_unix_socket: {short}/api\n")
        repo.write("../user/.config/gh/hosts.yml", f"{site.host}:\n  user: {ME}\n  oauth_token: {site.token}\n")
        yield site


@contextmanager
def on_gitlab(repo, _):
    from tests.forge.mock_gitlab import MockGitLab

    site = MockGitLab(repo.root)
    with serving(site) as server:
        entry = f"{{api_protocol: http, api_host: '{site.host}:{server.server_port}', token: {site.token}}}"
        config = f"telemetry: false\ncheck_update: false\nhost: {site.host}\nhosts:\n  {site.host}: {entry}\n"
        repo.write("../user/.config/glab-cli/config.yml", config).chmod(0o600)
        yield site


@contextmanager
def with_a_stand_in(repo, _):
    """For `make test`, which has no `gh`."""
    from tests.forge.mock_github import MockGitHub

    site = MockGitHub(repo.root)
    with serving(site) as server:
        write_relay(repo.root, server.server_port, site.token)
        yield site


SITES = {"gitea": on_gitea, "github": on_github, "gitlab": on_gitlab}


@pytest.fixture(params=SITES)
def site(request, repo):
    """Its repository is `origin`, and has `main`."""
    with SITES.get(request.param, with_a_stand_in)(repo, request) as site:
        if request.param in SITES:
            repo.program(site.program, f'exec {real(site.program)} "$@"')
            request.getfixturevalue("monkeypatch").setenv("GOGC", "off")  # a quarter of each short call
        repo.git("remote", "add", "origin", site.url())
        repo.git("push", "-qu", "origin", "main")
        wait_for(lambda: not site.is_empty(), "the forge to see the push")
        yield site


def only_on(*names):
    return pytest.mark.parametrize("site", names, indirect=True)
