"""Turns variables, which a file may write many times, into values that are written once."""

from collections.abc import Hashable, Sequence
from typing import Any

from ...files._arrays import check_shape
from ...files._stream import BadFileError, damaged
from ..graph import Block, Operation, Shape, Stored, Value

MAX_NESTING = 16
_MAX_DIMENSIONS = 32


def declared_shape(sizes: Sequence[Any]) -> Shape:
    if len(sizes) > _MAX_DIMENSIONS or not all(type(size) is int for size in sizes):
        raise damaged("a variable has no valid shape")
    return tuple(size if size >= 0 else None for size in sizes)


def check_stored(stored: Stored) -> None:
    if stored.dtype is not None and stored.shape is not None and None not in stored.shape:
        check_shape(stored.shape, stored.dtype.itemsize)


class Scope:
    """One block, while it is read: its operations, and the present value of each variable."""

    def __init__(self, parent: "Scope | None" = None) -> None:
        self.parent = parent
        self.depth: int = parent.depth + 1 if parent else 0
        if self.depth > MAX_NESTING:
            raise BadFileError(f"nests its blocks more than {MAX_NESTING} deep, which is the limit")
        self.operations: list[Operation] = []
        self._values: dict[Hashable, Value] = {}
        # For each outer variable that the block reads: its value outside, and the argument inside.
        self._captured: dict[Hashable, tuple[Value, Value]] = {}
        self._outer_writes: dict[Hashable, None] = {}  # a set that keeps its order

    def find(self, variable: Hashable) -> Value | None:
        if variable in self._values or self.parent is None:
            return self._values.get(variable)
        outer = self.parent.find(variable)
        if outer is None:
            return None
        self._values[variable] = argument = like(outer)
        self._captured[variable] = (outer, argument)
        return argument

    def read(self, variable: Hashable) -> Value:
        value = self.find(variable)
        if value is None:
            raise damaged(f"an operator reads {variable!r:.80}, which nothing has written")
        return value

    def define(self, variable: Hashable, value: Value) -> None:
        """Gives a value to a variable of this block."""
        if isinstance(replaced := self._values.get(variable), Stored):
            replaced.is_overwritten = True
        self._values[variable] = value

    def define_outer(self, variable: Hashable, value: Value) -> None:
        """Gives a value to a variable of an enclosing block."""
        self._values[variable] = value
        self._outer_writes[variable] = None

    def has_captured(self, variable: Hashable) -> bool:
        return variable in self._captured

    def as_loop_body(
        self,
        condition: Value,
        carried: Sequence[tuple[Value, Value, Value]] = (),
    ) -> tuple[Block, list[Hashable]]:
        """The block, and the outer variables whose values follow `carried` in its results.

        `carried` holds the first value, the argument and the next value of each loop variable that
        the file lists. An outer variable that the block writes is one too.
        """
        assert self.parent is not None
        written = list(self._outer_writes)
        inputs: list[Value | None] = [first for first, _, _ in carried]
        arguments = [argument for _, argument, _ in carried]
        results: list[Value | None] = [condition, *(following for _, _, following in carried)]
        for variable in written:
            inputs.append(self.parent.find(variable))
            was_read = variable in self._captured
            arguments.append(self._captured[variable][1] if was_read else like(self.read(variable)))
            results.append(self.read(variable))
        for variable, (outer, argument) in self._captured.items():
            if variable not in self._outer_writes:
                inputs.append(outer)
                arguments.append(argument)
        return Block(inputs, arguments, self.operations, results), written

    def _as_branch(self, results: Sequence[Value], written: Sequence[Hashable]) -> Block:
        all_results: list[Value | None] = [*results, *map(self.find, written)]
        inputs: list[Value | None] = [outer for outer, _ in self._captured.values()]
        arguments = [argument for _, argument in self._captured.values()]
        return Block(inputs, arguments, self.operations, all_results)

    @staticmethod
    def as_branches(
        *branches: tuple["Scope", Sequence[Value]],
    ) -> tuple[list[Block], list[Hashable]]:
        """From each branch with its listed results: the blocks, and the outer variables written.

        The values of those variables follow the listed results.
        """
        writes = [variable for scope, _ in branches for variable in scope._outer_writes]  # noqa: SLF001
        written = list(dict.fromkeys(writes))
        blocks = [Scope._as_branch(scope, results, written) for scope, results in branches]
        return blocks, written


class SharedMemory:
    """The variables that detach() has given one tensor. A write in place changes them all."""

    def __init__(self) -> None:
        self._groups: dict[Hashable, list[Hashable]] = {}

    def share(self, source: Hashable, variable: Hashable) -> None:
        group = self._groups[variable] = self._groups.setdefault(source, [source])
        group.append(variable)

    def others(self, variable: Hashable) -> list[Hashable]:
        return [each for each in self._groups.get(variable, []) if each != variable]


def like(value: Value) -> Value:
    """A new plain value of the same type."""
    return Value(
        value.name, value.dtype, value.shape, value.is_array, value.is_ragged, place=value.place
    )
