"""Cuts a model's statements into runs, which follow one another and all have instructions."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import fx

from ....ops._support.dtypes import HALF_DTYPES
from ...assemble.names import Names
from ...calls.facts import Run, declared_value, facts, held_by
from ...calls.patterns import is_call, proved_type
from ...calls.sequence import Calls
from ...calls.statements import Statements
from ...runtime._prepared import RunSource
from . import instructions, launched
from .instructions import Instruction, Kind

# A run of only these would save too little to pay for its call.
_WITHOUT_WORK = {"size", "size_arithmetic", "same_padding", "same", "index", "split", "chunk"}
_WITHOUT_WORK |= {"reshape", "flatten", "permute", "squeeze", "unsqueeze", "expand", "contiguous"}
_WITHOUT_WORK |= {"if_many_pixels"}


def mark_runs(calls: Calls, names: Names, is_launched: bool) -> list[RunSource]:
    """Each statement of a run gets it in its facts, for the code that is written."""
    sources: list[RunSource] = []
    for members in _stretches(Statements(calls), is_launched):
        if _WITHOUT_WORK.issuperset(each.name for each in members.values()):
            continue
        operands: list[fx.Node] = []
        fx.map_arg([each.arguments for each in members.values()], operands.append)
        inputs = [each for each in dict.fromkeys(operands) if each not in members]
        outputs = [each for each in members if not members.keys() >= each.users.keys()]
        run = Run(len(sources), inputs, outputs)
        for node in members:
            facts(node).run = run
        steps = launched.with_epilogues(members) if is_launched else members
        sources.append((*_source_of(run, steps, names), is_launched))
    return sources


def _stretches(statements: Statements, is_launched: bool) -> Iterator[dict[fx.Node, Instruction]]:
    instruction_for = (launched if is_launched else instructions).instruction_for
    dtypes = (torch.float32, *HALF_DTYPES) if is_launched else (torch.float32,)
    sizes: set[fx.Node] = set()  # and not any number: a loop's counter would need a plan a step
    members: dict[fx.Node, Instruction] = {}

    def kind_of(operand: Any) -> Kind | None:
        if not isinstance(operand, fx.Node):
            return None
        if operand in members:
            return members[operand].gives
        if operand in sizes or (is_call(operand, "size") and len(operand.args) == 2):
            return Kind.SIZE
        return Kind.TENSOR if operand in tensors or _likely_dtype(operand) in dtypes else None

    tensors: set[fx.Node] = set()
    for block in list(statements.nodes_in):
        for node in statements.statement_nodes(block):
            if instruction := instruction_for(node, kind_of):
                members[node] = instruction
                {Kind.SIZE: sizes, Kind.TENSOR: tensors}.get(instruction.gives, set()).add(node)
            else:
                yield members
                members = {}
        yield members
        members = {}


def _likely_dtype(node: fx.Node) -> torch.dtype | None:
    """A wrong guess costs only speed, since each call checks the run's inputs."""
    if (held := held_by(node)) is not None:
        return None if held.elements is None else held.elements.dtype
    declared = declared_value(node)
    if declared is not None and declared.is_array:
        return None
    is_number = declared is not None and declared.shape in ((), (1,))  # perhaps, in Python
    return proved_type(node).dtype or (None if declared is None or is_number else declared.dtype)


def _source_of(run: Run, members: dict[fx.Node, Instruction], names: Names) -> tuple[Any, Any]:
    registers = {node: (index,) for index, node in enumerate([*run.inputs, *members])}

    def plain(argument: Any) -> Any:
        if isinstance(argument, list | tuple):
            return [plain(each) for each in argument]
        return registers[argument] if isinstance(argument, fx.Node) else argument

    written = []
    for name, arguments, _, layer in members.values():
        path = [] if layer is None else [names.key_of(layer)]
        written.append((name, [*path, *plain(arguments)]))
    return written, plain(run.outputs)
