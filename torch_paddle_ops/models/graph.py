"""A model's graph, in one form for both of Paddle's formats.

Each value is written once. An operation has the names of Paddle 3, whatever the file called it.
Only its place tells the format, and that is for code that writes the file again.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import torch

Shape = tuple[int | None, ...]  # None for a size that the graph leaves open
# The keys and positions that lead to something in the file's JSON, or in its protobuf message.
Place = tuple[str | int, ...]


@dataclass(eq=False)
class Value:
    """A tensor, with the dtype and shape that the file declares, where it does."""

    name: str
    dtype: torch.dtype | None = None
    shape: Shape | None = None
    is_array: bool = False  # a list of such tensors, which a loop fills
    is_ragged: bool = False
    stops_gradient: bool = False  # which only the JSON format marks
    place: Place | None = None  # of its declaration, which other values may share
    # It is None for an input, a weight and the argument of a block.
    maker: "Operation | None" = field(default=None, init=False, repr=False)


@dataclass(eq=False)
class Stored(Value):
    """A value whose elements are in the weight files."""

    # These two are None if the file has no marks.
    is_parameter: bool | None = None
    is_trainable: bool | None = None
    structured_name: str | None = None  # its path in the Python model, such as "blocks.0.weight"
    is_overwritten: bool = False  # by the graph, which then keeps a state from call to call


@dataclass(eq=False)
class Operation:
    type: str  # as the file spells it, for messages
    operator: str | None  # its name in the registry, or None if we lack it
    # By the names of the translation's parameters. Each is a Value, a list of them, or a constant.
    arguments: dict[str, Any]
    results: list[list[Value]]  # a list for each result, since some are several tensors
    blocks: list["Block"] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)  # what we lack for it, as noun phrases
    place: Place | None = None  # None if the reader has added it
    attribute_places: dict[str, Place] = field(default_factory=dict)  # by the names of `arguments`
    struct_name: str | None = None  # the modules in which it ran, which only JSON records

    def __post_init__(self) -> None:
        for value in self.values_made():
            value.maker = self

    def values_made(self) -> list[Value]:
        return [value for result in self.results for value in result]

    def operands(self) -> Iterator[Value]:
        for argument in self.arguments.values():
            if isinstance(argument, Value):
                yield argument
            elif isinstance(argument, list):
                yield from (item for item in argument if isinstance(item, Value))
        for block in self.blocks:
            yield from (value for value in block.inputs if value is not None)


@dataclass(eq=False)
class Block:
    """The body of a loop, or a branch. It reaches outer values only through its arguments."""

    inputs: list[Value | None]  # the outer value of each argument, or None if it has none yet
    arguments: list[Value]
    operations: list[Operation]
    # One for each result of the operation. A loop's first is its next condition.
    results: list[Value | None]


@dataclass(eq=False)
class Graph:
    inputs: list[Value]
    stored: list[Stored]  # in the order of the weight file
    operations: list[Operation]
    outputs: list[tuple[str, Value]]

    def values_by_name(self) -> dict[str, Value]:
        """The values at which the graph can be cut."""
        values = [*self.inputs, *self.stored]
        values += [value for each in self.operations for value in each.values_made()]
        return {value.name: value for value in values} | dict(self.outputs)


def describe_shape(shape: Shape | None) -> str:
    if shape is None:
        return "(unknown)"
    return f"({', '.join('?' if size is None else str(size) for size in shape)})"


def describe_dtype(dtype: torch.dtype | None) -> str:
    return "unknown" if dtype is None else str(dtype).removeprefix("torch.")
