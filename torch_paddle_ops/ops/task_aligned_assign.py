"""TOOD's task-aligned assigner. It is composed of torch's operators."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from .._core.overrides import overridable
from .._core.route import can_read_values
from ._support import checks as check
from ._support import options as option
from ._support.boxes import Sides, shared_area
from ._support.dtypes import common_dtype, compute_dtype
from ._support.options import Number
from ._support.sizes import has_shape, smaller
from ._support.true_boxes import read_true_boxes

_OP = "task_aligned_assign"
_INSIDE_BY = 1e-9  # how far an anchor must lie from each side
_IOU_EPSILON = 1e-9
# How many pairs of a true box and an anchor are compared at a time. A CPU keeps them in its cache.
_PAIRS_ON_CPU, _PAIRS_ELSEWHERE = 2**17, 2**21


class Assignment(NamedTuple):
    labels: Tensor
    boxes: Tensor
    scores: Tensor


@overridable
def task_aligned_assign(
    pred_scores: Tensor,
    pred_bboxes: Tensor,
    anchor_points: Tensor,
    gt_labels: Tensor,
    gt_bboxes: Tensor,
    pad_gt_mask: Tensor | None = None,
    *,
    topk: int = 13,
    alpha: float = 1.0,
    beta: float = 6.0,
    eps: float = 1e-9,
) -> tuple[Tensor, Tensor, Tensor]:
    """Decides which true box each anchor of a detector should learn. It has no gradient.

    Each true box claims the ``topk`` anchors inside it with the highest alignment,
    ``score^alpha * IoU^beta``. An anchor that several claim goes to the box that its prediction
    overlaps most.

    Args:
        pred_scores: (N, A, C) probabilities, for N images, A anchors and C classes.
        pred_bboxes: (N, A, 4) as ``x1, y1, x2, y2``.
        anchor_points: (A, 2) as ``x, y``, in the boxes' units.
        gt_labels: (N, G) or (N, G, 1) classes of the true boxes. A negative one marks padding.
        gt_bboxes: (N, G, 4). G may be 0.
        pad_gt_mask: In the shape of ``gt_labels``. A 0 marks padding too.
        topk: The most anchors that a box claims.
        alpha: The exponent of the score, 0 or more.
        beta: The exponent of the IoU, 0 or more.
        eps: Is added to a box's best alignment before dividing by it.

    Returns:
        For each anchor, ``labels`` (N, A), ``boxes`` (N, A, 4), and the ``scores`` (N, A) that it
        should predict for that class. A score is the anchor's alignment, scaled so that a box's
        highest is its highest IoU. An anchor of the background has the label C, and zeros.

    Example:
        >>> anchors = torch.tensor([[1.0, 1], [9, 9]])
        >>> predicted = torch.tensor([[[0.0, 0, 4, 2], [8, 8, 10, 10]]])
        >>> truth = torch.tensor([[1]]), torch.tensor([[[0.0, 0, 4, 4]]])
        >>> scores = torch.full((1, 2, 3), 0.5)
        >>> labels, _, targets = task_aligned_assign(scores, predicted, anchors, *truth)
        >>> labels, targets
        (tensor([[1, 3]]), tensor([[0.5000, 0.0000]]))
    """
    _check_predictions(pred_scores, pred_bboxes, anchor_points)
    anchor_points = check.real(_OP, "anchor_points", anchor_points)
    images, _, classes = pred_scores.shape
    topk, alpha, beta, eps = check_options(_OP, topk, alpha, beta, eps)
    dtype = compute_dtype(common_dtype(pred_scores, pred_bboxes))
    labels, boxes = read_true_boxes(_OP, gt_labels, gt_bboxes, pad_gt_mask, images, classes, dtype)
    scores, predicted = pred_scores.detach(), pred_bboxes.detach().to(dtype)
    anchors = Anchors(anchor_points.detach().to(dtype), scores, Sides.of(predicted), alpha, beta)
    labels, boxes, scores = assign(anchors, labels, boxes.detach(), topk, eps)
    return labels, boxes, scores


def check_options(
    op: str, topk: int, alpha: float, beta: float, eps: float
) -> tuple[int, Number, Number, Number]:
    return (
        option.positive_integer(op, "topk", topk),
        option.number(op, "alpha", alpha, low=0),
        option.number(op, "beta", beta, low=0),
        option.number(op, "eps", eps, low=0),
    )


def _check_predictions(scores: Tensor, boxes: Tensor, points: Tensor) -> None:
    check.floating(_OP, "pred_scores", scores)
    check.floating(_OP, "pred_bboxes", boxes)
    check.dense_tensor(_OP, "anchor_points", points)
    has_classes = scores.dim() == 3 and scores.shape[2] > 0
    if not (
        has_classes
        and has_shape(boxes, (*scores.shape[:2], 4))
        and has_shape(points, (scores.shape[1], 2))
    ):
        raise ValueError(
            f"{_OP}: pred_scores, pred_bboxes and anchor_points should have the shapes (N, A, C), "
            f"(N, A, 4) and (A, 2), with C of 1 or more, but got {tuple(scores.shape)}, "
            f"{tuple(boxes.shape)} and {tuple(points.shape)}"
        )


@dataclass(frozen=True)
class Anchors:
    """Where they lie, what they predict, and how that is weighed."""

    points: Tensor  # (A, 2)
    scores: Tensor  # (N, A, C)
    boxes: Sides  # each (N, A)
    alpha: Number
    beta: Number

    def alignment(self, scores: Tensor, ious: Tensor) -> Tensor:
        return _power(scores.to(ious.dtype), self.alpha) * _power(ious, self.beta)


def assign(anchors: Anchors, labels: Tensor, boxes: Tensor, topk: int, eps: Number) -> Assignment:
    """`labels` and `boxes` are as read_true_boxes gives them."""
    owners, is_positive = _owners(anchors, labels, boxes, topk)
    own_labels = labels.gather(1, owners)
    own_boxes = boxes.gather(1, owners[..., None].expand(-1, -1, 4))
    is_positive = is_positive & (own_labels >= 0)

    ious = _iou(anchors.boxes, Sides.of(own_boxes))
    own_scores = anchors.scores.gather(2, own_labels.clamp(min=0)[..., None]).squeeze(2)
    # A product, unlike a choice, keeps the NaN of an anchor in the background.
    alignments = anchors.alignment(own_scores, ious) * is_positive

    def best_of_own_box(values: Tensor) -> Tensor:
        best = torch.zeros_like(boxes[..., 0]).scatter_reduce(1, owners, values, "amax")
        return best.gather(1, owners)

    scaled = alignments / (best_of_own_box(alignments) + eps) * best_of_own_box(ious * is_positive)
    nan_of_image = 0 * boxes.sum((1, 2))[:, None]  # since a box with NaN claims no anchor
    return Assignment(
        torch.where(is_positive, own_labels, anchors.scores.shape[2]),
        torch.where(is_positive[..., None], own_boxes, 0.0),
        torch.where(alignments == 0, 0.0, scaled) + nan_of_image,
    )


def _owners(anchors: Anchors, labels: Tensor, boxes: Tensor, topk: int) -> tuple[Tensor, Tensor]:
    """The index of each anchor's box, and whether any box has claimed it."""
    predicted = Sides(*(side[:, None] for side in anchors.boxes))
    x, y = anchors.points.T.contiguous().unbind()
    by_class = anchors.scores.transpose(1, 2)
    images = torch.arange(labels.shape[0], device=labels.device)[:, None]
    count = smaller(topk, x.shape[0])

    claims = claimers = nearest = torch.zeros_like(anchors.boxes.x1, dtype=torch.int64)
    nearest_iou = torch.zeros_like(anchors.boxes.x1)
    for part in _parts(anchors, labels):
        true = Sides.of(boxes[:, part, None])
        ious = _iou(predicted, true)
        alignments = anchors.alignment(by_class[images, labels[:, part].clamp(min=0)], ious)
        margin = torch.minimum(
            torch.minimum(x - true.x1, true.x2 - x), torch.minimum(y - true.y1, true.y2 - y)
        )
        best, chosen = torch.where(margin > _INSIDE_BY, alignments, -1.0).topk(count, sorted=False)

        indices = torch.arange(labels.shape[1], device=labels.device)[part]
        is_claim = (best != -1).long()
        chosen = chosen.flatten(1)
        claims = claims.scatter_add(1, chosen, is_claim.flatten(1))
        # This sum of indices is read only where it has one term.
        claimers = claimers.scatter_add(1, chosen, (is_claim * indices[:, None]).flatten(1))
        highest_iou, position = ious.max(1)
        nearest = torch.where(highest_iou > nearest_iou, indices[position], nearest)
        nearest_iou = torch.maximum(highest_iou, nearest_iou)
    # As in Paddle, the box with the highest IoU need not be among those that claim the anchor.
    return torch.where(claims > 1, nearest, claimers), claims > 0


def _parts(anchors: Anchors, labels: Tensor) -> list[slice]:
    """Ranges of the true boxes. A compiler fuses the comparisons, and needs no parts."""
    if not can_read_values(anchors.scores):
        return [slice(None)]
    pairs = _PAIRS_ON_CPU if labels.is_cpu else _PAIRS_ELSEWHERE
    step = max(1, pairs // max(1, anchors.boxes.x1.numel()))
    return [slice(start, start + step) for start in range(0, labels.shape[1], step)]


def _power(base: Tensor, exponent: Number) -> Tensor:
    """A compiler would fix the value of an exponent that is a plain number."""
    return base ** (base.new_ones(()) * exponent if is_dynamo_compiling() else exponent)


def _iou(first: Sides, second: Sides) -> Tensor:
    shared = shared_area(first, second)
    return shared / (_area(first) + _area(second) - shared + _IOU_EPSILON)


def _area(boxes: Sides) -> Tensor:
    """An inverted box has none."""
    return (boxes.x2 - boxes.x1).relu() * (boxes.y2 - boxes.y1).relu()
