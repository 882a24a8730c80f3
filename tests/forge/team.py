"""A repository with a standing goal, an agent that notes its briefings, and the daemon's part played step by step."""

import json
import os
import time
from datetime import timedelta
from pathlib import Path

import pytest

from supervisor import Supervisor
from supervisor.api import following
from supervisor.api.polling import Poller
from supervisor.api.schedules import tick
from supervisor.engine.open_run import Worker
from supervisor.forge.programs import connect, number_in
from supervisor.git.command import Git
from supervisor.model.run import FOR_THE_DAEMON
from supervisor.plans.runner import PlanRunner
from supervisor.store.runs import daemon_runs
from tests.branches.repository import git
from tests.forge.mock import FRIEND
from tests.harness import ScriptedClock
from tests.support import wait_for

LABEL = "for agents"
AGENT = "cat > $ROOT/briefing; cat $ROOT/briefing >> $ROOT/briefings; echo >> $ROOT/calls; . $ROOT/agent"
WORKS = """
if grep -q '<<<<<<<' answer.txt; then echo 'both' > answer.txt
elif grep -q '^0$' answer.txt; then echo 42 > answer.txt
else wc -l < $ROOT/calls >> rounds.txt; fi
echo 'I did it, @friend.'; echo DONE
"""
ASKS = f"if ! grep -q 'Use blue' $ROOT/briefing; then echo 'BLOCKED: Which colour?'; exit; fi{WORKS}"


class Team:
    def __init__(self, repo, site):
        self.repo, self.site, self.clock = repo, site, ScriptedClock()
        self.supervisor = Supervisor(clock=self.clock)
        self.worker = Worker(clock=self.clock)
        self.poller = Poller(self.supervisor.store, self.worker)
        self.forge = connect(Git.at(repo.workspace, os.environ), "origin")
        self.agent_does(WORKS)

    def goal(self, **keys):
        usual = {"issues": LABEL, "agent": {"command": AGENT}, "check": "test -s answer.txt", "sandbox": False}
        return self.repo.write("goal.yaml", json.dumps(usual | {"reviewer": {"command": "echo APPROVED"}} | keys))

    def stand(self, **keys):
        self.supervisor.add_schedule(self.goal(**keys))

    def agent_does(self, script):
        (self.repo.root / "agent").write_text(script)

    def label(self, by=FRIEND, title="Give the answer", text="It is wrong."):
        number = self.site.open_issue(by, title, text)
        self.site.label(number, FRIEND, LABEL)
        return number

    def poll(self, minutes=1):
        """What the daemon does each minute, short of working runs."""
        self.clock.moment += timedelta(minutes=minutes)
        for schedule in self.supervisor.schedules():
            tick(self.poller, schedule)
        following.look(self.poller, str(self.repo.workspace))

    def work(self):
        for run in reversed(daemon_runs(self.supervisor.store)):
            PlanRunner(self.supervisor.store, self.worker).work(run.id)
        return self.last

    def step(self):
        self.poll()
        return self.work()

    def opened(self, **keys):
        """An issue's run has opened its request. Returns the request's number."""
        self.stand(**keys)
        self.issue = self.label()
        run = self.step()
        assert run.status == "succeeded", self.supervisor.escalation(run.id).summary
        return self.request

    @property
    def runs(self):
        """Oldest first."""
        return self.supervisor.runs()[::-1]

    @property
    def last(self):
        return next(iter(self.supervisor.runs(limit=1)), None)

    @property
    def request(self):
        return number_in(self.last.pull_request)

    @property
    def briefings(self):
        return "\n".join(self.repo.lines("briefings"))

    def ours(self, thread, number):
        return [each.text for each in self.forge.comments(thread, number) if each.key]

    def push(self, branch, files, *flags):
        """As a colleague does, from a clone of their own. Returns the commit."""
        clone = self.repo.root / "colleague"
        if not clone.exists():
            git(self.repo.root, "clone", "-q", self.site.url(), clone)
        git(clone, "fetch", "-q")
        git(clone, "checkout", "-qB", branch, f"origin/{branch}")
        for name, text in files.items():
            (clone / name).write_text(text)
        git(clone, "add", "-A")
        git(clone, "commit", "-qm", "By a colleague", *flags)
        git(clone, "push", "-q", "--force-with-lease")
        return git(clone, "rev-parse", "HEAD")

    def history(self):
        """Of the request's branch on the forge."""
        self.repo.git("fetch", "-q", "origin")
        return self.repo.git("rev-list", f"origin/{self.last.branch}").split()

    def spawn(self, *arguments):
        """The real command, which polls while `until` waits for it. $ROOT/pid has its id."""
        with (self.repo.root / "output").open("a") as output, Path(os.devnull).open() as nothing:
            streams = {"stdin": nothing, "stdout": output, "stderr": output}
            process = self.repo._start(arguments, forked=True, imported=("tests.forge.quick_polls",), **streams)
        (self.repo.root / "pid").write_text(str(process.pid))
        return process

    def until(self, runs, words, meanwhile=lambda: None):
        """The newest run, once it is number `runs`, and its request is followed with these words.

        No poll is under way by then, which might see only half of what the test does next.
        """
        asked = self.repo.root / "poll"

        def reached():
            meanwhile()
            if asked.exists():
                return None
            found = self.runs
            assert len(found) <= runs, [(run.goal[:40], run.status) for run in found]
            if len(found) == runs and (found[-1].following or "").startswith(words):
                return found[-1]
            if any(run.status in FOR_THE_DAEMON for run in found):
                time.sleep(0.1)  # listing the runs fifty times a second would starve the daemon
            else:
                asked.touch()
            return None

        return wait_for(reached, f"run {runs} to say '{words}'")


@pytest.fixture
def team(repo, site):
    team = Team(repo, site)
    with team.supervisor:
        yield team
        print(*repo.lines("output"), *(f"{run.status}: {run.following}" for run in team.runs), sep="\n")
    assert "Traceback" not in "".join(repo.lines("output"))
