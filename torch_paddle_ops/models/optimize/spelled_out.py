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
from ..build.patterns import (
    attention_around,
    declared_value,
    is_call,
    only_user,
    other_operand,
    rank_of,
    shape_of,
)
from ..translate.control_flow import block_of
from .constants import ARITHMETIC
from .graph import Rewrite, constant_of, run_call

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


def replace_spelled_out(rewrite: Rewrite) -> None:
    # From the end, so that the largest part is found first.
    for node in reversed(rewrite.nodes()):
        if (
            not node.users
            and node.op not in ("placeholder", "output")
            and is_call(node, *_POINTWISE)
        ):
            rewrite.calls.erase_node(node)
        elif is_call(node, torch.softmax):
            _replace_attention(rewrite, node)
        elif is_call(node, operator.mul, operator.truediv) and _is_floating(node):
            for source, calls in _parts_ending_at(node):
                replaces = (
                    _replace_norm if any(is_call(c, "mean") for c in calls) else _replace_activation
                )
                if replaces(rewrite, source, calls):
                    break


def _is_floating(node: fx.Node) -> bool:
    value = declared_value(node)
    return value is None or (value.dtype is not None and value.dtype.is_floating_point)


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
    if rank_of(source) is None or not _is_floating(source):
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
    if not shape or not shape[-1] or not _is_floating(source):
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


def _replace_attention(rewrite: Rewrite, softmax: fx.Node) -> None:
    attention = attention_around(softmax)
    if attention is None or attention.scale <= 0:
        return
    tensors = (attention.query, attention.key, attention.value)
    # torch fuses only attention with a dimension of heads, whose mask does not widen the scores.
    if any(rank_of(each) != 4 for each in tensors) or not _mask_fits(
        attention.mask, attention.scores
    ):
        return
    options = {} if attention.mask is None else {"attn_mask": attention.mask}
    fused = rewrite.add_call(
        attention.result, F.scaled_dot_product_attention, *tensors, **options, scale=attention.scale
    )
    rewrite.replace(attention.result, fused)


def _mask_fits(mask: fx.Node | None, scores: fx.Node) -> bool:
    if mask is None:
        return True
    mask_shape, shape = shape_of(mask), shape_of(scores)
    if mask_shape is None or shape is None or len(mask_shape) not in (2, 4):
        return False
    return all(
        size != 1 or own == 1 for own, size in zip(mask_shape[::-1], shape[::-1], strict=False)
    )


def merge_gated_shortcuts(rewrite: Rewrite) -> None:
    """x + x * gate is x * (gate + 1), which saves a pass if the gate has one value a channel."""
    for node in rewrite.nodes():
        if not is_call(node, operator.mul) or len(node.all_input_nodes) != 2:
            continue
        total = only_user(node)
        if not total or not is_call(total, operator.add):
            continue
        x = other_operand(total, node)
        if x not in node.all_input_nodes:
            continue
        gate = other_operand(node, x)
        if (shape_of(gate) or ())[2:] == (1, 1) and _is_floating(gate):
            raised = rewrite.add_call(total, operator.add, gate, 1.0)
            rewrite.replace(total, rewrite.add_call(total, operator.mul, x, raised))
