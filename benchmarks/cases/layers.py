"""maxout, hardsigmoid and temporal_shift."""

import functools
from collections.abc import Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

import torch_paddle_ops as ops

from .case import FEATURE_MAPS, Case, Fit, Shape, recomputed


def maxout(shape: Shape, groups: int) -> Case:
    def pools(x: Tensor) -> Tensor:
        return x.unflatten(1, (-1, groups))

    def in_paddle(paddle: Any, x: Any) -> Any:
        if x.ndim == 4:
            return paddle.nn.functional.maxout(x, groups)
        return paddle.nn.functional.maxout(x.reshape([*shape, 1, 1]), groups).flatten(1)

    def through_max_pool(x: Tensor) -> Tensor:
        if x.dim() == 2:
            return F.max_pool1d(x.unsqueeze(1), groups).squeeze(1)
        return F.max_pool3d(x.unsqueeze(1), (groups, 1, 1)).squeeze(1)

    def pairwise(x: Tensor) -> Tensor:
        return functools.reduce(torch.maximum, pools(x).unbind(2))

    eager = [lambda x: pools(x).amax(2), lambda x: pools(x).max(2).values, through_max_pool]
    return Case(
        "maxout",
        f"of {groups}",
        shape,
        lambda: [torch.randn(shape)],
        1,
        lambda x: ops.maxout(x, groups),
        eager + [pairwise] * (groups <= 8),
        in_paddle,
        (1 + 1 / groups, 1 + 1 / groups),
        compile_only=[recomputed(eager[0])],
    )


def hardsigmoid(shape: Shape) -> Case:
    def clamped(x: Tensor) -> Tensor:
        return (x * 0.2).add_(0.5).clamp(0, 1)

    return Case(
        "hardsigmoid",
        "slope 0.2",
        shape,
        lambda: [torch.randn(shape) * 2],
        1,
        lambda x: ops.hardsigmoid(x, 0.2),
        # The second is torch's own kernel, on an input scaled to its fixed slope.
        [clamped, lambda x: F.hardsigmoid(x * 1.2)],
        lambda paddle, x: paddle.nn.functional.hardsigmoid(x, 0.2),
        (2, 3),
        compile_only=[recomputed(clamped)],
    )


def temporal_shift(shape: Shape, frames: int) -> Case:
    first_end, second_end = shape[1] // 4, shape[1] // 2

    def by_assignment(x: Tensor) -> Tensor:
        clips = x.unflatten(0, (-1, frames))
        out = torch.empty_like(clips)
        out[:, 0, :first_end] = out[:, -1, first_end:second_end] = 0
        out[:, 1:, :first_end] = clips[:, :-1, :first_end]
        out[:, :-1, first_end:second_end] = clips[:, 1:, first_end:second_end]
        out[:, :, second_end:] = clips[:, :, second_end:]
        return out.flatten(0, 1)

    def by_padding(x: Tensor) -> Tensor:
        sizes = [first_end, second_end - first_end, shape[1] - second_end]
        first, second, rest = x.unflatten(0, (-1, frames)).split(sizes, 2)
        parts = [F.pad(first, [0] * 6 + [1, -1]), F.pad(second, [0] * 6 + [-1, 1]), rest]
        return torch.cat(parts, 2).flatten(0, 1)

    return Case(
        "temporal_shift",
        f"{frames} frames",
        shape,
        lambda: [torch.randn(shape)],
        1,
        lambda x: ops.temporal_shift(x, frames),
        [by_padding, by_assignment],
        lambda paddle, x: paddle.nn.functional.temporal_shift(x, frames),
        (2, 2),
    )


def cpu_cases(dtype: torch.dtype) -> Iterator[Case]:
    for shape in FEATURE_MAPS:
        yield maxout(shape, 4)
        yield hardsigmoid(shape)
        yield temporal_shift(shape, min(shape[0], 8))
    yield maxout((16, 64, 32, 32), 2).channels_last()
    yield maxout((1024, 1200), 5)


def cuda_cases(dtype: torch.dtype, fit: Fit) -> Iterator[Case]:
    yield maxout(fit(256, 512, 32, 32), 4)
    yield maxout(fit(256, 512, 32, 32), 2).channels_last()
    yield hardsigmoid(fit(256, 512, 32, 32))
    yield temporal_shift(fit(256, 512, 32, 32), 8)
    yield maxout(fit(65536, 1200), 5)


def scaled_cases(batch: int) -> Iterator[Case]:
    # Inductor's code for a pool is good in one layout, and poor in the others.
    yield maxout((batch, 64, 8, 8), 4)
    yield maxout((batch, 64, 8, 8), 2).channels_last()
    yield maxout((batch * 16, 256), 4)
    yield hardsigmoid((batch, 64, 8, 8))
    yield temporal_shift((batch * 8, 8, 8, 8), 8)


def sweep_cases(dtype: torch.dtype) -> Iterator[Case]:
    for groups in (2, 3, 4, 5, 8, 12, 16, 24, 32, 64, 128, 256, 512, 4096):
        yield maxout((2**19 // (4 * groups), 4 * groups), groups)
    yield maxout((32, 40), 4)
    yield maxout((1000, 240), 4).sliced()
    for side in (2, 3, 7, 14, 56):
        for groups in (2, 12):
            yield maxout((6000 // side**2, 96, side, side), groups)
    for groups in (2, 3, 48):
        yield maxout((8, 96, 28, 28), groups).channels_last()
    for shape in [(1000,), (100_000,), (32, 576, 1, 1), (8, 64, 56, 56)]:
        yield hardsigmoid(shape)
    yield hardsigmoid((8, 64, 28, 28)).channels_last()
    yield hardsigmoid((1000, 300)).transposed()
    yield hardsigmoid((20_000, 10)).sliced()
    for channels, side in [(4, 4), (4, 112), (8, 56), (24, 28), (64, 28), (512, 7), (2048, 2)]:
        yield temporal_shift((16, channels, side, side), 8)
        yield temporal_shift((16, channels, side, side), 8).channels_last()
