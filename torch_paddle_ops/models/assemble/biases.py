"""Paddle adds a bias in an operator of its own. This finds the ones that a layer can take over."""

import math
import operator
from typing import Any, NamedTuple

from torch import fx, nn

from ..calls.facts import held_by
from ..calls.patterns import is_call, only_user
from ..translate.layer_calls import LayerCall, stored_shape


class Bias(NamedTuple):
    vector: fx.Node  # the stored tensor
    addition: fx.Node
    added_to: fx.Node  # the layer's result, or that result with its channels moved last


def following_bias(node: fx.Node, call: LayerCall) -> Bias | None:
    """The bias whose addition is the only use of a layer's result."""
    assert call.bias_axis is not None
    axis, result = call.bias_axis, node
    user = only_user(result, in_any_block=True)
    if user and user.target == "movedim" and user.args[1:] == (1, -1):
        axis, result = -1, user
        user = only_user(result, in_any_block=True)
    if not user or user.target is not operator.add:
        return None

    channels = call.options.get("out_channels") or call.options["out_features"]
    vector, shape = _before_reshape(user.args[1] if user.args[0] is result else user.args[0])
    if stored_shape(vector) != (channels,) or _dtype_of(vector) != _dtype_of(
        call.tensors["weight"]
    ):
        return None
    shape = tuple(channels if size == -1 else size for size in shape)
    # The bias must not raise the rank of the result, which for a linear layer may be as low as 1.
    least_rank = 1 if call.kind is nn.Linear else 1 - call.bias_axis
    lies_along_axis = -axis <= len(shape) <= least_rank and shape[axis] == channels
    return Bias(vector, user, result) if lies_along_axis and math.prod(shape) == channels else None


def is_only_use(bias: Bias, node: fx.Node) -> bool:
    """It no longer is if a cut has made the result before the bias an output too."""
    is_direct = bias.added_to is node or only_user(node, in_any_block=True) is bias.added_to
    return is_direct and only_user(bias.added_to, in_any_block=True) is bias.addition


def _before_reshape(addend: Any) -> tuple[Any, tuple[int, ...]]:
    """The tensor that was reshaped, if any was, and the shape that the addend has."""
    if is_call(addend, "reshape"):
        match addend.args:
            case [source, [*sizes]] if all(isinstance(size, int) for size in sizes):
                return source, tuple(sizes)
    return addend, stored_shape(addend)


def _dtype_of(node: fx.Node) -> Any:
    held = held_by(node)
    return held and held.dtype
