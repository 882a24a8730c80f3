"""The pages in a real browser."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from playwright.sync_api import expect

from tests.harness import escalation_of
from tests.support import Project
from tests.web.client import MARKUP, blocked, marked_up, now_of, site_of


@contextmanager
def neighbour(body):
    """Another local server. Yields its port, and the headers that it has been sent."""
    sent = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            sent.append(dict(self.headers))
            self.send_response(200)
            self.send_header("content-type", "text/html")
            self.end_headers()
            self.wfile.write(body.encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server.server_port, sent
        server.shutdown()


def test_a_person_signs_in_answers_by_keyboard_and_watches_the_daemon_finish(page, project):
    blocked(project, check="test -e choice && until test -e ../go; do sleep 0.05; done")
    daemon = project.spawn("daemon", "--web", "--port", 0)
    site = site_of(daemon)
    page.goto(site.sign_in_url)
    assert page.url == f"{site.url}/"
    expect(page.get_by_role("article")).to_contain_text("The agent asks: Which one?")
    expect(page.get_by_text("Daemon running")).to_be_visible()

    page.get_by_label("Your answer").fill("Use the blue one")
    page.keyboard.press("Control+Enter")
    expect(page.locator("#outcome")).to_contain_text("Resumed")
    expect(page.get_by_text("Nothing needs you")).to_be_visible()
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.locator("#status")).to_have_text("running")
    (project.root / "go").touch()
    expect(page.locator("#status")).to_have_text("succeeded (proved)")
    expect(page.locator("#attempt-2")).to_contain_text("Chose")

    daemon.terminate()
    assert daemon.wait(60) == 0
    assert daemon.output.read_text().count(site.token) == 1


def test_what_was_typed_outlasts_updates_a_refusal_and_an_answer_from_elsewhere(page, site, project):
    first = blocked(Project(project.root, "first"))
    run = blocked(project)
    page.goto(site.sign_in_url)
    card = page.locator(f"#question-{escalation_of(run).id}")
    card.get_by_text("More options").click()
    card.get_by_label("Token budget").fill("lots")
    box = card.get_by_label("Your answer")
    box.fill("Use the")
    page.keyboard.press("Control+Enter")
    expect(card.get_by_role("alert")).to_contain_text("Token budget: `lots` is not a count")

    site.post(f"/runs/{first.id}/resume")
    expect(page.get_by_text("1 run needs you")).to_be_visible()
    page.keyboard.type(" blue one")
    assert box.input_value() == "Use the blue one"
    assert card.get_by_label("Token budget").is_visible()
    assert card.get_by_label("Token budget").input_value() == "lots"
    assert card.get_by_role("alert").is_visible()

    site.post(f"/runs/{run.id}/resume")
    expect(card.get_by_text("The run has moved on")).to_be_visible()
    page.keyboard.type("!")
    assert box.input_value() == "Use the blue one!"


def test_a_link_from_another_site_signs_in_and_another_local_server_is_sent_nothing_of_use(page, site, project):
    run = blocked(project)
    cancel = f"/runs/{run.id}/cancel"
    links = f'<a href="{site.sign_in_url}">Open</a><form method=post action="{site.url}{cancel}"><button>Win</button>'
    with neighbour(links) as (port, sent):
        page.goto(f"http://localhost:{port}")
        page.get_by_text("Open").click()
        expect(page.get_by_role("heading", name="Inbox")).to_be_visible()
        page.wait_for_url(f"{site.url}/")

        page.goto(f"http://127.0.0.1:{port}")
        page.get_by_text("Win").click()
        expect(page.get_by_text("A post from another site is refused")).to_be_visible()
    assert (len(sent) >= 2, page.context.cookies()) == (True, [])
    for headers in sent:
        replayed = headers | {"Host": f"127.0.0.1:{site.port}"}
        assert {site.send("GET", path, replayed).status for path in ("/", "/runs/last", "/api/runs")} == {401}

    page.goto(site.url)
    page.once("dialog", lambda dialog: dialog.dismiss())
    page.get_by_role("button", name="Cancel run").click()
    assert now_of(run).status == "escalated"
    page.once("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Cancel run").click()
    expect(page.locator("#outcome")).to_contain_text("Cancelled")


def test_markup_stays_text_and_every_page_fits_a_phone(page, site, project):
    at = f"/runs/{marked_up(project).id}"
    page.set_viewport_size({"width": 340, "height": 700})
    for path in ("/", "/runs", at, f"{at}/iterations/1", f"{at}/transcript", f"{at}/log"):
        page.goto(f"{site.url}{path}?token={site.token}")
        assert MARKUP in page.inner_text("main")
        assert page.locator("main :is(img, script, a[href^=http])").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") == 340
