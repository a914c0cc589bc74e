"""The calls of one model, in order, and the ways to add and drop them."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from torch import fx

from ..graph import Block, Operation, Value
from .facts import Facts, Held, Layer, attach_facts, facts

_LONGEST_LABEL = 100


class Calls(fx.Graph):
    """An fx graph whose nodes all have Facts. `print` lists it.

    It is flat: the calls of a loop or a branch lie among the others, between markers.
    """

    def __init__(self) -> None:
        super().__init__()
        # Each new node is given these.
        self.operation: Operation | None = None
        self.block: Block | None = None

    def create_node(self, *args: Any, **kwargs: Any) -> fx.Node:
        node = super().create_node(*args, **kwargs)
        attach_facts(node, Facts(self.operation, self.block))
        return node

    @contextlib.contextmanager
    def coming_from(self, operation: Operation | None, block: Block | None) -> Iterator[None]:
        outer = self.operation, self.block
        self.operation, self.block = operation, block
        try:
            yield
        finally:
            self.operation, self.block = outer

    @contextlib.contextmanager
    def before(self, node: fx.Node) -> Iterator[None]:
        """New nodes go just before this one, and share its block and its operation."""
        with (
            self.inserting_before(node),
            self.coming_from(facts(node).operation, facts(node).block),
        ):
            yield

    def add_input(self, value: Value) -> fx.Node:
        node = self.create_node("placeholder", _label("input", value.name), name="input")
        facts(node).declared = value
        return node

    def add_held(self, held: Held) -> fx.Node:
        node = self.create_node("get_attr", _label("tensor", held.name), name="tensor")
        facts(node).held = held
        return node

    def add_call(self, target: Callable[..., Any] | str, *args: Any, **kwargs: Any) -> fx.Node:
        """Of a function, or of the method that has this name."""
        kind = "call_method" if isinstance(target, str) else "call_function"
        return self.create_node(kind, target, args, kwargs)

    def inputs(self) -> list[fx.Node]:
        return [node for node in self.nodes if node.op == "placeholder"]

    def layers(self) -> list[Layer]:
        return list(dict.fromkeys(layer for node in self.nodes if (layer := facts(node).layer)))

    def loose_tensors(self) -> list[Held]:
        """Those that a call takes as an operand. A layer may hold them too."""
        return list(dict.fromkeys(held for node in self.nodes if (held := facts(node).held)))

    def drop_if_unused(self, node: fx.Node) -> None:
        """And then likewise its operands."""
        pending = [node]
        while pending:
            node = pending.pop()
            if not node.users and node.op != "placeholder":
                operands = node.all_input_nodes
                self.erase_node(node)
                pending += [each for each in operands if not each.users]

    def drop_unused(self, keeps_inputs: bool = True) -> None:
        """fx's own pass would keep random calls, and knows nothing of a loop's variables."""
        kept_kinds = ("output", "placeholder") if keeps_inputs else ("output",)
        pending = [node for node in self.nodes if node.op in kept_kinds]
        needed = set()
        while pending:
            node = pending.pop()
            if node not in needed:
                needed.add(node)
                pending += node.all_input_nodes
                if carry := facts(node).carry:
                    pending.append(carry)
        for node in reversed(self.nodes):
            if node not in needed:
                self.erase_node(node)


def call_layer_instead(node: fx.Node, layer: Layer, name: str, inputs: tuple[Any, ...]) -> None:
    """Turns a node into a call of the layer. It keeps its users and its other facts."""
    node.op, node.target = "call_module", _label("layer", name)
    node.args, node.kwargs = inputs, {}
    facts(node).layer = layer


def _label(kind: str, name: str) -> str:
    """A node's target, which is only for people to read. No method has a space in its name."""
    return f"{kind} {name[:_LONGEST_LABEL]!a}"
