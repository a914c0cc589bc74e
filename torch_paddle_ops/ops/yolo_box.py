"""Boxes and scores from the head of a YOLOv3 detector."""

import math
import numbers
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._core.kernel import Kernel
from .._core.overrides import overridable
from .._core.route import Route
from ._support import checks as check
from ._support import options as option
from ._support.dtypes import compute_dtype
from ._support.loss import accurate_softplus
from ._support.sizes import has_shape

_OP = "yolo_box"
# Where each part starts among the channels of one anchor.
_CENTRE, _SIZE, _OBJECTNESS, _FIRST_CLASS = 0, 2, 4, 5

MAX_ANCHORS = 64  # YoloBoxJob::kMaxAnchors


@overridable
def yolo_box(
    x: Tensor,
    img_size: Tensor,
    anchors: Sequence[float],
    class_num: int,
    conf_thresh: float,
    downsample_ratio: int,
    clip_bbox: bool = True,
    name: str | None = None,
    scale_x_y: float = 1.0,
    iou_aware: bool = False,
    iou_aware_factor: float = 0.5,
) -> tuple[Tensor, Tensor]:
    """Decodes one level of a YOLOv3 head into boxes and scores. It has no gradient.

    Args:
        x: (N, A * (5 + class_num), H, W), with ``tx, ty, tw, th, objectness`` and the classes for
            each of A anchors. With ``iou_aware``, A more channels come first.
        img_size: (N, 2): the height, then the width, that the boxes are scaled to.
        anchors: ``[width, height, width, height, ...]``, in pixels of the network's input.
        class_num: The number of classes.
        conf_thresh: A cell with a lower confidence gets a box and scores of 0.
        downsample_ratio: The size of the network's input over that of ``x``.
        clip_bbox: Raise ``x1`` and ``y1`` to 0, and lower ``x2`` and ``y2`` to the last pixel.
        name: Ignored.
        scale_x_y: Stretches the range of a centre within its cell.
        iou_aware: Mix a predicted IoU into the confidence.
        iou_aware_factor: That IoU's weight in the geometric mean, from 0 to 1.

    Returns:
        Boxes (N, A * H * W, 4) as ``x1, y1, x2, y2``, and scores (N, A * H * W, class_num).

    Example:
        >>> yolo_box(torch.zeros(1, 6, 1, 1), torch.tensor([[32, 32]]), [16, 8], 1, 0.1, 32)
        (tensor([[[ 8., 12., 24., 20.]]]), tensor([[[0.2500]]]))
    """
    if name is not None:
        option.unused_name(_OP, name)
    check.floating(_OP, "x", x)
    img_size = check.real(_OP, "img_size", img_size)
    anchors = _read_anchors(anchors)
    classes = option.positive_integer(_OP, "class_num", class_num)
    option.flag(_OP, "clip_bbox", clip_bbox)
    option.flag(_OP, "iou_aware", iou_aware)
    anchor_count = len(anchors) // 2
    channels = anchor_count * (_FIRST_CLASS + classes)
    if iou_aware:
        channels += anchor_count
    if x.dim() != 4 or x.shape[1] != channels:
        raise ValueError(
            f"{_OP}: x should have shape (N, {channels}, H, W) for {anchor_count} anchors and "
            f"{classes} classes with iou_aware={iou_aware}, but got {tuple(x.shape)}"
        )
    if not has_shape(img_size, (x.shape[0], 2)):
        raise ValueError(
            f"{_OP}: img_size should have shape ({x.shape[0]}, 2), a height and a width for each "
            f"image, but got {tuple(img_size.shape)}"
        )
    return _route(
        x.detach(),
        img_size.detach(),
        anchors,
        classes,
        option.number(_OP, "conf_thresh", conf_thresh),
        option.positive_integer(_OP, "downsample_ratio", downsample_ratio),
        bool(clip_bbox),
        option.number(_OP, "scale_x_y", scale_x_y),
        bool(iou_aware),
        option.number(_OP, "iou_aware_factor", iou_aware_factor, low=0, high=1),
    )


def _read_anchors(anchors: Any) -> list[float]:
    """From a list, an array or a tensor, flat or in pairs."""
    is_flat_list = type(anchors) is list and all(type(size) in (int, float) for size in anchors)
    values = anchors if is_flat_list else _as_flat_list(anchors)
    if len(values) % 2 or not 0 < len(values) <= 2 * MAX_ANCHORS:
        raise ValueError(
            f"{_OP}: anchors should hold a width and a height for each of 1 to "
            f"{MAX_ANCHORS} anchors, but got {len(values)} numbers"
        )
    sizes = [float(size) for size in values if 0 < size < math.inf]
    if len(sizes) != len(values):
        raise ValueError(f"{_OP}: anchors should be positive and finite, but got {values}")
    return sizes


def _as_flat_list(anchors: Any) -> Sequence[Any]:
    values = anchors.tolist() if hasattr(anchors, "tolist") else anchors
    is_list = isinstance(values, list | tuple)
    if is_list and all(isinstance(pair, list | tuple) and len(pair) == 2 for pair in values):
        values = [size for pair in values for size in pair]
    if not is_list or not all(isinstance(size, int | float | numbers.Real) for size in values):
        raise TypeError(f"{_OP}: anchors should be a list of numbers, but got {anchors!r}")
    return values


def yolo_box_reference(
    x: Tensor,
    img_size: Tensor,
    anchors: list[float],
    classes: int,
    threshold: float,
    downsample: int,
    clips: bool,
    scale: float,
    iou_aware: bool,
    iou_factor: float,
) -> tuple[Tensor, Tensor]:
    x = x.to(compute_dtype(x.dtype))
    anchor_count = len(anchors) // 2
    iou_channels = anchor_count if iou_aware else 0
    heads = x[:, iou_channels:].unflatten(1, (anchor_count, _FIRST_CLASS + classes))
    objectness = heads[:, :, _OBJECTNESS]
    if iou_aware:
        log_objectness = _weighted_log_sigmoid(objectness, 1 - iou_factor)
        log_iou = _weighted_log_sigmoid(x[:, :iou_channels], iou_factor)
        confidence = (log_objectness + log_iou).exp()
    else:
        confidence = objectness.sigmoid()

    def edges(coordinate: int) -> tuple[Tensor, Tensor]:
        """The low and the high edge of each box, in x for coordinate 0 and in y for 1."""
        cells = x.shape[3 - coordinate]
        pixels = img_size[:, 1 - coordinate, None, None, None].to(x.device, x.dtype)
        cell = torch.arange(cells, dtype=x.dtype, device=x.device)
        if coordinate == 1:
            cell = cell[:, None]
        offset = heads[:, :, _CENTRE + coordinate].sigmoid() * scale - (scale - 1) / 2
        centre = (cell + offset) * (pixels / cells)
        anchor_sizes = torch.stack([pixels[:, 0] * size for size in anchors[coordinate::2]], 1)
        half = heads[:, :, _SIZE + coordinate].exp() * (anchor_sizes / (2 * downsample) / cells)
        if clips:
            return (centre - half).clamp(min=0), torch.minimum(centre + half, pixels - 1)
        return centre - half, centre + half

    x1, x2 = edges(0)
    y1, y2 = edges(1)
    boxes = torch.stack([x1, y1, x2, y2], -1)
    scores = confidence[..., None] * heads[:, :, _FIRST_CLASS:].movedim(2, -1).sigmoid()
    dropped = confidence[..., None] < threshold
    boxes = torch.where(dropped, 0.0, boxes)
    scores = torch.where(dropped, 0.0, scores)
    return boxes.flatten(1, 3), scores.flatten(1, 3)


def _weighted_log_sigmoid(logit: Tensor, weight: float) -> Tensor:
    """weight * log(sigmoid(logit)), which is 0 for a weight of 0 and any logit."""
    weights = torch.ones_like(logit) * weight
    return torch.where(weights == 0, 0.0, -weights * accurate_softplus(-logit))


def _fake(
    x: Tensor, img_size: Tensor, anchors: list[float], classes: int, *_: Any
) -> tuple[Tensor, Tensor]:
    images, _channels, height, width = x.shape
    shape = (images, len(anchors) // 2 * height * width)
    dtype = compute_dtype(x.dtype)
    return x.new_empty((*shape, 4), dtype=dtype), x.new_empty((*shape, classes), dtype=dtype)


_kernel = Kernel("yolo_box", _fake)
_route = Route(_kernel, function=None, reference=yolo_box_reference)
