import torch
from torch import Tensor
from torch.overrides import handle_torch_function, has_torch_function

from .. import _checks as check
from .._loss import PointwiseLoss, compute_dtype, finish, reduction_code, widens


def modified_huber_loss(input: Tensor, label: Tensor, *, reduction: str = "none") -> Tensor:
    """The modified Huber loss for two classes.

    With ``z = input`` for label 1 and ``z = -input`` for label 0 or -1, the loss is ``-4z`` below
    -1, ``(1 - z)^2`` from -1 to 1, and 0 above.

    Args:
        input: Scores, of any shape.
        label: 1, 0 or -1 in any real dtype or bool, with the shape of ``input``.
        reduction: ``"none"`` keeps the shape. ``"mean"`` and ``"sum"`` give a 0-d tensor.

    Example:
        >>> modified_huber_loss(torch.tensor([-2.0, -1.0, 0.0, 1.0, 2.0]), torch.ones(5))
        tensor([8., 4., 1., 0., 0.])
    """
    if has_torch_function(tensors := (input, label)):
        return handle_torch_function(
            modified_huber_loss, tensors, input, label, reduction=reduction
        )
    op = "modified_huber_loss"
    label = check.score_and_label(op, "input", input, label)
    if label.requires_grad:
        label = label.detach()
    return ModifiedHuberLoss.run(input, label, reduction_code(op, reduction), widens(input))


class ModifiedHuberLoss(PointwiseLoss):
    op_name = "modified_huber_loss"
    tensors = 2

    @staticmethod
    def reference(input: Tensor, label: Tensor, reduction: int, widen: bool) -> Tensor:
        dtype = compute_dtype(input.dtype)
        label = label.detach().to(dtype)
        sign = torch.where(label == 0, -1.0, torch.where(label.abs() == 1, label, torch.nan))
        z = input.to(dtype) * sign
        gap = torch.where((z < -1) | (z >= 1), 0.0, 1 - z)
        return finish(torch.where(z < -1, -4 * z, gap * gap), reduction, input.dtype, widen)
