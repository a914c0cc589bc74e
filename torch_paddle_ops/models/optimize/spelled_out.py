"""Replaces what a graph spells out in several calls by torch's one call.

An activation or a norm can be spelled in many ways. So a small part of the graph that has just one
input is run on probe values, and compared with each function that it might be.
"""

import operator
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, fx

from ...ops.hardsigmoid import hardsigmoid
from ..calls.attention import attention_around
from ..calls.facts import block_of, declared_value
from ..calls.patterns import is_call, is_floating, only_user, other_operand, rank_of, shape_of
from .constants import ARITHMETIC
from .rewrite import Rewrite, constant_of, run_call
from .rule import Declined, rule

_MAX_CALLS = 12
_TOLERANCE = 1e-6
_POINTWISE = (
    *ARITHMETIC,
    *(operator.pow, operator.neg, F.relu, F.relu6, F.hardtanh, F.hardsigmoid, hardsigmoid),
    *(torch.sigmoid, torch.tanh, torch.erf, torch.sqrt, torch.rsqrt, torch.square, torch.clamp),
    "clamp",
)
_ACTIVATIONS: list[tuple[Callable[..., Tensor], dict[str, Any]]] = [
    (F.hardswish, {}),
    (F.hardsigmoid, {}),
    (F.silu, {}),
    (F.gelu, {}),
    (F.gelu, {"approximate": "tanh"}),
]


def _may_be_floating(node: fx.Node) -> bool:
    return declared_value(node) is None or is_floating(node)


def _may_end_a_function(node: fx.Node) -> bool:
    return is_call(node, operator.mul, operator.truediv) and _may_be_floating(node)


@rule(_may_end_a_function, from_the_end=True)  # so that the largest part is found first
def norm_or_activation(rewrite: Rewrite, node: fx.Node) -> Declined | None:
    for source, calls in _parts_ending_at(node):
        has_mean = any(is_call(each, "mean") for each in calls)
        if (_replace_norm if has_mean else _replace_activation)(rewrite, source, calls):
            return None
    return Declined("no group of calls that ends here computes a function that torch has")


def _parts_ending_at(last: fx.Node) -> Iterator[tuple[fx.Node, list[fx.Node]]]:
    """Each group of calls that has one input, and no result but the last's. They are in order."""
    calls, inputs = [last], set(last.all_input_nodes)
    while inputs and len(calls) < _MAX_CALLS:
        if len(inputs) == 1 and len(calls) > 1:
            yield next(iter(inputs)), calls[::-1]
        latest = max(inputs)  # in the order of the graph
        is_private = all(user in calls for user in latest.users)
        if not (is_private and is_call(latest, *_POINTWISE, "mean")):
            return
        if block_of(latest) is not block_of(last):
            return
        calls.append(latest)
        inputs = inputs - {latest} | set(latest.all_input_nodes)


def _agrees(source: fx.Node, calls: list[fx.Node], probe: Tensor, expected: Tensor) -> bool:
    values = {source: probe}
    for node in calls:
        values[node] = run_call(node, values)
    result = values[calls[-1]]
    return result.shape == expected.shape and torch.allclose(
        result, expected, _TOLERANCE, _TOLERANCE
    )


def _replace_activation(rewrite: Rewrite, source: fx.Node, calls: list[fx.Node]) -> bool:
    if rank_of(source) is None or not _may_be_floating(source):
        return False
    near = torch.linspace(0, 12, 1201, dtype=torch.float64, device="cpu")
    far = torch.logspace(1, 38, 149, dtype=torch.float64, device="cpu")
    probe = torch.cat([near, far, -near, -far])
    for function, options in _ACTIVATIONS:
        if _agrees(source, calls, probe, function(probe, **options)):
            rewrite.replace(calls[-1], rewrite.add_call(calls[-1], function, source, **options))
            return True
    return False


def _replace_norm(rewrite: Rewrite, source: fx.Node, calls: list[fx.Node]) -> bool:
    shape = shape_of(source)
    if not shape or not shape[-1] or not _may_be_floating(source):
        return False
    additions = [node for node in calls if is_call(node, operator.add)]
    epsilons = [arg for node in additions for arg in node.args if isinstance(arg, float)]
    if len(epsilons) != 1:
        return False
    # Each axis has several elements, so that a mean along another one shows.
    wave = torch.arange(5 * 2 ** (len(shape) - 1), dtype=torch.float64, device="cpu").square().sin()
    probes = [wave.reshape(*[2] * (len(shape) - 1), 5) * size for size in (1e-4, 1e-2, 1, 1e4)]
    if not all(_agrees(source, calls, x, F.layer_norm(x, [5], eps=epsilons[0])) for x in probes):
        return False

    last, vectors = calls[-1], []
    for combine in (operator.mul, operator.add):
        user = only_user(last)
        vector = other_operand(user, last) if user and is_call(user, combine) else None
        constant = constant_of(vector)
        if user and constant is not None and constant.shape == shape[-1:]:
            last = user
        else:
            constant = None
        vectors.append(None if constant is None else rewrite.add_constant(last, constant))
    norm = rewrite.add_call(last, F.layer_norm, source, [shape[-1]], *vectors, eps=epsilons[0])
    rewrite.replace(last, norm)
    return True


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
    if not _mask_fits(found.mask, found.scores):
        return Declined("its mask may widen the scores")
    options = {} if found.mask is None else {"attn_mask": found.mask}
    fused = rewrite.add_call(
        found.result, F.scaled_dot_product_attention, *tensors, **options, scale=found.scale
    )
    rewrite.replace(found.result, fused)
    return None


def _mask_fits(mask: fx.Node | None, scores: fx.Node) -> bool:
    if mask is None:
        return True
    mask_shape, shape = shape_of(mask), shape_of(scores)
    if mask_shape is None or shape is None or len(mask_shape) not in (2, 4):
        return False
    return all(
        size != 1 or own == 1 for own, size in zip(mask_shape[::-1], shape[::-1], strict=False)
    )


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
