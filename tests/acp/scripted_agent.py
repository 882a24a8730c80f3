"""An ACP agent that follows script.json, in the folder that it is given, and notes what it hears in heard.jsonl.

The script has `turns`, one for each prompt, and may have `results` or `errors` by method. A turn is a list of steps.
"""

import json
import subprocess
import sys
from pathlib import Path

FOLDER = Path(sys.argv[1])
SCRIPT = json.loads((FOLDER / "script.json").read_text())
RESULTS = {
    "initialize": {"protocolVersion": 1, "agentCapabilities": {"loadSession": True}},
    "session/new": {"sessionId": "session/1"},
    "session/load": None,
} | SCRIPT.get("results", {})


def send(**message):
    print(json.dumps({"jsonrpc": "2.0"} | message), flush=True)


def hear():
    line = sys.stdin.readline() or sys.exit(SCRIPT.get("exit", 0))
    with (FOLDER / "heard.jsonl").open("a") as heard:
        heard.write(line)
    return json.loads(line)


def take_turn():
    number = (FOLDER / "heard.jsonl").read_text().count('"session/prompt"')
    for step in SCRIPT["turns"][number - 1]:
        match step:
            case {"sessionUpdate": _}:
                send(method="session/update", params={"sessionId": "session/1", "update": step})
            case {"shell": command}:
                subprocess.run(command, shell=True, check=False)
            case {"method": _}:
                send(**step)
                if "id" in step:
                    hear()
            case {"result": _} | {"error": _}:
                return step
            case "wait":
                hear()
                return {"result": {"stopReason": "cancelled"}}
    return {"result": {"stopReason": "end_turn"}}


while True:
    request = hear()
    method = request["method"]
    if method == "session/load":
        replayed = {"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": "Replayed."}}
        send(method="session/update", params={"sessionId": "session/1", "update": replayed})
    if method in SCRIPT.get("errors", {}):
        send(id=request["id"], error=SCRIPT["errors"][method])
    elif "id" in request:
        send(id=request["id"], **take_turn() if method == "session/prompt" else {"result": RESULTS[method]})
