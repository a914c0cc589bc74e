"""The proposals of a two-stage detector, and deformable convolution."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

import torch_paddle_ops as ops

from .case import Case, Fit, Shape
from .regions import STRIDE, torchvision_peer

ANCHOR_SIZES = [[45.0, 23.0], [32.0, 32.0], [23.0, 45.0]]


def generate_proposals(shape: Shape, kept: int) -> Case:
    images, anchors, height, width = shape
    options: dict[str, Any] = {"nms_thresh": 0.7, "return_rois_num": True}
    options |= {"pre_nms_top_n": kept, "post_nms_top_n": kept}

    def make() -> list[Tensor]:
        # No two scores are equal, since the order of ties is open.
        count = anchors * height * width
        scores = torch.stack([torch.randperm(count) / count for _ in range(images)])
        cells = torch.meshgrid(torch.arange(width), torch.arange(height), indexing="xy")
        centres, half = torch.stack(cells, -1)[:, :, None] * STRIDE, torch.tensor(ANCHOR_SIZES) / 2
        boxes = torch.cat([centres - half, centres + half], -1)
        deltas = 0.2 * torch.randn(images, 4 * anchors, height, width)
        sizes = torch.tensor([[height, width]] * images) * float(STRIDE)
        return [scores.view(shape), deltas, sizes, boxes, torch.ones_like(boxes)]

    return Case(
        "generate_proposals",
        f"{kept:,} kept",
        shape,
        make,
        0,
        lambda *tensors: ops.generate_proposals(*tensors, **options)[:2],
        [],
        lambda paddle, *tensors: paddle.vision.ops.generate_proposals(*tensors, **options)[:2],
        (1, 0),
    )


def deform_conv2d(shape: Shape, dtype: torch.dtype) -> Case:
    images, channels, height, width = shape

    def make() -> list[Tensor]:
        # Away from whole pixels, where rounding would choose between two slopes.
        offset = ((64 * torch.randn(images, 18, height, width)).round() + 0.5) / 64
        weight = torch.randn(channels, channels, 3, 3) / (3 * channels**0.5)
        return [torch.randn(shape), offset, weight, torch.rand(images, 9, height, width)]

    def call(function: Any, x: Any, offset: Any, weight: Any, mask: Any) -> Any:
        return function(x, offset, weight, padding=1, mask=mask)

    def in_torchvision(vision: Any, *tensors: Tensor) -> Tensor:
        return call(vision.deform_conv2d, *tensors)

    return Case(
        "deform_conv2d",
        "3x3, with a mask",
        shape,
        make,
        4,
        lambda *tensors: call(ops.deform_conv2d, *tensors),
        [],
        lambda paddle, *tensors: call(paddle.vision.ops.deform_conv2d, *tensors),
        (2, 3),
        extra_peers=torchvision_peer(in_torchvision, dtype),
    )


def cpu_cases(dtype: torch.dtype) -> Iterator[Case]:
    if dtype == torch.float32:  # Paddle, the only peer, has no other
        yield from (generate_proposals((1, 3, 200, 304), kept) for kept in (1000, 2000))
        yield deform_conv2d((1, 256, 40, 40), dtype)


def cuda_cases(dtype: torch.dtype, fit: Fit) -> Iterator[Case]:
    yield generate_proposals(fit(8, 3, 200, 304), 2000)
    yield deform_conv2d(fit(8, 256, 40, 40), dtype)


def scaled_cases(batch: int) -> Iterator[Case]:
    yield from ()  # neither has a threshold to find


def sweep_cases(dtype: torch.dtype) -> Iterator[Case]:
    yield from ()  # eager torch has no counterpart
