"""Paddle's older spelling of the unreduced cross entropy."""

from typing import Any

from torch import Tensor

from .._core.overrides import overridable
from ._support import checks as check
from ._support import options as option
from ._support.dtypes import compute_dtype
from ._support.labels import NEEDS_DISTRIBUTION, read_label
from ._support.loss import NONE, autocast_widens, loss_dtype
from .cross_entropy import checked_cross_entropy


@overridable
def softmax_with_cross_entropy(
    logits: Tensor,
    label: Tensor,
    soft_label: bool = False,
    ignore_index: int = -100,
    numeric_stable_mode: bool = True,
    return_softmax: bool = False,
    axis: int = -1,
) -> Any:
    """The unreduced ``cross_entropy``, with size 1 along ``axis``.

    Args:
        logits: K classes along ``axis``.
        label: A distribution with the shape of ``logits``, or class indices, with that axis absent
            or of size 1.
        soft_label: Only checked against ``label``, whose shape decides.
        ignore_index: Rows with this index have no loss.
        numeric_stable_mode: Ignored. It is always stable.
        return_softmax: Whether to return ``(loss, softmax)``.
        axis: The dimension of the classes.

    Example:
        >>> softmax_with_cross_entropy(torch.zeros(1, 2), torch.tensor([0]), return_softmax=True)
        (tensor([[0.6931]]), tensor([[0.5000, 0.5000]]))
    """
    op = "softmax_with_cross_entropy"
    check.floating(op, "logits", logits)
    option.flag(op, "soft_label", soft_label)
    option.flag(op, "numeric_stable_mode", numeric_stable_mode)
    option.flag(op, "return_softmax", return_softmax)
    ignore_index = option.int64(op, "ignore_index", ignore_index)
    axis = check.normalize_axis(op, "logits", logits, axis)
    label, soft = read_label(op, logits, label, axis, soft_label)
    if soft_label and not soft:
        raise TypeError(f"{op}: {NEEDS_DISTRIBUTION}")
    if label.dim() < logits.dim():
        label = label.unsqueeze(axis)

    widen = autocast_widens(logits)
    dtype = loss_dtype(logits.dtype, widen)
    if return_softmax:
        # Widened once, so that the two gradients are added before they are rounded.
        logits = logits.to(compute_dtype(logits.dtype))
    loss = checked_cross_entropy(
        logits, label, soft=soft, axis=axis, ignore_index=ignore_index, reduction=NONE, widen=widen
    )
    if return_softmax:
        return loss.to(dtype), logits.softmax(axis).to(dtype)
    return loss
