"""What the label of a cross entropy means, and whether it is a good one."""

from typing import Any

import torch
from torch import Tensor

from ..._core.warning import warn
from . import checks as check
from .dtypes import compute_dtype
from .sizes import has_shape, provably

NEEDS_DISTRIBUTION = (
    "soft_label=True needs a floating label of the logits' shape, but got class indices; "
    "pass soft_label=False"
)


def read_label(
    op: str, input: Tensor, label: Any, axis: int, soft_label: bool
) -> tuple[Tensor, bool]:
    """The label as the kernels take it, and whether it is a distribution."""
    label = check.real(op, "label", label)
    soft = _is_distribution(op, input, label, axis)
    if provably(input.shape[axis] == 1):
        warn(
            f"{op}: there is only one class on axis {axis}, whose softmax is always 1; for a "
            "binary head use two classes, or binary_cross_entropy_with_logits"
        )
    if not soft:
        if label.requires_grad:
            label = label.detach()
        if not label.dim():
            label = check.scalar_to_device(input.device, label)
    elif not (soft_label or label.is_floating_point() or label.dtype == torch.bool):
        warn(
            f"{op}: an integer label with the shape of the logits is read as a distribution, not "
            "as class indices; pass soft_label=True if it is one-hot, or give the logits a "
            "dimension of classes"
        )
    return label, soft


def _is_distribution(op: str, input: Tensor, label: Tensor, axis: int) -> bool:
    shape = tuple(input.shape)
    before, after = shape[:axis], shape[axis + 1 :]
    if has_shape(label, (*before, *after)):
        return False
    if has_shape(label, shape):
        # With one class, indices of size 1 have the logits' shape too, so the dtype decides.
        return bool(shape[axis] != 1) or label.is_floating_point()
    if has_shape(label, (*before, 1, *after)):
        return False
    raise ValueError(
        f"{op}: label should have shape {(*before, *after)} or {(*before, 1, *after)} for class "
        f"indices, or {shape} for a distribution, but got {tuple(label.shape)}; "
        f"the classes are on axis {axis}, so pass axis= if they are elsewhere"
    )


def is_ignored(label: Tensor, ignore_index: int) -> Tensor:
    """Compares in a wide dtype, since the label's own may not hold `ignore_index`."""
    dtype = compute_dtype(label.dtype) if label.is_floating_point() else torch.int64
    return label.to(dtype) == ignore_index
