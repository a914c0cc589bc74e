"""What the losses share: reductions, and the dtype of the result."""

import torch
from torch import Tensor

from . import _options as option
from ._dtypes import HALF_DTYPES, compute_dtype

REDUCTIONS = ("none", "mean", "sum")
NONE, MEAN, SUM = range(3)


def reduction_code(op: str, reduction: str) -> int:
    return option.choice(op, "reduction", reduction, REDUCTIONS)


def widens(score: Tensor) -> bool:
    """Whether autocast asks for a float32 loss from this half tensor."""
    if score.dtype not in HALF_DTYPES or score.is_meta:
        return False
    return torch.is_autocast_enabled("cpu" if score.is_cpu else score.device.type)


def loss_dtype(dtype: torch.dtype, widen: bool) -> torch.dtype:
    return compute_dtype(dtype) if widen else dtype


def finish(loss: Tensor, reduction: int, dtype: torch.dtype, widen: bool) -> Tensor:
    """Reduces a reference's loss, and rounds it once."""
    if reduction != NONE:
        loss = loss.mean() if reduction == MEAN else loss.sum()
    return loss.to(loss_dtype(dtype, widen))


def fake_loss(lead: Tensor, dtype: torch.dtype, reduction: int, widen: bool) -> Tensor:
    if reduction == NONE:
        return torch.empty_like(lead, dtype=loss_dtype(dtype, widen))
    return lead.new_empty((), dtype=loss_dtype(dtype, widen))
