"""What the losses share: reductions, the dtype of the result, and terms of their references."""

import torch
from torch import Tensor
from torch.nn.functional import softplus

from . import options as option
from .dtypes import HALF_DTYPES, compute_dtype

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


def flat_ended(logit: Tensor) -> Tensor:
    """For a sigmoid, which is flat past the clamp. Its mask keeps inf * 0 out of the gradient."""
    return logit.clamp(-1000, 1000)


def logit_cross_entropy(logit: Tensor, label: Tensor) -> Tensor:
    """Binary, and 0 for an infinite logit on the label's side."""

    def side(share: Tensor, z: Tensor) -> Tensor:
        return share * softplus(torch.where((share == 0) & (z == torch.inf), 0.0, z), 1, 40)

    return side(label, -logit) + side(1 - label, logit)
