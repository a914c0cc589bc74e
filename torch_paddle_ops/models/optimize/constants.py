"""Computes once what depends on no input, and drops what does nothing in eval mode."""

import operator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, fx, nn

from ..calls import markers
from ..calls.facts import facts, held_by
from ..calls.patterns import is_call, is_floating, plain_layer, rank_of
from .rewrite import Rewrite, constant_of, is_learned, run_call
from .rule import Declined, rule

ARITHMETIC = (operator.add, operator.sub, operator.mul, operator.truediv)
PRODUCTS = (F.conv2d, F.linear, torch.matmul)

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
    if is_call(node, "clone") and all(user.op == "output" for user in node.users):
        return True  # the outputs are given memory of their own again at the end
    return is_call(node, F.dropout) and getattr(node.args[2], "target", None) == "training"


@rule(_does_nothing)
def drop_idle_call(rewrite: Rewrite, node: fx.Node) -> None:
    rewrite.replace(node, node.args[0])  # type: ignore[arg-type]


def fold_constants(rewrite: Rewrite) -> None:
    known: dict[fx.Node, Any] = {}
    learned: set[fx.Node] = set()
    results: dict[Any, Any] = {}  # so that equal calls, as on a shared weight, share one tensor
    for node in rewrite.nodes():
        if node.op == "get_attr":
            known[node] = False if node.target == "training" else constant_of(node)
        elif _can_be_folded(node) and all(each in known for each in node.all_input_nodes):
            arguments = fx.map_arg((node.args, node.kwargs), lambda each: id(known[each]))
            call = (node.target, facts(node).layer, repr(arguments))
            if call in results:
                known[node] = results[call]
            elif _evaluate(node, known):
                results[call] = known[node]
        if is_learned(node) or facts(node).layer or not learned.isdisjoint(node.all_input_nodes):
            learned.add(node)

    copies: dict[Tensor, Tensor] = {}
    for node, value in known.items():
        is_needed = any(user not in known for user in node.users)
        if isinstance(value, Tensor) and node.op != "get_attr" and is_needed:
            # Products share a weight. Any other constant is a buffer, with memory of its own.
            is_weight = all(is_call(user, *PRODUCTS) for user in node.users)
            if value not in copies or not is_weight:
                copies[value] = value.clone()
            constant = rewrite.add_constant(node, copies[value], node in learned)
            if any(user.op == "output" for user in node.users):
                constant = rewrite.add_call(node, "clone", constant)
            rewrite.replace(node, constant)


def _can_be_folded(node: fx.Node) -> bool:
    if node.op == "call_module":
        return plain_layer(node, *_LAYERS) is not None
    is_plain_call = node.op in ("call_function", "call_method") and node.target not in markers.ALL
    # A loop fills its lists in place.
    return is_plain_call and not is_call(node, list, *_RANDOM)


def _evaluate(node: fx.Node, known: dict[fx.Node, Any]) -> bool:
    """Whether its value is now known."""
    try:
        value = run_call(node, known)
    except (RuntimeError, ValueError, IndexError):
        return False  # An error belongs to the call, which may lie in a branch that never runs.
    operands = [known[each] for each in node.all_input_nodes]
    size = sum(each.numel() for each in operands if isinstance(each, Tensor))
    if not isinstance(value, Tensor) or value.numel() <= max(size, _MAX_GROWN_ELEMENTS):
        known[node] = value
    return node in known


def _has_constant_operand(node: fx.Node) -> bool:
    return is_call(node, *ARITHMETIC) and any(constant_of(each) is not None for each in node.args)


@rule(_has_constant_operand)
def use_number(rewrite: Rewrite, node: fx.Node) -> Declined | None:
    """A constant with one element becomes a Python float, where that leaves the result the same."""
    position = 0 if constant_of(node.args[1]) is None else 1
    operand: Any = node.args[position]
    number = single_number(operand, beside=node.args[1 - position])
    if number is None or not is_floating(node):
        return Declined("the constant is not one number that leaves the rank and dtype as they are")
    held: Any = held_by(operand)
    if not held.is_learned:
        node.update_arg(position, number)
    elif held.name == "constant":
        # The state dict must hold it. Format 3 did not, and its constants keep their counters.
        node.update_arg(position, rewrite.add_constant(node, held.elements.clone(), name="number"))
    else:
        return Declined("the constant is a weight, which the state dict must hold")
    rewrite.calls.drop_if_unused(operand)
    return None


def single_number(operand: Any, beside: Any) -> float | None:
    """A constant's one element, if arithmetic with `beside` gives the same for that float."""
    constant, rank = constant_of(operand), rank_of(beside)
    if constant is None or constant.numel() != 1 or rank is None or rank < constant.dim():
        return None
    # Paddle casts before it mixes dtypes, so floats on both sides are alike.
    is_number = constant.is_floating_point() and bool(constant.isfinite().all())
    return float(constant) if is_number and is_floating(beside) else None
