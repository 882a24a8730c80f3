"""Makes the manual's screenshots: python -m tests.web.screenshots

The runs are real. Their agents are scripts, which report made-up spend.
"""

import os
import shutil
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

from supervisor import Supervisor
from tests.branches.repository import Repository
from tests.support import ROOT
from tests.web.browsing import visit
from tests.web.client import site_of

PLAN = """\
- [ ] Add the exports table
  id: schema
  check: test -s schema.py
- [ ] Write invoices as CSV
  id: csv
  check: test -s csv.py
- [ ] Round totals in each currency
  id: rounding
- [ ] Serve GET /exports
  id: api
  check: test -s api.py
  after: schema
- [ ] Build an export in the background
  id: worker
  check: test -s worker.py
  after: schema, csv
- [ ] Add the tax summary
  id: tax
  after: rounding
- [ ] Add the download button
  id: button
  check: test -s button.py
  after: api, worker
- [ ] Describe exports in the manual
  id: docs
  after: button
"""
SPENDS = """spend() { echo "{\\"tokensUsed\\": $(($1 * 41300)), \\"costUsd\\": $(($1 * 23))e-2}"; }\n"""
WORKS_A_TASK = """
task=$SUPERVISOR_TASK_ID
case $task in worker) size=9 ;; csv | button) size=6 ;; rounding) size=7 ;; docs) size=2 ;; *) size=4 ;; esac
sleep $size
if [ $task = rounding ]; then echo 'BLOCKED: Should half a cent round up, or to even?'
else seq $((size * 17)) > $task.py; echo "Wrote $task.py, and left the rest as it was."; echo DONE; fi
spend $size
"""
REPAIRS = """
echo $((FIRST / SUPERVISOR_ITERATION - LESS)) > failing; seq $((SUPERVISOR_ITERATION * 14)) > sessions.py
echo 'Sessions now expire on the server, and signing out ends them all.'; spend $((6 - SUPERVISOR_ITERATION))
"""
ASKS = "echo 4 > failing; echo 'BLOCKED: Two tests disagree. Is shipping free from $50, or only above it?'; spend 3"
TESTS = 'n=$(cat failing); [ $n = 0 ] || printf "$n failed, "; echo "$((48 - n)) passed in 1.2s"; [ $n = 0 ]'


def work(supervisor, name, goal, script, failing, **keys):
    repo = Repository(Path.home(), name)
    repo.commit({"failing": str(failing), "PLAN.md": PLAN})
    checks = [{"name": "lint", "run": "true"}, {"name": "tests", "run": TESTS}]
    agent = {"agents": {"script": {"command": SPENDS + script}}, "agent": "script"}
    return repo, supervisor.start(repo.goal(goal=goal, check=checks, **agent, **keys))


def make_runs(supervisor):
    """Returns one of the projects, and the plan."""
    repairs = f"FIRST=12 LESS=3 {REPAIRS}"
    work(supervisor, "accounts", "Expire sessions on the server", repairs, 14, branch=True, breaker={"cost_budget": 5})
    work(supervisor, "search", "Move the indexer to the new client", f"FIRST=6 LESS=2 {REPAIRS}", 9)
    work(supervisor, "shop", "Make the checkout tests pass", ASKS, 7, breaker={"cost_budget": 5})
    caps = {"cost_budget": 20, "time_budget": "8h"}
    keys = {"plan": "PLAN.md", "parallel": 3, "branch": {"name": "billing-export"}, "breaker": caps}
    return work(supervisor, "billing", "Ship the billing export", WORKS_A_TASK, 0, **keys)


def main(root):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1180, "height": 800}, device_scale_factor=1.5)
        kept = {"PATH": os.environ["PATH"], "HOME": str(root), "SUPERVISOR_HOME": str(root / "state")}
        os.environ.clear()
        os.environ.update(kept)
        with Supervisor() as supervisor:
            project, plan = make_runs(supervisor)
        try:
            site = site_of(project.spawn("daemon", "--web", "--port", 0))
            for name, path, last in [("plan", f"/runs/{plan.id}", "#graph"), ("web", "/", "#ended")]:
                visit(page, site, path)
                page.get_by_text("Daemon running").wait_for()
                for card in page.locator("#questions article h2").all()[1:]:
                    card.click()  # which folds it
                box = page.locator(last).bounding_box()
                shown = {"x": 0, "y": 0, "width": 1180, "height": box["y"] + box["height"] + 24}
                page.screenshot(path=ROOT / f"docs/{name}.png", full_page=True, clip=shown)
        finally:
            project.close()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder).resolve())
