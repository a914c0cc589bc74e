"""What the losses share: reductions, and the rules for the dtypes to compute and return in."""

from typing import Any

import torch
from torch import Tensor

from . import _checks as check
from ._operator import Gradients, Kernel, Operator

_REDUCTIONS = ("none", "mean", "sum")
NONE, MEAN, SUM = range(3)


def reduction_code(op: str, reduction: str) -> int:
    return check.choice(op, "reduction", reduction, _REDUCTIONS)


def widens(score: Tensor) -> bool:
    """Whether autocast asks for a float32 loss from this half tensor."""
    if score.dtype not in check.HALF_DTYPES or score.is_meta:
        return False
    return torch.is_autocast_enabled("cpu" if score.is_cpu else score.device.type)


def compute_dtype(dtype: torch.dtype) -> torch.dtype:
    return torch.float64 if dtype == torch.float64 else torch.float32


def loss_dtype(dtype: torch.dtype, widen: bool) -> torch.dtype:
    return compute_dtype(dtype) if widen else dtype


def finish(loss: Tensor, reduction: int, dtype: torch.dtype, widen: bool) -> Tensor:
    """Reduces a reference's loss, and rounds it once."""
    if reduction != NONE:
        loss = loss.mean() if reduction == MEAN else loss.sum()
    return loss.to(loss_dtype(dtype, widen))


def fake_loss(lead: Tensor, dtype: torch.dtype, reduction: int, widen: bool) -> Tensor:
    dtype = loss_dtype(dtype, widen)
    return (
        torch.empty_like(lead, dtype=dtype)
        if reduction == NONE
        else lead.new_empty((), dtype=dtype)
    )


class PointwiseLoss(Operator):
    """A loss of one score, whose last two options are `reduction` and `widen`."""

    @staticmethod
    def gradients(ctx: Any, kernel: Kernel, grad: Tensor, *saved: Tensor) -> Gradients:
        return (kernel(grad, *saved, *ctx.options[:-1]),)

    @staticmethod
    def fake(score: Tensor, *rest: Any) -> Tensor:
        return fake_loss(score, score.dtype, *rest[-2:])
