"""Files, servers and repositories that stand for what a sandbox must keep an agent from."""

import os
import shutil
import socketserver
import ssl
import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler

import pytest

from tests.support import NO_SHORTCUTS

FETCH = "curl --silent --show-error --fail --max-time 20"


def require_programs():
    if missing := [name for name in ("bwrap", "socat", "tinyproxy", "curl") if not shutil.which(name)]:
        (pytest.fail if NO_SHORTCUTS else pytest.skip)(f"needs {', '.join(missing)}")


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b"served\n")

    def log_message(self, *_):
        pass


@contextmanager
def serving(address, tls=None):
    """An HTTP server on a loopback address or a Unix socket. `asked` has the paths that reached it."""
    on_port = isinstance(address, str)
    kind = socketserver.ThreadingTCPServer if on_port else socketserver.ThreadingUnixStreamServer
    with kind((address, 0) if on_port else str(address), _Handler) as server:
        server.asked = []
        server.place = "{}:{}".format(*server.server_address) if on_port else str(address)
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def certified(folder, host):
    """A server's TLS context for `host`, and the file of the certificate that its clients are to trust."""
    key, certificate = folder / "key.pem", folder / "certificate.pem"
    subject = ["-subj", f"/CN={host}", "-addext", f"subjectAltName=DNS:{host}", "-addext", "basicConstraints=CA:FALSE"]
    new_key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", key]
    subprocess.run(
        ["openssl", "req", "-x509", *new_key, "-out", certificate, *subject], check=True, capture_output=True
    )
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    return tls, certificate


def git(folder, *words):
    command = ["git", "-c", "safe.directory=*", "-C", str(folder), *words]
    env = os.environ | {"GIT_CONFIG_COUNT": "0", "SUDO_UID": str(os.stat(folder).st_uid)}  # noqa: PTH116
    return subprocess.run(command, check=True, capture_output=True, text=True, env=env).stdout.strip()


def make_repository(folder):
    """With all that is in it committed on main, and a branch `other`."""
    git(folder, "init", "-q", "-b", "main")
    git(folder, "config", "user.name", "Tester")
    git(folder, "config", "user.email", "tester@example.com")
    git(folder, "add", "-A")
    git(folder, "commit", "-q", "--allow-empty", "-m", "Start")
    git(folder, "branch", "other")
