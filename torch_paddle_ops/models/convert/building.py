"""Expressions that build a module's members, with slots for the numbers in them."""

import inspect
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

REQUIRED: Any = inspect.Parameter.empty


@dataclass(eq=False)
class Slot:
    """A value that may differ between blocks of one class, and then becomes an argument."""

    name: str
    value: Any
    default: Any = REQUIRED  # at which it can be left out
    member: str = ""  # whose value it is, to tell two of one name apart


@dataclass
class Bracketed:
    opening: str
    items: list[tuple[str, "Building"]] = field(default_factory=list)  # each after its label
    closing: str = ")"


Building = str | Slot | Bracketed


def slots_in(building: Building) -> Iterator[Slot]:
    if isinstance(building, Slot):
        yield building
    elif isinstance(building, Bracketed):
        for _, item in building.items:
            yield from slots_in(item)


def text_of(building: Building, spell: Callable[[Slot], str | None]) -> str | None:
    """`spell` gives None for a slot that is left out."""
    if isinstance(building, str):
        return building
    if isinstance(building, Slot):
        return spell(building)
    texts = [(label, text_of(item, spell)) for label, item in building.items]
    items = ", ".join(label + text for label, text in texts if text is not None)
    return f"{building.opening}{items}{building.closing}"
