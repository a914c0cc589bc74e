"""Writes the forward of a converted model or block, in paragraphs, with Python's own loops."""

from collections.abc import Sequence
from typing import Any

from torch import fx, nn

from ..assemble.names import Path
from ..blocks.nesting import Body
from ..calls import markers
from ..calls.facts import block_of, declared_value, facts, held_by, input_of, layer_of
from ..calls.patterns import layer_called_by
from ..calls.statements import Statements, is_inline, variables_in
from ..graph import Block, Shape, describe_dtype, describe_shape
from ..runtime.control_flow import truth
from .spelling import Spelling
from .variables import Variables
from .wrapping import INDENT, WIDTH, signature_lines, wrapped

_STARTING_A_PARAGRAPH = (nn.Conv2d, nn.Conv3d, nn.ConvTranspose2d, nn.ConvTranspose3d, nn.Linear)
_LEAST_PARAGRAPH = 3

Step = tuple[fx.Node, list[fx.Node]]  # a statement, and the values that it is the last to read


def forward_method(body: Body, spelling: Spelling, notes_shapes: bool) -> list[str]:
    """A class that several blocks share has no one shape to note."""
    variables = Variables(body.calls, spelling)
    parameters, notes = [], []
    for node in body.calls.inputs():
        name, declared = variables.add_input(node), input_of(node)
        parameters.append(f"{name}: {'int' if facts(node).is_number else 'Tensor'}")
        if not body.path:
            type = f"{describe_dtype(declared.dtype)} {describe_shape(declared.shape)}"
            notes.append(f"{INDENT * 2}# {name}: {type}")
    forward = _Forward(body, spelling, variables, notes_shapes)
    result = "tuple[Tensor, ...]" if isinstance(forward.result, tuple) else "Tensor"
    return [*signature_lines("forward", parameters, result), *notes, *forward.lines(depth=2)]


class _Forward:
    def __init__(
        self, body: Body, spelling: Spelling, variables: Variables, notes_shapes: bool
    ) -> None:
        calls = body.calls
        self.graph = Statements(calls)
        self.notes_shapes = notes_shapes
        # The calls of blocks with several results, which one statement unpacks.
        self.unpacked = {node for node in calls.nodes if body.gives_several(node)}
        self.text = spelling
        self.variables = variables
        (self.result,) = calls.output_node().args
        last = next(reversed(self.graph.statement_nodes(None)), None)
        is_own_call = (
            last is self.result and last and self.unpacked.isdisjoint(last.all_input_nodes)
        )
        self.returned_call = self.result if is_own_call else None  # which needs no variable
        self.last_noted: Shape | None = None

    def lines(self, depth: int) -> list[str]:
        lines = self.statements(None, [self.result], depth)
        if self.returned_call is not None:
            return lines
        returned = self.text.expression(self.result)
        if isinstance(self.result, tuple) and len(f"{INDENT * depth}return {returned}") <= WIDTH:
            returned = returned[1:-1]
        return lines + wrapped("return ", returned, depth)

    def statements(self, block: Block | None, results: Sequence[Any], depth: int) -> list[str]:
        lines: list[str] = []
        for module, steps in self.paragraphs(self.graph.with_last_uses(block, results)):
            lines += [""] if lines else []
            if sum(len(self.paths_in(node)) for node, _ in steps) > 1 and module:
                lines += wrapped("block = ", self.text.attribute(module), depth)
                self.text.block = module
            for node, ending in steps:
                if node.target is markers.loop:
                    lines += self.loop(node, ending, depth)
                elif node.target is markers.branch:
                    lines += self.branch(node, ending, depth)
                elif node in self.unpacked:
                    lines += self.unpacking(node, ending, depth)
                elif self.unpacked.isdisjoint(node.all_input_nodes):
                    lines += self.assignment(node, ending, depth)
            self.text.block = ()
        return lines

    def paragraphs(self, steps: list[Step]) -> list[tuple[Path, list[Step]]]:
        """Each has the calls of one block of the model, or else of one large layer."""
        paragraphs: list[tuple[Path, list[Step]]] = []
        follows_blocks = True
        for node, ending in steps:
            has_blocks = node.target in (markers.loop, markers.branch)
            module = next(filter(None, map(_block_around, self.paths_in(node))), ())
            is_large = isinstance(layer_called_by(node), _STARTING_A_PARAGRAPH)
            if follows_blocks or has_blocks:
                starts = True
            elif module or paragraphs[-1][0]:
                starts = module != paragraphs[-1][0] and (bool(module) or is_large)
            else:
                starts = is_large and len(paragraphs[-1][1]) >= _LEAST_PARAGRAPH
            if starts:
                paragraphs.append((module, []))
            paragraphs[-1][1].append((node, ending))
            follows_blocks = has_blocks
        return paragraphs

    def paths_in(self, node: fx.Node) -> list[Path]:
        """Of the layers and tensors that a statement names."""
        if held := held_by(node):
            return [self.text.names.of_tensor[held]]
        paths = [self.text.names.of_layer[layer_of(node)]] if node.op == "call_module" else []
        inlined = filter(is_inline, node.all_input_nodes)
        return paths + [path for each in inlined for path in self.paths_in(each)]

    def assignment(self, node: fx.Node, ending: list[fx.Node], depth: int) -> list[str]:
        call = self.text.call(node)
        is_returned = node is self.returned_call
        start = "return " if is_returned else f"{self.variables.assign(node, ending)} = "
        lines = wrapped(start, call, depth)
        declared = declared_value(node)
        shape = declared.shape if declared else None
        noted = f"{lines[0]}  # {describe_shape(shape)}"
        is_news = self.notes_shapes and shape and any(shape) and shape != self.last_noted
        if is_news and len(lines) == 1 and len(noted) <= WIDTH:
            self.last_noted = shape
            return [noted]
        return lines

    def unpacking(self, node: fx.Node, ending: list[fx.Node], depth: int) -> list[str]:
        call = self.text.call(node)
        self.variables.release(ending)
        for result in node.users:
            facts(result).variable_name = "features"
        names = [self.variables.assign(result, []) for result in node.users]
        return wrapped(f"{', '.join(names)} = ", call, depth)

    def loop(self, node: fx.Node, ending: list[fx.Node], depth: int) -> list[str]:
        states = self.graph.loop_variables(node)
        firsts = [state.args[0] for state in states]
        names = [self.variables.reserve("state" if i else "goes_on") for i in range(len(states))]
        lines = self.assignments(names, firsts, depth)
        self.variables.name_of |= dict(zip(states, names, strict=True))

        next_values = [markers.next_value(state) for state in states]
        body = self.statements(block_of(states[0]), next_values, depth + 1)
        body += self.assignments(names, next_values, depth + 1)
        self.release_results(block_of(states[0]), next_values)
        self.variables.release(ending)
        lasts = {user.args[1]: user for user in node.users}
        for state, name in zip(states, names, strict=True):
            self.variables.unreserve(name, lasts.get(state))
        return [
            *lines,
            f"{INDENT * depth}while {self.text.function(truth)}({names[0]}):",
            *(body or [f"{INDENT * (depth + 1)}pass"]),
        ]

    def branch(self, node: fx.Node, ending: list[fx.Node], depth: int) -> list[str]:
        names = [self.variables.reserve("chosen") for _ in node.users]
        headers = [f"if {self.text.expression(node.args[0])}:", "else:"]
        lines = []
        for header, (block, results) in zip(headers, self.graph.sides(node), strict=True):
            for name, result in zip(names, results, strict=True):
                if result in self.graph.statement_nodes(block):
                    self.variables.name_of.setdefault(result, name)
            lines += [INDENT * depth + header, *self.statements(block, results, depth + 1)]
            lines += self.assignments(names, results, depth + 1)
            self.release_results(block, results)
        self.variables.release(ending)
        for name, user in zip(names, node.users, strict=True):
            self.variables.unreserve(name, user)
        return lines

    def release_results(self, block: Block | None, results: Sequence[Any]) -> None:
        own = [each for each in variables_in(results) if block_of(each) is block]
        self.variables.release(own)

    def assignments(self, names: list[str], values: Sequence[Any], depth: int) -> list[str]:
        """They take place at once, in one statement, if one would change what a later one reads."""
        pairs = [
            (name, value)
            for name, value in zip(names, values, strict=True)
            if name != self.text.expression(value)
        ]
        written: set[str] = set()
        for name, value in pairs:
            if written & {self.variables.name_of[each] for each in variables_in(value)}:
                targets, sources = zip(*pairs, strict=True)
                return wrapped(f"{', '.join(targets)} = ", self.text.expression(sources), depth)
            written.add(name)
        texts = [(name, self.text.expression(value)) for name, value in pairs]
        return [line for name, text in texts for line in wrapped(f"{name} = ", text, depth)]


def _block_around(path: Path) -> Path:
    """The innermost numbered module that holds a layer or tensor, or else its parent."""
    numbered = [depth for depth, name in enumerate(path[:-1], start=1) if name.isdigit()]
    return path[: numbered[-1]] if numbered else path[:-1]
