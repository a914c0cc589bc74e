"""Which functional calls become which of torch's layers.

A rule takes the arguments of a call, in which a tensor or a traced number is an fx.Node. It
describes the layer that does the same, or returns None. The layer is used only if its options are
constants, and its tensors are stored ones of the shapes that it expects.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import fx, nn

from ..translate.tracing import held_by


@dataclass
class LayerCall:
    kind: type[nn.Module]
    options: dict[str, Any]  # of its constructor, apart from `bias` where bias_axis is set
    inputs: tuple[Any, ...]
    tensors: dict[str, Any]  # by the layer's names for them; the first names the layer
    bias_axis: int | None = None  # if set, it can take over a bias that is added along this axis
    transposes_weight: bool = False


Rule = Callable[..., LayerCall | None]
RULES: dict[Any, Rule] = {}


def rule_for(function: Callable[..., Any]) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        RULES[function] = rule
        return rule

    return register


def stored_shape(node: Any) -> Any:
    """The shape of a stored tensor, and otherwise ()."""
    held = held_by(node)
    return held.stored.shape or () if held and held.stored else ()


@rule_for(torch.matmul)
def _matmul(x: fx.Node, weight: fx.Node) -> LayerCall | None:
    if len(shape := stored_shape(weight)) != 2:
        return None
    options = {"in_features": shape[0], "out_features": shape[1]}
    return LayerCall(nn.Linear, options, (x,), {"weight": weight}, -1, transposes_weight=True)


@rule_for(F.linear)
def _linear(x: fx.Node, weight: fx.Node) -> LayerCall | None:
    if len(shape := stored_shape(weight)) != 2:
        return None
    options = {"in_features": shape[1], "out_features": shape[0]}
    return LayerCall(nn.Linear, options, (x,), {"weight": weight}, bias_axis=-1)


def _convolution(
    kind: type[nn.Module], is_transposed: bool, x: fx.Node, weight: fx.Node, **options: Any
) -> LayerCall | None:
    """The translation passes every option by keyword."""
    groups = options.get("groups", 1)
    if len(shape := stored_shape(weight)) < 3 or not isinstance(groups, int):
        return None
    all_channels, grouped_channels = shape[0], shape[1] * groups
    sizes = {
        "in_channels": all_channels if is_transposed else grouped_channels,
        "out_channels": grouped_channels if is_transposed else all_channels,
        "kernel_size": shape[2:],
    }
    options = {name: tuple(v) if isinstance(v, list) else v for name, v in options.items()}
    return LayerCall(kind, sizes | options, (x,), {"weight": weight}, bias_axis=1 - len(shape))


for _function, _kind in [(F.conv1d, nn.Conv1d), (F.conv2d, nn.Conv2d), (F.conv3d, nn.Conv3d)]:
    RULES[_function] = functools.partial(_convolution, _kind, False)
for _function, _transposed_kind in [
    (F.conv_transpose1d, nn.ConvTranspose1d),
    (F.conv_transpose2d, nn.ConvTranspose2d),
    (F.conv_transpose3d, nn.ConvTranspose3d),
]:
    RULES[_function] = functools.partial(_convolution, _transposed_kind, True)
