"""One daemon with many built-in runs, against a model on loopback that answers in five seconds."""

import asyncio
import json
import re
import subprocess
import time
from collections import Counter
from pathlib import Path

import psutil
from measuring import SUPERVISOR, Figure, bare_environment, scratch
from workload import read

from supervisor import Supervisor

RUNS, MODEL_SECONDS = 100, 5
PAGES = 100
WARM_STEPS = 25
"""By then each view has filled its window."""
LONGEST_WARM_UP, MEASURED_SECONDS = 150, 60


class Model:
    """Parses no request, so that it leaves the cores to the daemon. A run is known by its path."""

    def __init__(self):
        self.steps = Counter()

    async def serve(self, reader, writer):
        try:
            while head := await reader.readuntil(b"\r\n\r\n"):
                await reader.readexactly(int(re.search(rb"(?i)content-length: (\d+)", head)[1]))
                await asyncio.sleep(MODEL_SECONDS)
                body = "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in self.reply(head.split()[1])).encode()
                writer.write(
                    b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nContent-Length: %d\r\n\r\n%s"
                    % (len(body), body)
                )
        except (asyncio.IncompleteReadError, ConnectionError, asyncio.CancelledError):
            writer.close()

    def reply(self, run):
        self.steps[run] += 1
        arguments = json.dumps({"path": f"{self.steps[run] % PAGES}.txt"})
        call = {"id": f"c{self.steps[run]}", "type": "function", "function": {"name": "read_file", "arguments": ""}}
        pieces = [{"function": {"arguments": arguments[at : at + 4]}} for at in range(0, len(arguments), 4)]
        chunk = {"id": "reply", "object": "chat.completion.chunk", "created": 1, "model": "scripted"}
        for piece in (call, *pieces):
            yield chunk | {"choices": [{"index": 0, "delta": {"tool_calls": [piece | {"index": 0}]}}]}
        yield chunk | {"choices": [{"index": 0, "delta": {}, "finish_reason": "tool_calls"}]}
        yield chunk | {"choices": [], "usage": {"prompt_tokens": 9000, "completion_tokens": 20, "total_tokens": 9020}}


def queue(folder, runs, port):
    with Supervisor(Path(folder, "home")) as supervisor:
        for number in range(runs):
            (workspace := Path(folder, str(number))).mkdir()
            for page in range(PAGES):
                (workspace / f"{page}.txt").write_text(read(page))
            agent = {
                "model": "openai-chat:scripted",
                "base_url": f"http://127.0.0.1:{port}/{number}",
                "context_window": 200_000,
            }
            supervisor.start({"goal": "Read on", "agent": agent, "workspace": str(workspace)}, detach=True)


def cpu_seconds(process):
    return sum(process.cpu_times()[:2])


async def measure(runs, folder):
    model = Model()
    server = await asyncio.start_server(model.serve, "127.0.0.1", 0, backlog=runs)
    queue(folder, runs, server.sockets[0].getsockname()[1])
    command = [SUPERVISOR, "daemon", "--max-runs", str(runs)]
    daemon = psutil.Popen(command, env=bare_environment(folder), stderr=subprocess.DEVNULL)
    try:
        for _ in range(LONGEST_WARM_UP):
            if len(model.steps) == runs and min(model.steps.values()) >= WARM_STEPS:
                break
            await asyncio.sleep(1)
        before, used, memory, began = model.steps.total(), cpu_seconds(daemon), 0, time.monotonic()
        for _ in range(MEASURED_SECONDS):
            await asyncio.sleep(1)
            memory = max(memory, daemon.memory_info().rss)
        assert not daemon.children(), "the daemon is meant to be one process"
        steps = model.steps.total() - before
        return steps / (time.monotonic() - began), memory / 1e6, 1000 * (cpu_seconds(daemon) - used) / steps
    finally:
        daemon.terminate()
        await asyncio.to_thread(daemon.wait)
        server.close()


def many_runs():
    with scratch() as folder:
        rate, memory, cpu = asyncio.run(measure(RUNS, folder))
    ideal = RUNS / MODEL_SECONDS
    yield Figure(
        f"One daemon, {RUNS} runs, a model that takes {MODEL_SECONDS} s",
        f"{rate:.1f} steps/s, {memory:.0f} MB, {cpu:.0f} ms of CPU a step",
        f"{ideal:.0f} steps/s",
        rate / ideal,
        "at least 0.95, under 300 MB",
    )
