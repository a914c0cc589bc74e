"""Makes each output a tensor of the caller's own, which can be changed in place.

A translation makes no copies, so an output may be a view of a weight, of a constant, of an input or
of another output. Paddle's never is.
"""

import operator
from typing import Any

import torch
import torch.nn.functional as F
from torch import fx, nn

from ...nn import MatrixNMS, MultiClassNMS
from ..calls import markers
from ..calls.facts import facts
from ..calls.patterns import is_call, layer_called_by
from ..calls.proof import targets
from ..calls.sequence import Calls
from ..runtime import detection, fused, pooling, slicing

# Any other call is taken to be able to return its operand's memory.
_ALLOCATING = {
    *targets.LIKE_ACTIVATIONS - {F.dropout},
    *targets.ARITHMETIC,
    *targets.DIVISIONS,
    *targets.COMPARISONS,
    *targets.REDUCTIONS,
    *targets.POOLS,
    *targets.PADDLES_POOLS,
    *targets.FILLS,
    *(torch.cat, torch.stack, torch.where, torch.matmul, torch.full_like, torch.tensor),
    *(torch.arange, F.linear, F.conv2d, F.conv3d, F.grid_sample, F.interpolate, F.layer_norm),
    *(pooling.adaptive_avg_pool, slicing.with_slice_set, detection.minus_one_if_empty),
    *("clone", "masked_fill", "gather", "index_select", "topk", "nonzero"),
}
# These have the memory of their first operand at most.
_VIEWING_THE_FIRST = {
    operator.getitem,
    "to",
    "type_as",
    "reshape",
    "reshape_as",
    "select",
    "narrow",
}
_REPEATING_ELEMENTS = {"expand", "expand_as", torch.broadcast_tensors, torch.meshgrid}
_GIVING_NO_TENSOR: set[Any] = {"size", "numel", "item", len}


def copy_shared_outputs(calls: Calls) -> None:
    output = calls.output_node()
    taken: set[fx.Node] = set()

    def own(node: fx.Node) -> fx.Node:
        owners = _owners_of(node)
        if owners is None or not taken.isdisjoint(owners):
            declared = facts(node).declared
            with calls.before(output):
                node = calls.add_call("clone", node)
            facts(node).declared = declared
        else:
            taken.update(owners)
        return node

    output.args = fx.map_arg(output.args, own)


def _owners_of(result: fx.Node) -> set[fx.Node] | None:
    """The calls whose memory it may share. None if that may be older, or if it overlaps itself."""
    owners, pending = set(), [result]
    while pending:
        node = pending.pop()
        if node in owners or is_call(node, *_GIVING_NO_TENSOR) or _is_property(node):
            continue
        if node.op in ("placeholder", "get_attr") or node.target in _REPEATING_ELEMENTS:
            return None
        owners.add(node)
        is_one_of_several = is_call(node, operator.getitem) and _gives_several(node.args[0])
        if not (_allocates(node) or is_one_of_several):
            pending += _sources_of(node)
    return owners


def _is_property(node: fx.Node) -> bool:
    return node.target == "training" or (node.target is getattr and node.args[1] != "mT")


def _allocates(node: fx.Node) -> bool:
    if (layer := layer_called_by(node)) is not None:
        return not isinstance(layer, nn.Dropout | nn.Identity)
    return node.target in _ALLOCATING and not node.kwargs.get("inplace")


def _gives_several(node: Any) -> bool:
    """Whether it is a tuple of new tensors."""
    module = getattr(getattr(node, "target", None), "__module__", None) or ""
    is_our_operator = module.startswith("torch_paddle_ops.ops.")
    kinds = (nn.RNNBase, fused.FusedLSTM, MultiClassNMS, MatrixNMS)
    is_such_a_layer = isinstance(layer_called_by(node), kinds)
    return (
        is_our_operator
        or is_such_a_layer
        or is_call(node, "topk", detection.yolo_box_with_gradient)
    )


def _sources_of(node: fx.Node) -> list[fx.Node]:
    if node.target is markers.loop_variable:
        arguments = [node.args[0], markers.next_value(node)]
    elif node.target in (markers.after_loop, markers.after_branch):
        arguments = list(node.args[1:])
    elif node.target in _VIEWING_THE_FIRST:
        arguments = [node.args[0]]
    else:
        return node.all_input_nodes
    sources: list[fx.Node] = []
    fx.map_arg(arguments, sources.append)
    return sources
