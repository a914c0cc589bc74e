"""Pooling, and its inverse."""

import math
from collections.abc import Callable
from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from ..runtime import pooling
from ..runtime._in_torch import MAX_POOLS, is_padded_volume, torch_has_windows
from ..translate import Old, Size, UnsupportedError, call, is_constant, translates
from ._images import (
    Layout,
    PaddingAlgorithm,
    are_constants,
    channels_first,
    check_sizes,
    in_layout,
    window_padding,
)

_AVG_POOLS: dict[int, Callable[..., Tensor]] = {2: F.avg_pool2d, 3: pooling.avg_pool3d}


@translates(
    "pool2d", "pool3d", Old("pool2d", kernel_size="ksize"), Old("pool3d", kernel_size="ksize")
)
def pool(
    x: Tensor,
    kernel_size: list[Size],
    *,
    pooling_type: Literal["max", "avg"],
    strides: list[int],
    paddings: list[int],
    ceil_mode: bool = False,
    exclusive: bool = True,
    data_format: Layout = "NCHW",
    global_pooling: bool = False,
    adaptive: bool = False,
    padding_algorithm: PaddingAlgorithm = "EXPLICIT",
) -> Tensor:
    rank, x = x.ndim - 2, channels_first(x, data_format)
    if adaptive and pooling_type == "max":
        # Paddle's kernel then takes the size of its result for the size of its windows as well.
        raise UnsupportedError("adaptive=True and pooling_type='max'")
    if _is_global(kernel_size, global_pooling, adaptive):
        if pooling_type == "max":
            return in_layout(_global_maximum(x, rank)[0], data_format)
        return in_layout(x.mean(list(range(2, 2 + rank)), keepdim=True), data_format)
    check_sizes(rank, kernel_size=kernel_size)
    if adaptive:
        return in_layout(call(pooling.adaptive_avg_pool, x, kernel_size), data_format)

    check_sizes(rank, strides=strides)
    before, after = window_padding(x, kernel_size, strides, paddings, padding_algorithm)
    window = (kernel_size, strides, before, after, ceil_mode)
    is_plain = _torch_always_agrees(*window)
    options: dict[str, Any] = {"ceil_mode": True} if ceil_mode else {}
    if pooling_type == "max" and is_plain:
        y = call(MAX_POOLS[rank], x, kernel_size, strides, before, **options)
    elif pooling_type == "max":
        y = call(pooling.max_pool, x, *window)
    elif is_plain and not is_padded_volume(before):
        options["count_include_pad"] = not exclusive
        y = call(_AVG_POOLS[rank], x, kernel_size, strides, before, **options)
    else:
        y = call(pooling.avg_pool, x, *window, count_include_pad=not exclusive)
    return in_layout(y, data_format)


@translates(
    "max_pool2d_with_index",
    "max_pool3d_with_index",
    Old("max_pool2d_with_index", outputs=["Out", "Mask"], kernel_size="ksize"),
    Old("max_pool3d_with_index", outputs=["Out", "Mask"], kernel_size="ksize"),
)
def max_pool_with_index(
    x: Tensor,
    *,
    kernel_size: list[int],
    strides: list[int],
    paddings: list[int],
    global_pooling: bool = False,
    adaptive: bool = False,
    ceil_mode: bool = False,
) -> tuple[Tensor, Tensor]:
    rank = x.ndim - 2
    if _is_global(kernel_size, global_pooling, adaptive):
        found = _global_maximum(x, rank)
    elif adaptive:
        check_sizes(rank, kernel_size=kernel_size)
        found = call(pooling.adaptive_max_pool, x, kernel_size)
    else:
        check_sizes(rank, kernel_size=kernel_size, strides=strides)
        if len(paddings) != rank or min(paddings) < 0:
            raise UnsupportedError(f"paddings={paddings!r:.60}")
        found = call(pooling.max_pool_with_indices, x, kernel_size, strides, paddings, ceil_mode)
    return found[0], found[1].int()


@translates("lp_pool2d", ignores=["exclusive"])
def lp_pool(
    x: Tensor,
    *,
    norm_type: float,
    kernel_size: list[int],
    strides: list[int],
    paddings: list[int],
    ceil_mode: bool = False,
    data_format: Layout = "NCHW",
    padding_algorithm: PaddingAlgorithm = "EXPLICIT",
    pooling_type: Literal["lp"] = "lp",
    global_pooling: Literal[False] = False,
    adaptive: Literal[False] = False,
) -> Tensor:
    if norm_type == 0:
        raise UnsupportedError("norm_type=0")
    check_sizes(2, kernel_size=kernel_size, strides=strides)
    x = channels_first(x, data_format)
    before, after = window_padding(x, kernel_size, strides, paddings, padding_algorithm)
    window = (kernel_size, strides, before, after, ceil_mode)
    if norm_type == math.inf:
        return in_layout(call(pooling.max_pool, x, *window), data_format)
    return in_layout(call(pooling.lp_pool, x, norm_type, *window), data_format)


@translates("unpool", "unpool3d", Old("unpool"), Old("unpool3d"))
def unpool(
    x: Tensor,
    indices: Tensor,
    output_size: list[Size] | None,
    *,
    ksize: list[int],
    strides: list[int],
    paddings: list[int] | None = None,
    padding: list[int] | None = None,  # the name in Paddle 3's unpool
    data_format: Literal["NCHW", "NCDHW"] = "NCHW",
    unpooling_type: Literal["max"] = "max",
) -> Tensor:
    """F.max_unpool2d would refuse an output_size that is far from the one that it expects."""
    rank = x.ndim - 2
    paddings = paddings or padding or [0] * rank
    if not output_size or all(is_constant(size) and size == 0 for size in output_size):
        output_size = [
            (x.size(2 + d) - 1) * strides[d] - 2 * paddings[d] + ksize[d] for d in range(rank)
        ]
    check_sizes(rank, output_size=output_size)
    zeros = x.new_zeros([x.size(0), x.size(1), math.prod(output_size)])
    return zeros.scatter(2, indices.flatten(2).long(), x.flatten(2)).unflatten(2, output_size)


def _is_global(kernel_size: list[int], global_pooling: bool, adaptive: bool) -> bool:
    if global_pooling and adaptive:
        raise UnsupportedError("global_pooling=True and adaptive=True")
    return global_pooling or (adaptive and all(is_constant(n) and n == 1 for n in kernel_size))


def _global_maximum(x: Tensor, rank: int) -> tuple[Tensor, Tensor]:
    """With its index. Unlike amax, it gives the whole gradient to the first of equal elements."""
    found = torch.max(x.flatten(2), dim=2)
    spatial = (..., *[None] * rank)
    return found[0][spatial], found[1][spatial]


def _torch_always_agrees(
    kernel_size: list[int], strides: list[int], before: list[int], after: list[int], ceil_mode: bool
) -> bool:
    smallest = [1] * len(strides)
    return are_constants(kernel_size, before, after) and torch_has_windows(
        smallest, kernel_size, strides, before, after, ceil_mode
    )
