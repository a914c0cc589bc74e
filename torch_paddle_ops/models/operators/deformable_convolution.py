"""Deformable convolution, with a mask and without."""

from typing import Any

from torch import Tensor, fx

from ...nn import DeformConv2D
from ...ops.deform_conv2d import deform_conv2d
from ..translate import LayerCall, Old, call, rule_for, stored_shape, translates
from ._images import check_sizes


@translates(
    "deformable_conv",
    Old("deformable_conv", outputs=["Output"], x="Input"),
    Old("deformable_conv_v1", outputs=["Output"], x="Input"),
    ignores=["im2col_step"],
)
def deformable_convolution(
    x: Tensor,
    offset: Tensor,
    filter: Tensor,
    mask: Tensor | None,
    *,
    strides: list[int],
    paddings: list[int],
    dilations: list[int],
    deformable_groups: int = 1,
    groups: int = 1,
) -> Tensor:
    check_sizes(2, strides=strides, dilations=dilations)
    return call(
        deform_conv2d,
        x,
        offset,
        filter,
        mask=mask,
        stride=tuple(strides),
        padding=tuple(paddings),
        dilation=tuple(dilations),
        deformable_groups=deformable_groups,
        groups=groups,
    )


@rule_for(deform_conv2d)
def _as_layer(
    x: fx.Node, offset: fx.Node, weight: fx.Node, mask: fx.Node | None, **options: Any
) -> LayerCall | None:
    if len(shape := stored_shape(weight)) != 4:
        return None
    sizes = {
        "in_channels": shape[1] * options["groups"],
        "out_channels": shape[0],
        "kernel_size": shape[2:],
    }
    inputs = (x, offset) if mask is None else (x, offset, mask)
    return LayerCall(DeformConv2D, sizes | options, inputs, {"weight": weight}, bias_axis=-3)
