"""What the losses share: reductions, the dtype of the result, and terms of their references.

Kernels and references take a flag `widen`. It asks for a float32 loss from half inputs.
"""

import torch
from torch import Tensor
from torch.nn.functional import softplus

from . import options as option
from .dtypes import HALF_DTYPES, compute_dtype

REDUCTIONS = ("none", "mean", "sum")
NONE, MEAN, SUM = range(3)  # the codes that the kernels take


def reduction_code(op: str, reduction: str) -> int:
    return option.choice(op, "reduction", reduction, REDUCTIONS)


def autocast_widens(score: Tensor) -> bool:
    """Whether autocast asks for a float32 loss from this half tensor."""
    if score.dtype not in HALF_DTYPES or score.is_meta:
        return False
    return torch.is_autocast_enabled("cpu" if score.is_cpu else score.device.type)


def loss_dtype(dtype: torch.dtype, widen: bool) -> torch.dtype:
    return compute_dtype(dtype) if widen else dtype


def reduce_loss(loss: Tensor, reduction: int, dtype: torch.dtype, widen: bool) -> Tensor:
    """Reduces a reference's loss, and rounds it once."""
    if reduction == MEAN:
        loss = loss.mean()
    elif reduction == SUM:
        loss = loss.sum()
    return loss.to(loss_dtype(dtype, widen))


def fake_loss(score: Tensor, dtype: torch.dtype, reduction: int, widen: bool) -> Tensor:
    """The result of a pointwise loss's fake. Unreduced, it is laid out like `score`."""
    if reduction == NONE:
        return torch.empty_like(score, dtype=loss_dtype(dtype, widen))
    return score.new_empty((), dtype=loss_dtype(dtype, widen))


def clamp_logit(logit: Tensor) -> Tensor:
    """A sigmoid is flat past these bounds, and the clamp keeps inf * 0 out of its gradient."""
    return logit.clamp(-1000, 1000)


def accurate_softplus(x: Tensor) -> Tensor:
    """torch's softplus turns linear at 20, which is too early for float64."""
    return softplus(x, beta=1, threshold=40)


def binary_cross_entropy_with_logits(logit: Tensor, label: Tensor) -> Tensor:
    """Unlike torch's, it is 0 for an infinite logit on the label's side."""

    def term(probability: Tensor, z: Tensor) -> Tensor:
        would_be_nan = (probability == 0) & (z == torch.inf)
        return probability * accurate_softplus(torch.where(would_be_nan, 0.0, z))

    return term(label, -logit) + term(1 - label, logit)
