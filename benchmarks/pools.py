"""A pool on one machine, with the servers of `make test-pool`: its rate, what an iteration costs, and a failover."""

import json
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psycopg
from measuring import HERE, SUPERVISOR, Figure, bare_environment, medians, scratch
from plans import AGENT, checklist, landings

sys.path.append(str(HERE.parent))
from tests.pool.servers import running_servers
from tests.support import wait_for

PATIENCE = 600


@contextmanager
def a_pool(servers, folder, hosts):
    """The submitter's variables, and the daemons by name. Each has one slot."""
    database = f"postgresql://tester@127.0.0.1:{servers.postgres.port}/{servers.new_database()}"
    shared = bare_environment(folder) | {"SUPERVISOR_DATABASE_URL": database, "ROOT": folder}
    Path(folder, ".gitconfig").write_text("[user]\nname = Bench\nemail = bench@example.com\n")
    daemons = {}
    with ExitStack() as running:
        for name in map(str, range(hosts)):
            own = {"SUPERVISOR_HOME": f"{folder}/{name}", "SUPERVISOR_HOST_NAME": name}
            own["SUPERVISOR_TEMPORAL_ADDRESS"] = f"127.0.0.1:{servers.temporal.port}"
            log = Path(folder, f"{name}.log")
            command = [SUPERVISOR, "daemon", "--pool", Path(folder).name, "--max-runs", "1"]
            daemon = subprocess.Popen(command, env=shared | own, stderr=running.enter_context(log.open("w")))
            daemons[name] = running.enter_context(daemon)
            running.callback(daemon.terminate)
            wait_for(lambda log=log: "pool joined" in log.read_text(), "a host to join")
        yield shared, daemons


def new_remote(servers, folder):
    name = f"{Path(folder).name}.git"
    subprocess.run(["git", "init", "-q", "--bare", "-b", "main", servers.remotes / name], check=True)
    return f"git://127.0.0.1:{servers.git.port}/{name}"


def pool_rate(tasks=12, seconds=15):
    def rate(servers, hosts):
        with scratch() as folder, a_pool(servers, folder, hosts) as (variables, _):
            where = {"remote": new_remote(servers, folder), "variables": variables, "pool": Path(folder).name}
            return (
                60 * tasks / landings(folder, checklist(tasks), AGENT.format(f"sleep {seconds}; "), tasks, **where)[-1]
            )

    with running_servers() as servers:
        three, one = rate(servers, 3), rate(servers, 1)
    work = f"A plan of {tasks} tasks of {seconds} s on three hosts, against one"
    yield Figure(work, f"{three:.1f}/min", f"{one:.1f}/min", three / one, "at least 2.5")


def a_checkout(servers, folder, variables):
    workspace = Path(folder, "workspace")
    for n in range(1000):
        (path := workspace / f"package{n % 40}" / f"module{n}.txt").parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{n}\n")
    set_up = "git init -q -b main && git add . && git commit -qm Start"
    set_up += f" && git remote add origin {new_remote(servers, folder)}"
    subprocess.run(["sh", "-c", set_up], cwd=workspace, env=variables, check=True)


def start(folder, variables, *flags, exits, **keys):
    goal = {"goal": "Get the check to pass", "workspace": "workspace", "check": "false", "branch": True} | keys
    Path(folder, "goal.yaml").write_text(json.dumps(goal))
    command = [SUPERVISOR, "start", "--new", "--json", *flags]
    done = subprocess.run(command, cwd=folder, env=variables, capture_output=True, check=False)
    if done.returncode != exits:
        sys.exit(f"The run exited with {done.returncode}:\n{done.stderr.decode()}")
    return json.loads(done.stdout)


def pool_iteration(iterations=21):
    """From the first launch of the agent to the last."""
    with running_servers() as servers, scratch() as folder, a_pool(servers, folder, 1) as (variables, _):
        a_checkout(servers, folder, variables)
        launches, remote = Path(folder, "launches"), servers.remotes / f"{Path(folder).name}.git"
        agent = {"command": "cat > /dev/null; date +%s.%N >> $ROOT/launches; echo x >> work; echo edited"}
        breaker = {"max_iterations": iterations, "stagnation": None, "no_progress": None}
        runs = []

        def each(variables, **keys):
            launches.write_text("")
            runs.append(start(folder, variables, exits=2, agent=agent, breaker=breaker, **keys))
            first, *_, last = map(float, launches.read_text().split())
            return 1000 * (last - first) / (iterations - 1)

        alone = {name: value for name, value in variables.items() if name != "SUPERVISOR_DATABASE_URL"}
        local, pooled = medians(lambda: each(alone), lambda: each(variables, pool=Path(folder).name), rounds=3)
        log = ["git", "-C", remote, "log", "--oneline", "--grep=^The files", f"refs/supervisor/{runs[-1]['id']}/files"]
        pushes = subprocess.check_output(log).count(b"\n") / iterations
    work = f"An iteration on 1,000 files in a pool, with its {pushes:.1f} pushes, against one on a local branch"
    yield Figure(work, f"{pooled:.0f} ms", f"{local:.0f} ms", pooled / local, "none")


def pool_host(seconds=30):
    """What a host asks of the database while its agent thinks, and how long its run waits once it is killed."""
    with running_servers() as servers, scratch() as folder, a_pool(servers, folder, 2) as (variables, daemons):
        a_checkout(servers, folder, variables)
        launches = Path(folder, "launches")
        launches.touch()

        def transactions():
            ours = "SELECT xact_commit + xact_rollback FROM pg_stat_database WHERE datname = current_database()"
            with psycopg.connect(variables["SUPERVISOR_DATABASE_URL"]) as db:
                return db.execute(ours).fetchone()[0]

        def each_second():
            time.sleep(10)  # the server's counts lag by that much
            before = transactions()
            time.sleep(seconds)
            return (transactions() - before) / seconds

        idle = each_second() / len(daemons)
        agent = {"command": "echo $SUPERVISOR_HOST_NAME >> $ROOT/launches; sleep 600"}
        start(folder, variables, "--detach", exits=0, agent=agent, pool=Path(folder).name)
        [host] = wait_for(lambda: launches.read_text().split(), "the agent", PATIENCE)
        busy = each_second() - idle
        daemons[host].kill()
        began = time.perf_counter()
        wait_for(lambda: len(launches.read_text().split()) == 2, "another host", PATIENCE)
        failover = time.perf_counter() - began
    work = "A host's database transactions with one agent at work, against none"
    yield Figure(work, f"{busy:.1f}/s", f"{idle:.1f}/s", busy / idle, "none")
    yield Figure(
        "From `kill -9` of a host to the agent's start on another", f"{failover:.0f} s", "60 s", failover / 60, "1.0"
    )
