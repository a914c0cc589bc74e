"""The shapes that convolutions, pools and resizes give."""

from collections.abc import Sequence
from typing import Any

import torch.nn.functional as F

from ...runtime import pooling
from . import targets
from .kinds import TensorType, UnprovedError
from .shapes import Sizes, as_sizes, shape_of_calls
from .sizes import Size, larger


def _for_each_dim(option: Any, rank: int) -> Sizes:
    return as_sizes([option] * rank if isinstance(option, int) else option)


def _windows(sizes: Sizes, *options: Any) -> list[tuple[Size, ...]]:
    """For each spatial dimension, its size and then each option."""
    spatial = sizes[2:]
    return list(zip(spatial, *(_for_each_dim(each, len(spatial)) for each in options), strict=True))


def convolved(
    x: TensorType, channels: Size, taps: Sequence[Any], stride: Any, padding: Any, dilation: Any
) -> Sizes:
    sizes = x.sizes()
    spatial = [
        (size + pad * 2 - spacing * (count - 1) - 1) // step + 1
        for size, count, step, pad, spacing in _windows(sizes, taps, stride, padding, dilation)
    ]
    return [sizes[0], channels, *spatial]


def convolved_transposed(x: TensorType, channels: Size, taps: Sizes, layer: Any) -> Sizes:
    sizes = x.sizes()
    options = (taps, layer.stride, layer.padding, layer.dilation)
    spatial = [
        (size - 1) * step - pad * 2 + spacing * (count - 1) + extra + 1
        for size, count, step, pad, spacing, extra in _windows(
            sizes, *options, layer.output_padding
        )
    ]
    return [sizes[0], channels, *spatial]


@shape_of_calls(F.conv2d, F.conv3d)
def _convolution(
    x: TensorType,
    weight: TensorType,
    *,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Sizes:
    channels, _, *taps = weight.sizes()
    return convolved(x, channels, taps, stride, padding, dilation)


@shape_of_calls(*targets.PADDLES_POOLS)
def _paddles_pool(
    x: TensorType, taps: Any, stride: Any, before: Any, after: Any, ceil_mode: bool, **_: Any
) -> Sizes:
    sizes = x.sizes()
    spatial = []
    for size, count, step, first, last in _windows(sizes, taps, stride, before, after):
        travel = size + first + last - count + (step - 1 if ceil_mode else 0)
        spatial.append(larger(travel, Size.of(0)) // step + 1)
    return sizes[:2] + spatial


@shape_of_calls(*targets.POOLS)
def _pool(
    x: TensorType, taps: Any, stride: Any, padding: Any, ceil_mode: bool = False, **_: Any
) -> Sizes:
    """A translation calls torch's own pool only where it has Paddle's windows."""
    sizes = x.sizes()
    spatial = [
        (size + pad * 2 - count + (step - 1 if ceil_mode else 0)) // step + 1
        for size, count, step, pad in _windows(sizes, taps, stride, padding)
    ]
    return sizes[:2] + spatial


@shape_of_calls(pooling.adaptive_avg_pool)
def _adaptive_pool(x: TensorType, output_size: Any) -> Sizes:
    return x.sizes()[: -len(output_size)] + as_sizes(output_size)


@shape_of_calls(*targets.RESIZES)
def _resized(
    x: TensorType, size: Any = None, scale_factor: Any = None, *_: Any, **__: Any
) -> Sizes:
    sizes = x.sizes()
    if size is not None:
        return sizes[:2] + as_sizes(size)
    if not all(isinstance(scale, float) for scale in scale_factor):
        raise UnprovedError
    spatial = [
        old * int(scale) if scale.is_integer() else Size.depending_on(old)
        for old, scale in zip(sizes[2:], scale_factor, strict=True)
    ]
    return sizes[:2] + spatial


@shape_of_calls(F.pixel_shuffle)
def _shuffled(x: TensorType, factor: int) -> Sizes:
    *leading, channels, height, width = x.sizes()
    return [*leading, channels // factor**2, height * factor, width * factor]


@shape_of_calls(F.grid_sample)
def _sampled(x: TensorType, grid: TensorType, *_: Any, **__: Any) -> Sizes:
    return x.sizes()[:2] + grid.sizes()[1:-1]
