"""Writes a graph of torch calls as the Python source of a forward."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from torch import fx

from ..graph import Block
from ..runtime.control_flow import while_loop
from ..translate import control_flow as flow
from ..translate.tracing import Held
from .expressions import Expressions, is_inline
from .names import Names

# These are written as part of their loop or branch, and are no statements of their own.
_PARTS = (flow.loop_variable, flow.carry, flow.after_loop, flow.after_branch)


def write_forward(
    graph: fx.Graph, inputs: Sequence[fx.Node], names: Names, transposed: set[Held]
) -> str:
    """The source of a Python module that defines `forward`, and the body of each loop."""
    expressions = Expressions(names, transposed)
    writer = _Writer(graph, expressions)
    parameters = [expressions.new_variable(node, node.meta["input"].name) for node in inputs]
    signature = "".join(f"{name}=None, " for name in parameters)
    listed = f"[{', '.join(parameters)}]"
    (result,) = graph.output_node().args
    body = [
        f"{listed} = self.checked_inputs({listed}, named)",
        *writer.statements(None, results=[result]),
        f"return {expressions.expression(result)}",
    ]
    writer.add_function(f"forward(self, {signature}**named)", body)
    return "\n".join([*sorted(expressions.imports), *writer.functions, ""])


class _Writer:
    def __init__(self, graph: fx.Graph, expressions: Expressions) -> None:
        self.text = expressions
        self.functions: list[str] = []
        self.nodes_in: dict[Block | None, list[fx.Node]] = defaultdict(list)
        for node in graph.nodes:
            if node.op not in ("placeholder", "output") and not is_inline(node):
                self.nodes_in[flow.block_of(node)].append(node)
        self._reads: dict[fx.Node, list[fx.Node]] = {}

    def add_function(self, signature: str, body: list[str]) -> None:
        self.functions += ["", "", f"def {signature}:", *_indented(body)]

    def statements(self, block: Block | None, results: Sequence[Any]) -> list[str]:
        """Each variable is deleted after its last use, as early as code by hand would free it."""
        nodes = self.statement_nodes(block)
        last_use = {variable: node for node in nodes for variable in self.reads(node)}
        kept = set(_variables_in(results))
        lines = []
        for node in nodes:
            if node.target is flow.loop:
                lines += self.loop(node)
            elif node.target is flow.branch:
                lines += self.branch(node)
            else:
                call = self.text.call(node)
                lines.append(f"{self.text.new_variable(node)} = {call}")
            finished = [
                self.text.variables[variable]
                for variable in self.reads(node)
                if last_use[variable] is node
                and variable not in kept
                and flow.block_of(variable) is block
            ]
            if finished:
                lines.append(f"del {', '.join(finished)}")
        return lines

    def statement_nodes(self, block: Block | None) -> list[fx.Node]:
        return [node for node in self.nodes_in[block] if node.target not in _PARTS]

    def loop_variables(self, node: fx.Node) -> list[fx.Node]:
        """The condition is the first."""
        condition: Any = node.args[0]
        in_body = self.nodes_in[flow.block_of(condition)]
        return [each for each in in_body if each.target is flow.loop_variable]

    def loop(self, node: fx.Node) -> list[str]:
        variables = self.loop_variables(node)
        body = flow.block_of(variables[0])
        next_values = [variable.meta["carry"].args[1] for variable in variables]
        given = [self.text.variables[each] for each in self.outer_reads(body, next_values)]
        parameters = [self.text.new_variable(variable, "state") for variable in variables]
        lines = self.statements(body, results=next_values)
        name = self.text.new_name("step")
        lines.append(f"return {self.text.expression(next_values)}")
        self.add_function(f"{name}({', '.join(['self', *parameters, *given])})", lines)

        firsts = self.text.expression([variable.args[0] for variable in variables])
        lasts = {user.args[1]: self.text.new_variable(user, "last") for user in node.users}
        targets = ", ".join(lasts.get(variable, "_") for variable in variables)
        function = self.text.function(while_loop)
        return [f"[{targets}] = {function}({name}, self, {firsts}, [{', '.join(given)}])"]

    def branch(self, node: fx.Node) -> list[str]:
        targets = [self.text.new_variable(user, "chosen") for user in node.users]
        headers = [f"if {self.text.expression(node.args[0])}:", "else:"]
        lines = []
        for header, (block, results) in zip(headers, self.sides(node), strict=True):
            body = self.statements(block, results)
            body += [
                f"{target} = {self.text.expression(result)}"
                for target, result in zip(targets, results, strict=True)
            ]
            lines += [header, *_indented(body)]
        return lines

    def sides(self, node: fx.Node) -> list[tuple[Block, list[Any]]]:
        """Each block of a branch, with the results that are needed of it."""
        blocks = enumerate(node.meta["blocks"], start=1)
        return [(block, [user.args[side] for user in node.users]) for side, block in blocks]

    def reads(self, node: fx.Node) -> list[fx.Node]:
        """The variables that a statement reads, in its blocks too."""
        if node not in self._reads:
            if node.target is flow.loop:
                variables = self.loop_variables(node)
                next_values = [variable.meta["carry"].args[1] for variable in variables]
                read = _variables_in([variable.args[0] for variable in variables])
                read += self.outer_reads(flow.block_of(variables[0]), next_values)
            else:
                read = _variables_in([node.args, node.kwargs])
                for block, results in self.sides(node) if node.target is flow.branch else []:
                    read += self.outer_reads(block, results)
            self._reads[node] = list(dict.fromkeys(read))
        return self._reads[node]

    def outer_reads(self, block: Block | None, results: Sequence[Any]) -> list[fx.Node]:
        read = [each for node in self.statement_nodes(block) for each in self.reads(node)]
        read += _variables_in(results)
        return [each for each in dict.fromkeys(read) if flow.block_of(each) is not block]


def _variables_in(arguments: Any) -> list[fx.Node]:
    nodes: list[fx.Node] = []
    fx.map_arg(arguments, nodes.append)
    variables = []
    for node in nodes:
        variables += _variables_in(node.args) if is_inline(node) else [node]
    return variables


def _indented(lines: Iterable[str]) -> list[str]:
    return [f"    {line}" for line in lines]
