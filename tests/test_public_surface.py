"""All that people's programs may depend on: what the manual shows, itself or through `--help` and the API's schema.

A line may be added to the list; none may change or go. A Python name that the manual does not show is not listed.

To write it anew: TEST_UPDATE=1 pytest tests/test_public_surface.py
"""

import inspect
import json
import os
import re
from dataclasses import fields, is_dataclass
from itertools import count

import typer

import supervisor
from supervisor import conversation
from supervisor.cli.app import app
from supervisor.conversation import Message, Reasoning, Text, ToolCall, ToolResult
from supervisor.goal.schema import goal_schema_text
from supervisor.ledger.breaker import Trigger
from supervisor.ledger.model import Attempt
from supervisor.model.run import Status
from supervisor.store.database import Store
from supervisor.store.notifications import undelivered
from supervisor.web import actions
from supervisor.web.api.routes import make_api
from supervisor.web.app import ROUTES
from tests.harness import work
from tests.support import ROOT

LIST = ROOT / "tests/public_surface.txt"
THE_PAGES_OWN = ("/bar", "/key", "/static", "back", "offered")
OUR_OWN_ARGUMENTS = ("self", "clock", "per_file", "on_warning", "on_saved")


def shown_in(*pages):
    """The words that these pages set as code."""
    text = "".join((ROOT / page).read_text() for page in pages)
    return set(re.findall(r"\w+", " ".join(re.findall(r"```.*?```|`[^`]+`", text, re.DOTALL))))


METHODS = shown_in("docs/python.md")
PYTHON = METHODS | shown_in("docs/ledger.md")
EXAMPLE = (ROOT / "examples/custom-manager/managers.py").read_text()
MANAGERS = shown_in("docs/context.md") | set(re.findall(r"\b[^\W_]\w*", EXAMPLE))


def commands(command, name):
    places = count(1)
    for parameter in command.params:
        flags = "|".join(parameter.opts) if parameter.param_type_name == "option" else f"argument {next(places)}"
        yield f"command {name} {flags}" + (f" ${parameter.envvar}" if parameter.envvar else "")
    yield f"command {name}"
    for word, child in getattr(command, "commands", {}).items():
        yield from commands(child, f"{name} {word}")


def exports(module, shown):
    for name in shown.intersection(module.__all__):
        value = getattr(module, name)
        # The goal's keys are listed one by one, and a program is handed these messages and events without making them.
        is_called = value is not supervisor.Goal and not (module is conversation and is_dataclass(value))
        yield f"export {module.__name__}.{name}{arguments(value) if is_called else ''}"
        if inspect.isclass(value) and not is_dataclass(value) and not hasattr(value, "model_fields"):
            named = METHODS if value is supervisor.Supervisor else shown
            methods = {
                key: item for key, item in inspect.getmembers(value) if key in named and inspect.isfunction(item)
            }
            yield from (f"export {module.__name__}.{name}.{key}{arguments(item)}" for key, item in methods.items())


def arguments(value):
    if is_dataclass(value):
        names = [field.name + "=" * field.kw_only for field in fields(value)]
    elif inspect.isclass(value) and issubclass(value, Exception):
        names = []
    else:
        names = getattr(value, "model_fields", None) or inspect.signature(value).parameters
    return f"({', '.join(name for name in names if name not in OUR_OWN_ARGUMENTS)})"


def attributes():
    """Of the values that the exports give back."""
    values = {
        "Decision": (supervisor.check_circuit_breaker(supervisor.Ledger(goal="", attempts=[])), PYTHON),
        "Verdict": (supervisor.LoopGuard().observe(tool="shell", input="ls", output=""), PYTHON),
        "ConversationManager": (conversation.ConversationManager(), MANAGERS),
        "ContextWindowOverflowError": (conversation.ContextWindowOverflowError(), MANAGERS),
        "BeforeModelCallEvent": (conversation.BeforeModelCallEvent, MANAGERS),
        "MessageAddedEvent": (conversation.MessageAddedEvent, MANAGERS),
        "HookRegistry": (conversation.HookRegistry, MANAGERS),
        "Message": (conversation.Message.user(""), MANAGERS | {"seq", "role", "parts"}),
    }
    for name, (value, shown) in values.items():
        known = {*dir(value), *getattr(value, "__annotations__", ())} - set(dir(Exception))
        yield from (f"attribute {name}.{each}" for each in known & shown)


def goal_keys():
    """Each section's keys, under the shortest path that leads to it."""
    schema = json.loads(goal_schema_text())
    unseen, queue = dict(schema["$defs"]), [("", schema)]
    for path, form in queue:
        if section := unseen.pop(form.get("$ref", "").rpartition("/")[2], None):
            queue.append((path, section))
        inner = [*form.get("anyOf", ()), *form.get("oneOf", ()), *form.get("allOf", ())]
        inner += [form[word] for word in ("items", "additionalProperties", "then") if isinstance(form.get(word), dict)]
        queue += [(path, each) for each in inner]
        for key, value in form.get("properties", {}).items():
            yield f"goal {path}{key}"
            queue.append((f"{path}{key}.", value))
    assert not unseen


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
        "spend",
        "doctor",
        "schedules add goal.yaml",
        "runs logs last",
        "runs prune --older-than 1d",
        "start --new --dry-run",
    ):
        values[words] = project.look(*words.split())
    with Store() as store:
        values["notification"] = undelivered(store)[0].event
    parts = (Text(""), Reasoning(""), ToolCall("", "", {}), ToolResult("", "", is_error=True))
    values |= {f"part {part['type']}": part for part in Message("user", parts).to_dict()["parts"]}
    for name, value in values.items():
        yield from (f"json {name}: {key}" for key in (value[0] if isinstance(value, list) else value))
    yield from (f"json attempt: {field.alias or name}" for name, field in Attempt.model_fields.items())


def api_surface():
    document = make_api(None, 0).openapi()
    for path, methods in document["paths"].items():
        for method, operation in methods.items():
            yield f"api {method} {path}"
            yield from (f"api {method} {path} {each['name']}" for each in operation.get("parameters", ()))
    for name, schema in document["components"]["schemas"].items():
        if not name.startswith(("Run", "Escalation", "Status")):  # listed as the commands' JSON
            yield from (f"api {name}: {key}" for key in schema.get("properties", schema.get("enum")))


def in_source(pattern, folder="supervisor"):
    return {name for path in (ROOT / folder).rglob("*.py") for name in re.findall(pattern, path.read_text())}


def is_extended(line, by):
    """Whether `by` is the same call with more arguments after its own, which must be optional."""
    return line.endswith(")") and by.startswith(f"{line[:-1]}, ")


def test_the_public_surface_is_the_listed_one(project):
    found = {
        *commands(typer.main.get_command(app), "supervisor"),
        *exports(supervisor, PYTHON),
        *exports(conversation, MANAGERS),
        *attributes(),
        *goal_keys(),
        *json_fields(project),
        *(f"status {status}" for status in Status),
        *(f"trigger {trigger}" for trigger in Trigger),
        *(f"route {route.path}" for route in ROUTES if route.path not in THE_PAGES_OWN),
        *api_surface(),
        *(f"route action {action}" for action in actions._ACTIONS),
        *(f"route field {name}" for name in actions._FIELDS if name not in THE_PAGES_OWN),
        *(f"variable {name}" for name in in_source(r'"(SUPERVISOR_[A-Z_]+[A-Z])"')),
        *(
            f"metric supervisor_{name}"
            for name in in_source(r'yield _(?:gauge\(|by\(\s*"\w+",)\s*"(\w+)"', "supervisor/web")
        ),
    }
    found |= {line for line in LIST.read_text().splitlines() if any(is_extended(line, by=each) for each in found)}
    if os.environ.get("TEST_UPDATE"):
        LIST.write_text("".join(f"{line}\n" for line in sorted(found)))
    assert sorted(found) == LIST.read_text().splitlines()
