"""Follows the classes through a graph, both ways, from a value that is known to hold them."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ..graph import Graph, Operation, Shape, Stored, Value
from .layout import Layout, UndecidedError
from .literals import Literal


class ClassAxis(NamedTuple):
    dim: int
    layout: Layout


@dataclass(frozen=True)
class Change:
    """A number in the file that depends on the count."""

    literal: Literal
    growth: int  # for each class that is added
    reader: Operation
    parameter: str  # of the reader
    index: int  # among the numbers of that argument


# It is given an operation, and one of its operands or results that holds the classes.
Rule = Callable[["Follower", Operation, Value], None]


class Follower:
    def __init__(self, graph: Graph, rule_for: Callable[[Operation], Rule | None]) -> None:
        self.graph = graph
        self.axes: dict[Value, ClassAxis] = {}
        self.changes: dict[tuple[Operation, str, int], Change] = {}
        self.weights: set[Value] = set()  # of the products that make the classes
        self.factors: set[Value] = set()  # other stored tensors that are no biases
        self.operators: set[str | None] = set()  # that the classes have passed
        self.least_classes = 1
        self.problems: list[str] = []
        self.users: dict[Value, list[Operation]] = defaultdict(list)
        self._rule_for = rule_for
        self._pending: list[Value] = []
        for operation in all_operations(graph.operations):
            inner = [v for each in operation.blocks for v in (*each.arguments, *each.results) if v]
            for value in dict.fromkeys([*operation.operands(), *inner]):
                self.users[value].append(operation)

    def start_at(self, value: Value, dim: int, layout: Layout) -> None:
        self.reach(value, dim, layout)
        while self._pending:
            value = self._pending.pop()
            if value in self.graph.inputs:
                self.problems.append(f"its input {value.name!r:.80} depends on their number")
            for operation in filter(None, [value.maker, *self.users[value]]):
                self._apply_rule(operation, value)

    def _apply_rule(self, operation: Operation, value: Value) -> None:
        self.operators.add(operation.operator)
        try:
            rule = self._rule_for(operation)
            if rule is None:
                raise UndecidedError("has no rule for that")
            rule(self, operation, value)
        except (UndecidedError, LookupError, TypeError, ValueError, ArithmeticError) as error:
            # The others are from arguments that do not fit, as a damaged file may have.
            reason = error if isinstance(error, UndecidedError) else "has unexpected arguments"
            self.problems.append(
                f"the operator {operation.type:.80} at {value.name!r:.80} {reason}"
            )

    def reach(self, value: Value | None, dim: int, layout: Layout) -> None:
        if value is None:
            raise UndecidedError("lacks an operand")
        shape = shape_of(value)
        axis = ClassAxis(range(len(shape))[dim], layout)
        if None not in (shape[dim], layout.size) and shape[dim] != layout.size:
            raise UndecidedError(f"declares a size of {shape[dim]} where {layout.size} is needed")
        known = self.axes.setdefault(value, axis)
        if known is axis:
            self._pending.append(value)
        elif known.dim != axis.dim:
            raise UndecidedError("puts them along two axes")

    def change(
        self, reader: Operation, parameter: str, index: int, literal: Literal, growth: int
    ) -> None:
        self.changes[reader, parameter, index] = Change(literal, growth, reader, parameter, index)

    def check_shared_constants(self) -> None:
        """A constant is changed in its place, so all that read it must want that."""
        readers: dict[Literal, set[Operation | None]] = defaultdict(set)
        for each in self.changes.values():
            readers[_place_of(each.literal)] |= {each.reader, *(v.maker for v in each.literal.path)}
        for each in self.changes.values():
            users = {user for value in each.literal.path for user in self.users[value]}
            if not users <= readers[_place_of(each.literal)]:
                self.problems.append(f"the operator {each.reader.type:.80} shares a constant")

    def stored(self) -> dict[Stored, ClassAxis]:
        return {value: axis for value, axis in self.axes.items() if isinstance(value, Stored)}


def _place_of(literal: Literal) -> Literal:
    return Literal(literal.holder, literal.parameter, literal.index, literal.value)


def shape_of(value: Value | None) -> Shape:
    if value is None or value.shape is None or value.is_array:
        raise UndecidedError("has a value of unknown rank")
    return value.shape


def all_operations(operations: Sequence[Operation]) -> Iterator[Operation]:
    for operation in operations:
        yield operation
        for block in operation.blocks:
            yield from all_operations(block.operations)
