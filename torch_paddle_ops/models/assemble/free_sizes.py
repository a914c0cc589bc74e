"""Finds the sizes of the inputs that a file declares, and the graph does not depend on.

A classifier that ends in a global pool takes any picture. But where an export has built a size into
a constant, as in reshape([-1, 4, 48]), another size would give nonsense. So a size is *free* only
if each call that sees it is known to take any size there.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import fx, nn

from ..calls.facts import facts, input_of
from ..calls.patterns import is_call, layer_called_by, proved_type
from ..calls.proof import targets
from ..calls.proof.kinds import TensorType
from ..calls.proof.propagate import prove_types
from ..calls.proof.sizes import Size, ancestry, product
from ..calls.sequence import Calls
from ..runtime import normalization, pooling

_TAKING_ANY_SHAPE = {
    *targets.LIKE_ACTIVATIONS
    - {F.layer_norm, F.batch_norm, F.group_norm, F.instance_norm, F.prelu},
    *targets.CASTS,
    *targets.REDUCTIONS,
    *("size", "clone", "detach", "permute", "movedim", "flatten", "unsqueeze", getattr),
    *(normalization.doubled_if_single, normalization.undoubled),
}
_TAKING_ANY_PICTURE = {
    *targets.POOLS,
    *targets.PADDLES_POOLS,
    *(F.conv2d, F.conv3d, F.pad, F.pixel_shuffle, pooling.adaptive_avg_pool),
}
_ELEMENTWISE = {*targets.ARITHMETIC, *targets.DIVISIONS, *targets.COMPARISONS, torch.where}
_ON_THE_LAST_AXIS = (nn.Linear, nn.LayerNorm, nn.RMSNorm, nn.RNNBase)
_CHANNELS = 1


def find_free_sizes(calls: Calls) -> None:
    """Fills in `free_dims` in the facts of each input."""
    inputs = calls.inputs()
    for node in inputs:
        shape = input_of(node).shape or ()
        # A picture's channels are never free, and most graphs fix nothing else. That saves a proof.
        dims = [dim for dim, size in enumerate(shape) if size is not None]
        facts(node).free_dims = [dim for dim in dims if (len(shape), dim) != (4, _CHANNELS)]
    if not any(facts(node).free_dims for node in inputs):
        return
    prove_types(calls)
    needed = [size for node in calls.nodes if node.op != "output" for size in _needed_by(node)]
    bound = {size.axis for size in ancestry(needed)}
    for node in inputs:
        value = input_of(node)
        facts(node).free_dims = [dim for dim in facts(node).free_dims if (value, dim) not in bound]


def _needed_by(node: fx.Node) -> Sequence[Size]:
    """The sizes of its operands that the call may need to be just as they were at the export."""
    shapes = [shape for each in node.all_input_nodes if (shape := _shape_of(each)) is not None]
    every_size = [size for shape in shapes for size in shape]
    result, layer = proved_type(node).shape, layer_called_by(node)
    if not shapes or is_call(node, "size", getattr):
        return []
    if result is None:
        return every_size
    if node.target in _TAKING_ANY_SHAPE or isinstance(layer, nn.Dropout | nn.Embedding):
        return []
    if isinstance(layer, _ON_THE_LAST_AXIS):
        return shapes[0][-1:]
    resizes_by_scale = node.target in targets.RESIZES and not node.kwargs.get("size")
    if layer is not None or node.target in _TAKING_ANY_PICTURE or resizes_by_scale:
        return [size for shape in shapes for size in shape[_CHANNELS : _CHANNELS + 1]]
    if node.target in _ELEMENTWISE or is_call(node, torch.cat):
        # Beside a fixed size, an open one has to match it.
        pairs = [pair for shape in shapes for pair in zip(shape[::-1], result[::-1], strict=False)]
        return [size for size, joint in pairs if joint.fixed is not None]
    if is_call(node, "reshape") and _only_merges_axes(shapes[0], node):
        return []
    return every_size


def _shape_of(node: fx.Node) -> Sequence[Size] | None:
    proved = facts(node).proved
    if isinstance(proved, tuple):
        return [size for each in proved for size in each.shape or ()]
    return proved.shape if isinstance(proved, TensorType) else None


def _only_merges_axes(before: Sequence[Size], reshape: fx.Node) -> bool:
    """Whether each axis of the result is one of the operand's, or the product of a few, or 1."""
    remaining = [size for size in before if size != 1]
    for size in (each for each in proved_type(reshape).shape or () if each != 1):
        count = next((n for n in range(1, len(remaining) + 1) if product(remaining[:n]) == size), 0)
        if not count:
            return False
        del remaining[:count]
    return not remaining
