"""Who gets in, and what is refused."""

import re
import socket

import pytest

from supervisor.cli.app import app
from supervisor.errors import SupervisorError
from supervisor.web.access import Access
from supervisor.web.server import WebServer
from tests.web.client import blocked, now_of, site_of


def test_everything_but_healthz_and_the_static_files_needs_the_token(site, project):
    run = blocked(project)
    paths = ["/", "/runs", f"/runs/{run.id}", f"/runs/{run.id}/transcript", "/metrics", "/api/runs", "/nothing"]
    wrong = [{}, {"Authorization": "Bearer é"}, {"Authorization": "Bearer"}, {"Authorization": f"Basic {site.token}"}]
    for headers in [*wrong, {"X-Supervisor-Key": ""}, {"X-Supervisor-Key": "none"}]:
        assert {site.send("GET", path, headers).status for path in paths} == {401}
        assert site.post(f"/runs/{run.id}/cancel", headers).status == 401
    assert site.post(f"/runs/{run.id}/cancel?token={site.token}", {}).status == 401
    assert now_of(run).status == "escalated"
    assert site.send("GET", "/healthz").body == "ok\n"
    assert [site.send("GET", path, site.bearer).status for path in paths] == [200] * 6 + [404]


def test_a_browsers_key_is_given_only_for_the_token_and_only_once(site, project):
    cancel = f"/runs/{blocked(project).id}/cancel"
    reply = site.send("GET", f"/runs?token={site.token}", {"Sec-Fetch-Site": "cross-site"})
    key = re.search(r'data-key="(\w+)"', reply.body)[1]
    assert (reply.headers["set-cookie"], site.token in reply.body) == (None, False)
    assert key not in site.send("GET", "/?token=wrong", {"X-Supervisor-Key": key}).body
    wrong = site.send("GET", "/?token=%C3%A9", {"Accept": "text/html", "X-Supervisor-Key": "none"})
    assert (wrong.status, "That token is not this server's" in wrong.text) == (401, True)
    assert site.post(cancel, {"X-Supervisor-Key": key}).status == 303


def test_a_post_from_another_site_or_another_port_is_refused(site, project):
    run = blocked(project)
    neighbour = f"http://127.0.0.1:{site.port + 1}"
    for source in [
        {"Origin": "https://a.invalid"},
        {"Origin": neighbour},
        {"Origin": "null"},
        {"Referer": f"{neighbour}/{site.url}"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
    ]:
        assert site.post(f"/runs/{run.id}/cancel", site.bearer | source).status == 403
    assert site.send("GET", f"/runs/{run.id}/cancel", site.bearer).status == 405
    assert now_of(run).status == "escalated"
    assert site.post(f"/runs/{run.id}/cancel", site.bearer | {"Origin": site.url}).status == 303
    assert now_of(run).status == "cancelled"


def test_a_foreign_host_header_is_refused_even_with_the_token(site):
    def status(host):
        return site.send("GET", "/", site.bearer | {"Host": host}).status

    foreign = ["a.invalid", "127.0.0.1.a.invalid", "localhost@a.invalid", "a.invalid:80@localhost", "192.0.2.1", ""]
    assert set(map(status, foreign)) == {400}
    assert set(map(status, ["localhost:9000", "[::1]:80", "INBOX.example.com", "inbox.example.com.:443"])) == {200}


def test_on_every_address_any_address_is_known_but_no_other_name():
    access = Access("token", 80, any_address=True)
    assert [access.knows_host(host) for host in ("192.0.2.1:80", "[2001:db8::1]", "a.invalid")] == [True, True, False]


def test_a_large_request_is_refused_whether_or_not_it_states_its_size(site, project):
    path = f"/runs/{(run := blocked(project)).id}/resume"
    form = site.bearer | {"Content-Type": "application/x-www-form-urlencoded"}
    assert site.send("POST", path, form | {"Content-Length": str(10**9)}).status == 413
    assert site.send("POST", path, form, iter([b"message=" + b"x" * 512 * 1024])).status == 413
    assert now_of(run).status == "escalated"
    assert site.post(path, message="😀" * 20_000).status == 303


def test_every_response_carries_the_policy(site):
    replies = [site.get("/"), site.get("/nothing", 404), site.get("/static/base.css"), site.send("GET", "/")]
    for reply in replies:
        policy = reply.headers["content-security-policy"]
        assert "default-src 'none'" in policy
        assert "frame-ancestors 'none'" in policy
        assert "unsafe" not in policy
        assert reply.headers["x-content-type-options"] == "nosniff"
    assert replies[0].headers["cache-control"] == "no-store"


def test_the_command_prints_its_token_once_and_stops_cleanly(project):
    process = project.spawn("web", "--port", 0, env={"SUPERVISOR_WEB_TOKEN": "a-token-of-my-own-choice"})
    site = site_of(process)
    assert site.sign_in_url == f"http://127.0.0.1:{site.port}/?token=a-token-of-my-own-choice"
    assert site.send("GET", "/", site.bearer).status == 200
    process.terminate()
    assert process.wait(60) == 0
    assert process.output.read_text() == f"Sign in at {site.sign_in_url}\n"


def test_a_port_in_use_is_a_clear_error(project):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = project.run("daemon", "--web", "--port", taken.getsockname()[1], exits=1)
    assert "is in use. Choose another with --port" in done.stderr


def test_the_daemon_takes_no_port_without_the_page():
    with pytest.raises(SupervisorError, match="Add --web"):
        app(["daemon", "--port", "0"])


@pytest.mark.parametrize(
    ("host", "allowed", "token", "said"),
    [
        ("", [], "", "--host is empty"),
        ("127.0.0.1", ["https://a.invalid/"], "", "is not a host's name"),
        ("127.0.0.1", ["*"], "", "is not a host's name"),
        ("127.0.0.1", [], "naïve", "printable ASCII"),
    ],
)
def test_bad_settings_are_explained(supervisor, monkeypatch, host, allowed, token, said):
    monkeypatch.setenv("SUPERVISOR_WEB_TOKEN", token)
    with pytest.raises(SupervisorError, match=said):
        WebServer(supervisor, host, 0, allowed)


@pytest.mark.parametrize(("token", "warned"), [(" ", False), ("a&b", True)])
def test_an_empty_token_is_replaced_and_a_short_one_is_warned_of(supervisor, monkeypatch, token, warned):
    monkeypatch.setenv("SUPERVISOR_WEB_TOKEN", token)
    server = WebServer(supervisor, "127.0.0.1", 0)
    with server.serving():
        assert any("short enough to guess" in warning for warning in server.warnings()) == warned
        assert server.sign_in_url.endswith("=a%26b") == warned
