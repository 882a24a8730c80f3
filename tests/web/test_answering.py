"""Answering runs in a browser: nothing moves, nothing typed is lost, no notice is false."""

import pytest
from playwright.sync_api import expect

from supervisor.web import pages
from tests.harness import work
from tests.support import wait_for
from tests.web.browsing import SCREENS, button, card_of, come_back, middle_of, scrolls_sideways, visit
from tests.web.client import blocked, copy_of, now_of


def capped(project, **keys):
    project.goal(agent={"command": "true"}, check="false", breaker={"max_iterations": 1}, **keys)
    return work(project)


@pytest.mark.parametrize("screen", SCREENS, indirect=True)
def test_a_double_click_answers_one_run_and_nothing_moves(screen, site, store, project):
    first = capped(project)
    runs = [first, copy_of(store, first, workspace="/b"), copy_of(store, first, workspace="/c")]
    visit(screen, site)
    cards = [card_of(screen, run) for run in runs]
    pointer = middle_of(button(cards[1], "Resume"))
    places = [card.bounding_box() for card in cards]
    screen.mouse.click(*pointer)
    expect(cards[1]).to_contain_text("The run has moved on: it is queued")
    expect(screen.locator("[aria-busy]")).to_have_count(0)
    screen.mouse.click(*pointer)
    assert [card.bounding_box() for card in cards] == places

    site.post(f"/runs/{first.id}/cancel")
    come_back(screen)
    expect(screen.get_by_text("1 run needs you")).to_be_visible()
    assert cards[2].bounding_box() == pytest.approx(places[2], abs=1)
    assert [now_of(run).status for run in runs] == ["cancelled", "queued", "escalated"]

    screen.mouse.move(1, 1)
    come_back(screen)
    expect(screen.get_by_role("article")).to_have_count(1)


def test_a_button_that_has_just_arrived_takes_no_click(screen, site, project):
    visit(screen, site, f"/runs/{(run := capped(project)).id}")
    screen.evaluate("""() => new MutationObserver((_, observer) => {
        const pause = document.querySelector("[formaction$=pause]");
        if (!pause) return;
        window.onArrival = getComputedStyle(pause).pointerEvents;
        observer.disconnect();
    }).observe(document.body, {childList: true, subtree: true})""")
    button(screen, "Resume").click()
    button(screen, "Pause").click()  # which waits until it takes clicks
    expect(screen.locator("#status")).to_have_text("paused")
    assert (screen.evaluate("window.onArrival"), now_of(run).max_iterations) == ("none", 2)


@pytest.mark.parametrize("path", ["/", "/runs/last"])
def test_a_refusal_and_the_draft_outlast_the_form(screen, site, project, path):
    run = blocked(project)
    visit(screen, site, path)
    screen.get_by_label("Your answer").fill("Use the red one")
    screen.route("**/resume", lambda route: (site.post(f"/runs/{run.id}/resume"), route.continue_()))
    button(screen, "Resume").click()
    refusal = screen.get_by_role("alert")
    expect(refusal).to_contain_text("answered already")
    screen.mouse.move(1, 1)
    for action, status in (("pause", "paused"), ("cancel", "cancelled")):
        site.post(f"/runs/{run.id}/{action}")
        come_back(screen)
        expect(screen.locator(f"#status .{status}, article .{status}")).to_be_visible()
        expect(refusal).to_contain_text("answered already")
        assert screen.get_by_role("textbox").first.input_value() == "Use the red one"


def test_a_draft_outlasts_a_reload_a_link_a_pause_and_a_slow_send(screen, site, supervisor, project):
    run = blocked(project)
    visit(screen, site)
    screen.get_by_label("Your answer").fill("Use the")
    screen.get_by_text("More options").click()
    screen.get_by_label("Token budget").fill("2M")
    screen.reload()
    expect(screen.get_by_label("Token budget")).to_be_visible()
    screen.get_by_role("link", name=run.id).click()
    box = screen.locator("textarea")
    expect(box).to_have_value("Use the")

    held = []
    screen.route("**/resume", lambda route: held.append(route), times=1)
    button(screen, "Resume").click()
    expect(screen.locator("form[aria-busy=true]")).to_be_visible()
    box.fill("Use the and hurry")
    wait_for(lambda: screen.title() and held, "the request")[0].continue_()
    expect(screen.locator("#steering")).to_contain_text("Waiting to be told Use the")
    assert (box.input_value(), now_of(run).token_budget) == ("and hurry", 2_000_000)

    button(screen, "Pause").click()
    expect(screen.get_by_label("Guidance")).to_have_value("and hurry")
    button(screen, "Resume").click()
    expect(box).to_have_value("")
    assert supervisor.waiting_guidance(run.id) == ["Use the", "and hurry"]
    screen.reload()
    expect(box).to_have_value("")


def test_guidance_that_the_agent_never_heard_is_shown_as_such(screen, site, project):
    project.goal(
        agent={"command": "echo Going; until test -e ../go; do sleep 0.05; done; touch ok"}, check="test -e ok"
    )
    process = project.spawn("start")
    wait_for(lambda: "| Going" in site.send("GET", "/runs/last", site.bearer).text, "the agent")
    visit(screen, site, "/runs/last")
    expect(screen.get_by_text("Iteration 1 has not ended")).to_be_visible()
    screen.get_by_label("Tell the agent").fill("Mind the cache")
    button(screen, "Send").click()
    expect(screen.locator("#outcome")).to_contain_text("Sent")
    (project.root / "go").touch()
    assert process.wait(60) == 0
    come_back(screen)
    expect(screen.get_by_text("The run ended before the agent was told Mind the cache")).to_be_visible()
    expect(screen.locator("#outcome")).to_be_empty()


def test_notices_follow_the_run_the_daemon_and_the_server(screen, site, project):
    run = blocked(project)
    visit(screen, site)
    screen.get_by_label("Your answer").fill("Not sure")
    button(screen, "Resume").click()
    expect(screen.locator("#outcome")).to_contain_text("No daemon is running")
    daemon = project.spawn("daemon")
    expect(screen.get_by_text("Daemon running")).to_be_visible()
    expect(screen.get_by_text("1 run needs you")).to_be_visible()
    expect(screen.locator("#outcome")).to_be_empty()
    expect(screen.get_by_text("No daemon")).to_have_count(0)

    site.post(f"/runs/{run.id}/cancel")
    visit(screen, site, f"/runs/{run.id}")
    daemon.terminate()
    expect(screen.locator("#bar")).to_contain_text("No daemon")
    screen.route("**/bar*", lambda route: route.abort())
    come_back(screen)
    expect(screen.get_by_text("The server does not answer")).to_be_visible()
    expect(screen.locator(".daemon")).to_be_hidden()
    screen.unroute("**/bar*")
    come_back(screen)
    expect(screen.locator("#connection")).to_be_empty()


def test_a_card_that_now_belongs_on_another_page_stays_and_can_be_answered(screen, site, store, project, monkeypatch):
    monkeypatch.setattr(pages, "ESCALATIONS_A_PAGE", 1)
    older = blocked(project)
    newer = copy_of(store, older)
    visit(screen, site, "/?page=2")
    card = card_of(screen, newer)
    card.get_by_label("Your answer").fill("Use the blue one")
    site.post(f"/runs/{older.id}/cancel")
    come_back(screen)
    expect(screen.get_by_text("1 run needs you")).to_be_visible()
    expect(card).not_to_contain_text("moved on")
    button(card, "Resume").click()
    expect(card).to_contain_text("it is queued")


def test_an_empty_answer_is_asked_about_and_a_request_that_hangs_ends_in_a_message(screen, site, project):
    run, asked = blocked(project), []
    screen.clock.install()
    visit(screen, site)
    screen.once("dialog", lambda dialog: (asked.append(dialog.message), dialog.dismiss()))
    screen.get_by_label("Your answer").fill(" ")
    button(screen, "Resume").click()
    assert "no answer" in asked[0]

    screen.route("**/resume", lambda route: None)
    screen.get_by_label("Your answer").fill("Use the blue one")
    with screen.expect_request("**/resume"):
        button(screen, "Resume").click()
    expect(screen.get_by_role("alert")).to_be_visible()
    expect(screen.locator("form[aria-busy=true]")).to_be_visible()
    screen.clock.fast_forward(20_000)
    expect(screen.get_by_role("alert")).to_contain_text("The server did not answer")
    assert (screen.get_by_label("Your answer").input_value(), now_of(run).status) == ("Use the blue one", "escalated")


@pytest.mark.parametrize(("in_file", "typed", "total"), [(50, None, 50), (1, None, 2), (50, "7", 7)])
def test_the_goal_file_wins_over_a_total_that_was_only_offered(page, site, project, in_file, typed, total):
    run = capped(project)
    project.goal(agent={"command": "true"}, check="false", breaker={"max_iterations": in_file})
    visit(page, site)
    if typed:
        page.get_by_label("Max iterations").fill(typed)
    page.get_by_text("More options").click()
    page.get_by_label("Read the goal file again").check()
    button(page, "Resume").click()
    expect(page.locator("#outcome")).to_contain_text("Resumed")
    assert now_of(run).max_iterations == total


@pytest.mark.parametrize("screen", SCREENS, indirect=True)
def test_many_cards_fold_lead_with_their_project_and_are_searched(screen, site, store, project):
    first = blocked(project)
    for number in range(12):
        copy_of(store, first, workspace=f"/work/project{number}")
    last = copy_of(store, first, workspace="/work/shop/backend", goal="#482: Übersicht of the migration")
    copy_of(store, first, workspace="/work/billing/backend", goal="---\nowner: x\n---\n# Finish the migration")
    visit(screen, site)
    assert screen.evaluate("document.documentElement.scrollHeight / innerHeight") < 3
    assert not scrolls_sideways(screen)
    titles = [" ".join(title.split()) for title in screen.locator("article h2").all_text_contents()]
    assert titles[-2:] == ["shop/backend #482: Übersicht of the migration", "billing/backend Finish the migration"]

    card = card_of(screen, last)
    card.locator("h2").click()
    card.get_by_label("Your answer").fill("Use the blue one")
    screen.mouse.move(*middle_of(button(card, "Resume")))
    scrolled = screen.evaluate("scrollY")
    button(card, "Resume").click()
    expect(card).to_contain_text("it is queued")
    assert screen.evaluate("scrollY") == scrolled > 0

    screen.get_by_role("searchbox").fill("Billing MIGRATION")
    screen.keyboard.press("Enter")
    expect(screen.locator("article h2")).to_have_text(["billing/backend Finish the migration"])
    expect(screen.get_by_label("Your answer")).to_be_visible()
