from torch import Tensor
from torch.overrides import handle_torch_function, has_torch_function

from .. import _checks as check
from .._loss import PointwiseLoss, compute_dtype, finish, reduction_code, widens


def log_loss(
    input: Tensor,
    label: Tensor,
    epsilon: float = 1e-4,
    name: str | None = None,
    *,
    reduction: str = "none",
) -> Tensor:
    """``-label * log(input + epsilon) - (1 - label) * log(1 - input + epsilon)``.

    Under autocast, take the sigmoid before it in float32: in bfloat16, ``sigmoid(6.3)`` is 1.

    Args:
        input: Probabilities, of any shape.
        label: From 0 to 1, in any real dtype or bool, with the shape of ``input``.
        epsilon: Keeps the logarithms finite. It must not be negative.
        name: Ignored.
        reduction: ``"none"`` keeps the shape. ``"mean"`` and ``"sum"`` give a 0-d tensor.

    Example:
        >>> log_loss(torch.tensor([0.0, 0.5]), torch.tensor([1, 0]))
        tensor([9.2103, 0.6929])
    """
    op = "log_loss"
    if has_torch_function(tensors := (input, label)):
        return handle_torch_function(log_loss, tensors, input, label, epsilon, reduction=reduction)
    label = check.score_and_label(op, "input", input, label)
    epsilon = check.number(op, "epsilon", epsilon, 0)
    return LogLoss.run(input, label, epsilon, reduction_code(op, reduction), widens(input))


class LogLoss(PointwiseLoss):
    op_name = "log_loss"
    tensors = 2
    compiles_to_kernel_from = 2**16

    @staticmethod
    def reference(
        input: Tensor, label: Tensor, epsilon: float, reduction: int, widen: bool
    ) -> Tensor:
        dtype = compute_dtype(input.dtype)
        p, label = input.to(dtype), label.to(dtype)
        loss = (label - 1) * (1 - p + epsilon).log() - label * (p + epsilon).log()
        return finish(loss, reduction, input.dtype, widen)
