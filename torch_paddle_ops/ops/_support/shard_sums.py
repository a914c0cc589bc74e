"""The two steps of a sharded cross entropy that read one rank's logits.

csrc/math/cross_entropy.h derives the formulas. A class index counts from the shard's first class.
It is the shard's size for a class of another rank, and -1 in an ignored row. Smoothing always
comes with a prior.
"""

import math
from typing import Any

import torch
from torch import Tensor

from ..._core.extension import native
from ..._core.kernel import Kernel
from ..._core.route import Route
from .dtypes import compute_dtype
from .loss import NONE


def shard_row_sums_reference(
    input: Tensor,
    label: Tensor,
    weight: Tensor | None,
    prior: Tensor | None,
    soft: bool,
    axis: int,
    epsilon: float,
    softmax: bool,
) -> Tensor:
    """The fields of RowSums, each with one number for each row."""
    x, q = _logits_and_targets(input, label, prior, soft, axis, epsilon)
    if softmax:
        # The maximum stays finite, so that logits that are all -inf never give inf - inf.
        padded = torch.nn.functional.pad(x, (0, 1), value=torch.finfo(x.dtype).min)
        row_max = padded.amax(-1)
        log_p = x - row_max.unsqueeze(-1)
        exps = log_p.exp().sum(-1)
    else:
        row_max = x.new_zeros(x.shape[:-1])
        log_p = x.log()
        exps = torch.ones_like(row_max)
    gaps = -_times_or_zero(q, log_p).sum(-1)
    mass = q.sum(-1)
    row_weight = mass if weight is None else _times_or_zero(q, weight.to(q.dtype)).sum(-1)
    return torch.stack([row_max, exps, gaps, mass, row_weight]).view(5, row_max.numel())


def shard_gradient_reference(
    grad: Tensor,
    input: Tensor,
    label: Tensor,
    weight: Tensor | None,
    prior: Tensor | None,
    statistics: Tensor,
    soft: bool,
    axis: int,
    epsilon: float,
    reduction: int,
    softmax: bool,
) -> Tensor:
    """`statistics` holds arrays of one number for each whole row, and then the mean's factor."""
    x, q = _logits_and_targets(input, label, prior, soft, axis, epsilon)
    arrays = 2 if weight is None else 3
    row_max, softmax_factor, *row_weight = statistics[:-1].view(arrays, *x.shape[:-1], 1)
    weighted_q = q * row_weight[0] if row_weight else q
    if softmax:
        slope = softmax_factor * (x - row_max).exp() - weighted_q
    else:
        slope = torch.where(q == 0, 0.0, -weighted_q / x)
    scale = grad.to(x.dtype).movedim(axis, -1) if reduction == NONE else grad * statistics[-1]
    gradient = (slope * scale).movedim(-1, axis)
    if not soft:
        gradient = torch.where(label < 0, 0.0, gradient)
    return gradient.to(input.dtype)


def _logits_and_targets(
    input: Tensor, label: Tensor, prior: Tensor | None, soft: bool, axis: int, epsilon: float
) -> tuple[Tensor, Tensor]:
    """The logits and the smoothed label, with the classes last. An ignored row's label is 0."""
    dtype = compute_dtype(input.dtype)
    x = input.to(dtype).movedim(axis, -1)
    label = label.movedim(axis, -1)
    q = (label if soft else label == torch.arange(x.shape[-1], device=x.device)).to(dtype)
    if prior is not None:
        q = (1 - epsilon) * q + epsilon * prior.to(dtype)
    if soft:
        return x, q
    is_ignored = label < 0
    return torch.where(is_ignored, 1.0, x), torch.where(is_ignored, 0.0, q)


def _times_or_zero(q: Tensor, values: Tensor) -> Tensor:
    return torch.where(q == 0, 0.0, q * values)


def _fake_row_sums(
    input: Tensor, label: Tensor, weight: Any, prior: Any, soft: bool, axis: int, *_: Any
) -> Tensor:
    rows = math.prod(size for dim, size in enumerate(input.shape) if dim != axis)
    return input.new_empty((native.SUMS_PER_ROW, rows), dtype=compute_dtype(input.dtype))


_row_sums_kernel = Kernel("parallel_cross_entropy", _fake_row_sums)
_grad_kernel = Kernel(
    "parallel_cross_entropy_backward", lambda grad, input, *_: torch.empty_like(input)
)
_ANY_SIZE = {"cpu": 0, "cuda": 0}
shard_row_sums = Route(
    _row_sums_kernel, None, shard_row_sums_reference, compiles_to_kernel=_ANY_SIZE
)
shard_gradient = Route(_grad_kernel, None, shard_gradient_reference, compiles_to_kernel=_ANY_SIZE)
