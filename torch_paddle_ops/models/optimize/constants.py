"""Computes once what depends on no input, and drops what does nothing in eval mode."""

import operator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, fx, nn

from ..calls import markers
from ..calls.patterns import dtype_of, is_call, is_floating, plain_layer, rank_of
from .rewrite import Rewrite, constant_of, run_call
from .rule import Declined, rule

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


def _does_nothing(node: fx.Node) -> bool:
    if plain_layer(node, nn.Dropout, nn.Identity) is not None:
        return True
    return is_call(node, F.dropout) and getattr(node.args[2], "target", None) == "training"


@rule(_does_nothing)
def drop_idle_call(rewrite: Rewrite, node: fx.Node) -> None:
    rewrite.replace(node, node.args[0])  # type: ignore[arg-type]


def fold_constants(rewrite: Rewrite) -> None:
    known: dict[fx.Node, Any] = {}
    for node in rewrite.nodes():
        if node.op == "get_attr":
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


def _can_be_folded(node: fx.Node) -> bool:
    if node.op == "call_module":
        return plain_layer(node, *_LAYERS) is not None
    is_plain_call = node.op in ("call_function", "call_method") and node.target not in markers.ALL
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


def _has_constant_operand(node: fx.Node) -> bool:
    return is_call(node, *ARITHMETIC) and any(constant_of(each) is not None for each in node.args)


@rule(_has_constant_operand)
def use_number(rewrite: Rewrite, node: fx.Node) -> Declined | None:
    """A constant with one element becomes a Python float, where that leaves the result the same."""
    position = 0 if constant_of(node.args[1]) is None else 1
    operand: Any = node.args[position]
    constant: Any = constant_of(operand)
    other = node.args[1 - position]
    if constant.numel() != 1 or not constant.isfinite().all():
        return Declined("the constant is not one finite number")
    if not is_floating(node) or dtype_of(other) != dtype_of(node):
        return Declined("the other operand may not have the floating dtype of the result")
    rank = rank_of(other)
    if rank is None or rank < constant.dim():
        return Declined("the constant may raise the rank of the result")
    node.update_arg(position, float(constant))
    rewrite.calls.drop_if_unused(operand)
    return None
