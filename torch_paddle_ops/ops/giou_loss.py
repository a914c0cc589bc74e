"""The generalised IoU of boxes as a loss. It is composed of torch's operators."""

import torch
from torch import Tensor

from .._core.overrides import overridable
from ._support import checks as check
from ._support import options as option
from ._support.boxes import Sides, shared_area
from ._support.dtypes import compute_dtype, result_dtype
from ._support.loss import autocast_widens, reduce_loss, reduction_code

_OP = "giou_loss"


@overridable
def giou_loss(pbox: Tensor, gbox: Tensor, eps: float = 1e-10, *, reduction: str = "none") -> Tensor:
    """``1 - IoU + (hull - union) / hull``, where the hull is the smallest box around the two.

    Unlike ``1 - IoU``, it has a gradient for boxes that do not overlap.

    Args:
        pbox: Predicted boxes, of shape (..., 4), as ``x1, y1, x2, y2``.
        gbox: The true boxes, of the same shape.
        eps: Is added to the areas of the union and the hull.
        reduction: ``"none"`` gives the shape (...). ``"mean"`` and ``"sum"`` give a 0-d tensor.

    Example:
        >>> giou_loss(torch.tensor([[0.0, 0, 1, 1]]), torch.tensor([[3.0, 0, 4, 1]]))
        tensor([1.5000])
    """
    gbox = check.score_and_label(_OP, "pbox", pbox, gbox, label_name="gbox")
    if not pbox.dim() or pbox.shape[-1] != 4:
        raise ValueError(f"{_OP}: pbox should have shape (..., 4), but got {tuple(pbox.shape)}")
    eps = option.number(_OP, "eps", eps, low=0)
    code = reduction_code(_OP, reduction)

    loss_dtype = result_dtype(pbox, gbox)
    dtype = compute_dtype(loss_dtype)
    predicted, true = Sides.of(pbox.to(dtype)), Sides.of(gbox.to(dtype))
    shared = shared_area(predicted, true)
    union = _area(predicted) + _area(true) - shared + eps
    hull = _area(_around(predicted, true)) + eps
    loss = 1 - shared / union + (hull - union) / hull
    return reduce_loss(loss, code, loss_dtype, autocast_widens(pbox))


def _area(boxes: Sides) -> Tensor:
    return (boxes.x2 - boxes.x1) * (boxes.y2 - boxes.y1)


def _around(first: Sides, second: Sides) -> Sides:
    return Sides(
        torch.minimum(first.x1, second.x1),
        torch.minimum(first.y1, second.y1),
        torch.maximum(first.x2, second.x2),
        torch.maximum(first.y2, second.y2),
    )
