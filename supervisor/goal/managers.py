"""What a goal says about a built-in agent's view: its conversation manager, and the clearing of results."""

import os
import re
from pathlib import Path
from typing import Any, ClassVar

from pydantic import Field, ValidationInfo, field_validator

from supervisor.goal.document import Bare
from supervisor.goal.mistakes import unknown
from supervisor.goal.section import Section, source_of, squashed
from supervisor.goal.values import Count, Names, OrEmpty, OrOff, Positive, Share, Switch, Text, Tokens


class _Reducing(Section):
    advice: ClassVar = {"proactive_compression": "That is always on here. Set its share with `compression_threshold`"}

    should_truncate_results: Switch = Field(True, description="Cut old tool results short before dropping messages.")
    compression_threshold: Share = Field(0.7, description="The share of the context window that starts a reduction.")
    reduce_to: Share = Field(0.5, description="The share of a limit that a reduction shrinks the view to.")
    pin_first: Count = Field(0, description="How many of the first messages are always kept.")


class SlidingWindowParams(_Reducing):
    window_size: Count = Field(40, description="The most messages in the view.")
    per_turn: Text = Field("true", exclude=True, description="Strands' switch. Here the window always holds.")


class SummarizingParams(_Reducing):
    summary_ratio: Share = Field(0.3, description="The share of the messages that one summary replaces.")
    preserve_recent_messages: Count = Field(10, description="How many of the newest messages are never summarised.")
    summarization_system_prompt: Text | None = Field(None, description="The instructions for writing a summary.")


class NoParams(Section):
    pass


MANAGERS: dict[str, type[Section]] = {
    "sliding_window": SlidingWindowParams,
    "summarizing": SummarizingParams,
    "none": NoParams,
}
_CLASSES = {
    "SlidingWindowConversationManager": "sliding_window",
    "SummarizingConversationManager": "summarizing",
    "NullConversationManager": "none",
}
_SPELLINGS = {squashed(name): name for name in MANAGERS} | {"summarising": "summarizing"}


class ManagerSpec(Section):
    shorthand = "type"

    type: Text = Field(
        "sliding_window", description="sliding_window, summarizing, none, package.module:Class or ./file.py:Class."
    )
    params: OrEmpty[dict[str, Any]] = Field({}, description="The manager's keyword arguments.")

    @classmethod
    def spelt_out(cls, value: object) -> object:
        if value is None:
            raise ValueError("null could mean the default manager or no manager. Write sliding_window or none")
        return super().spelt_out(value)

    @field_validator("type")
    @classmethod
    def _find_manager(cls, name: str, info: ValidationInfo) -> str:
        if squashed(name) in _SPELLINGS:
            return _SPELLINGS[squashed(name)]
        place, _, attribute = name.rpartition(":")
        if attribute in _CLASSES and place.split(".")[0] in ("", "strands", "supervisor") and place[-3:] != ".py":
            return _CLASSES[attribute]
        if attribute.isidentifier() and place.endswith(".py"):
            source = source_of(info)
            file = source.locate(place) if source else Path(place)
            if source and not os.path.isfile(file):  # noqa: PTH113 (Path's raises where it may not look)
                raise ValueError(f"there is no file {file}. A path is relative to the goal file")
            return f"{file.absolute()}:{attribute}"
        if attribute.isidentifier() and all(part.isidentifier() for part in place.split(".")):
            return name
        raise ValueError(unknown("manager", name, [*MANAGERS, "package.module:Class", "./file.py:Class"]))

    @field_validator("params")
    @classmethod
    def _read_params(cls, params: dict[str, Any], info: ValidationInfo) -> dict[str, Any]:
        if known := MANAGERS.get(info.data.get("type", "")):
            return known.model_validate(params).model_dump(exclude_unset=True)
        return {key: _typed(value) for key, value in params.items()}


def _typed(value: object) -> object:
    """Only its class knows the types of a custom manager's params, so here they are YAML's."""
    if isinstance(value, dict):
        return {key: _typed(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_typed(item) for item in value]
    if not isinstance(value, Bare):
        return value
    if value.lower() in ("true", "false"):
        return value.lower() == "true"
    if re.fullmatch(r"[+-]?[0-9]{1,100}", value):
        return int(value)
    if re.fullmatch(r"[+-]?(?:[0-9]{1,100}(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]{1,2})?", value):
        return float(value)
    return str(value)


class Clearing(Section):
    trigger: Positive[Tokens] = Field(description="Clear old results when the view has more tokens than this.")
    keep_last: Positive[Count] = Field(3, description="How many of the newest exchanges keep their results.")
    min_chars: Count = Field(1500, description="A shorter result is never cleared.")
    keep_tools: Names[Text] = Field((), description="Tools whose results are never cleared.")
    clear_at_least: Tokens | None = Field(
        None, description="Skip a clearing that frees fewer tokens. By default, a quarter of `trigger`."
    )


class Context(Section):
    clear_tool_results: OrOff[Clearing] = Field(None, description="Replace old tool results with a short note.")
    max_result_tokens: Positive[Tokens] | None = Field(
        None, description="The most tokens of one step's results. By default, a quarter of the context window."
    )
