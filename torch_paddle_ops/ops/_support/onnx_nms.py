"""Greedy NMS by ONNX's own NonMaxSuppression. suppression.py describes `boxes` and `ranks`."""

import math

import torch
from torch import Tensor

from .groups import as_size, longest_group, positions


def fits_onnx_operator(boxes: Tensor, ranks: Tensor) -> Tensor:
    """For each box, whether all boxes of its group have a positive, finite area.

    ONNX treats the others differently: it flips an inverted box, and keeps touching empty ones.
    """
    x1, y1, x2, y2 = boxes.unbind(1)
    area = (x2 - x1) * (y2 - y1)
    is_unusual = ~((x2 > x1) & (area > 0) & (area < math.inf))
    group_starts = positions(ranks) - ranks
    unusual_counts = torch.zeros_like(ranks).scatter_add(0, group_starts, is_unusual.long())
    return unusual_counts.index_select(0, group_starts) == 0


def keep_by_onnx_operator(boxes: Tensor, ranks: Tensor, iou_threshold: Tensor) -> Tensor:
    """Each group becomes one image of one class, padded to the length of the longest."""
    is_first = (ranks == 0).long()
    # Image 0 is a spare one, which keeps the operator's inputs from being empty.
    images, length = as_size(is_first.sum() + 1, least=1), longest_group(ranks)
    slots = is_first.cumsum(0) * length + ranks
    padded_boxes = boxes.new_zeros(images * length, 4).index_put((slots,), boxes)
    # Scores that fall with the rank leave no tie to the runtime. Padding scores 0.
    padded_scores = boxes.new_zeros(images * length).scatter(0, slots, (length - ranks).float())
    selected = torch.onnx.ops.symbolic(
        "NonMaxSuppression",
        (
            padded_boxes.view(images, length, 4),
            padded_scores.view(images, 1, length),
            ranks.new_full((1,), length),  # the most boxes to keep
            iou_threshold.view(1),
            boxes.new_zeros(1),  # the score threshold
        ),
        dtype=torch.int64,
        shape=(_unknown_size(ranks), 3),
    )
    kept_slots = selected[:, 0] * length + selected[:, 2]
    is_kept = torch.zeros_like(padded_scores, dtype=torch.bool)
    is_kept = is_kept.scatter(0, kept_slots, torch.ones_like(kept_slots, dtype=torch.bool))
    return is_kept.index_select(0, slots)


def _unknown_size(ranks: Tensor) -> int:
    """A new symbol, to declare a size that only the runtime knows. Its value is never used."""
    return ranks.nonzero().shape[0]
