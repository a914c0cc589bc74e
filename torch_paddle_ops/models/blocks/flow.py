"""The values that flow into and out of a run of statements."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from torch import fx

from ..calls import markers
from ..calls.facts import block_of
from ..calls.statements import Statements, is_inline, variables_in
from ..graph import Block


class Run:
    """The statements of the whole graph, or of one body of a loop or one side of a branch."""

    def __init__(self, graph: Statements, block: Block | None, results: Sequence[Any]) -> None:
        self.graph = graph
        self.statements = graph.statement_nodes(block)
        self.last_reads: dict[fx.Node, float] = {}
        for position, statement in enumerate(self.statements):
            self.last_reads |= dict.fromkeys(graph.reads(statement), position)
        self.last_reads |= dict.fromkeys(variables_in(results), math.inf)

    def inner_runs(self, statement: fx.Node) -> list["Run"]:
        if statement.target is markers.loop:
            variables = self.graph.loop_variables(statement)
            next_values = [markers.next_value(each) for each in variables]
            return [Run(self.graph, block_of(variables[0]), next_values)]
        sides = self.graph.sides(statement) if statement.target is markers.branch else []
        return [Run(self.graph, block, results) for block, results in sides]

    def span(self, start: int, stop: int) -> "Span":
        inputs: dict[fx.Node, None] = {}
        made: dict[fx.Node, None] = {}
        for statement in self.statements[start:stop]:
            inputs |= {each: None for each in self.graph.reads(statement) if each not in made}
            made |= dict.fromkeys(results_of(statement))
        return Span(self, start, stop, tuple(inputs), self.read_from(stop, made))

    def read_from(self, position: int, variables: Any) -> tuple[fx.Node, ...]:
        return tuple(each for each in variables if self.last_reads.get(each, -1) >= position)


@dataclass(frozen=True)
class Span:
    """Neighbouring statements, with the variables that they take and those that are read later."""

    run: Run
    start: int
    stop: int
    inputs: tuple[fx.Node, ...]
    outputs: tuple[fx.Node, ...]

    @property
    def statements(self) -> list[fx.Node]:
        return self.run.statements[self.start : self.stop]

    def with_next(self) -> "Span":
        statement = self.run.statements[self.stop]
        taken = [each for each in self.run.graph.reads(statement) if each not in self.outputs]
        inputs = tuple(dict.fromkeys([*self.inputs, *taken]))
        outputs = self.run.read_from(self.stop + 1, [*self.outputs, *results_of(statement)])
        return Span(self.run, self.start, self.stop + 1, inputs, outputs)

    def with_previous(self) -> "Span":
        statement = self.run.statements[self.start - 1]
        made = results_of(statement)
        still_taken = [each for each in self.inputs if each not in made]
        inputs = tuple(dict.fromkeys([*self.run.graph.reads(statement), *still_taken]))
        outputs = (*self.run.read_from(self.stop, made), *self.outputs)
        return Span(self.run, self.start - 1, self.stop, inputs, outputs)


def is_compound(statement: fx.Node) -> bool:
    return statement.target in (markers.loop, markers.branch)


def results_of(statement: fx.Node) -> list[fx.Node]:
    return list(statement.users) if is_compound(statement) else [statement]


def nodes_of(graph: Statements, statement: fx.Node) -> Iterator[fx.Node]:
    """The statement, and for a loop or a branch its results and all that lies inside it."""
    yield statement
    if not is_compound(statement):
        return
    yield from statement.users
    for block in graph.blocks_of(statement):
        for node in graph.nodes_in[block]:
            yield from nodes_of(graph, node)


def attributes_read_by(node: fx.Node) -> Iterator[fx.Node]:
    """The module's tensors, also where only their dtype or their device is read."""
    for operand in node.all_input_nodes:
        if operand.op == "get_attr":
            yield operand
        elif is_inline(operand):
            yield from attributes_read_by(operand)
