"""What a person does in the browser."""

from tests.harness import escalation_of

SCREENS = {"desktop": {"width": 1280, "height": 900}, "phone": {"width": 375, "height": 700}}


def visit(page, site, path="/"):
    page.goto(f"{site.url}{path}{'&' if '?' in path else '?'}token={site.token}")


def come_back(page):
    """Returning to the tab updates it at once."""
    page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")


def card_of(page, run):
    return page.locator(f"#question-{escalation_of(run).id}")


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


def middle_of(locator):
    locator.scroll_into_view_if_needed()
    box = locator.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def at_each_width(page):
    """For looking at one page twice, without making its runs twice. It must fit each screen."""
    for name, size in SCREENS.items():
        page.set_viewport_size(size)
        yield name
        assert not scrolls_sideways(page), name


def scrolls_sideways(page):
    return page.evaluate("document.documentElement.scrollWidth > innerWidth")
