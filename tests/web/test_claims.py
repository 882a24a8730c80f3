"""What the pages claim of a piece of work is what its evidence shows."""

from playwright.sync_api import expect

from tests.harness import work
from tests.plans.night import AGENT, plan_goal, tasks
from tests.web.browsing import at_each_width, button, visit


def test_a_weakened_test_that_is_accepted_on_its_card_reads_accepted(page, site, project):
    project.write("test_a.sh", "test -e ok\n")
    project.goal(agent={"command": "echo true > test_a.sh"}, check="sh test_a.sh")
    run = work(project)
    visit(page, site)
    page.get_by_label("Accept them").check()
    page.get_by_role("link", name="Spend").click()
    page.get_by_role("link", name="Inbox").click()
    for _ in at_each_width(page):
        expect(page.get_by_label("Accept them")).to_be_checked()
    button(page, "Resume").click()
    expect(page.locator("#outcome")).to_contain_text("Resumed")
    work(project)
    visit(page, site, f"/runs/{run.id}")
    for _ in at_each_width(page):
        expect(page.locator("#status")).to_have_text("succeeded (accepted)")
        expect(page.locator("#success h2")).to_have_text("Done, but not verified (accepted)")
        expect(page.locator("#success .facts")).to_contain_text("test_a.sh")
    assert "Accepted the changes that stopped it" in page.inner_text("#more")


def test_a_race_names_its_winner_the_scores_and_the_reason(page, site, supervisor, repo):
    repo.commit({"ms": "900"})
    agents = {name: {"command": f"echo {ms} > ms; echo DONE"} for name, ms in {"tidy": 700, "bold": 250}.items()}
    check = {"run": "echo took $(cat ms)", "score": {"pattern": r"took (\d+)", "better": "lower"}}
    race = supervisor.start(repo.goal(agents=agents, race=list(agents), check=check))
    visit(page, site, f"/runs/{race.id}")
    said = ["bold, which had the lowest score", "tidy 700; bold 250; at the start 900"]
    for _ in at_each_width(page):
        expect(page.locator("#success dd")).to_contain_text(said)
        expect(page.locator("#timeline .status")).to_contain_text(["lost", "won"])
        expect(page.locator("[data-label=Score]")).to_have_text(["700", "250"])
    page.get_by_label("Ask for a change").fill("Once more")
    button(page, "Revise").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("Once more")
    assert supervisor.get("last").agent == "bold"


def test_a_plans_page_puts_what_needs_eyes_first_and_says_what_a_cancel_drops(page, site, supervisor, repo):
    question = "how do I round? " * 20
    agent = AGENT.replace("how do I round?", f"Two things.\n{question}")
    later = {"id": "behind", "goal": "Print the Übersicht", "after": "hard"}
    plan = supervisor.start(plan_goal(repo, [*tasks("a", check="test -e a.txt"), *tasks("b", "hard"), later], agent))
    visit(page, site, "/runs?q=ship+übersicht")
    page.get_by_role("link", name="Ship it").click()
    for _ in at_each_width(page):
        expect(page.locator("#landed summary")).to_contain_text(["Write b unproved", "Write a proved"])
        expect(page.get_by_text("no review vouches for it")).to_be_visible()
        tops = [page.locator(part).bounding_box()["y"] for part in (".parked", "#landed", "#graph")]
        assert tops == sorted(tops)

    page.locator(".parked a").click()
    for _ in at_each_width(page):
        asked = page.locator(".question pre", has_text=question).first
        assert asked.evaluate("box => box.scrollWidth - box.clientWidth") == 0
    confirmed = []
    page.on("dialog", lambda dialog: (confirmed.append(dialog.message), dialog.accept()))
    button(page, "Cancel run").click()
    expect(page.locator("#status")).to_have_text("cancelled")
    assert "That drops 1 more task: Print the Übersicht." in confirmed[0]
    supervisor.resume(plan.id)
    visit(page, site, f"/runs/{plan.id}")
    for _ in at_each_width(page):
        expect(page.locator("#success h2")).to_have_text("Ended with 2 of 4 tasks landed, not verified")
    button(page, "Merge").click()
    expect(page.locator("#standing")).to_contain_text("merged into main")
    assert all(words in confirmed[1] for words in ("into main", "Not verified (unproved): b.", "Not in it"))


def test_a_card_offers_no_answer_that_would_only_stop_it_again(site, supervisor, repo):
    plan = supervisor.start(plan_goal(repo, tasks("a"), "echo broken > a.txt", breaker={"max_iterations": 1}))
    assert 'name="message"' not in site.get(f"/runs/{plan.id}").body
    assert 'name="max_iterations" value="2"' in site.get(f"/runs/{plan.tasks[0].run_id}").body
    supervisor.cancel(plan.id)

    repo.git("remote", "add", "origin", str(repo.root / "gone.git"))
    repo.on_branch(deliver="push")
    undelivered = work(repo)
    assert (undelivered.trigger, bool(undelivered.commit)) == ("environment", True)
    assert "/accept" not in site.get(f"/runs/{undelivered.id}").body
