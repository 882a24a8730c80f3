"""Temporal, PostgreSQL and a git remote on loopback, from the programs that `make test-pool` installs."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psycopg

from tests.support import ROOT, free_port, wait_for

PROGRAMS = ROOT / ".cache" / "pool" / "bin"


class Server:
    def __init__(self, folder, name, command, is_ready=None, ends_at=signal.SIGKILL, **options):
        """`command` is a function of the port."""
        self.port = free_port()
        self.output = folder / f"{name}.out"
        self._command, self._options, self._ends_at = command, options, ends_at
        self._is_ready = is_ready or _takes_connections
        self._process = None

    def start(self):
        with self.output.open("a") as output:
            command = list(map(str, self._command(self.port)))
            self._process = subprocess.Popen(command, stdout=output, stderr=output, process_group=0, **self._options)

    def wait_until_ready(self):
        def is_up():
            assert self._process.poll() is None, self.output.read_text()
            return self._is_ready(self.port)

        wait_for(is_up, self.output.stem)

    def kill(self):
        if self._process.poll() is None:
            os.killpg(self._process.pid, self._ends_at)
        self._process.wait()

    @contextmanager
    def down(self):
        self.kill()
        try:
            yield
        finally:
            self.start()
            self.wait_until_ready()


class Servers:
    def __init__(self, folder):
        self.folder = folder
        self.remotes = folder / "remotes"
        self.remotes.mkdir()
        env = {"PATH": os.environ["PATH"], "HOME": str(folder), "TEMPORAL_VERSION_CHECK_DISABLED": "1"}
        self.temporal = Server(folder, "temporal", lambda port: _temporal(folder, port), env=env)
        self.git = Server(folder, "git", lambda port: _git_daemon(self.remotes, port), env=env)
        self.postgres = _postgres(folder, env)

    def new_database(self):
        name = f"pool_{os.urandom(6).hex()}"
        with _connect(self.postgres.port) as server:
            server.execute(f"CREATE DATABASE {name}")
        return name


@contextmanager
def running_servers():
    with tempfile.TemporaryDirectory(prefix="pool-") as name, ExitStack() as running:
        Path(name).chmod(0o755)
        servers = Servers(Path(name))
        for server in (everyone := (servers.temporal, servers.postgres, servers.git)):
            server.start()
            running.callback(server.kill)
        for server in everyone:
            server.wait_until_ready()
        yield servers


def _temporal(folder, port):
    where = ["--ip", "127.0.0.1", "--port", port, "--db-filename", folder / "temporal.db"]
    offline = ["--headless", "--dynamic-config-value", "frontend.enableServerVersionCheck=false"]
    return [PROGRAMS / "temporal", "server", "start-dev", *where, *offline]


def _git_daemon(remotes, port):
    where = ["--listen=127.0.0.1", f"--port={port}", "--reuseaddr", f"--base-path={remotes}"]
    return ["git", "daemon", *where, "--export-all", "--enable=receive-pack", "--max-connections=0"]


def _postgres(folder, env):
    programs, data = Path(os.environ.get("TEST_POSTGRES_BIN") or PROGRAMS), folder / "postgres"
    data.mkdir()
    options = {"env": env, "cwd": data}
    if os.getuid() == 0:  # it refuses to run as root
        shutil.chown(data, "nobody")
        options["user"] = "nobody"
        if programs == PROGRAMS:  # the checkout may be in root's own folder, and the programs cannot be moved
            programs = folder / "programs" / "bin"
            install = ["micromamba", "create", "-y", "-q", "-p", programs.parent, "-c", "conda-forge", "postgresql"]
            subprocess.run(install, check=True)
    initdb = [programs / "initdb", "-D", data, "-U", "tester", "-A", "trust", "-E", "UTF8", "--no-sync"]
    subprocess.run(initdb, check=True, stdout=subprocess.DEVNULL, **options)

    def command(port):
        return [programs / "postgres", "-D", data, "-p", port, "-h", "127.0.0.1", "-k", "", "-N", 200]

    return Server(folder, "postgres", command, _takes_queries, signal.SIGQUIT, **options)


def _connect(port):
    return psycopg.connect(f"postgresql://tester@127.0.0.1:{port}/postgres", autocommit=True)


def _takes_queries(port):
    with suppress(psycopg.OperationalError), _connect(port):
        return True
    return False


def _takes_connections(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Cable:
    """Passes connections on to a port. While it is pulled they hang, as they do when a network drops packets."""

    def __init__(self, port, plugged):
        self._target, self._plugged = port, plugged
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        with self._listener, suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)

    def _accept(self):
        with suppress(OSError):
            while True:
                threading.Thread(target=self._join, args=[self._listener.accept()[0]], daemon=True).start()

    def _join(self, near):
        with near, suppress(OSError), socket.create_connection(("127.0.0.1", self._target)) as far:
            for end in (near, far):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            back = threading.Thread(target=self._pass, args=(far, near), daemon=True)
            back.start()
            self._pass(near, far)
            back.join()

    def _pass(self, source, sink):
        with suppress(OSError):
            while (data := source.recv(65536)) and self._plugged.wait():
                sink.sendall(data)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_WR)
