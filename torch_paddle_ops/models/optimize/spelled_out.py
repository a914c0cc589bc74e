"""Replaces what a graph spells out in several calls by torch's one call.

An activation or a norm can be spelled in many ways. So a small part of the graph that has just one
input is written as a formula, and compared with each function that it might be.
"""

import math
import operator
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, fx

from ..calls.attention import attention_around
from ..calls.facts import block_of, declared_value
from ..calls.patterns import (
    is_call,
    is_floating,
    only_user,
    other_operand,
    proved_type,
    rank_of,
    shape_of,
)
from ..runtime.attention import attend
from .formulas import Formula, X, formula_of, has_formula
from .rewrite import Rewrite, constant_of
from .rule import Declined, rule

_MAX_CALLS = 12
_HARDSIGMOID = (X / 6 + 0.5).clamp(0, 1)
_CUBIC = (X + X**3 * 0.044715) * math.sqrt(2 / math.pi)
_ACTIVATIONS: dict[Any, tuple[Callable[..., Tensor], dict[str, Any]]] = {
    _HARDSIGMOID.key(): (F.hardsigmoid, {}),
    (X * _HARDSIGMOID).key(): (F.hardswish, {}),
    (X * X.inside("sigmoid")).key(): (F.silu, {}),
    (X / 2 * ((X / math.sqrt(2)).inside("erf") + 1)).key(): (F.gelu, {}),
    (X / 2 * (_CUBIC.inside("tanh") + 1)).key(): (F.gelu, {"approximate": "tanh"}),
}
_CENTRED = X - X.inside("mean")
_VARIANCES = [(_CENTRED**2).inside("mean"), (X**2).inside("mean") - X.inside("mean") ** 2]


def _may_be_floating(node: fx.Node) -> bool:
    return declared_value(node) is None or is_floating(node)


def _may_end_a_function(node: fx.Node) -> bool:
    return is_call(node, operator.mul, operator.truediv) and _may_be_floating(node)


@rule(_may_end_a_function, from_the_end=True)  # so that the largest part is found first
def norm_or_activation(rewrite: Rewrite, node: fx.Node) -> Declined | None:
    for source, calls in _parts_ending_at(node):
        formula = formula_of(source, calls)
        if formula is None or not is_floating(source):
            continue
        if formula.key() in _ACTIVATIONS:
            function, options = _ACTIVATIONS[formula.key()]
            rewrite.replace(node, rewrite.add_call(node, function, source, **options))
            return None
        if (epsilon := _epsilon_of_norm(formula, calls)) is not None:
            return _replace_norm(rewrite, source, node, epsilon)
    return Declined("no group of calls that ends here computes a function that torch has")


def _parts_ending_at(last: fx.Node) -> Iterator[tuple[fx.Node, list[fx.Node]]]:
    """Each group of calls that has one input, and no result but the last's. They are in order."""
    calls, inputs = [last], set(last.all_input_nodes)
    while inputs and len(calls) < _MAX_CALLS:
        if len(inputs) == 1 and len(calls) > 1:
            yield next(iter(inputs)), calls[::-1]
        latest = max(inputs)  # in the order of the graph
        is_private = all(user in calls for user in latest.users)
        if not (is_private and has_formula(latest)):
            return
        if block_of(latest) is not block_of(last):
            return
        calls.append(latest)
        inputs = inputs - {latest} | set(latest.all_input_nodes)


def _epsilon_of_norm(formula: Formula, calls: list[fx.Node]) -> float | None:
    """None if it is no layer norm."""
    additions = [node for node in calls if is_call(node, operator.add)]
    for epsilon in (arg for node in additions for arg in node.args if isinstance(arg, float)):
        norms = [_CENTRED * (variance + epsilon) ** -0.5 for variance in _VARIANCES]
        if epsilon > 0 and formula.key() in [each.key() for each in norms]:
            return epsilon
    return None


def _replace_norm(
    rewrite: Rewrite, source: fx.Node, last: fx.Node, epsilon: float
) -> Declined | None:
    if not rank_of(source):
        return Declined("its operand may have no axis to normalise")
    shape = proved_type(source).shape
    width = shape[-1].fixed if shape else None
    vectors = []
    for combine in (operator.mul, operator.add):
        user = only_user(last)
        vector = other_operand(user, last) if user and is_call(user, combine) else None
        constant = constant_of(vector)
        if user and constant is not None and constant.shape == (width,):
            last = user
        else:
            constant = None
        vectors.append(None if constant is None else rewrite.add_constant(last, constant))
    size = rewrite.add_call(last, "size", source, -1) if width is None else width
    norm = rewrite.add_call(last, F.layer_norm, source, [size], *vectors, eps=epsilon)
    rewrite.replace(last, norm)
    return None


@rule(lambda node: is_call(node, torch.softmax))
def attention(rewrite: Rewrite, softmax: fx.Node) -> Declined | None:
    found = attention_around(softmax)
    if found is None:
        return Declined("it does not lie between the two products of attention")
    if found.scale <= 0:
        return Declined("its scale is not positive")
    tensors = (found.query, found.key, found.value)
    if any(rank_of(each) != 4 for each in tensors):
        return Declined("torch fuses only attention with a dimension of heads")
    if only_user(softmax) is not found.result:
        return Declined("the dropout of its weights has been changed")
    if found.mask is not None and rank_of(found.mask) not in (2, 4):
        return Declined("its mask has neither two dimensions nor four")
    fused = rewrite.add_call(found.result, attend, *tensors, found.mask, found.scale)
    rewrite.replace(found.result, fused)
    return None


@rule(lambda node: is_call(node, operator.mul) and len(node.all_input_nodes) == 2)
def gated_shortcut(rewrite: Rewrite, node: fx.Node) -> Declined | None:
    """x + x * gate is x * (gate + 1), which saves a pass if the gate has one value a channel."""
    total = only_user(node)
    if total is None or not is_call(total, operator.add):
        return Declined("its result does not go to just one addition")
    x = other_operand(total, node)
    if x not in node.all_input_nodes:
        return Declined("the addend is not one of its factors")
    gate = other_operand(node, x)
    if (shape_of(gate) or ())[2:] != (1, 1) or not is_floating(gate):
        return Declined("the gate does not have one float for each channel")
    raised = rewrite.add_call(total, operator.add, gate, 1.0)
    rewrite.replace(total, rewrite.add_call(total, operator.mul, x, raised))
    return None
