"""YAML text to plain values that remember their lines."""

import re
from dataclasses import dataclass, field

from ruamel.yaml import YAML
from ruamel.yaml.nodes import MappingNode, Node, SequenceNode


class Bare(str):
    """A value written without quotes. YAML would guess its type; we let its key decide."""


def parse(text: str) -> object:
    return _value(YAML(typ="safe", pure=True).compose(text))


def _value(node: Node) -> object:
    if isinstance(node, MappingNode):
        return {key.value: _value(item) for key, item in node.value}
    if isinstance(node, SequenceNode):
        return [_value(item) for item in node.value]
    if node.style is None:
        return None if node.value in ("", "~", "null") else Bare(node.value)
    return node.value
