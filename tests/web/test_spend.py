"""The spend page."""

from datetime import timedelta

from playwright.sync_api import expect

from supervisor.model.text import dollars
from tests.web.client import MARKUP, blocked
from tests.web.spending import add_spend


def test_the_page_adds_up_the_commands_period_and_fits_a_phone(page, site, supervisor, store):
    add_spend(store, [str(number) for number in range(200)], days=40)
    add_spend(store, ["edge"], days=1, before=timedelta(days=7, minutes=-30))
    page.set_viewport_size({"width": 320, "height": 640})
    page.goto(site.sign_in_url)
    page.get_by_role("link", name="Spend").click()
    assert page.locator(".days").get_by_role("img").inner_html().count("<rect") in (30, 31)
    expect(page.locator("#by-project")).to_contain_text("And 5 more")
    assert page.evaluate("document.documentElement.scrollWidth") == 320

    page.get_by_role("link", name="7 days").click()
    total = sum(row.cost_usd for row in supervisor.spend(since="7d"))
    expect(page.locator(".used").first).to_have_text(dollars(total))
    expect(page.locator(".used").last).to_have_text("36")


def test_with_no_price_it_charts_tokens_and_names_stay_text(project, site):
    assert "Nothing was spent" in site.get("/spend").text
    blocked(project, agents={MARKUP: {"command": "echo BLOCKED: Why"}}, agent=MARKUP)
    reply = site.get("/spend?days=1")
    assert "Tokens by day" in reply.text
    assert MARKUP in reply.text
    assert "<img src=x" not in reply.body
    site.get("/spend?show=cost")
    for query in ("days=0", "days=366", "show=time"):
        site.get(f"/spend?{query}", 400)
