"""The JSON Schema of a goal file, for editors. It describes what people type, not what a run stores."""

import json
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from supervisor.goal.managers import MANAGERS, ManagerSpec
from supervisor.goal.model import Goal
from supervisor.goal.plan import PlanSpec
from supervisor.goal.section import Section
from supervisor.model.text import duration


def goal_schema_text() -> str:
    schema = Goal.model_json_schema(schema_generator=_AsTyped)
    head = {"$schema": _AsTyped.schema_dialect, "title": "supervisor goal file"}
    return json.dumps(head | _tidied(schema, "#"), indent=1)


class _AsTyped(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: object) -> bool:
        return False

    def model_schema(self, schema: core_schema.ModelSchema) -> JsonSchemaValue:
        section: type[Section] = schema["cls"]
        mapping = super().model_schema(schema)
        del mapping["title"]
        properties = mapping["properties"]
        if section is Goal:
            properties["goal_file"] = {"type": "string", "description": "A file that holds the goal."}
            del properties["until"]["default"], properties["tests"]["default"], mapping["required"]
            mapping["allOf"] = [
                _any_key("goal", "goal_file", *_spellings("goal_file"), "plan", "issues"),
                _any_key("agent", "agents", "race"),
            ]
        if section is ManagerSpec:
            mapping["allOf"] = [self._params_of(name) for name in MANAGERS]
        for key, rule in properties.items():
            if key.endswith("timeout") and rule["default"]:
                rule["default"] = duration(rule["default"])
        mapping["properties"] = {key: properties[key] for key in section.keys_to_type()}
        if section is PlanSpec:
            return {"anyOf": [mapping, {"type": "string"}, properties["tasks"]]}
        if section.shorthand:
            return {"anyOf": [mapping, {"type": ["string", "number", "boolean"]}]}
        return mapping

    def _params_of(self, manager: str) -> JsonSchemaValue:
        params = MANAGERS[manager].model_json_schema(schema_generator=_AsTyped)
        return {
            "if": {"properties": {"type": {"const": manager}}, "required": ["type"]},
            "then": {"properties": {"params": params | {"type": ["object", "null"]}}},
        }


def _any_key(*keys: str) -> JsonSchemaValue:
    return {"anyOf": [{"required": [key]} for key in keys]}


def _spellings(key: str) -> tuple[str, str]:
    """max-iterations and maxIterations."""
    first, *rest = key.split("_")
    return key.replace("_", "-"), first + "".join(word.title() for word in rest)


def _tidied(schema: Any, pointer: str) -> Any:
    """`schema` with nested alternatives flattened, and with the other spellings of each key."""
    if isinstance(schema, list):
        return [_tidied(item, f"{pointer}/{index}") for index, item in enumerate(schema)]
    if not isinstance(schema, dict):
        return schema
    while any(list(form) == ["anyOf"] for form in schema.get("anyOf", ())):
        nested = (form["anyOf"] if list(form) == ["anyOf"] else [form] for form in schema["anyOf"])
        schema = schema | {"anyOf": [form for forms in nested for form in forms]}
    tidied = {key: _tidied(value, f"{pointer}/{key}") for key, value in schema.items()}
    if keys := [key for key in schema.get("properties", ()) if "_" in key]:
        tidied["patternProperties"] = {
            f"^({'|'.join(_spellings(key))})$": {"$ref": f"{pointer}/properties/{key}"} for key in keys
        }
    return tidied
