"""Paddle adds a bias in an operator of its own. This finds the ones that a layer can take over."""

import math
import operator
from typing import Any, NamedTuple

from torch import fx, nn

from ..translate.layer_calls import LayerCall, stored_shape
from ..translate.tracing import held_by


class Bias(NamedTuple):
    vector: fx.Node  # the stored tensor
    addition: fx.Node
    added_to: fx.Node  # the layer's result, or that result with its channels moved last


def following_bias(node: fx.Node, call: LayerCall) -> Bias | None:
    """The bias whose addition is the only use of a layer's result."""
    assert call.bias_axis is not None
    axis, result = call.bias_axis, node
    user = _only_user(result)
    if user and user.target == "movedim" and user.args[1:] == (1, -1):
        axis, result = -1, user
        user = _only_user(result)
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
    is_direct = bias.added_to is node or _only_user(node) is bias.added_to
    return is_direct and _only_user(bias.added_to) is bias.addition


def _only_user(node: fx.Node) -> fx.Node | None:
    return next(iter(node.users)) if len(node.users) == 1 else None


def _before_reshape(addend: Any) -> tuple[Any, tuple[int, ...]]:
    """The tensor that was reshaped, if any was, and the shape that the addend has."""
    if isinstance(addend, fx.Node) and addend.target == "reshape":
        match addend.args:
            case [source, [*sizes]] if all(isinstance(size, int) for size in sizes):
                return source, tuple(sizes)  # type: ignore[arg-type]
    return addend, stored_shape(addend)


def _dtype_of(node: fx.Node) -> Any:
    held = held_by(node)
    return held and held.stored and held.stored.dtype
