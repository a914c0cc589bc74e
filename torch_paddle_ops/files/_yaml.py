"""Parses YAML as data, within limits on its depth and on its aliases. It needs PyYAML."""

from typing import Any

import yaml

from ._text import decode

_MAX_DEPTH = 32
_MAX_EXPANDED_SIZE = 4_000_000  # each value counts 1, and so does each of its characters
# What these hold is text as it is written, though YAML takes `no`, `010` or `=` for other things.
_KEYS_OF_TEXT = ("label_list", "labels", "character_dict", "label_0", "label_1")


class _Loader(yaml.CSafeLoader):
    """yaml.safe_load's rules on libyaml, which reads a list of characters ten times as fast."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        for key, value in node.value:
            if key.value in _KEYS_OF_TEXT:
                _keep_as_text(value)
        return super().construct_mapping(node, deep)


# The toolkits write their tuples with Python's tag.
_Loader.add_constructor("tag:yaml.org,2002:python/tuple", _Loader.construct_yaml_seq)  # type: ignore[type-var]


def _keep_as_text(node: yaml.Node) -> None:
    is_list = isinstance(node, yaml.SequenceNode)
    if not is_list and node.tag.endswith(":null"):
        return
    for item in node.value if is_list else [node]:
        if isinstance(item, yaml.ScalarNode):
            item.tag = "tag:yaml.org,2002:str"


def parse(data: bytes, name: str) -> Any:
    text = decode(data, name)
    try:
        _check_limits(text)
        return yaml.load(text, _Loader)
    except (yaml.YAMLError, ValueError, LookupError, AttributeError, TypeError) as error:
        # PyYAML lets the others through from a value that does not fit its explicit tag.
        reason = " ".join(str(error).split())
        raise ValueError(f"{name} is not YAML that can be read as data: {reason:.300}") from None


def _check_limits(text: str) -> None:
    """On the parser's events, before anything is built or expanded."""
    size = 0
    open_collections: list[tuple[str | None, int]] = []  # the anchor of each, and the size before
    sizes: dict[str | None, int] = {}  # by anchor
    for event in yaml.parse(text, _Loader):
        if isinstance(event, yaml.CollectionStartEvent):
            open_collections.append((event.anchor, size))
            size += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, size_before = open_collections.pop()
            sizes[anchor] = size - size_before
        elif isinstance(event, yaml.ScalarEvent):
            sizes[event.anchor] = 1 + len(event.value)
            size += sizes[event.anchor]
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor not in sizes:
                raise ValueError("an alias refers to itself, or to nothing")
            size += sizes[event.anchor]
        if len(open_collections) > _MAX_DEPTH:
            raise ValueError(f"it is nested more than {_MAX_DEPTH} deep")
        if size > _MAX_EXPANDED_SIZE:
            raise ValueError(f"with its aliases, it has over {_MAX_EXPANDED_SIZE:,} characters")
