"""Computes once what depends on no input, and drops what does nothing in eval mode."""

import operator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, fx, nn

from ..build.patterns import declared_value, is_call, rank_of
from ..translate import control_flow as flow
from .graph import Rewrite, constant_of, plain_layer, run_call

ARITHMETIC = (operator.add, operator.sub, operator.mul, operator.truediv)

# A result with more elements than this, and than its operands, is cheaper to compute than to keep.
_MAX_GROWN_ELEMENTS = 1 << 20
_RANDOM = (
    torch.rand,
    torch.randn,
    torch.randint,
    torch.randperm,
    torch.bernoulli,
    torch.multinomial,
)
_LAYERS = (nn.Linear, nn.Embedding, nn.LayerNorm, nn.Conv2d, nn.BatchNorm2d)


def fold_constants(rewrite: Rewrite) -> None:
    known: dict[fx.Node, Any] = {}
    for node in rewrite.nodes():
        if _does_nothing(node):
            rewrite.replace(node, node.args[0])  # type: ignore[arg-type]
        elif node.op == "get_attr":
            known[node] = False if node.target == "training" else constant_of(node)
        elif _can_be_folded(node) and all(each in known for each in node.all_input_nodes):
            _evaluate(node, known)

    for node, value in known.items():
        # An output stays a call, so that each caller gets a tensor of its own.
        needs = [user for user in node.users if user not in known]
        if isinstance(value, Tensor) and node.op != "get_attr" and needs:
            constant = rewrite.add_constant(node, value.clone())
            is_output = any(user.op == "output" for user in needs)
            rewrite.replace(
                node, rewrite.add_call(node, "clone", constant) if is_output else constant
            )
    for node in rewrite.nodes():
        if is_call(node, *ARITHMETIC):
            _use_number(node)


def _does_nothing(node: fx.Node) -> bool:
    if plain_layer(node, nn.Dropout, nn.Identity) is not None:
        return True
    return is_call(node, F.dropout) and getattr(node.args[2], "target", None) == "training"


def _can_be_folded(node: fx.Node) -> bool:
    if node.op == "call_module":
        return plain_layer(node, *_LAYERS) is not None
    is_marker = getattr(node.target, "__module__", None) == flow.__name__
    is_plain_call = node.op in ("call_function", "call_method") and not is_marker
    # A loop fills its lists in place.
    return is_plain_call and not is_call(node, list, *_RANDOM)


def _evaluate(node: fx.Node, known: dict[fx.Node, Any]) -> None:
    try:
        value = run_call(node, known)
    except (RuntimeError, ValueError, IndexError):
        return  # An error belongs to the call, which may lie in a branch that never runs.
    operands = [known[each] for each in node.all_input_nodes]
    size = sum(each.numel() for each in operands if isinstance(each, Tensor))
    if not isinstance(value, Tensor) or value.numel() <= max(size, _MAX_GROWN_ELEMENTS):
        known[node] = value


def _use_number(node: fx.Node) -> None:
    """A constant with one element becomes a Python float, where that leaves the result the same."""
    value = declared_value(node)
    if not (value and value.dtype and value.dtype.is_floating_point):
        return
    for position in (1, 0):
        constant, other = constant_of(node.args[position]), node.args[1 - position]
        rank = rank_of(other)
        if constant is None or constant.numel() != 1 or rank is None or rank < constant.dim():
            continue
        if declared_value(other).dtype == value.dtype and constant.isfinite().all():  # type: ignore[union-attr]
            node.update_arg(position, float(constant))
            return
