"""The command line: parse, call, print. A command imports what it needs when it runs, so that each starts quickly."""

import atexit
import gc
import io
import os
import sys

from supervisor.errors import SupervisorError
from supervisor.model.text import plain


def main() -> None:
    # Imports make many objects and little garbage. Searching them for cycles, then and at exit, slows each start.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    if sys.argv[1:2] == ["ledger"]:  # a script calls it in every iteration, and looking for plugins reads every package
        os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")

    from supervisor.cli.app import RUN_COMMANDS, app
    from supervisor.cli.options import EscalatedExit

    if sys.argv[1:2] and sys.argv[1] in RUN_COMMANDS:
        sys.exit(f"No such command '{sys.argv[1]}'. Did you mean `supervisor runs {sys.argv[1]}`?")
    try:
        app(prog_name="supervisor")
    except EscalatedExit:
        raise
    except SystemExit as exit_:
        sys.exit(1 if exit_.code == 2 else exit_.code)  # a script must not take a usage error for an escalation
    except SupervisorError as error:
        from supervisor.cli.advice import with_advice

        sys.exit(plain(with_advice(error)))
    except OSError as error:
        what = error.filename or "a file"
        sys.exit(plain(f"Cannot use {what}: {error.strerror or error}. Mend that, and run the command again."))
