"""The form that starts a goal."""

import pytest
from playwright.sync_api import expect

from tests.branches.repository import CHECK, FIXES
from tests.planner.drafts import hands_in, sound
from tests.support import Project
from tests.web.browsing import at_each_width, button, visit


def fill(page, **fields):
    for name, text in fields.items():
        page.locator(f"#described [name={name}]").fill(str(text))


def test_a_slip_is_refused_the_whole_form_is_kept_and_a_feature_goes_to_the_agent(page, site, supervisor, repo):
    visit(page, site, "/start")
    tick = page.get_by_label("Work on a branch")
    expect(tick).to_be_checked()
    fill(page, goal="Add the answer", folder=repo.workspace, check="pytset -q", agent=f"{FIXES}; echo DONE")
    tick.uncheck()
    button(page, "Start").click()
    for _ in at_each_width(page):
        expect(page.get_by_role("alert")).to_contain_text("Check: Cannot run `pytset`")
    page.get_by_role("link", name="Runs").click()
    expect(page.locator("#empty")).to_be_visible()
    page.get_by_role("link", name="Start", exact=True).click()
    expect(page.locator("[name=check]")).to_have_value("pytset -q")
    expect(tick).not_to_be_checked()

    tick.check()
    fill(page, check="true")
    page.reload()
    button(page, "Start").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("Add the answer")
    run = supervisor.resume("last")
    assert (run.iterations, repo.git("show", f"{run.branch}:answer.txt"), repo.git("diff")) == (1, "42", "")
    page.reload()
    for _ in at_each_width(page):
        expect(page.locator("#success h2")).to_have_text("Done, but not verified (unproved)")
    page.get_by_role("link", name="Start", exact=True).click()
    expect(page.locator("[name=goal]")).to_be_empty()


def test_a_run_with_no_file_has_its_check_changed_and_its_page_keeps_the_answer(page, site, supervisor, repo):
    keys = {"goal": "Answer", "workspace": str(repo.workspace), "agent": {"command": FIXES}, "branch": True}
    run = supervisor.start(keys | {"check": "pytset -q"})
    assert "add `--check` or `--setup`" in supervisor.escalation(run.id).summary
    visit(page, site, f"/runs/{run.id}")
    for _ in at_each_width(page):
        expect(page.get_by_text("now pytset -q")).to_be_visible()
    page.get_by_label("Guidance").fill("Sorry, <b>a typo")
    page.get_by_label("Another check").fill(CHECK)
    button(page, "Resume").click()
    expect(page.locator("#status")).to_have_text("queued")
    assert supervisor.resume(run.id).evidence["grade"] == "proved"
    page.reload()
    page.get_by_text("Escalated as environment").click()
    for _ in at_each_width(page):
        expect(page.locator(".answered pre")).to_have_text(f"Sorry, <b>a typo New check: {CHECK}")


def test_the_command_changes_a_check_only_where_there_is_no_file(project):
    project.run("start", "--goal", "Go", "--agent", "touch ok", "--check", "pytset", exits=2)
    project.run("runs", "resume", "last", "--check", "test -e ok -a -e built", "--setup", "touch built")
    project.goal(agent={"command": "true"}, check="pytset")
    project.run("start", exits=2)
    assert "goal.yaml" in project.run("runs", "resume", "last", "--check", "true", exits=1).stderr


def test_refusals_and_warnings_are_in_the_forms_words(site, supervisor, repo):
    good = {"goal": "Tidy", "folder": repo.workspace, "agent": "touch ok", "branch": "on"}
    repo.commit({"package.json": "{}"})
    repo.program("npm", "true")
    for slip, said in [
        ({"goal": " "}, "Goal: fill this in."),
        ({"folder": "here"}, "Folder: give the whole path"),
        ({"folder": "/no/such"}, "Folder: there is no folder /no/such.\n"),
        ({"agent": "/no/such/agent"}, "Agent: Cannot run `/no/such/agent`"),
        ({"agent": "{command: }"}, "Agent: this is empty"),
        ({"check": "CI=1 ./tets.sh"}, "Check: Cannot run `./tets.sh`"),
        ({"setup": "nmp ci"}, "Setup: Cannot run `nmp`"),
        ({"cost_budget": "lots"}, "Cost budget: `lots`"),
    ]:
        assert site.post("/start", **good | slip).body.startswith(said)
    for slip, said in [({"check": "pytset -q"}, "Check: Cannot run"), ({"agent": "./agnet"}, "Agent: Cannot run")]:
        assert site.post("/plan", **good | slip).body.startswith(said)
    assert (supervisor.runs(), (repo.workspace / "goal.yaml").exists()) == ([], False)

    def started(**fields):
        return site.get(site.post("/start", **good | fields).headers["location"]).text

    assert "set up with `npm install" in started()
    assert supervisor.progress("last").goal.setup.startswith("npm install")
    assert "works in the folder itself" in started(folder=Project(repo.root, "plain").workspace)
    repo.write("answer.txt", "mine")
    assert 'out of reach, tick "Work on a branch' in started(branch="")


def test_a_goal_file_is_started_by_its_folder_and_only_once(site, supervisor, project):
    project.goal(agent={"command": "true"}, check="true")
    assert site.post("/start", {}, file=project.workspace).status == 401
    places = {site.post("/start", file=project.workspace).headers["location"] for _ in range(2)}
    assert [f"/runs/{run.id}" for run in supervisor.runs()] == [place.partition("?")[0] for place in places]


def test_the_form_warns_as_the_command_does_until_the_run_has_stopped(site, repo):
    repo.write("answer.txt", "mine")
    repo.goal(agent={"command": "true"}, check="true")
    place = site.post("/start", file=repo.workspace).headers["location"]
    assert "You have uncommitted work in answer.txt" in site.get(place).text
    site.post("/runs/last/cancel")
    assert "uncommitted" not in site.get(place).text


@pytest.mark.parametrize("wrong", ["", "~nobody-at-all/x", "/no/such/folder", "/" + "x" * 5000], ids=len)
def test_a_path_that_leads_nowhere_is_refused(site, supervisor, wrong):
    for fields in ({"file": wrong}, {"folder": wrong, "agent": "touch ok", "goal": "Tidy"}):
        assert site.post("/start", **fields).status == 422
    assert supervisor.runs() == []


def test_the_form_has_a_plan_written_and_its_page_shows_it(page, site, repo, supervisor):
    plan = sound("a").replace("Write a", "Write <b>a</b>")
    hands_in(repo, plan)
    visit(page, site, "/start")
    page.fill("#described [name=goal]", "One file")
    page.fill("#described [name=folder]", str(repo.workspace))
    page.fill("#described [name=cost_budget]", "$2")
    page.get_by_role("button", name="Write a plan first").click()
    page.wait_for_url("**/runs/*")
    run = supervisor.resume(supervisor.pause("last").id)
    assert (run.cost_budget, (repo.workspace / "PLAN.md").read_text()) == (2, plan)
    page.reload()
    expect(page.get_by_text("succeeded (planned)")).to_be_visible()
    expect(page.locator("#success pre")).to_contain_text("Write <b>a</b>")
    assert "never overwritten" in site.post("/plan", goal="More", folder=repo.workspace).body
