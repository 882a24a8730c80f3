"""The errors that a person can act on. The command prints them as they are, with no traceback."""

from importlib.util import find_spec


class SupervisorError(Exception):
    """Its message names the cause and the remedy."""


class SetupError(SupervisorError):
    """The machine lacks what the goal needs: a program, a variable, a key or an extra.

    In a run, it becomes an `environment` escalation.
    """


class MissingExtraError(SetupError):
    """An optional part of supervisor is not installed."""


def require_extra(module: str, extra: str, purpose: str) -> None:
    """Raise with the install command unless `module`, which comes with `extra`, can be imported."""
    try:
        found = find_spec(module) is not None
    except ModuleNotFoundError:
        found = False
    if not found:
        raise MissingExtraError(
            f"{purpose} needs the `{extra}` extra. "
            f"Install it from your clone of supervisor with: pip install '.[{extra}]'"
        )


def missing_program_error(role: str, program: str, path: str) -> SetupError:
    if "/" in program:
        remedy = (
            "See that it is there (a relative path starts at the workspace), that it is executable, "
            "and that its `#!` line is right and has no Windows line ending."
        )
    else:
        remedy = f"Install it, or add its folder to the PATH, which is {path}"
    return SetupError(f"Cannot run `{program}`, the {role}'s program. {remedy}")
