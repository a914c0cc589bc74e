"""The whole numbers that an operator is given, and where the file has written each."""

from dataclasses import dataclass
from typing import Any

from ..graph import Operation, Value
from .layout import UndecidedError

_FILLS = ("full", "old fill_constant")
_PASSING_ON = ("cast", "assign", "reshape", "share_data")
_JOINING = ("stack", "concat")


@dataclass(frozen=True)
class Literal:
    holder: Operation  # whose attribute it is
    parameter: str
    index: int | None  # in the attribute's list
    value: int
    path: tuple[Value, ...] = ()  # the values through which it reaches its reader


def operand(operation: Operation, name: str) -> Value | None:
    argument = operation.arguments.get(name)
    if isinstance(argument, list) and len(argument) == 1:  # as a .pdmodel holds each operand
        (argument,) = argument
    return argument if isinstance(argument, Value) else None


def operands(operation: Operation, name: str) -> list[Value]:
    argument = operation.arguments.get(name)
    listed = argument if isinstance(argument, list) else [argument]
    return [each for each in listed if isinstance(each, Value)]


def literals(operation: Operation, name: str, path: tuple[Value, ...] = ()) -> list[Literal | None]:
    """One for each number of an argument. One that the graph computes is None."""
    argument: Any = operation.arguments.get(name)
    if argument is None:
        return []
    if values := operands(operation, name):
        return [each for value in values for each in _literals_in(value, (*path, value))]
    if isinstance(argument, list):
        return [Literal(operation, name, i, int(each), path) for i, each in enumerate(argument)]
    return [Literal(operation, name, None, int(argument), path)]


def _literals_in(value: Value, path: tuple[Value, ...]) -> list[Literal | None]:
    maker, shape = value.maker, value.shape
    length = shape[0] if shape else 1
    if maker is not None and len(path) < 8:
        if maker.operator == "full_int_array" or (maker.operator in _FILLS and length == 1):
            return literals(maker, "value", path)
        if maker.operator in (*_PASSING_ON, *_JOINING):
            return literals(maker, "x", path)
    if length is None:
        raise UndecidedError("takes a list of sizes whose length is open")
    return [None] * length


def numbers(operation: Operation, name: str) -> list[int]:
    """Of an argument that must be written in the file, such as a list of axes."""
    found = literals(operation, name)
    if None in found:
        raise UndecidedError(f"computes its {name}")
    return [each.value for each in found if each]


def number(operation: Operation, name: str, default: int) -> int:
    return next(iter(numbers(operation, name)), default)
