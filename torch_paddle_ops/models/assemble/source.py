"""Writes a graph of torch calls as the Python source of a forward."""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

from torch import fx

from ..calls import markers
from ..calls.facts import Run, block_of, facts, input_of
from ..calls.sequence import Calls
from ..calls.statements import Statements
from ..graph import Block
from ..runtime.checks import check_width_of_head
from ..runtime.control_flow import while_loop
from .expressions import IMPORTS, Expressions
from .names import Paths

_USUAL_IMPORTS = (IMPORTS["torch"], IMPORTS["F"])


def write_forward(calls: Calls, names: Paths) -> str:
    """The source of a Python module that defines `forward`, and the body of each loop."""
    expressions = Expressions(names)
    parameters = [expressions.new_variable(node, input_of(node).name) for node in calls.inputs()]
    # Tools that read the signature take ** as leave to pass anything, so only an odd name gets it.
    has_odd_name = parameters != [input_of(node).name for node in calls.inputs()]
    signature = ["self", *(f"{name}=None" for name in parameters)]
    signature += ["**named"] if has_odd_name else []
    listed = f"[{', '.join(parameters)}]"
    check = f"{listed} = self.checked_inputs({listed}, {'named' if has_odd_name else '{}'})"
    return _source_of(calls, expressions, signature, [check])


def write_forward_of_block(calls: Calls, names: Paths) -> str:
    expressions = Expressions(names)
    parameters = [expressions.new_variable(node, input_of(node).name) for node in calls.inputs()]
    return _source_of(calls, expressions, ["self", *parameters], [])


def _source_of(calls: Calls, text: Expressions, signature: list[str], start: list[str]) -> str:
    writer = _Writer(calls, text)
    (result,) = calls.output_node().args
    body = [*start, *writer.statements(None, [result]), f"return {text.expression(result)}"]
    writer.add_function(f"forward({', '.join(signature)})", body)
    return "\n".join([*sorted({*_USUAL_IMPORTS, *text.imports}), *writer.functions, ""])


class _Writer:
    def __init__(self, graph: fx.Graph, expressions: Expressions) -> None:
        self.graph = Statements(graph)
        self.text = expressions
        self.functions: list[str] = []

    def add_function(self, signature: str, body: list[str]) -> None:
        self.functions += ["", "", f"def {signature}:", *_indented(body)]

    def statements(self, block: Block | None, results: Sequence[Any]) -> list[str]:
        """Each variable is deleted after its last use, as early as code by hand would free it."""
        lines = []
        statements = self.graph.with_last_uses(block, results)
        for run, members in itertools.groupby(statements, lambda each: facts(each[0]).run):
            finished_by = dict(members)
            ordinary = [line for each in finished_by.items() for line in self.statement(*each)]
            if run is None:
                lines += ordinary
            else:
                lines += [*self.prepared(run, finished_by), "else:", *_indented(ordinary)]
        return lines

    def statement(self, node: fx.Node, finished: list[fx.Node]) -> list[str]:
        if node.target is markers.loop:
            lines = self.loop(node)
        elif node.target is markers.branch:
            lines = self.branch(node)
        else:
            call = self.text.call(node)
            lines = [f"{self.text.new_variable(node)} = {call}"]
        if width := facts(node).fixed_width:
            check = self.text.function(check_width_of_head)
            lines.append(f"{check}({self.text.variables[node]}, {width[0]}, {width[1]})")
        if finished:
            lines.append(f"del {', '.join(self.text.variables[each] for each in finished)}")
        return lines

    def prepared(self, run: Run, finished_by: dict[fx.Node, list[fx.Node]]) -> list[str]:
        """The side of an `if` that takes the place of the run's statements."""
        name = self.text.new_name("prepared")
        arguments = ", ".join([str(run.index), *map(self.text.expression, run.inputs)])
        finished = [each for ending in finished_by.values() for each in ending]
        spent = [self.text.variables[each] for each in finished if each not in finished_by]
        body = [f"{self.text.expression(run.outputs)} = {name}", f"del {', '.join([name, *spent])}"]
        return [f"if ({name} := self.call_prepared({arguments})) is not None:", *_indented(body)]

    def loop(self, node: fx.Node) -> list[str]:
        variables = self.graph.loop_variables(node)
        body = block_of(variables[0])
        next_values = [markers.next_value(variable) for variable in variables]
        given = [self.text.variables[each] for each in self.graph.outer_reads(body, next_values)]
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
        for header, (block, results) in zip(headers, self.graph.sides(node), strict=True):
            body = self.statements(block, results)
            body += [
                f"{target} = {self.text.expression(result)}"
                for target, result in zip(targets, results, strict=True)
            ]
            lines += [header, *_indented(body)]
        return lines


def _indented(lines: Iterable[str]) -> list[str]:
    return [f"    {line}" for line in lines]
