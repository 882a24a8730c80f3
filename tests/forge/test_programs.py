"""Finding a remote's forge, and reading what its program prints. The programs here are scripts."""

import os

import pytest

from supervisor.errors import SetupError
from supervisor.forge.client import Client
from supervisor.forge.model import ForgeError, HiddenError, LoginError, OutageError, RateLimitError
from supervisor.forge.programs import address_of, connect
from supervisor.git.command import Git


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("https://user:p@ss@GitHub.com/team/app.git/", ("github.com", "team/app")),
        ("http://forge.example:3000/group/sub/app.js", ("forge.example", "group/sub/app.js")),
        ("git@forge.example:team/app.git", ("forge.example", "team/app")),
        ("ssh://git@ssh.github.com:443/team/app", ("github.com", "team/app")),
        ("work:team/app", ("github.com", "team/app")),
        ("short:app", ("forge.example", "team/app")),
        ("/srv/a:b/app.git", None),
        ("file:///srv/app.git", None),
    ],
)
def test_a_remotes_address(repo, url, expected):
    repo.program("ssh", 'if [ "$2" = work ]; then echo hostname github.com; else echo hostname "$2"; fi')
    repo.git("config", "url.https://forge.example/team/.insteadOf", "short:")
    repo.git("remote", "add", "origin", url)
    address = address_of(Git.at(repo.workspace, os.environ), "origin")
    assert (address and (address.host, address.path)) == expected


@pytest.mark.parametrize(
    ("host", "program", "script", "needed"),
    [
        ("github.example", "gh", "echo 'gh version 1.14.0 (2021-08-04)'", "`gh` 2.4"),
        ("github.example", "gh", "echo 'gh version 2.23.0 (2023-02-27 Debian 2.23.0+dfsg1-1)'", None),
        ("gitlab.example", "glab", "echo 'glab version 1.9.0'", "`glab` 1.36"),
        ("gitlab.example", "glab", "echo 'glab 1.100.0 ()'", None),
        ("gitea.example", "tea", r"printf 'Version: \033[1m0.11.1\033[0m\tgolang: 1.25.5'", "`tea` 0.12"),
        ("gitea.example", "tea", "echo 'Version: development golang: 1.25.5'; [ $1 != api ]", "`tea` 0.12"),
        ("gitea.example", "tea", "echo 'Version: development golang: 1.25.5'", None),
    ],
)
def test_doctor_knows_the_least_versions(repo, host, program, script, needed):
    repo.git("remote", "add", "origin", f"https://{host}/team/app.git")
    repo.program(program, script)
    repo.on_branch(deliver="pull-request")
    said = " ".join(repo.run("doctor", "goal.yaml", exits=None).stdout.split())
    assert (f"needs {needed}, or later. The one here is older" if needed else "new enough") in said


def test_a_folder_takes_no_request(repo):
    repo.add_remote()
    repo.program("gh", "echo 'gh version 2.45.0'")
    with pytest.raises(SetupError, match="is on no forge"):
        connect(Git.at(repo.workspace, os.environ), "origin")


@pytest.mark.parametrize(
    ("script", "kind"),
    [
        ("echo 'To get started with GitHub CLI, please run:  gh auth login' >&2; exit 4", LoginError),
        ("echo 'error connecting to api.forge.example' >&2; exit 1", OutageError),
        ("echo 'dial tcp: lookup forge.example: no such host' >&2; exit 1", OutageError),
        ("echo 'x509: certificate signed by unknown authority' >&2; exit 1", ForgeError),
        (r"printf 'HTTP/2.0 200 OK\n\n<html>Sign in to the guest network'", ForgeError),
        (r"printf 'HTTP/2.0 403 Forbidden\nX-Ratelimit-Remaining: 9\r\n\r\n{}'", HiddenError),
        (r"printf 'HTTP/2.0 429 Too Many\nRetry-After: soon\r\n\r\n'", RateLimitError),
        (r"printf 'NOTE: a word\nHTTP/1.1 503 Unavailable\nA: b\n\n' >&2", OutageError),
    ],
)
def test_each_failure_has_its_kind(repo, script, kind):
    repo.program("gh", script)
    with pytest.raises(ForgeError) as caught:
        Client(Git.at(repo.workspace, os.environ), "gh", "forge.example").get("user")
    assert type(caught.value) is kind
