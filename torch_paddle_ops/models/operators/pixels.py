"""Operators that move the elements of images between channels, positions and frames."""

from typing import Literal

import torch.nn.functional as F
from torch import Tensor

from ...ops.temporal_shift import temporal_shift as shift_frames
from ..runtime import pixels
from ..runtime._in_torch import in_pad_order
from ..translate import Old, UnsupportedError, call, translates
from ._images import channels_first, check_sizes, in_layout

Layout = Literal["NCHW", "NHWC"]


@translates("pixel_shuffle", Old("pixel_shuffle"))
def pixel_shuffle(x: Tensor, *, upscale_factor: int = 1, data_format: Layout = "NCHW") -> Tensor:
    return in_layout(F.pixel_shuffle(channels_first(x, data_format), upscale_factor), data_format)


@translates("pixel_unshuffle", Old("pixel_unshuffle"))
def pixel_unshuffle(
    x: Tensor, *, downscale_factor: int = 1, data_format: Layout = "NCHW"
) -> Tensor:
    y = call(pixels.pixel_unshuffle, channels_first(x, data_format), downscale_factor)
    return in_layout(y, data_format)


@translates("channel_shuffle", Old("channel_shuffle"))
def channel_shuffle(x: Tensor, *, groups: int, data_format: Layout = "NCHW") -> Tensor:
    return in_layout(F.channel_shuffle(channels_first(x, data_format), groups), data_format)


@translates("shuffle_channel", Old("shuffle_channel"))
def shuffle_channel(x: Tensor, *, group: int = 1) -> Tensor:
    return F.channel_shuffle(x, group)


@translates("temporal_shift", Old("temporal_shift"))
def temporal_shift(
    x: Tensor, *, seg_num: int, shift_ratio: float = 0.25, data_format: Layout = "NCHW"
) -> Tensor:
    return call(shift_frames, x, seg_num, shift_ratio, data_format=data_format)


@translates("unfold", Old("unfold", outputs=["Y"]))
def unfold(
    x: Tensor,
    *,
    kernel_sizes: list[int],
    strides: list[int],
    paddings: list[int],
    dilations: list[int],
) -> Tensor:
    check_sizes(2, kernel_sizes=kernel_sizes, strides=strides, dilations=dilations)
    before, after = _both_ends(paddings)
    if before != after:
        x, before = F.pad(x, in_pad_order(before, after)), [0, 0]
    return call(F.unfold, x, tuple(kernel_sizes), tuple(dilations), tuple(before), tuple(strides))


@translates("fold", Old("fold", outputs=["Y"]))
def fold(
    x: Tensor,
    *,
    output_sizes: list[int],
    kernel_sizes: list[int],
    strides: list[int],
    paddings: list[int],
    dilations: list[int],
) -> Tensor:
    check_sizes(
        2,
        output_sizes=output_sizes,
        kernel_sizes=kernel_sizes,
        strides=strides,
        dilations=dilations,
    )
    before, after = _both_ends(paddings)
    if before != after:  # Paddle's own check of the sizes assumes that they are equal.
        raise UnsupportedError(f"paddings={paddings}")
    window = (tuple(kernel_sizes), tuple(dilations), tuple(before), tuple(strides))
    return call(F.fold, x, tuple(output_sizes), *window)


def _both_ends(paddings: list[int]) -> tuple[list[int], list[int]]:
    """Here the order is top, left, bottom, right."""
    if len(paddings) != 4 or min(paddings) < 0:
        raise UnsupportedError(f"paddings={paddings!r:.60}")
    return paddings[:2], paddings[2:]
