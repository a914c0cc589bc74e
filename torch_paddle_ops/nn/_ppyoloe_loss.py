"""PP-YOLOE's loss, on the maps that its head gives."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ..ops._support import checks as check
from ..ops._support import options as option
from ..ops._support.boxes import Sides, read_numbers
from ..ops._support.dtypes import common_dtype, compute_dtype
from ..ops._support.loss import autocast_widens, loss_dtype
from ..ops._support.sizes import has_shape, provably, smaller
from ..ops._support.true_boxes import read_true_boxes
from ..ops.distribution_focal_loss import distribution_focal_loss
from ..ops.giou_loss import giou_loss
from ..ops.task_aligned_assign import Anchors, Assignment, assign, check_options
from ..ops.varifocal_loss import varifocal_loss
from ._layer import Layer

_NAME = "PPYOLOELoss"
_BELOW_LAST_BIN = 0.01  # by which Paddle keeps a distance from the largest that can be predicted


class _Grid(NamedTuple):
    """The anchors of all levels. Each is the centre of a cell."""

    points: Tensor  # (A, 2), in cells
    strides: Tensor  # (A, 1)


class PPYOLOELoss(Layer):
    """The loss of PP-YOLOE's head: varifocal loss, GIoU loss and distribution focal loss.

    :func:`~torch_paddle_ops.task_aligned_assign` chooses each anchor's target. The three sums are
    divided by that of the target scores, or by 1 if that is more, and then weighted.

    Args:
        strides: The pixels that a cell covers on each level, in the order of the maps.
        class_weight: The weight of the varifocal loss.
        iou_weight: That of the GIoU loss.
        dfl_weight: That of the distribution focal loss.
        topk: Like ``alpha``, ``beta`` and ``eps``, it goes to the assigner.

    Example:
        >>> class_maps, box_maps = [torch.zeros(1, 3, 4, 4)], [torch.zeros(1, 4 * 5, 4, 4)]
        >>> labels, boxes = torch.tensor([[2]]), torch.tensor([[[2.0, 2, 30, 30]]])
        >>> nn.PPYOLOELoss(strides=[8])(class_maps, box_maps, labels, boxes).shape
        torch.Size([])
    """

    _options = (
        "strides",
        "class_weight",
        "iou_weight",
        "dfl_weight",
        "topk",
        "alpha",
        "beta",
        "eps",
    )
    class_weight: float
    iou_weight: float
    dfl_weight: float
    alpha: float
    beta: float
    eps: float

    def __init__(
        self,
        strides: Sequence[float] = (32, 16, 8),
        *,
        class_weight: float = 1.0,
        iou_weight: float = 2.5,
        dfl_weight: float = 0.5,
        topk: int = 13,
        alpha: float = 1.0,
        beta: float = 6.0,
        eps: float = 1e-9,
    ) -> None:
        super().__init__()
        self.strides = tuple(read_numbers(_NAME, "strides", strides))
        if not self.strides or not all(0 < stride < torch.inf for stride in self.strides):
            raise ValueError(f"{_NAME}: strides should be positive numbers, but got {strides}")
        self.topk = option.positive_integer(_NAME, "topk", topk)
        weights = {"class_weight": class_weight, "iou_weight": iou_weight, "dfl_weight": dfl_weight}
        for name, value in (weights | {"alpha": alpha, "beta": beta, "eps": eps}).items():
            self._set_number(name, value, option.number(_NAME, name, value, low=0))

    def forward(
        self,
        class_maps: Sequence[Tensor],
        box_maps: Sequence[Tensor],
        gt_labels: Tensor,
        gt_bboxes: Tensor,
        pad_gt_mask: Tensor | None = None,
        *,
        return_parts: bool = False,
    ) -> Tensor | tuple[Tensor, dict[str, Tensor]]:
        """The loss of a batch, as a 0-d tensor.

        Args:
            class_maps: The logits of the classes on each level, as (N, C, H, W).
            box_maps: For each level, (N, 4 * R, H, W). The distance in cells to the left, top,
                right and bottom side each has R logits, for the numbers from 0 to R - 1.
            gt_labels: (N, G) or (N, G, 1) classes of the true boxes. A negative one marks padding.
            gt_bboxes: (N, G, 4) as ``x1, y1, x2, y2`` in pixels. G may be 0.
            pad_gt_mask: In the shape of ``gt_labels``. A 0 marks padding too.
            return_parts: Whether to return a dict of the three unweighted losses as well.
        """
        _check_maps(class_maps, box_maps, self.strides)
        option.flag(_NAME, "return_parts", return_parts)
        topk, alpha, beta, eps = check_options(_NAME, self.topk, self.alpha, self.beta, self.eps)
        maps_dtype = common_dtype(*class_maps, *box_maps)
        dtype = compute_dtype(maps_dtype)
        class_logits = _side_by_side(class_maps, dtype)  # (N, C, A)
        box_logits = _side_by_side(box_maps, dtype).unflatten(1, (4, -1))  # (N, 4, R, A)
        images, classes, anchor_count = class_logits.shape
        labels, boxes = read_true_boxes(
            _NAME, gt_labels, gt_bboxes, pad_gt_mask, images, classes, dtype
        )

        grid = _grid_of(class_maps, self.strides, dtype)
        distances = _mean_distances(box_logits.detach(), dim=2).transpose(1, 2)
        predicted = Sides.of(_boxes_around(grid.points, distances) * grid.strides)
        scores = class_logits.detach().sigmoid().transpose(1, 2)
        anchors = Anchors(grid.points * grid.strides, scores, predicted, alpha, beta)
        assignment = assign(anchors, labels, boxes.detach(), topk, eps)

        most_positives = smaller(labels.shape[1] * topk, anchor_count)
        class_loss = _class_loss(class_logits, assignment)
        iou_loss, dfl_loss = _box_losses(box_logits, grid, assignment, most_positives)
        normalizer = assignment.scores.sum().clamp(min=1)
        parts = {"loss_cls": class_loss, "loss_iou": iou_loss, "loss_dfl": dfl_loss}
        parts = {name: part / normalizer for name, part in parts.items()}
        loss = (
            self.class_weight * parts["loss_cls"]
            + self.iou_weight * parts["loss_iou"]
            + self.dfl_weight * parts["loss_dfl"]
        )
        result_dtype = loss_dtype(maps_dtype, autocast_widens(class_maps[0]))
        if return_parts:
            return loss.to(result_dtype), {k: v.to(result_dtype) for k, v in parts.items()}
        return loss.to(result_dtype)


def _check_maps(
    class_maps: Sequence[Tensor], box_maps: Sequence[Tensor], strides: Sequence[float]
) -> None:
    for name, maps in (("class_maps", class_maps), ("box_maps", box_maps)):
        if not isinstance(maps, list | tuple):
            raise TypeError(f"{_NAME}: {name} should be a list, but got {type(maps).__name__}")
        if len(maps) != len(strides):
            raise ValueError(
                f"{_NAME}: {name} should have a map for each of the strides {strides}, but has "
                f"{len(maps)}"
            )
        for each in maps:
            check.floating(_NAME, name, each)
    if not _have_fitting_shapes(class_maps, box_maps):
        raise ValueError(
            f"{_NAME}: each level should have the shapes (N, C, H, W) and (N, 4 * R, H, W), with "
            f"C of 1 or more and R of 2 or more, but got {[tuple(m.shape) for m in class_maps]} "
            f"and {[tuple(m.shape) for m in box_maps]}"
        )
    # Each level covers the image, to within a cell of the coarsest.
    heights = [each.shape[2] * stride for each, stride in zip(class_maps, strides, strict=True)]
    if any(provably(abs(height - heights[0]) > max(strides)) for height in heights):
        raise ValueError(
            f"{_NAME}: maps of the shapes {[tuple(m.shape) for m in class_maps]} do not cover one "
            f"image at the strides {strides}; pass the strides in the order of the maps"
        )


def _have_fitting_shapes(class_maps: Sequence[Tensor], box_maps: Sequence[Tensor]) -> bool:
    if any(each.dim() != 4 for each in (*class_maps, *box_maps)):
        return False
    images, classes, channels = *class_maps[0].shape[:2], box_maps[0].shape[1]
    if classes < 1 or channels < 8 or channels % 4:
        return False
    return all(
        has_shape(class_map, (images, classes, *class_map.shape[2:]))
        and has_shape(box_map, (images, channels, *class_map.shape[2:]))
        for class_map, box_map in zip(class_maps, box_maps, strict=True)
    )


def _side_by_side(maps: Sequence[Tensor], dtype: torch.dtype) -> Tensor:
    return torch.cat([each.flatten(2) for each in maps], 2).to(dtype)


def _grid_of(maps: Sequence[Tensor], strides: Sequence[float], dtype: torch.dtype) -> _Grid:
    points, cell_sizes = [], []
    for each, stride in zip(maps, strides, strict=True):
        rows, columns = (torch.arange(n, dtype=dtype, device=each.device) for n in each.shape[2:])
        corners = torch.stack(torch.meshgrid(columns, rows, indexing="xy"), -1).flatten(0, 1)
        points.append(corners + 0.5)
        cell_sizes.append(torch.full_like(corners[:, :1], stride))
    return _Grid(torch.cat(points), torch.cat(cell_sizes))


def _mean_distances(logits: Tensor, dim: int) -> Tensor:
    """A sum, since autocast would round a matrix product."""
    bins = torch.arange(logits.shape[dim], dtype=logits.dtype, device=logits.device)
    bins = bins.view(-1, *[1] * (logits.dim() - 1 - dim))
    return (logits.softmax(dim) * bins).sum(dim)


def _boxes_around(points: Tensor, distances: Tensor) -> Tensor:
    return torch.cat([points - distances[..., :2], points + distances[..., 2:]], -1)


def _class_loss(logits: Tensor, assignment: Assignment) -> Tensor:
    classes = torch.arange(logits.shape[1], device=logits.device)[:, None]
    is_own_class = assignment.labels[:, None] == classes
    target = torch.where(is_own_class, assignment.scores[:, None], 0.0)
    return varifocal_loss(logits, target, is_own_class, use_sigmoid=True)


def _box_losses(
    logits: Tensor, grid: _Grid, assignment: Assignment, count: int
) -> tuple[Tensor, Tensor]:
    """Of the `count` anchors with the highest scores, which include all that have a box.

    Picking just those with a box would make the host wait for their number.
    """
    weights, chosen = assignment.scores.topk(count, sorted=False)
    images = torch.arange(logits.shape[0], device=logits.device)[:, None]
    logits, points = logits[images, :, :, chosen], grid.points[chosen]  # (N, count, 4, R)
    true = assignment.boxes[images, chosen] / grid.strides[chosen]

    iou_losses = giou_loss(_boxes_around(points, _mean_distances(logits, dim=3)), true)
    distances = torch.cat([points - true[..., :2], true[..., 2:] - points], -1)
    distances = distances.clamp(0, logits.shape[3] - 1 - _BELOW_LAST_BIN)
    dfl_losses = distribution_focal_loss(logits, distances).mean(2)
    return (iou_losses * weights).sum(), (dfl_losses * weights).sum()
