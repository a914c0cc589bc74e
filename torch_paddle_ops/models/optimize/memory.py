"""Rewrites that change where results lie, and not their values."""

import operator
from typing import Any

import torch
import torch.nn.functional as F
from torch import fx, nn

from ..build.patterns import is_call, only_user, rank_of
from ..runtime.fused import with_channels_last
from ..runtime.interpolation import interpolate
from .graph import Rewrite, plain_layer

_IN_PLACE_ACTIVATIONS = (F.relu, F.relu6, F.hardswish, F.hardsigmoid, F.silu, F.leaky_relu)
_IN_PLACE_METHODS = {operator.add: "add_", operator.mul: "mul_"}


def work_in_place(rewrite: Rewrite) -> None:
    """Each new tensor costs page faults, and pushes another out of the cache."""
    for node in rewrite.nodes():
        if not is_call(node, *_IN_PLACE_ACTIVATIONS, *_IN_PLACE_METHODS):
            continue
        source, *others = node.all_input_nodes
        if others or only_user(source) is not node or not _is_new_tensor(source):
            continue
        if node.target in _IN_PLACE_ACTIVATIONS:
            node.update_kwarg("inplace", True)
        elif numbers := [each for each in node.args if isinstance(each, float)]:
            node.op, node.target = "call_method", _IN_PLACE_METHODS[node.target]  # type: ignore[index]
            node.args = (source, *numbers)
        node.meta["is_new"] = True


def _is_new_tensor(node: fx.Node) -> bool:
    """Whether the node's result is a floating tensor whose memory nothing else shares."""
    if plain_layer(node, nn.Conv2d, nn.ConvTranspose2d, nn.Linear, nn.BatchNorm2d) is not None:
        return True
    value = node.meta.get("value")
    is_floating = value and value.dtype and value.dtype.is_floating_point
    return bool(is_floating) and (
        node.meta.get("is_new") or is_call(node, operator.add, operator.mul)
    )


def keep_channels_last(rewrite: Rewrite) -> None:
    """torch takes a map that is made from tokens to have its channels first, and so its results."""
    for node in rewrite.nodes():
        if not (is_call(node, "reshape") and _swaps_tokens_and_channels(node.args[0])):
            continue
        readers = [
            each for each in node.users if is_call(each, torch.cat, F.interpolate, interpolate)
        ]
        for reader in readers if rank_of(node) == 4 else []:
            reader.replace_input_with(node, rewrite.add_call(reader, with_channels_last, node))


def _swaps_tokens_and_channels(node: Any) -> bool:
    return is_call(node, "permute") and list(node.args[1]) == [0, 2, 1]


def keep_outputs_contiguous(rewrite: Rewrite) -> None:
    """Convolutions now put their channels last, which a caller's .view() would notice."""
    output = rewrite.calls.output_node()

    def contiguous(node: fx.Node) -> Any:
        return node if rank_of(node) in (0, 1) else rewrite.add_call(output, "contiguous", node)

    output.args = fx.map_arg(output.args, contiguous)
