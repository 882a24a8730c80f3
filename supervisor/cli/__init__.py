"""The command line: parse, call, print. A command imports what it needs when it runs, so that each starts quickly."""

import io
import sys

import typer

from supervisor.errors import SupervisorError
from supervisor.text import plain


def main() -> None:
    from supervisor.cli.app import app

    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")
    # Exit 2 means that a run has escalated, so a usage error must not use it.
    typer.BadParameter.__base__.exit_code = 1  # type: ignore[union-attr]
    try:
        app(prog_name="supervisor")
    except SupervisorError as error:
        sys.exit(plain(str(error)))
    except OSError as error:
        about = f" {error.filename}" if error.filename else ""
        sys.exit(
            plain(f"Cannot use{about or ' a file'}: {error.strerror or error}. Mend that, and run the command again.")
        )
