"""Copies a flat graph into one graph for each block, in which a child block is a single call."""

import operator
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from torch import fx, nn

from ..assemble.names import Names, Path, Paths
from ..calls.facts import Facts, Layer, attach_facts, block_of, declared_value, facts, held_by
from ..calls.patterns import gives_number
from ..calls.sequence import Calls, call_layer_instead
from ..calls.statements import is_inline
from ..graph import Block, Value
from .flow import attributes_read_by, nodes_of
from .regions import Region

_NOT_BUILT = nn.Module()  # stands for a child block, which is built from its own graph


class Body:
    """The calls that the model, or one of its blocks, makes itself.

    Attributes:
        paths: Of what those calls name, as seen from the block.
        children: The calls of other blocks, as layers, with their paths in the model.
    """

    def __init__(self, path: Path, names: Names, lies_in: Block | None = None) -> None:
        self.path = path
        self.calls = Calls()
        self.paths = Paths()
        self.children: dict[Layer, Path] = {}
        self._giving_several: set[Layer] = set()
        self._names = names
        self._lies_in = lies_in  # the loop or branch around the block, of which it knows nothing
        self._copies: dict[fx.Node, fx.Node] = {}

    def take(self, node: fx.Node) -> None:
        is_number = gives_number(node)
        name = "length" if is_number else "weight" if held_by(node) else "x"
        self._copies[node] = self.calls.add_input(
            replace(declared_value(node) or Value(name), name=name)
        )
        facts(self._copies[node]).is_number = is_number

    def gives_several(self, node: fx.Node) -> bool:
        """Whether it calls a block whose results come as a tuple."""
        return facts(node).layer in self._giving_several

    def copy_of(self, node: fx.Node) -> fx.Node:
        """What is written inline is copied into each block that reads it."""
        if node not in self._copies:
            assert is_inline(node), "a variable is copied before it is read"
            self.add(node)
        return self._copies[node]

    def add(self, node: fx.Node) -> None:
        known = facts(node)
        self._copies[node] = self.calls.node_copy(node, self.copy_of)
        attach_facts(self._copies[node], replace(known, block=self._own(known.block)))
        if known.layer is not None:
            self.paths.of_layer[known.layer] = self._names.of_layer[known.layer][len(self.path) :]
        if (held := known.held) is not None:
            path = self._names.of_tensor[held]
            self.paths.of_tensor[held] = path[len(self.path) :] if held.stored else path[-1:]

    def add_call(self, region: Region, inputs: Sequence[fx.Node]) -> None:
        layer = Layer(nn.Module, {}, {}, _NOT_BUILT)
        self.children[layer] = region.path
        self.paths.of_layer[layer] = region.path[len(self.path) :]
        arguments = tuple(map(self.copy_of, inputs))
        outputs = region.span.outputs
        if len(outputs) > 1:
            self._giving_several.add(layer)
        with self.calls.coming_from(None, self._own(block_of(outputs[0]))):
            call = self.calls.create_node("call_module", "block")
            call_layer_instead(call, layer, ".".join(region.path), arguments)
            for position, output in enumerate(outputs):
                result = call
                if len(outputs) > 1:
                    result = self.calls.add_call(operator.getitem, call, position)
                facts(result).declared = declared_value(output)
                self._copies[output] = result

    def finish(self, results: Any) -> None:
        self.calls.output(fx.map_arg(results, self.copy_of))
        for node in self._copies.values():
            known: Facts = facts(node)
            if known.carry is not None:
                known.carry = self._copies[known.carry]

    def _own(self, block: Block | None) -> Block | None:
        return None if block is self._lies_in else block


def nest(calls: Calls, regions: Sequence[Region], names: Names) -> dict[Path, Body]:
    """The model's own body has the empty path. The flat graph stays as it is."""
    bodies: dict[Path, Body] = {(): Body((), names)}
    for region in regions:
        bodies[region.path] = Body(region.path, names, block_of(region.span.outputs[0]))
    positions = {node: position for position, node in enumerate(calls.nodes)}
    starting: dict[fx.Node, list[Region]] = {}
    for region in regions:
        starting.setdefault(min(_nodes_in(region), key=positions.__getitem__), []).append(region)

    owners = owners_of(regions)
    for node in calls.nodes:
        for region in starting.get(node, ()):
            # In the order in which they were made, as a backbone gives its maps.
            inputs = sorted(region.span.inputs, key=positions.__getitem__)
            inputs += _tensors_from_outside(region, names)
            _parent_of(region.path, bodies).add_call(region, inputs)
            for each in inputs:
                bodies[region.path].take(each)
        if node.op != "output" and not is_inline(node):
            bodies[owners.get(node, ())].add(node)

    bodies[()].finish(calls.output_node().args[0])
    for region in regions:
        outputs = region.span.outputs
        bodies[region.path].finish(outputs if len(outputs) > 1 else outputs[0])
    return bodies


def owners_of(regions: Sequence[Region]) -> dict[fx.Node, Path]:
    """The innermost block around each call that lies in one."""
    return {node: region.path for region in regions for node in _nodes_in(region)}


def _nodes_in(region: Region) -> Iterator[fx.Node]:
    for statement in region.span.statements:
        yield from nodes_of(region.span.run.graph, statement)


def _parent_of(path: Path, bodies: dict[Path, Body]) -> Body:
    return next(bodies[path[:n]] for n in reversed(range(len(path))) if path[:n] in bodies)


def _tensors_from_outside(region: Region, names: Names) -> list[fx.Node]:
    """Such as a tied weight. A block cannot reach those, so it takes them as arguments."""
    read = dict.fromkeys(each for node in _nodes_in(region) for each in attributes_read_by(node))
    return [
        node
        for node in read
        if (held := held_by(node))
        and held.stored
        and names.of_tensor[held][: len(region.path)] != region.path
    ]
