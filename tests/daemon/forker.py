"""Forks a real daemon for each line on stdin, and prints its pid and then its exit code.

Its imports are done once, so that a kill lands in the daemon's work and not in seconds of starting up.
"""

import importlib
import os
import sys

from supervisor.cli import main

for module in (
    "supervisor.cli.app",
    "supervisor.daemon.serve",
    "supervisor.agents.builtin.agent",
    "supervisor.agents.builtin.client",
    "pydantic_ai.models.openai",
    "openai.resources.chat",
):
    importlib.import_module(module)

for _ in sys.stdin:
    if not (pid := os.fork()):
        sys.argv[1:] = ["daemon"]
        main()
    print(pid, flush=True)
    print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), flush=True)
