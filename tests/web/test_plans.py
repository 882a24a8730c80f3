"""A plan's graph, and its row in a list."""

from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st
from playwright.sync_api import expect

from supervisor.model.task import Task
from supervisor.web.plan import graph_of
from tests.branches.repository import CHECK, FIXES
from tests.plans.night import plan_goal, tasks
from tests.web.browsing import at_each_width, button, visit


@given(st.lists(st.sets(st.integers(0, 30), max_size=8), min_size=1, max_size=30))
def test_no_two_tasks_share_a_place_and_no_link_runs_backwards_or_behind_a_task(afters):
    plan = [
        Task(id=str(at), title="", after=tuple(str(other) for other in sorted(after) if other < at))
        for at, after in enumerate(afters)
    ]
    graph = graph_of(plan)
    places = {(node.column, node.row) for node in graph.nodes}
    assert len(places) == len(plan)
    assert {link.after.task.id for link in graph.links} == {task.id for task in plan if task.after}
    for link in graph.links:
        assert link.before.column < link.after.column
        assert not places & {(column, link.before.row) for column in range(link.before.column + 1, link.after.column)}


def test_a_race_shows_its_agents_and_no_iterations_of_its_own(site, supervisor, repo):
    agents = {"quick": {"command": FIXES}, "slow": {"command": "exec sleep 600"}}
    race = supervisor.start(repo.goal(agents=agents, race=list(agents), check=CHECK))
    page = site.get(f"/runs/{race.id}").text
    assert all(
        words in page
        for words in ("Agents in the race 2", "quick, the first to meet the goal", "quick won", "slow stopped")
    )
    assert "at the start" not in page
    assert "2 agents" in site.get("/runs").text


def test_guidance_for_a_plan_waits_only_until_its_tasks_have_heard_it(site, supervisor, repo):
    plan = supervisor.start(plan_goal(repo, tasks("hard")))
    at = f"/runs/{plan.id}"
    site.post(f"{at}/tell", message="Round half to even")
    assert "Waiting for the next briefing Round half to even" in site.get(at).text
    assert supervisor.resume(plan.id, "Go on").status == "succeeded"
    assert "was told" not in site.get(at).text
    assert "Each task has a transcript of its own" in site.get(f"{at}/transcript").text


def test_a_plan_is_one_row_and_its_page_leads_to_the_parked_task(page, site, supervisor, repo):
    plan = supervisor.start(plan_goal(repo, [*tasks("a", "hard"), *tasks("behind", after="hard")]))
    visit(page, site, "/runs")
    for _ in at_each_width(page):
        expect(page.locator("tbody tr")).to_contain_text(["1 parked 1 of 3 tasks"])
    page.get_by_role("link", name="Ship it").click()
    for _ in at_each_width(page):
        expect(page.locator(".node small")).to_have_text(["a · unproved", "hard · parked", "behind · waiting"])
        expect(page.locator("#timeline .span")).to_have_count(2)
        expect(page.locator(".parked")).to_contain_text("how do I round? It holds up: Write behind")
    page.locator(".node", has_text="Write hard").click()
    page.get_by_label("Your answer").fill("Round half to even")
    button(page, "Resume").click()
    expect(page.locator("#status")).to_have_text("queued")
    assert supervisor.get(plan.id).status == "queued"


def test_the_morning_on_a_phone(page, site, supervisor, repo):
    listed = [*tasks("a", "b", "hard"), *tasks("c", after="a"), *tasks("later", after="hard")]
    plan, asked = supervisor.start(plan_goal(repo, listed)), []
    page.on("dialog", lambda dialog: (asked.append(dialog.message), dialog.accept()))
    visit(page, site, f"/runs/{plan.id}")
    for _ in at_each_width(page):
        expect(page.locator("#landed details").first).to_contain_text(
            "Source a.txt Summary Wrote a.txt", use_inner_text=True
        )

    button(page.locator("#landed details").first, "Drop").click()
    expect(page.locator("#outcome")).to_contain_text("Dropped a, c.", timeout=60_000)
    expect(page.locator("#landed details")).to_have_count(1)
    expect(button(page.locator("#timeline"), "Drop")).to_have_count(2)  # the parked task, and the one behind it
    button(page.locator("#timeline"), "Drop").last.click()
    expect(page.locator("#outcome")).to_contain_text("Dropped later.")
    button(page, "Merge what has landed").click()
    expect(page.locator("#standing")).to_contain_text("merged into main")
    assert "These go with it: Write c." in asked[0]
    assert all(said in asked[2] for said in ("into main", "(parked): hard", "(unproved): b"))

    page.locator(".node", has_text="Write hard").click()
    Path(supervisor.path(plan.id, task="hard"), "hard.txt").write_text("mine")
    button(page, "I finished it").click()
    expect(page.locator("#status")).to_have_text("queued")
    assert (supervisor.resume(plan.id).status, repo.lines("launches").count("hard")) == ("succeeded", 1)
