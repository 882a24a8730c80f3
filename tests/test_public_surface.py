"""All that people's programs may depend on. A line may be added to the list; none may change or go.

To write it anew: TEST_UPDATE=1 pytest tests/test_public_surface.py
"""

import inspect
import json
import os
import re
from dataclasses import fields, is_dataclass

import typer

import supervisor
from supervisor import conversation
from supervisor.cli.app import app
from supervisor.goal.schema import goal_schema_text
from supervisor.ledger.breaker import Trigger
from supervisor.ledger.model import Attempt
from supervisor.store.database import Store
from supervisor.store.notifications import undelivered
from supervisor.store.runs import Status
from supervisor.web.app import ROUTES
from tests.harness import work
from tests.support import ROOT

LIST = ROOT / "tests/public_surface.txt"


def commands(command, name):
    for parameter in command.params:
        flags = "|".join(parameter.opts) if parameter.param_type_name == "option" else f"<{parameter.name}>"
        yield f"command {name} {flags}" + (f" ${parameter.envvar}" if parameter.envvar else "")
    yield f"command {name}"
    for word, child in getattr(command, "commands", {}).items():
        yield from commands(child, f"{name} {word}")


def exports(module):
    for name in module.__all__:
        value = getattr(module, name)
        ours = inspect.isclass(value) and not is_dataclass(value) and not hasattr(value, "model_fields")
        methods = {key: item for key, item in vars(value).items() if inspect.isfunction(item)} if ours else {}
        yield f"export {module.__name__}.{name}{arguments(value)}"
        yield from (
            f"export {module.__name__}.{name}.{key}{arguments(item)}" for key, item in methods.items() if key[0] != "_"
        )


def arguments(value):
    if is_dataclass(value):
        names = [field.name for field in fields(value)]
    elif inspect.isclass(value) and issubclass(value, Exception):
        names = []
    else:
        names = [
            name
            for name in getattr(value, "model_fields", None) or inspect.signature(value).parameters
            if name != "self"
        ]
    return f"({', '.join(names)})"


def goal_keys():
    schema = json.loads(goal_schema_text())
    for name, section in {"Goal": schema, **schema["$defs"]}.items():
        for form in (section, *section.get("anyOf", ())):
            yield from (f"goal {name}.{key}" for key in form.get("properties", ()))


def json_fields(project):
    project.goal(agent={"command": "date +%N > n"}, check="false", notify=[{"command": "true"}], schedule="@daily")
    work(project)
    ledger = json.dumps(project.look("runs", "ledger", "last"))
    values = {
        f"ledger {flag}": project.json("ledger", flag, input=ledger, exits=None) for flag in ("--check", "--summary")
    }
    for words in (
        "runs show last",
        "runs messages last",
        "runs diff last",
        "runs restore last --iteration 0",
        "inbox",
        "doctor",
        "schedules add goal.yaml",
    ):
        values[words] = project.look(*words.split())
    with Store() as store:
        values["notification"] = undelivered(store)[0].event
    for name, value in values.items():
        yield from (f"json {name}: {key}" for key in (value[0] if isinstance(value, list) else value))
    yield from (f"json attempt: {field.alias or name}" for name, field in Attempt.model_fields.items())


def in_source(pattern, folder="supervisor"):
    return {name for path in (ROOT / folder).rglob("*.py") for name in re.findall(pattern, path.read_text())}


def test_the_public_surface_is_the_listed_one(project):
    found = {
        *commands(typer.main.get_command(app), "supervisor"),
        *exports(supervisor),
        *exports(conversation),
        *goal_keys(),
        *json_fields(project),
        *(f"status {status}" for status in Status),
        *(f"trigger {trigger}" for trigger in Trigger),
        *(f"route {route.path}" for route in ROUTES),
        *(f"variable {name}" for name in in_source(r'"(SUPERVISOR_[A-Z_]+)"')),
        *(
            f"metric supervisor_{name}"
            for name in in_source(r'yield _(?:gauge\(|by\(\s*"\w+",)\s*"(\w+)"', "supervisor/web")
        ),
    }
    if os.environ.get("TEST_UPDATE"):
        LIST.write_text("".join(f"{line}\n" for line in sorted(found)))
    assert sorted(found) == LIST.read_text().splitlines()
