"""Keeps the numbers that Paddle's CPU gives, where a device or a narrow dtype would change them."""

import math
import operator

import torch
from torch import fx

from ..calls.facts import block_of, declared_value, facts, held_by
from ..calls.patterns import is_call, is_floating
from ..calls.proof import targets
from ..calls.sequence import Calls
from ..runtime import arithmetic, numbers
from ..runtime._casts import overflows

_ROUNDING = {
    *targets.COMPARISONS,
    *(torch.floor, torch.ceil, torch.round, torch.trunc, arithmetic.round_ties_away),
    *(operator.mod, torch.div, "long", "int", "item", "tolist"),
}
# Their own rounding differs between devices, so the last bit of what they read does not matter.
_INEXACT = {torch.matmul, torch.softmax, torch.sigmoid, torch.exp}


def divide_exactly_before_rounding(calls: Calls) -> None:
    """A GPU multiplies by a number's reciprocal, and 49 * (1 / 49) is truncated to 0."""
    before_rounding: set[fx.Node] = set()
    for _ in range(2):  # the second round reaches the previous step of a loop
        for node in reversed(calls.nodes):
            if node.op == "call_module" or node.target in _INEXACT:
                continue
            if node in before_rounding or node.target in _ROUNDING or _is_cast_to_integer(node):
                before_rounding.update([node, *node.all_input_nodes])
                if carry := facts(node).carry:
                    before_rounding.add(carry)
    for node in before_rounding:
        if is_call(node, operator.truediv, torch.div) and _needs_true_division(node):
            node.target = arithmetic.divide


def _is_cast_to_integer(node: fx.Node) -> bool:
    dtype = node.args[-1] if is_call(node, "to") else None
    return isinstance(dtype, torch.dtype) and not dtype.is_floating_point


def _needs_true_division(node: fx.Node) -> bool:
    divisor = node.args[1]
    # The reciprocal of a power of two is exact.
    return isinstance(divisor, float) and abs(math.frexp(divisor)[0]) != 0.5


def narrow_after_large_constants(calls: Calls) -> None:
    """Such a constant stays in float32 when the model is cast, and so would all that follows it.

    So the first result that mixes it with another value gets that value's dtype.
    """
    wide = {node for node in calls.nodes if _is_large_constant(node)}
    for node in list(calls.nodes) if wide else []:
        others = [each for each in node.all_input_nodes if each not in wide and is_floating(each)]
        if node.op == "output" or wide.isdisjoint(node.all_input_nodes):
            continue
        if not others:
            wide.add(node)
        elif is_floating(node):
            with calls.before(node.next):
                narrowed = calls.add_call(numbers.narrowed, node, others[0])
            facts(narrowed).block, facts(narrowed).declared = block_of(node), declared_value(node)
            for user in [user for user in node.users if user is not narrowed]:
                user.replace_input_with(node, narrowed)


def _is_large_constant(node: fx.Node) -> bool:
    held = held_by(node)
    if held is None or held.stored is not None or held.elements is None:
        return False
    return overflows(held.elements, torch.float16)
