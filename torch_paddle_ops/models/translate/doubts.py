"""Follows the values whose declared rank or dtype may be wrong.

Paddle's kernels go by the tensors that they get, and not by the file. A loop may turn a 0 into a
matrix of floats, and a squeeze drops an open axis only when its size is 1. Such a value is in
*doubt*, and so is what is computed from it. It has a *presumed* type, which is the likeliest one.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch

from ..calls.facts import facts
from ..graph import Operation, Value
from .small_tensors import Numbers
from .tracing import Doubt, Traced

# The ranks of their results do not follow from their operands'.
_SETTING_THE_RANK = {"reshape", "full_with_tensor", "shape", "shape64", "numel", "masked_select"}
_COUNTING_BY_DATA = {
    *("nonzero", "masked_select", "unique", "unique_consecutive", "nms", "multiclass_nms3"),
    *("matrix_nms", "generate_proposals", "distribute_fpn_proposals"),
}


def _rank_of(value: Value) -> int | None:
    return None if value.shape is None else len(value.shape)


def differences(first: Value, second: Value) -> Doubt:
    if first.is_array or second.is_array:
        return Doubt.NONE
    ranks = Doubt.NONE if _rank_of(first) == _rank_of(second) else Doubt.RANK
    return ranks if first.dtype == second.dtype else ranks | Doubt.DTYPE


def type_of(operand: Traced | Numbers) -> Value | None:
    if isinstance(operand, Numbers):
        return Value("", operand.dtype, operand.shape)
    return operand.declared


def either(result: Traced, declared: Value, sources: Sequence[Traced | Numbers | None]) -> Traced:
    """The result of a loop or a branch, which is one of `sources`. The last is the likeliest."""
    present = [each for each in sources if each is not None]
    types = [found for each in present if (found := type_of(each))]
    likeliest = types[-1] if types and differences(types[-1], declared) else declared
    doubts = Doubt.NONE
    for found in types:
        doubts |= differences(found, likeliest)
    for source in present:
        doubts |= source.doubts if isinstance(source, Traced) else Doubt.NONE
    presumed = declared if likeliest is declared else with_type_of(likeliest, declared)
    return Traced(result.node, result.tracer, presumed, doubts)


def with_type_of(other: Value, value: Value) -> Value:
    return replace(value, dtype=other.dtype, shape=other.shape)


def inherited(operation: Operation, value: Value, operands: dict[Value, Any]) -> Doubt:
    """The doubts about one of an operation's results, from those about its operands."""
    doubts = Doubt.COUNT if operation.operator in _COUNTING_BY_DATA else Doubt.NONE
    for declared, operand in operands.items():
        if not isinstance(operand, Traced) or operand.declared is None:
            continue
        # The file has worked out the result's type from what it declares of the operand.
        found = operand.doubts
        if operand.declared is not declared:
            found |= differences(operand.declared, declared)
        if operation.operator == "cast" or value.dtype != declared.dtype:
            found &= ~Doubt.DTYPE
        doubts |= found
    return doubts & ~Doubt.RANK if operation.operator in _SETTING_THE_RANK else doubts


def presumed_type(result: Traced, value: Value, doubts: Doubt) -> Value:
    """What follows from the operands' presumed types, as far as there are rules for it."""
    likely = result.tracer.likely_type(result.node)
    shape, dtype = value.shape, value.dtype
    if Doubt.RANK in doubts and likely.shape is not None and len(likely.shape) != _rank_of(value):
        shape = (None,) * len(likely.shape)
    if Doubt.DTYPE in doubts and isinstance(likely.dtype, torch.dtype):
        dtype = likely.dtype
    return (
        value
        if (shape, dtype) == (value.shape, value.dtype)
        else replace(value, shape=shape, dtype=dtype)
    )


def note_type(result: Traced) -> None:
    """Later stages take a node's declared type as likely true, so it gets no doubtful part."""
    found, value = facts(result.node), result.declared
    if found.declared is not None or value is None:
        return
    result.tracer.presumed[result.node] = value
    if Doubt.RANK in result.doubts:
        value = replace(value, shape=None)
    found.declared = replace(value, dtype=None) if Doubt.DTYPE in result.doubts else value
