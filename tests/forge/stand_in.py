"""A script in place of `gh`, for tests that only need a request to open. sites.py has the real programs.

It keeps a line for each request's branch in $ROOT/requests, and the latest text in $ROOT/text.
"""

import sys

URL = "https://forge.example/pull/1"
SCRIPT = """#!{python} -IS
import json, os, subprocess, sys
from pathlib import Path
from urllib.parse import parse_qs

root, arguments = Path({root!r}), sys.argv[1:]
requests, text = root / "requests", root / "text"
if arguments[0] != "api":
    print("gh version 2.45.0" if arguments[0] == "--version" else arguments[-1])
    sys.exit()
method, (path, _, query) = arguments[arguments.index("--method") + 1], arguments[-1].partition("?")
given = json.loads(Path(arguments[arguments.index("--input") + 1]).read_text()) if method != "GET" else {{}}


def request(head):
    return {{
        "number": 1, "node_id": "1", "html_url": {url!r}, "user": {{"login": "tester"}}, "title": "A title",
        "body": text.read_text(), "draft": False, "state": "open", "merged_at": None, "base": {{"ref": "main"}},
        "head": {{"ref": head.partition(":")[2], "sha": "0" * 40, "repo": {{"id": 1}}}},
    }}


if path == "graphql":
    answer = {{"data": {{"viewer": {{"login": "tester"}}, "repository": None}}}}
elif method == "GET" and path.endswith("/pulls/1"):
    answer = request("")
elif "/pulls" not in path:
    answer = {{"id": 1, "full_name": "team/app", "default_branch": "main", "fork": False}}
elif method == "GET":
    [head] = parse_qs(query)["head"]
    answer = [request(head)] if requests.exists() and head.partition(":")[2] in requests.read_text().split() else []
else:
    if method == "POST":
        subprocess.run({before!r}, shell=True)
    text.write_text(given["body"])
    if method == "POST":
        with requests.open("a") as file:
            print(given["head"].partition(":")[2], file=file)
        subprocess.run({after!r}, shell=True)
    answer = request(given.get("head", ""))
print("HTTP/2.0 200 OK\\n\\n" + json.dumps(answer))
"""


RELAY = """#!{python} -IS
import _socket, sys

arguments = sys.argv[1:]
if arguments[0] != "api":
    print("gh version 2.45.0" if arguments[0] == "--version" else arguments[-1])
    sys.exit()
body = open(arguments[arguments.index("--input") + 1], "rb").read() if "--input" in arguments else b""
head = [f"{{arguments[arguments.index('--method') + 1]}} /{{arguments[-1]}} HTTP/1.0", "Authorization: token {token}"]
head += ["Content-Type: application/json", f"Content-Length: {{len(body)}}", "", ""]
connection = _socket.socket()
connection.connect(("127.0.0.1", {port}))
connection.sendall("\\r\\n".join(head).encode() + body)
sys.stdout.buffer.writelines(iter(lambda: connection.recv(65536), b""))
"""


def write_relay(root, port, token):
    """As ROOT/bin/gh, which passes each call on to a mock."""
    path = root / "bin/gh"
    path.parent.mkdir(exist_ok=True)
    path.write_text(RELAY.format(python=sys.executable, port=port, token=token))
    path.chmod(0o755)


def write_gh(root, before="true", after="true"):
    """As ROOT/bin/gh. It runs the two commands round the opening of a request."""
    path = root / "bin/gh"
    path.parent.mkdir(exist_ok=True)
    path.write_text(SCRIPT.format(python=sys.executable, root=str(root), url=URL, before=before, after=after))
    path.chmod(0o755)


def stand_in_for_gh(repo, before="true", after="true"):
    """Also gives `origin`, which is a folder, the address of a forge."""
    write_gh(repo.root, before, after)
    address = "https://forge.example/team/app.git"
    repo.git("config", f"url.{repo.git('remote', 'get-url', 'origin')}.insteadOf", address)
    repo.git("remote", "set-url", "origin", address)
