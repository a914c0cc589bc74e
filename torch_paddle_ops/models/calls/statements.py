"""Sees a flat graph of torch calls as nested statements, and finds the variables each reads."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from torch import fx

from ..graph import Block
from . import markers
from .facts import block_of, facts

# These are written as part of their loop or branch, and are no statements of their own.
_PARTS = (markers.loop_variable, markers.carry, markers.after_loop, markers.after_branch)


class Statements:
    def __init__(self, graph: fx.Graph) -> None:
        self.nodes_in: dict[Block | None, list[fx.Node]] = defaultdict(list)
        for node in graph.nodes:
            if node.op not in ("placeholder", "output") and not is_inline(node):
                self.nodes_in[block_of(node)].append(node)
        self._reads: dict[fx.Node, list[fx.Node]] = {}

    def with_last_uses(
        self, block: Block | None, results: Sequence[Any]
    ) -> list[tuple[fx.Node, list[fx.Node]]]:
        """Each statement of a block, with the block's own variables that nothing reads after it."""
        nodes = self.statement_nodes(block)
        last_use = {variable: node for node in nodes for variable in self.reads(node)}
        kept = set(variables_in(results))
        ending: dict[fx.Node, list[fx.Node]] = {node: [] for node in nodes}
        for variable, node in last_use.items():
            if variable not in kept and block_of(variable) is block:
                ending[node].append(variable)
        return list(ending.items())

    def statement_nodes(self, block: Block | None) -> list[fx.Node]:
        return [node for node in self.nodes_in[block] if node.target not in _PARTS]

    def loop_variables(self, node: fx.Node) -> list[fx.Node]:
        """The condition is the first."""
        condition: Any = node.args[0]
        in_body = self.nodes_in[block_of(condition)]
        return [each for each in in_body if each.target is markers.loop_variable]

    def blocks_of(self, node: fx.Node) -> Sequence[Block | None]:
        """Of a loop or a branch."""
        condition: Any = node.args[0]
        return [block_of(condition)] if node.target is markers.loop else facts(node).sides

    def sides(self, node: fx.Node) -> list[tuple[Block, list[Any]]]:
        """Each block of a branch, with the results that are needed of it."""
        blocks = enumerate(facts(node).sides, start=1)
        return [(block, [user.args[side] for user in node.users]) for side, block in blocks]

    def reads(self, node: fx.Node) -> list[fx.Node]:
        """The variables that a statement reads, in its blocks too."""
        if node not in self._reads:
            if node.target is markers.loop:
                variables = self.loop_variables(node)
                next_values = [markers.next_value(variable) for variable in variables]
                read = variables_in([variable.args[0] for variable in variables])
                read += self.outer_reads(block_of(variables[0]), next_values)
            else:
                read = variables_in([node.args, node.kwargs])
                for block, results in self.sides(node) if node.target is markers.branch else []:
                    read += self.outer_reads(block, results)
            self._reads[node] = list(dict.fromkeys(read))
        return self._reads[node]

    def outer_reads(self, block: Block | None, results: Sequence[Any]) -> list[fx.Node]:
        read = [each for node in self.statement_nodes(block) for each in self.reads(node)]
        read += variables_in(results)
        return [each for each in dict.fromkeys(read) if block_of(each) is not block]


def is_inline(node: fx.Node) -> bool:
    """Whether it is written where it is used, and has no variable."""
    chosen = facts(node).is_inline
    return node.op == "get_attr" or node.target is getattr if chosen is None else chosen


def variables_in(arguments: Any) -> list[fx.Node]:
    nodes: list[fx.Node] = []
    fx.map_arg(arguments, nodes.append)
    variables = []
    for node in nodes:
        variables += variables_in(node.args) if is_inline(node) else [node]
    return variables
