"""`${VAR}` in a goal. It is stored as written and expanded at use, so that no secret is stored."""

import re
from collections.abc import Mapping

from supervisor.errors import SetupError

NAME = r"[A-Za-z_][A-Za-z0-9_]*"
_REFERENCE = re.compile(rf"\$\$\{{|\$\{{({NAME})\}}")


def expand(text: str, env: Mapping[str, str]) -> str:
    """`text` with each `${VAR}` replaced by its value, and `$${` by `${`. A value is not expanded in turn."""

    def value(reference: re.Match[str]) -> str:
        name = reference[1]
        if name is None:
            return "${"
        if name not in env:
            raise SetupError(
                f"The goal uses ${{{name}}}, but {name} is not set. "
                "Export it in your shell or, for the daemon, add it to its environment file and restart it."
            )
        return env[name]

    return _REFERENCE.sub(value, text)


def expand_all(values: Mapping[str, str], env: Mapping[str, str]) -> dict[str, str]:
    return {name: expand(value, env) for name, value in values.items()}


def names_in(text: str) -> set[str]:
    return {name for name in _REFERENCE.findall(text) if name}


def needed_by(command: str) -> set[str]:
    """The shell expands a command's variables, and the command may set some itself."""
    assigned = re.findall(rf"\b({NAME})=", command)
    read = " ".join(re.findall(r"\b(?:for|read) +([\w -]+)", command)).split()
    return names_in(command) - {*assigned, *read}


def check_references(text: str) -> str:
    """Refuse what looks like a variable and would not be expanded. `text` may be a secret, so it is not shown."""
    if "${" in _REFERENCE.sub("", text):
        raise ValueError("a variable is written ${NAME}, with no default. For a plain `${`, write `$${`")
    if bare := re.search(r"(?:^|[:/]|^Bearer )\$([A-Z][A-Z_]*[A-Z][0-9]*)(?:$|[:/])", text):
        raise ValueError(f"${bare[1]} would not be expanded. Write ${{{bare[1]}}}")
    return text
