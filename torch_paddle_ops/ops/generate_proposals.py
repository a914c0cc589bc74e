"""Proposals from the head of a region proposal network. It is composed of torch and our NMS."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .._core.overrides import overridable
from ._support import checks as check
from ._support import options as option
from ._support.boxes import centres_and_sizes, decode
from ._support.detections import DROPPED
from ._support.dtypes import common_dtype, compute_dtype
from ._support.options import Number
from ._support.sizes import has_shape
from .nms import multiclass_nms

_OP = "generate_proposals"
MAX_LOG_SCALE = math.log(1000 / 16)


@overridable
def generate_proposals(
    scores: Tensor,
    bbox_deltas: Tensor,
    img_size: Tensor,
    anchors: Tensor,
    variances: Tensor,
    pre_nms_top_n: int = 6000,
    post_nms_top_n: int = 1000,
    nms_thresh: float = 0.5,
    min_size: float = 0.1,
    eta: float = 1.0,
    pixel_offset: bool = False,
    return_rois_num: bool = False,
    name: str | None = None,
) -> tuple[Tensor, Tensor, Tensor | None]:
    """Decodes each image's best anchors, clips them, and runs NMS on them. It has no gradient.

    Args:
        scores: (N, A, H, W), for A anchors in each cell.
        bbox_deltas: (N, 4 * A, H, W), with each anchor's offsets as ``box_coder`` decodes them.
        img_size: (N, 2): the height, then the width, that the boxes are clipped to.
        anchors: (H, W, A, 4) or (H * W * A, 4), as ``x1, y1, x2, y2``.
        variances: Factors of the offsets, in either of those shapes.
        pre_nms_top_n: The most anchors to decode in an image. 0 or less is no limit.
        post_nms_top_n: The most proposals for an image. 0 or less is no limit.
        nms_thresh: A box is dropped if its IoU with a kept box is above it. With 0 or less there
            is no NMS, and ``post_nms_top_n`` does not apply.
        min_size: A box is dropped if a side is shorter than this, or than 1.
        eta: Below 1, each kept box multiplies the threshold by it, while that is above 0.5.
        pixel_offset: If true, coordinates count pixels, and a side is ``x2 - x1 + 1`` long.
        return_rois_num: Whether to return ``rois_num``.
        name: Ignored.

    Returns:
        ``(rois, roi_scores, rois_num)``: boxes (R, 4) by image and falling score, their scores
        (R, 1), and each image's count or ``None``. **An image with nothing left gets one box of
        zeros**, with a score of 0.

    Example:
        >>> scores, deltas = torch.ones(1, 1, 1, 1), torch.zeros(1, 4, 1, 1)
        >>> anchors, img_size = torch.tensor([[-4.0, 2, 12, 6]]), torch.tensor([[8, 10]])
        >>> generate_proposals(scores, deltas, img_size, anchors, torch.ones(1, 4))
        (tensor([[ 0.,  2., 10.,  6.]]), tensor([[1.]]), None)
    """
    if name is not None:
        option.unused_name(_OP, name)
    _check_tensors(scores, bbox_deltas, img_size, anchors, variances)
    pre_nms_top_n = option.int64(_OP, "pre_nms_top_n", pre_nms_top_n)
    post_nms_top_n = option.int64(_OP, "post_nms_top_n", post_nms_top_n)
    nms_thresh = _read_threshold(nms_thresh)
    min_size = option.number(_OP, "min_size", min_size)
    eta = option.number(_OP, "eta", eta)
    option.flag(_OP, "pixel_offset", pixel_offset)
    option.flag(_OP, "return_rois_num", return_rois_num)
    dtype = compute_dtype(common_dtype(scores, bbox_deltas, anchors, variances))
    extra = 1 if pixel_offset else 0

    best_scores, best = _best_anchors(scores.detach().to(dtype), pre_nms_top_n)
    boxes = _decode_best(best, bbox_deltas, anchors, variances, dtype, extra)
    extent = img_size.detach().to(scores.device, dtype).flip(1)
    boxes, is_usable = _clip(boxes, extent[:, None], min_size, extra)
    boxes, best_scores = _with_stand_in(boxes, torch.where(is_usable, best_scores, DROPPED))

    if isinstance(nms_thresh, Tensor) or nms_thresh > 0:
        keep_top_k = post_nms_top_n if post_nms_top_n > 0 else -1
        rows, counts, _ = multiclass_nms(
            boxes, best_scores[:, None], DROPPED, -1, keep_top_k, nms_thresh, not pixel_offset, eta
        )
        rois = rows[:, 2:].clone(memory_format=torch.contiguous_format)
        roi_scores = rows[:, 1:2].clone(memory_format=torch.contiguous_format)
    else:
        is_kept = best_scores > DROPPED
        image, position = is_kept.nonzero().unbind(1)
        rois, roi_scores = boxes[image, position], best_scores[..., None][image, position]
        counts = is_kept.long().sum(1).int()
    return rois, roi_scores, counts if return_rois_num else None


def _check_tensors(
    scores: Tensor, deltas: Tensor, img_size: Tensor, anchors: Tensor, variances: Tensor
) -> None:
    check.floating(_OP, "scores", scores)
    check.floating(_OP, "bbox_deltas", deltas)
    check.real(_OP, "img_size", img_size)
    if scores.dim() != 4:
        raise ValueError(
            f"{_OP}: scores should have shape (N, anchors, H, W), but got {tuple(scores.shape)}"
        )
    images, count, height, width = scores.shape
    if not has_shape(deltas, (images, 4 * count, height, width)):
        raise ValueError(
            f"{_OP}: bbox_deltas should have shape {(images, 4 * count, height, width)} to match "
            f"scores, but got {tuple(deltas.shape)}"
        )
    if not has_shape(img_size, (images, 2)):
        raise ValueError(
            f"{_OP}: img_size should have shape ({images}, 2), a height and a width for each "
            f"image, but got {tuple(img_size.shape)}"
        )
    total = height * width * count
    shapes = [(height, width, count, 4), (total, 4), (total * 4,)]
    for name, tensor in (("anchors", anchors), ("variances", variances)):
        check.floating(_OP, name, tensor)
        if not any(has_shape(tensor, shape) for shape in shapes):
            raise ValueError(
                f"{_OP}: {name} should have shape {shapes[0]} or {shapes[1]} to match scores, "
                f"but got {tuple(tensor.shape)}"
            )


def _read_threshold(value: Any) -> Number:
    threshold = option.number(_OP, "nms_thresh", value)
    if not isinstance(threshold, Tensor):
        return threshold
    # A value that cannot be read cannot switch NMS off.
    rule = f"{_OP}: nms_thresh should be positive, or a Python number"
    return option.checked_in_graph(threshold, threshold > 0, rule)


def _best_anchors(scores: Tensor, limit: int) -> tuple[Tensor, Tensor]:
    """Each image's highest scores, best first, and their positions among its (A, H, W)."""
    # topk would rank NaN highest.
    scores = scores.nan_to_num(nan=DROPPED, posinf=math.inf, neginf=-math.inf).flatten(1)
    count = scores.shape[1]
    return scores.topk(min(limit, count) if limit > 0 else count)


def _decode_best(
    best: Tensor, deltas: Tensor, anchors: Tensor, variances: Tensor, dtype: torch.dtype, extra: int
) -> Tensor:
    """Only the best anchors' deltas are read, where they lie."""
    images, channels, height, width = deltas.shape
    count, cells = channels // 4, height * width
    anchor = best // cells
    cell = best - anchor * cells  # ONNX has no remainder by an open size
    image = torch.arange(images, device=best.device)[:, None]
    deltas = deltas.detach().reshape(images, count, 4, cells).movedim(2, 3)[image, anchor, cell]
    anchors = anchors.detach().reshape(cells, count, 4)[cell, anchor]
    variances = variances.detach().reshape(cells, count, 4)[cell, anchor]
    offsets = variances.to(dtype) * deltas.to(dtype)
    log_scales = offsets[..., 2:].clamp(max=MAX_LOG_SCALE)
    return decode(anchors.to(dtype), offsets[..., :2], log_scales, extra)


def _clip(boxes: Tensor, extent: Tensor, min_size: Number, extra: int) -> tuple[Tensor, Tensor]:
    """The boxes within each image's width and height, and whether each is still large enough."""
    boxes = torch.minimum(boxes, torch.cat([extent, extent], -1) - extra).clamp(min=0)
    centres, sizes = centres_and_sizes(boxes, extra)
    is_usable = (sizes >= min_size) & (sizes >= 1) & (centres <= extent)
    return boxes, is_usable[..., 0] & is_usable[..., 1]


def _with_stand_in(boxes: Tensor, scores: Tensor) -> tuple[Tensor, Tensor]:
    """Gives each image a box of zeros, which counts as dropped unless all its others are."""
    has_box = (scores > DROPPED).long().sum(1, keepdim=True) > 0
    stand_in_scores = torch.zeros_like(has_box, dtype=scores.dtype).masked_fill(has_box, DROPPED)
    return F.pad(boxes, (0, 0, 0, 1)), torch.cat([scores, stand_in_scores], 1)
