"""Rewrites that change where results lie, and not their values."""

import operator
from typing import Any

import torch
import torch.nn.functional as F
from torch import fx, nn

from ..calls.patterns import is_call, is_floating, only_user, plain_layer, rank_of
from ..runtime.fused import with_channels_last
from ..runtime.interpolation import interpolate
from .constants import single_number
from .rewrite import Rewrite, constant_of
from .rule import Declined, rule

_IN_PLACE_ACTIVATIONS = (F.relu, F.relu6, F.hardswish, F.hardsigmoid, F.silu, F.leaky_relu)
_IN_PLACE_METHODS = {operator.add: "add_", operator.mul: "mul_"}


@rule(lambda node: is_call(node, *_IN_PLACE_ACTIVATIONS, *_IN_PLACE_METHODS))
def work_in_place(rewrite: Rewrite, node: fx.Node) -> Declined | None:
    """Each new tensor costs page faults, and pushes another out of the cache."""
    source, *others = sorted(node.all_input_nodes, key=lambda each: constant_of(each) is not None)
    if any(single_number(each, beside=source) is None for each in others):
        return Declined("it has two operands that are computed")
    if only_user(source) is not node or not _is_new_tensor(source):
        return Declined("something else may see the memory of its operand")
    if node.target in _IN_PLACE_ACTIVATIONS:
        node.update_kwarg("inplace", True)
        return None
    numbers: Any = others or [each for each in node.args if isinstance(each, float)]
    if not numbers:
        return Declined("its other operand is no float")
    node.op, node.target = "call_method", _IN_PLACE_METHODS[node.target]  # type: ignore[index]
    node.args = (source, *numbers)
    return None


def _is_new_tensor(node: fx.Node) -> bool:
    """Whether the node's result is a floating tensor whose memory nothing else shares."""
    if plain_layer(node, nn.Conv2d, nn.ConvTranspose2d, nn.Linear, nn.BatchNorm2d) is not None:
        return True
    is_arithmetic = is_call(node, *_IN_PLACE_METHODS, *_IN_PLACE_METHODS.values())
    # The gradient of these two needs their result as it was.
    is_spare = node.kwargs.get("inplace") is True and not is_call(node, F.relu, F.leaky_relu)
    return is_floating(node) and (is_arithmetic or is_spare)


def _makes_map_from_tokens(node: Any) -> bool:
    if not (is_call(node, "reshape") and rank_of(node) == 4):
        return False
    source = node.args[0]
    return is_call(source, "permute") and list(source.args[1]) == [0, 2, 1]


@rule(_makes_map_from_tokens)
def keep_channels_last(rewrite: Rewrite, node: fx.Node) -> Declined | None:
    """torch takes a map that is made from tokens to have its channels first, and so its results."""
    readers = [each for each in node.users if is_call(each, torch.cat, F.interpolate, interpolate)]
    if not readers:
        return Declined("no join and no resize reads it")
    for reader in readers:
        reader.replace_input_with(node, rewrite.add_call(reader, with_channels_last, node))
    return None


def keep_outputs_contiguous(rewrite: Rewrite) -> None:
    """Convolutions now put their channels last, which a caller's .view() would notice."""
    output = rewrite.calls.output_node()

    def contiguous(node: fx.Node) -> Any:
        if rank_of(node) in (0, 1):
            return node
        # A cast of another output would end the prepared run, which saves memory with this copy.
        follower = output
        while is_call(follower.prev, "to", "contiguous") and follower.prev is not node:
            follower = follower.prev
        return rewrite.add_call(follower, "contiguous", node)

    output.args = fx.map_arg(output.args, contiguous)
