"""Deformable convolution as a layer, which holds its weights."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..ops._support import options as option
from ..ops.deform_conv2d import deform_conv2d, read_pair, read_window
from ._layer import Layer

_NAME = "DeformConv2D"


class DeformConv2D(Layer):
    """``deform_conv2d(x, offset, weight, bias, mask=mask)``, with the weights that it holds.

    As in Paddle, the weight starts normal with variance ``2 / (in_channels * kh * kw)``, and the
    bias starts at 0.
    """

    _options = (
        "in_channels",
        "out_channels",
        "kernel_size",
        "stride",
        "padding",
        "dilation",
        "deformable_groups",
        "groups",
    )
    bias: torch.nn.Parameter | None

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int | Sequence[int],
        stride: int | Sequence[int] = 1,
        padding: int | Sequence[int] = 0,
        dilation: int | Sequence[int] = 1,
        deformable_groups: int = 1,
        groups: int = 1,
        bias: bool = True,
        *,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self.in_channels = option.positive_integer(_NAME, "in_channels", in_channels)
        self.out_channels = option.positive_integer(_NAME, "out_channels", out_channels)
        self.kernel_size = read_pair(_NAME, "kernel_size", kernel_size, least=1)
        window = read_window(
            _NAME, self.kernel_size, stride, padding, dilation, deformable_groups, groups
        )
        self.stride, self.padding, self.dilation = window.stride, window.padding, window.dilation
        self.deformable_groups, self.groups = window.deformable_groups, window.groups
        self._check_groups()
        option.flag(_NAME, "bias", bias)

        shape = (self.out_channels, self.in_channels // self.groups, *self.kernel_size)
        self.weight = torch.nn.Parameter(torch.empty(shape, device=device, dtype=dtype))
        vector = self.weight.new_empty(self.out_channels)
        self.register_parameter("bias", torch.nn.Parameter(vector) if bias else None)
        if not self.weight.is_meta:  # where normal_ imports the compiler, which takes seconds
            self.reset_parameters()

    def _check_groups(self) -> None:
        if self.in_channels % self.groups or self.out_channels % self.groups:
            raise ValueError(
                f"{_NAME}: groups should divide in_channels={self.in_channels} and "
                f"out_channels={self.out_channels}, but got {self.groups}"
            )
        if self.in_channels % self.deformable_groups:
            raise ValueError(
                f"{_NAME}: deformable_groups should divide in_channels={self.in_channels}, but "
                f"got {self.deformable_groups}"
            )

    def _option_values(self) -> dict[str, Any]:
        return super()._option_values() | ({"bias": False} if self.bias is None else {})

    def reset_parameters(self) -> None:
        fan_in = self.in_channels * math.prod(self.kernel_size)
        torch.nn.init.normal_(self.weight, std=math.sqrt(2 / fan_in))
        if self.bias is not None:
            torch.nn.init.zeros_(self.bias)

    def forward(self, x: Tensor, offset: Tensor, mask: Tensor | None = None) -> Tensor:
        return deform_conv2d(
            x,
            offset,
            self.weight,
            self.bias,
            self.stride,
            self.padding,
            self.dilation,
            self.deformable_groups,
            self.groups,
            mask,
        )
