"""Convolutions."""

import functools
from typing import Any

import torch.nn.functional as F
from torch import fx, nn

from ..translate import LayerCall, rule_for, stored_shape


def _as_layer(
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
    rule_for(_function)(functools.partial(_as_layer, _kind, False))
for _function, _transposed_kind in [
    (F.conv_transpose1d, nn.ConvTranspose1d),
    (F.conv_transpose2d, nn.ConvTranspose2d),
    (F.conv_transpose3d, nn.ConvTranspose3d),
]:
    rule_for(_function)(functools.partial(_as_layer, _transposed_kind, True))
