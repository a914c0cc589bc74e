"""roi_align on the finest level of a feature pyramid."""

import importlib
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor

import torch_paddle_ops as ops

from .case import Case, Fit, Shape, Spelling

STRIDE = 4  # pixels of the image in a cell of the map
FINEST_LEVEL = (1, 256, 200, 304)


def proposals(count: int, height: int, width: int) -> Tensor:
    """Boxes inside the map, with sides of 4 to 64 cells, the small ones as likely as the large."""
    cells = torch.tensor([width, height])
    sizes = torch.minimum(4 * 16 ** torch.rand(count, 2), cells)
    corners = torch.rand(count, 2) * (cells - sizes)
    return torch.cat([corners, corners + sizes], 1) * STRIDE


def torchvision_peer(spelling: Spelling, dtype: torch.dtype) -> dict[str, Spelling]:
    """`spelling` takes the module torchvision.ops first."""
    if dtype != torch.float32:  # in a half type, it also rounds the positions of its samples
        return {}
    try:
        vision = importlib.import_module("torchvision.ops")
    except (ImportError, RuntimeError):  # the second, beside another build of torch
        return {}
    return {"torchvision": partial(spelling, vision)}


def roi_align(shape: Shape, each: int, side: int, dtype: torch.dtype = torch.float32) -> Case:
    """With `each` boxes in every image, pooled to `side` by `side`."""
    images, _, height, width = shape

    def make() -> list[Tensor]:
        boxes_num = torch.full((images,), each, dtype=torch.int32)
        return [torch.randn(shape), proposals(images * each, height, width), boxes_num]

    def in_torchvision(vision: Any, x: Tensor, boxes: Tensor, boxes_num: Tensor) -> Tensor:
        by_image = list(boxes.chunk(len(boxes_num)))
        return vision.roi_align(x, by_image, side, 1 / STRIDE, aligned=True)

    traffic = 1 + each * side * side / (height * width)
    return Case(
        "roi_align",
        f"{each} boxes to {side}x{side}",
        shape,
        make,
        1,
        lambda x, boxes, boxes_num: ops.roi_align(x, boxes, boxes_num, side, 1 / STRIDE),
        [],
        lambda paddle, *tensors: paddle.vision.ops.roi_align(*tensors, side, 1 / STRIDE),
        (traffic, traffic),
        extra_peers=torchvision_peer(in_torchvision, dtype),
    )


def cpu_cases(dtype: torch.dtype) -> Iterator[Case]:
    for each, side in [(1000, 7), (100, 14)] if dtype == torch.float32 else ():
        yield roi_align(FINEST_LEVEL, each, side)
        yield roi_align(FINEST_LEVEL, each, side).channels_last()


def cuda_cases(dtype: torch.dtype, fit: Fit) -> Iterator[Case]:
    case = roi_align((2, *FINEST_LEVEL[1:]), 512, 7, dtype)
    yield from (case, case.channels_last())


def scaled_cases(batch: int) -> Iterator[Case]:
    """None, since roi_align has no compile threshold to find."""
    yield from ()


def sweep_cases(dtype: torch.dtype) -> Iterator[Case]:
    """None, since torch has no roi_align to compare with."""
    yield from ()
