"""The true boxes of a batch, padded to one number for each image."""

import torch
from torch import Tensor

from . import checks as check
from .sizes import has_shape, provably
from .values import nan_unless


def read_true_boxes(
    op: str,
    labels: Tensor,
    boxes: Tensor,
    mask: Tensor | None,
    images: int,
    classes: int,
    dtype: torch.dtype,
) -> tuple[Tensor, Tensor]:
    """Labels (N, G) and boxes (N, G, 4), where G is 1 or more. Padding has -1 and zeros."""
    advice = "pad the images' boxes to one number with torch.nn.utils.rnn.pad_sequence"
    if isinstance(boxes, list | tuple):
        raise TypeError(f"{op}: gt_bboxes should be a Tensor, but got list; {advice}")
    boxes = check.real(op, "gt_bboxes", boxes)
    if boxes.dim() != 3 or not has_shape(boxes, (images, boxes.shape[1], 4)):
        raise ValueError(
            f"{op}: gt_bboxes should have shape ({images}, G, 4), but got {tuple(boxes.shape)}; "
            f"{advice}"
        )
    labels = _for_each_box(op, "gt_labels", labels, boxes).to(dtype)
    if mask is not None:
        labels = torch.where(_for_each_box(op, "pad_gt_mask", mask, boxes) != 0, labels, -1.0)

    is_padding = labels < 0
    is_class = (labels >= 0) & (labels < classes) & (labels == labels.floor())
    rule = f"{op}: gt_labels should hold whole numbers below the number of classes"
    poison = nan_unless(is_padding | is_class, labels, IndexError, rule)
    labels = torch.where(is_class, labels, -1.0).long()
    boxes = torch.where(is_padding[..., None], 0.0, boxes.to(dtype)) + poison[..., None]
    if provably(labels.shape[1] == 0):
        return labels.new_full((images, 1), -1), boxes.new_zeros(images, 1, 4)
    return labels, boxes


def _for_each_box(op: str, name: str, values: Tensor, boxes: Tensor) -> Tensor:
    values = check.real(op, name, values).detach()
    shape = tuple(boxes.shape[:2])
    if has_shape(values, (*shape, 1)):
        return values.squeeze(2)
    if not has_shape(values, shape):
        raise ValueError(
            f"{op}: {name} should have shape {shape} or {(*shape, 1)}, but got "
            f"{tuple(values.shape)}"
        )
    return values
