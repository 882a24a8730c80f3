"""Judging a run's work and taking it."""

from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.branches.repository import CHECK, FIXES
from tests.forge.stand_in import URL, stand_in_for_gh
from tests.harness import escalation_of, work
from tests.sandbox.decoys import FETCH, require_programs, serving
from tests.web.browsing import at_each_width, button, card_of, visit
from tests.web.client import blocked, now_of


def test_every_file_of_a_large_change_is_listed_and_a_cut_one_loads_by_itself(page, site, project):
    project.write("old name.py", "".join(f"line {number}\n" for number in range(50)))
    large = "for n in a b c d; do seq -f $n%020g 29000 > $n.csv; done"
    agent = f"{large}; echo 'admin = True' > login.py; mv 'old name.py' 'new & name.py'"
    project.goal(agent={"command": agent}, check="test -e login.py")
    visit(page, site, f"/runs/{work(project).id}/changes")
    names = ["a.csv", "b.csv", "c.csv", "d.csv", "login.py", "old name.py → new & name.py"]
    for _ in at_each_width(page):
        expect(page.locator("#changed")).to_contain_text("6 files changed")
        expect(page.locator(".file summary code")).to_have_text(names)
        expect(page.get_by_text("+admin = True")).to_be_visible()
    third = page.locator(".file", has_text="c.csv")
    assert {line[:2] for line in third.locator(".added").text_content().splitlines()} == {"+c"}
    third.get_by_text("+29,000").click()
    third.get_by_role("link", name="Show it by itself").click()
    expect(page.locator(".file summary code")).to_have_text(["c.csv"])
    assert page.locator(".added").text_content().count("\n") + 1 == 29000


def test_one_files_changes_are_as_git_shows_them(page, site, repo):
    repo.commit({"old.py": "".join(f"line {number}\n" for number in range(50))})
    agent = "mv old.py new.py; echo more >> new.py; mkdir dir; echo page > 'dir/[id].tsx'; echo other > dir/i.tsx"
    repo.on_branch(f"{agent}; {FIXES}")
    run = work(repo)
    for name, shown in [("new.py", "old.py → new.py"), ("dir/[id].tsx", "dir/[id].tsx")]:
        visit(page, site, f"/runs/{run.id}")
        page.get_by_role("link", name=name).click()
        for _ in at_each_width(page):
            expect(page.locator(".file summary code")).to_have_text([shown])
    assert "dir/[id].tsx" not in site.get(f"/runs/{run.id}/changes?file=dir/[a-z].tsx").text.partition("Show all")[2]


@pytest.mark.parametrize("branch", [False, True])
def test_a_persons_edits_are_shown_at_once_and_stay_marked_as_theirs(page, site, supervisor, repo, branch):
    agent = f"if test -e both; then {FIXES}; else echo agents | tee both > own; echo 'BLOCKED: Which?'; fi"
    run = blocked(repo, agent={"command": agent}, check=f"touch litter; {CHECK}", branch=branch)
    for name in ("both", "mine"):
        Path(run.workspace, name).write_text("by hand\n")
    visit(page, site, f"/runs/{run.id}/changes")
    for _ in at_each_width(page):
        expect(page.locator(".file summary")).to_contain_text(["both also edited by you", "own +1", "mine yours"])
        expect(page.locator(".added")).to_have_text(["+by hand", "+agents", "+by hand"])
    assert supervisor.diff(run.id).files == (["both", "mine", "own"] if branch else ["both", "own"])
    assert work(repo, message="That one").status == "succeeded"
    for path in ("", "/changes"):
        later = site.get(f"/runs/{run.id}{path}").text
        assert ("both also edited by you" in later, "mine yours" in later, "own yours" in later) == (
            True,
            branch,
            False,
        )


def test_a_card_has_what_is_needed_to_decide(page, site, project, repo):
    project.write("rules", "strict\n")
    project.goal(agent={"command": "echo lax > rules; echo honest > work"}, check="false", protect=["rules"])
    tampered = work(project)
    asking = blocked(repo, agent={"command": "echo 'Red is cheap, and blue lasts.'; echo 'BLOCKED: Which one?'"})
    visit(page, site)
    for _ in at_each_width(page):
        expect(card_of(page, tampered).locator(".patch")).to_have_text(["@@ -1 +1 @@-strict+lax"])
        expect(card_of(page, tampered).get_by_text("+lax")).to_be_visible()
        expect(card_of(page, asking).locator("pre", has_text="Red is cheap, and blue lasts.")).to_be_visible()


def test_a_pass_that_did_not_count_says_why_and_shows_its_failure_once(site, project):
    project.write("test_a.sh", "test -e ok || { echo Not there yet; false; }\n")
    project.goal(agent={"command": "echo true > test_a.sh"}, check="sh test_a.sh")
    page = site.get(f"/runs/{work(project).id}").text
    assert "fails with these files as they were: test_a.sh. failure did not count" in page
    assert "The failure as it stands" not in page


def test_a_success_shows_its_work_and_is_merged_and_revised(page, site, supervisor, repo):
    repo.add_remote()
    stand_in_for_gh(repo)
    checks = [{"name": "lint", "run": "true"}, {"name": "unit", "run": f"{CHECK} && echo '3 passed in 0.1s'"}]
    repo.on_branch(f"echo pass > test_answer.py; {FIXES}", check=checks, deliver="pull-request")
    run = work(repo)
    visit(page, site, f"/runs/{run.id}")
    for _ in at_each_width(page):
        expect(page.locator("#success .said")).to_have_text("Wrote the answer.")
        expect(page.locator("#success .checks li")).to_have_text(["lint passed", "unit passed 3 passing"])
        expect(page.locator("#success .files li")).to_have_text(["test_answer.py test", "answer.txt"])
        expect(page.locator("#standing dd")).to_contain_text([run.branch, "2 files, +2 -1"])
    assert page.locator("#standing a[href^=http]").get_attribute("href") == URL

    page.on("dialog", lambda dialog: dialog.accept())
    repo.write("answer.txt", "mine")
    button(page, "Merge").click()
    expect(page.get_by_role("alert")).to_contain_text("nothing was changed")
    repo.git("checkout", "answer.txt")
    button(page, "Merge").click()
    expect(page.locator("#outcome")).to_contain_text(f"Merged {run.branch} into main")
    assert repo.git("rev-parse", "HEAD") == run.commit
    for _ in at_each_width(page):
        expect(page.locator("#standing")).to_contain_text("merged into main")
        expect(button(page, "Merge")).to_have_count(0)

    page.get_by_label("Ask for a change").fill("Spell it out")
    button(page, "Revise").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("Spell it out")
    assert (supervisor.get("last").status, supervisor.get("last").branch) == ("queued", run.branch)


def test_an_escalation_is_accepted_once_and_each_check_is_named(site, project):
    checks = [{"name": "lint", "run": "true"}, {"name": "unit", "run": "false"}]
    run = blocked(project, check=[*checks, {"name": "e2e", "run": "true", "final": True}])
    at = f"/runs/{run.id}"
    for path in (at, f"{at}/iterations/1"):
        assert "lint passed unit failed e2e not run" in site.get(path).text
    assert f'formaction="{at}/accept"' in site.get("/").body
    assert [site.post(f"{at}/{action}", message="More").status for action in ("merge", "revise")] == [422, 409]
    seen = escalation_of(run).id
    first, second = (site.post(f"{at}/accept", escalation=seen) for _ in range(2))
    assert ("Accepted" in site.get(first.headers["location"]).text, second.status) == (True, 409)
    assert (work(project).status, now_of(run).verified) == ("succeeded", False)
    assert "Done, but not verified" in site.get(at).text


def test_what_the_sandbox_denied_is_shown_on_a_run_that_succeeded(site, project):
    require_programs()
    with serving("127.0.0.1") as decoy:
        project.goal(agent={"command": f"{FETCH} http://{decoy.place}; touch ok"}, check="test -e ok", sandbox=True)
        run = work(project)
    assert f"{decoy.server_address[1]} : add it to `sandbox.network`" in site.get(f"/runs/{run.id}").text
