"""maxout, hardsigmoid and temporal_shift."""

from collections.abc import Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

import torch_paddle_ops as ops

from .case import FEATURE_MAPS, Case, Fit, Shape


def maxout(shape: Shape, groups: int, channels_last: bool = False) -> Case:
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

    layout = torch.channels_last if channels_last else torch.contiguous_format
    return Case(
        "maxout",
        f"of {groups}" + (", channels_last" if channels_last else ""),
        shape,
        lambda: [torch.randn(shape).contiguous(memory_format=layout)],
        1,
        lambda x: ops.maxout(x, groups),
        [lambda x: pools(x).amax(2), lambda x: pools(x).max(2).values, through_max_pool],
        in_paddle,
        (1 + 1 / groups, 1 + 1 / groups),
        compiled=2,
    )


def hardsigmoid(shape: Shape) -> Case:
    return Case(
        "hardsigmoid",
        "slope 0.2",
        shape,
        lambda: [torch.randn(shape) * 2],
        1,
        lambda x: ops.hardsigmoid(x, 0.2),
        [lambda x: (x * 0.2).add_(0.5).clamp(0, 1)],
        lambda paddle, x: paddle.nn.functional.hardsigmoid(x, 0.2),
        (2, 3),
        # torch's own kernel, on an input scaled to its fixed slope.
        extra_peers={"rescaled": lambda x: F.hardsigmoid(x * 1.2)},
    )


def temporal_shift(shape: Shape, frames: int) -> Case:
    fold = shape[1] // 4

    def by_assignment(x: Tensor) -> Tensor:
        clips = x.unflatten(0, (-1, frames))
        out = torch.zeros_like(clips)
        out[:, 1:, :fold] = clips[:, :-1, :fold]
        out[:, :-1, fold : 2 * fold] = clips[:, 1:, fold : 2 * fold]
        out[:, :, 2 * fold :] = clips[:, :, 2 * fold :]
        return out.flatten(0, 1)

    def by_padding(x: Tensor) -> Tensor:
        first, second, rest = x.unflatten(0, (-1, frames)).split([fold, fold, 2 * fold], 2)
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
    yield maxout((16, 64, 32, 32), 2, channels_last=True)
    yield maxout((1024, 1200), 5)


def cuda_cases(dtype: torch.dtype, fit: Fit) -> Iterator[Case]:
    yield maxout(fit(256, 512, 32, 32), 4)
    yield maxout(fit(256, 512, 32, 32), 2, channels_last=True)
    yield hardsigmoid(fit(256, 512, 32, 32))
    yield temporal_shift(fit(256, 512, 32, 32), 8)
    yield maxout(fit(65536, 1200), 5)


def scaled_cases(batch: int) -> Iterator[Case]:
    yield maxout((batch, 256, 32, 32), 4)
    yield hardsigmoid((batch, 256, 32, 32))
    yield temporal_shift((batch, 256, 32, 32), 8)
