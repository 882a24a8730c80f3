"""Reading a run in a browser, at desktop and phone width."""

import pytest
from playwright.sync_api import expect

from supervisor.web import pages, transcript
from tests.harness import work
from tests.support import wait_for
from tests.web.browsing import button, scrolls_sideways, visit
from tests.web.client import blocked


def test_the_log_shows_the_end_of_a_flood_and_the_transcript_follows(screen, site, project, monkeypatch):
    monkeypatch.setattr(transcript, "WINDOW", 2)
    monkeypatch.setattr(pages, "WINDOW", 2)
    wait = "until test -e ../go$SUPERVISOR_ITERATION; do sleep 0.05; done"
    project.goal(agent={"command": f"seq 3000; echo Waiting in $SUPERVISOR_ITERATION; {wait}"}, check="false")
    project.spawn("start")
    wait_for(lambda: site.send("GET", "/runs/last", site.bearer).status == 200, "the run")
    visit(screen, site, "/runs/last")
    expect(screen.locator(".events")).to_contain_text("| 3000\n  | Waiting in 1")
    expect(screen.locator(".events")).to_contain_text("lines skipped")
    screen.get_by_role("link", name="Transcript").click()
    expect(screen.locator("#message-1")).to_be_visible()
    (project.root / "go1").touch()
    expect(screen.locator("#events")).to_contain_text("Waiting in 2")
    expect(screen.locator("#message-3")).to_be_in_viewport()


@pytest.mark.parametrize(("scores", "shown"), [((15250, 15251), "15,251"), ((12345690, 12345678), "12,345,678")])
def test_scores_and_small_costs_can_be_read(screen, site, project, scores, shown):
    project.write("score", str(scores[0]))
    check = {"run": "echo score $(cat score); false", "score": {"pattern": r"score (\S+)", "better": "lower"}}
    agent = {"command": f"""echo {scores[1]} > score; echo '{{"costUsd": 0.00003}}'"""}
    project.goal(agent=agent, check=check, breaker={"max_iterations": 1})
    visit(screen, site, f"/runs/{work(project).id}")
    expect(screen.locator("#chart")).to_contain_text("lower is better")
    expect(screen.locator("#attempt-1")).to_contain_text(f"score {shown}")
    expect(screen.locator("#attempt-1")).to_contain_text("$0.00003")
    labels = screen.locator("#chart .y")
    assert len(set(labels.all_text_contents())) == labels.count()
    assert "e+" not in screen.inner_text("main")
    assert min(label.bounding_box()["x"] for label in labels.all()) > screen.locator("#chart").bounding_box()["x"]
    assert not scrolls_sideways(screen)
    visit(screen, site, "/runs")
    expect(screen.locator(".trend small")).to_have_text(shown)
    assert not scrolls_sideways(screen)


def test_an_iteration_opens_at_its_failure_and_shows_the_agents_stderr(screen, site, project):
    check = "for n in $(seq 600); do echo test_$n PASSED; done; python -c '1/0'"
    agent = {"command": "echo 'Warning: the key expires' >&2; echo Tried"}
    project.goal(agent=agent, check=check, breaker={"max_iterations": 1})
    visit(screen, site, f"/runs/{work(project).id}/iterations/1")
    failure = screen.locator(".output").first
    expect(failure).to_contain_text("ZeroDivisionError")
    assert failure.evaluate("box => box.scrollHeight - box.clientHeight") == 0
    expect(screen.locator("#printed")).to_contain_text("Warning: the key expires")
    screen.get_by_text("The whole output").click()
    expect(screen.get_by_text("test_300 PASSED")).to_be_visible()


def test_a_run_that_was_mended_by_hand_shows_the_check_that_passed(screen, site, project):
    check = "test -e choice && echo '4 passed in 0.1s' || { echo '1 failed, 3 passed in 0.1s'; false; }"
    blocked(project, check=check)
    project.write("choice", "mine")
    visit(screen, site, f"/runs/{work(project).id}")
    expect(screen.locator("#last-check")).to_contain_text("4 passed in 0.1s")
    expect(screen.locator("#chart")).to_contain_text("At the end: 0")


def test_the_sign_in_page_is_styled_and_takes_the_whole_link(screen, site):
    screen.goto(f"{site.url}/runs")
    expect(button(screen, "Sign in")).to_have_css("font-weight", "600")
    assert not scrolls_sideways(screen)
    screen.get_by_label("Token").fill(f"Sign in at {site.sign_in_url} ")
    button(screen, "Sign in").click()
    expect(screen.get_by_role("heading", name="Runs", exact=True)).to_be_visible()


def test_an_anchor_and_the_back_button_find_their_place(screen, site):
    visit(screen, site)
    screen.goto(f"{site.url}/start#from-file")
    expect(screen.locator("#from-file")).to_be_in_viewport()
    screen.evaluate("scrollTo(0, 200)")
    screen.goto(f"{site.url}/runs")
    screen.go_back()
    wait_for(lambda: screen.evaluate("scrollY") == 200, "the old place")
