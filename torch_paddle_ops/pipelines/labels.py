"""The names of a model's classes, and a recogniser's characters, from a list or a text file."""

import numbers
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ..files._text import Labels, lines_of, parse_labels, read_text_file
from . import checks


def _label(value: Any) -> str:
    if isinstance(value, bool) or not isinstance(value, str | numbers.Integral):
        raise checks.ExpectedError("a string")
    return str(value)


label_list = checks.list_of(_label)


def labels_or_file(value: Any) -> Labels:
    if isinstance(value, str | os.PathLike):
        return parse_labels(read_text_file(value), str(Path(value)))
    return label_list(value)


def characters_or_file(value: Any) -> Labels:
    if isinstance(value, str | os.PathLike):
        return lines_of(read_text_file(value), str(Path(value)))
    return label_list(value)


def check_count(labels: Labels | None, classes: int | None) -> None:
    if labels is not None and classes is not None and len(labels) != classes:
        raise ValueError(
            f"the model has {classes} classes, but there are {len(labels)} labels; "
            "pass the right ones as labels="
        )


def labels_for(classes: Sequence[int], labels: Labels | None) -> list[str]:
    """A class that has no label is named by its number."""
    if labels is None:
        return [str(each) for each in classes]
    if classes and max(classes) >= len(labels):
        raise ValueError(
            f"the model gave class {max(classes)}, but there are only {len(labels)} labels; "
            "pass the right ones as labels="
        )
    return [labels[each] for each in classes]


def by_class(check_item: checks.Check[Any]) -> checks.Check[Any]:
    """One value for all classes, or a mapping from classes or labels to values."""

    def check(value: Any) -> Any:
        if not isinstance(value, Mapping):
            return check_item(value)
        return {key: check_item(item) for key, item in value.items()}

    return check


def values_for(classes: Sequence[int], setting: Any, labels: Labels | None, default: Any) -> list:
    """What a setting that `by_class` has checked gives to each of these classes."""
    if not isinstance(setting, Mapping):
        return [setting] * len(classes)
    values: dict[int, Any] = {}
    for key, value in setting.items():
        if key != "default":
            values |= dict.fromkeys(_classes_named(key, labels), value)
    return [values.get(each, setting.get("default", default)) for each in classes]


def _classes_named(key: Any, labels: Labels | None) -> list[int]:
    if labels is not None and key in labels:
        return [number for number, label in enumerate(labels) if label == key]
    if str(key).isdecimal() and (labels is None or int(key) < len(labels)):
        return [int(key)]
    raise ValueError(f"an option names the class {key!r:.80}, which the model does not have")
