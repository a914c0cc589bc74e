from typing import Any

from torch import Tensor
from torch.overrides import handle_torch_function, has_torch_function

from ._support import checks as check
from ._support import options as option
from ._support.dtypes import compute_dtype
from ._support.labels import NEEDS_DISTRIBUTION, read_label
from ._support.loss import NONE, loss_dtype, widens
from .cross_entropy import route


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
    if has_torch_function(tensors := (logits, label)):
        options: tuple[Any, ...] = (
            soft_label,
            ignore_index,
            numeric_stable_mode,
            return_softmax,
            axis,
        )
        return handle_torch_function(softmax_with_cross_entropy, tensors, logits, label, *options)
    check.floating(op, "logits", logits)
    option.flag(op, "soft_label", soft_label)
    option.flag(op, "numeric_stable_mode", numeric_stable_mode)
    option.flag(op, "return_softmax", return_softmax)
    ignore_index = option.int64(op, "ignore_index", ignore_index)
    axis = check.axis_of(op, "logits", logits, axis)
    label, soft = read_label(op, logits, label, axis, soft_label)
    if soft_label and not soft:
        raise TypeError(f"{op}: {NEEDS_DISTRIBUTION}")
    if label.dim() < logits.dim():
        label = label.unsqueeze(axis)

    widen = widens(logits)
    rest = (label, None, None, soft, axis, 0.0, ignore_index, NONE, widen, True)
    if not return_softmax:
        return route(logits, *rest)
    # Widened once, so that the two gradients are added before they are rounded.
    wide, dtype = logits.to(compute_dtype(logits.dtype)), loss_dtype(logits.dtype, widen)
    return route(wide, *rest).to(dtype), wide.softmax(axis).to(dtype)
