"""A checkout from which runs are handed to a pool, and the daemons that are that pool's hosts."""

import asyncio
import json
import os
import threading
import time

from temporalio.client import Client

from supervisor import Supervisor
from tests.branches.repository import CHECK, FIXES, Repository, git
from tests.forge.stand_in import write_gh
from tests.pool.servers import Cable
from tests.support import wait_for

HOSTS = ("a", "b", "c")
TIMEOUT = 15
"""Seconds after which a silent host counts as gone."""
PATIENCE = 360
"""For a whole run, whose hosts and servers all share this machine."""


def stall(name):
    """A command that, the first time, notes its host and its process in the file `name`, and waits for `go_on`."""
    wait = f"until test -e $ROOT/{name}.go; do sleep 0.5; done"
    return f"if ! test -e $ROOT/{name}; then echo $SUPERVISOR_HOST_NAME $$ > $ROOT/{name}; {wait}; fi"


def note(name, words="$SUPERVISOR_HOST_NAME"):
    return f"echo {words} >> $ROOT/{name}"


def histories_of(servers, workflow_id):
    """As JSON: of each execution that the workflow has had, newest first."""

    async def fetch():
        client = await Client.connect(f"127.0.0.1:{servers.temporal.port}")
        found, execution = [], None
        while execution != "":
            history = await client.get_workflow_handle(workflow_id, run_id=execution).fetch_history()
            found.append(json.loads(history.to_json()))
            execution = history.events[0].workflow_execution_started_event_attributes.continued_execution_run_id
        return found

    return asyncio.run(fetch())


class Laptop(Repository):
    """Its environment must name the database and the host."""

    def __init__(self, root, servers):
        super().__init__(root)
        self.servers = servers
        self.pool = f"builders-{os.urandom(4).hex()}"
        self.remote = servers.remotes / f"{self.pool}.git"
        self.url = f"git://127.0.0.1:{servers.git.port}/{self.remote.name}"
        git(root, "init", "-q", "--bare", "-b", "main", self.remote)
        self.git("remote", "add", "origin", self.url)
        self.git("push", "-qu", "origin", "main")
        (root / "requests").touch()
        write_gh(root, after=f"if test -e $ROOT/slow-forge; then {stall('delivering')}; fi")
        self.supervisor = Supervisor()
        self.hosts = {}
        self.plugged = threading.Event()
        self.plugged.set()
        self._cables = []

    def join(self, *names, slots=1, flags=(), by_cable=False):
        """Start a daemon for each name, with a home of its own. `by_cable`, it is cut off unless `plugged` is set."""
        temporal, postgres = self.servers.temporal.port, self.servers.postgres.port
        database = os.environ["SUPERVISOR_DATABASE_URL"]
        if by_cable:
            self._cables = [Cable(temporal, self.plugged), Cable(postgres, self.plugged)]
            temporal, database = self._cables[0].port, database.replace(f":{postgres}/", f":{self._cables[1].port}/")
        for name in names:
            env = {
                "ROOT": str(self.root),
                "PATH": f"{self.root}/bin:{os.environ['PATH']}",
                "SUPERVISOR_HOME": str(self.root / name),
                "SUPERVISOR_HOST_NAME": name,
                "SUPERVISOR_DATABASE_URL": database,
                "SUPERVISOR_TEMPORAL_ADDRESS": f"127.0.0.1:{temporal}",
                "SUPERVISOR_POOL_TIMEOUT": str(TIMEOUT),
            }
            self.hosts[name] = self.spawn("daemon", "--pool", self.pool, "--max-runs", slots, *flags, env=env)
        for name in names:
            self.wait_until_said(name, "pool joined")

    def wait_until_said(self, host, words):
        wait_for(lambda: words in self.hosts[host].output.read_text(), f"{host} to say {words}", PATIENCE)

    def lose(self, host):
        """For good, with its disk."""
        self.hosts[host].kill()
        self.hosts[host].wait()
        (self.root / host).rename(self.root / f"lost-{host}")

    def before_pushing_a_branch(self, script):
        """On every host, once git has read what the remote has."""
        self.git("config", "--global", "core.hooksPath", self.root / "bin")
        self.program("pre-push", f"if grep -q ' refs/heads/'; then {script}; fi")

    def keys(self, agent=FIXES, **keys):
        usual = {"goal": "Find the answer", "workspace": str(self.workspace), "check": CHECK, "branch": True}
        return usual | {"agent": {"command": agent} if isinstance(agent, str) else agent, "pool": self.pool} | keys

    def submit(self, agent=FIXES, **keys):
        return self.supervisor.start(self.keys(agent, **keys), detach=True)

    def stalled(self, name):
        """The host and the process that wait in `stall(name)`."""
        return wait_for(lambda: self.lines(name), f"a stall in {name}", PATIENCE)[0].split()

    def go_on(self, name):
        (self.root / f"{name}.go").touch()

    def until(self, run, status):
        def reached():
            time.sleep(0.2)
            now = self.supervisor.get(run.id)
            if now.status != status and now.status == "escalated":
                raise AssertionError(self.supervisor.escalation(run.id).reason)
            return now.status == status and now

        return wait_for(reached, f"run {run.id} to be {status}", PATIENCE)

    def pushed(self, run):
        """The subjects of the commits that the remote's branch adds, newest first."""
        return git(self.remote, "log", "--format=%s", f"main..{run.branch}").splitlines()

    def pushed_file(self, run, path):
        return git(self.remote, "show", f"{run.branch}:{path}")

    def close(self):
        self.plugged.set()
        super().close()
        for cable in self._cables:
            cable.close()
        self.supervisor.close()
