"""Blocks that differ only in numbers share a class, and those numbers become its arguments."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from ..assemble.names import Path
from .building import REQUIRED, Bracketed, Slot

# Any two of these that are always equal are one argument. The first ones go by position.
_WIDTHS = ("in_channels", "in_features", "out_channels", "out_features")
_WIDTHS_TOO = ("channels", "features", "groups", "size")
_PLAIN_NAMES = {"num_features": "channels", "normalized_shape": "channels"}


@dataclass
class Argument:
    name: str
    values: list[Any]  # for each block of the family
    default: Any


class Family:
    """`slots` has the slots of each block's constructor, in one order for all."""

    def __init__(self, name: str, slots: dict[Path, list[Slot]]) -> None:
        self.name = name
        self.paths = list(slots)
        self.arguments: list[Argument] = []
        self._spellings: dict[Slot, str] = {}  # for the first block's slots that vary
        columns = list(zip(*slots.values(), strict=True))
        outputs = [column for column in columns if column[0].name.startswith("out_")]
        self._output_widths = [slot.value for slot in outputs[-1]] if outputs else []
        for column in columns:
            values = [slot.value for slot in column]
            if any(repr(value) != repr(values[0]) for value in values):
                self._spellings[column[0]] = self._spelling_for(column[0], values)
        self.arguments.sort(key=lambda each: (each.default is not REQUIRED, _place_of(each.name)))

    def spell(self, slot: Slot, literal: Callable[[Any], str]) -> str | None:
        if slot in self._spellings:
            return self._spellings[slot]
        return None if slot.value == slot.default else literal(slot.value)

    def call_for(self, path: Path) -> Bracketed:
        call, number = Bracketed(f"{self.name}("), self.paths.index(path)
        for each in self.arguments:
            goes_by_position = each.name in _WIDTHS or len(self.arguments) == 1
            label = "" if goes_by_position and each.default is REQUIRED else f"{each.name}="
            call.items.append((label, Slot(each.name, each.values[number], each.default)))
        return call

    def _spelling_for(self, slot: Slot, values: list[Any]) -> str:
        name = _PLAIN_NAMES.get(slot.name, slot.name)
        for each in self.arguments:
            are_alike = each.name.endswith(name) or (_is_width(each.name) and _is_width(name))
            if are_alike and each.values == values:
                return each.name
            is_kernel = name == "padding" and each.name.endswith("kernel_size")
            if (
                is_kernel
                and [isinstance(size, int) and size // 2 for size in each.values] == values
            ):
                return f"{each.name} // 2"
        if name.startswith("out_") and values != self._output_widths:
            name = name.replace("out_", "hidden_")
        taken = {each.name for each in self.arguments}
        wanted = [name, f"{slot.member}_{name}"] if slot.member.isidentifier() else [name]
        name = unused_name(wanted, taken, separator="_")
        # A layer's own default is worth keeping if some block has it.
        self.arguments.append(
            Argument(name, values, slot.default if slot.default in values else REQUIRED)
        )
        return name


def _is_width(name: str) -> bool:
    return name.endswith((*_WIDTHS, *_WIDTHS_TOO)) and not name.endswith("kernel_size")


def _place_of(name: str) -> int:
    return _WIDTHS.index(name) if name in _WIDTHS else len(_WIDTHS)


def unused_name(wanted: Sequence[str], taken: Any, separator: str = "") -> str:
    """The first that is free, or else the first with a number after it."""
    numbered = [f"{wanted[0]}{separator}{number}" for number in range(2, len(taken) + 3)]
    return next(name for name in (*wanted, *numbered) if name not in taken)


def class_names_for(paths: Sequence[Path]) -> list[str]:
    """Where the file does not name the class, from its blocks' names. The best is first."""
    names = Counter(_words_of(path) for path in paths)
    words = names.most_common(1)[0][0]
    if len(names) > 1 and all(each[-1] == words[-1] for each in names):
        words = words[-1:]  # such as conv, for dw_conv and pw_conv
    parent = _words_of(_named_part(paths[0])[:-1])[-1:] if len(_named_part(paths[0])) > 1 else ()
    return ["".join(map(str.capitalize, each)) for each in (words, (*parent, *words))]


def _named_part(path: Path) -> Path:
    while path and path[-1].isdigit():
        path = path[:-1]
    return path


def _words_of(path: Path) -> tuple[str, ...]:
    named = _named_part(path)
    words = re.findall("[A-Za-z]+", named[-1] if named else "") or ["block"]
    if named != path and len(words[-1]) > 3:  # one item of a list, such as blocks or conv_list
        words = words[:-1] if words[-1] == "list" and len(words) > 1 else words
        words[-1] = words[-1].removesuffix("s")
    return tuple(words)
