"""The names of a model's classes, and a recogniser's characters, from a list or a text file."""

import codecs
import numbers
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from . import checks

Labels = tuple[str, ...]

MAX_TEXT_BYTES = 16 << 20


def read_text_file(path: str | os.PathLike[str]) -> bytes:
    with open(path, "rb") as file:
        return file.read(MAX_TEXT_BYTES + 1)  # which `decode` refuses if there is more


def decode(data: bytes, name: str) -> str:
    """Windows' editors may put a byte order mark first, and may save as UTF-16."""
    if len(data) > MAX_TEXT_BYTES:
        raise ValueError(f"{name} is larger than {MAX_TEXT_BYTES >> 20} MiB, which is the limit")
    is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return data.decode("utf-16" if is_utf16 else "utf-8-sig")
    except UnicodeDecodeError as error:
        raise ValueError(
            f"{name} is not UTF-8 (see byte {error.start}); save it again in that encoding"
        ) from None


def _lines_of(data: bytes, name: str) -> Labels:
    # strip and splitlines would take some of a recogniser's characters for white space.
    text = decode(data, name).replace("\r\n", "\n").replace("\r", "\n")
    return tuple(text.rstrip("\n").split("\n"))


def parse_labels(data: bytes, name: str, delimiter: str = " ") -> Labels:
    """One label a line. PaddleClas starts each line with the number of its class."""
    lines = _lines_of(data, name)
    parts = [line.partition(delimiter) for line in lines]
    by_number = {number: label for number, found, label in parts if found}
    numbers = [str(number) for number in range(len(lines))]
    is_numbered = by_number.keys() == set(numbers)
    return tuple(by_number[number] for number in numbers) if is_numbered else lines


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
        return _lines_of(read_text_file(value), str(Path(value)))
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
