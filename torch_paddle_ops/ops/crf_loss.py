"""The loss that trains a linear-chain conditional random field (CRF)."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from .._core.gradients import Gradients, reference_gradients
from .._core.kernel import Kernel
from .._core.overrides import overridable
from .._core.route import Route, backward_needs_reference
from ._support import checks as check
from ._support import loss as losses
from ._support import options as option
from ._support.classes import is_class_index
from ._support.dtensor import arange_like
from ._support.dtypes import compute_dtype
from ._support.forward_algorithm import forward_algorithm, log_sum_exp, widened_scores
from ._support.loss import NONE, SUM, autocast_widens, loss_dtype, reduce_loss
from ._support.sequences import (
    bos_and_eos,
    check_extent_values,
    check_sequences,
    for_crf_kernel,
    has_bad_length,
    promoted_dtype,
    steps_in,
)
from ._support.sizes import has_shape
from ._support.values import require_of_each

REDUCTIONS = (*losses.REDUCTIONS, "token_mean")


@overridable
def crf_loss(
    potentials: Tensor,
    transition_params: Tensor,
    lengths: Tensor | None,
    label: Tensor,
    include_bos_eos_tag: bool = True,
    *,
    start: Tensor | None = None,
    stop: Tensor | None = None,
    reduction: str = "mean",
    mask: Tensor | None = None,
) -> Tensor:
    """The negative log-likelihood of ``label`` under a linear-chain CRF.

    For each sequence, it is the log of the sum of ``exp(score)`` over all paths, less the score of
    the label's path. Paths are scored as in ``viterbi_decode``.

    Args:
        potentials: (B, T, K). Nothing past a sequence's length is read.
        transition_params: (K, K), as ``[from, to]``. A score of -inf forbids a transition.
        lengths: (B,), from 0 to T, on the CPU or beside ``potentials``. None with a mask.
        label: (B, T), with a tag at each step.
        include_bos_eos_tag: Take ``start`` from the last row of the transitions, and ``stop`` from
            the row before it.
        start: (K,), without ``include_bos_eos_tag``. By default 0.
        stop: The same.
        reduction: ``"none"`` gives (B,). ``"mean"`` is over the sequences, and ``"token_mean"``
            over their steps. ``"sum"`` adds them up.
        mask: (B, T), in place of ``lengths``. A false step is skipped, wherever it is.

    Example:
        >>> label, lengths = torch.tensor([[1, 0, -100]]), torch.tensor([2])
        >>> crf_loss(torch.zeros(1, 3, 2), torch.zeros(2, 2), lengths, label).exp()
        tensor(4.)
    """
    op = "crf_loss"
    scores = (potentials, transition_params, start, stop)
    extent = check_sequences(op, *scores, lengths, mask, include_bos_eos_tag)
    label = check.real(op, "label", label).detach()
    if not has_shape(label, potentials.shape[:2]):
        raise ValueError(
            f"{op}: label should have shape {tuple(potentials.shape[:2])}, a tag for each step, "
            f"but got {tuple(label.shape)}"
        )
    extent = for_crf_kernel(extent, potentials)
    widen = autocast_widens(potentials)
    code = option.choice(op, "reduction", reduction, REDUCTIONS)
    dtype = promoted_dtype(*scores)
    if include_bos_eos_tag:
        # Widened once, so that the two gradients of its last rows are added before rounding.
        transitions = transition_params.to(compute_dtype(dtype))
        scores = (potentials, transitions, *bos_and_eos(transitions))
    if reduction == "token_mean":
        total = _route(*scores, extent, label, SUM, True)  # widened, so that it is rounded once
        loss = total / extent.sum(dtype=torch.int64).clamp(min=1)
    else:
        loss = _route(*scores, extent, label, code, widen)
    return loss.to(loss_dtype(dtype, widen))


class CrfLossFunction(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        potentials: Tensor,
        transitions: Tensor,
        start: Tensor | None,
        stop: Tensor | None,
        extent: Tensor,
        label: Tensor,
        reduction: int,
        widen: bool,
    ) -> Tensor:
        tensors = (potentials, transitions, start, stop, extent, label)
        # `history` is what the forward algorithm found at each step, which backward retraces.
        loss, history = _kernel(*tensors, reduction, widen)
        ctx.save_for_backward(*tensors, history)
        ctx.reduction, ctx.widen = reduction, widen
        return loss

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Gradients:
        *tensors, history = ctx.saved_tensors
        if backward_needs_reference(grad, *tensors):
            args = (*tensors, ctx.reduction, ctx.widen)
            return reference_gradients(ctx, grad, crf_loss_reference, *args)
        potentials, transitions, start, stop, _extent, _label = tensors
        need_potentials, need_transitions, need_start, need_stop, *_ = ctx.needs_input_grad
        grad_potentials, grad_transitions, grad_start_and_stop = _grad_kernel(
            grad, *tensors, history, ctx.reduction, need_transitions
        )
        return (
            grad_potentials.to(potentials.dtype) if need_potentials else None,
            grad_transitions.to(transitions.dtype) if need_transitions else None,
            grad_start_and_stop[0].to(start.dtype) if need_start else None,
            grad_start_and_stop[1].to(stop.dtype) if need_stop else None,
        ) + (None,) * 4


def crf_loss_reference(
    potentials: Tensor,
    transitions: Tensor,
    start: Tensor | None,
    stop: Tensor | None,
    extent: Tensor,
    label: Tensor,
    reduction: int,
    widen: bool,
) -> Tensor:
    """A sum of terms that are never negative, as csrc/math/crf.h derives it."""
    dtype = promoted_dtype(potentials, transitions, start, stop)
    potentials, transitions, start, stop = widened_scores(potentials, transitions, start, stop)
    is_step = steps_in(extent, potentials)
    is_bad_label = is_step & ~is_class_index(label, potentials.shape[2])
    is_invalid = is_bad_label.any(1) | has_bad_length(extent, potentials)
    is_label = label.long()[..., None] == arange_like(potentials, potentials.shape[2])
    if potentials.shape[1] < 2:  # so that the loops use the transitions, which then get a gradient
        potentials, is_label = (pad(tensor, (0, 0, 0, 2)) for tensor in (potentials, is_label))
        is_step = pad(is_step, (0, 2))
    potentials = torch.where(is_step[..., None], potentials, 0.0)
    alpha, _ = forward_algorithm(potentials, transitions, start, is_step)

    # After each step, the label either goes on to its next tag, or stops.
    outgoing, onward_scores = torch.zeros_like(alpha[:, 0]) + stop, []
    for step in reversed(range(potentials.shape[1])):
        onward_scores.append(outgoing)
        into_label = torch.where(is_label[:, step, None], transitions, 0.0).sum(2)
        outgoing = torch.where(is_step[:, step, None], into_label, outgoing)
    scores = torch.where(is_step[..., None], alpha + torch.stack(onward_scores[::-1], 1), 0.0)
    terms = torch.where(is_step, _loss_terms(scores, is_label), 0.0)
    loss = torch.where(is_invalid, torch.nan, terms.sum(1))
    return reduce_loss(loss, reduction, dtype, widen)


def _loss_terms(scores: Tensor, is_label: Tensor) -> Tensor:
    """-log softmax(scores) at the label, with all its digits however small it is."""
    own = torch.where(is_label, scores, 0.0).sum(2)
    rivals = log_sum_exp(torch.where(is_label, -torch.inf, scores), dim=2)
    # A forbidden label has an infinite loss, even where every rival is forbidden too.
    has_no_path = (own == -torch.inf) & (rivals == -torch.inf)
    return losses.accurate_softplus(torch.where(has_no_path, 0.0, rivals) - own)


def _check_values(
    potentials: Tensor,
    transitions: Tensor,
    start: Tensor | None,
    stop: Tensor | None,
    extent: Tensor,
    label: Tensor,
    reduction: int,
    widen: bool,
) -> None:
    _, steps, tags = potentials.shape
    check_extent_values("crf_loss", extent, steps)
    is_valid = is_class_index(label, tags) | ~steps_in(extent, potentials)
    rule = f"crf_loss: label should hold whole class indices from 0 to {tags - 1}"
    require_of_each(label, is_valid, IndexError, rule)


def _loss_from_kernel(*args: Any) -> Tensor:
    loss, _history = _kernel(*args)
    return loss


def _fake(
    potentials: Tensor,
    transitions: Tensor,
    start: Tensor | None,
    stop: Tensor | None,
    extent: Tensor,
    label: Tensor,
    reduction: int,
    widen: bool,
) -> tuple[Tensor, Tensor]:
    batch, steps, tags = potentials.shape
    dtype = promoted_dtype(potentials, transitions, start, stop)
    return (
        potentials.new_empty((batch,) if reduction == NONE else (), dtype=loss_dtype(dtype, widen)),
        potentials.new_empty((batch, steps, 2, tags), dtype=compute_dtype(dtype)),
    )


def _fake_grad(
    grad: Tensor,
    potentials: Tensor,
    transitions: Tensor,
    start: Tensor | None,
    stop: Tensor | None,
    extent: Tensor,
    label: Tensor,
    history: Tensor,
    reduction: int,
    need_transitions: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    tags = potentials.shape[2]
    dtype = compute_dtype(promoted_dtype(potentials, transitions, start, stop))
    return (
        potentials.new_empty(potentials.shape),
        potentials.new_empty((tags, tags) if need_transitions else (0, 0), dtype=dtype),
        potentials.new_empty((2, tags), dtype=dtype),
    )


_kernel = Kernel("crf_loss", _fake)
_grad_kernel = Kernel("crf_loss_backward", _fake_grad)
_kernel.register_backward(CrfLossFunction)
_route = Route(
    _loss_from_kernel,
    CrfLossFunction,
    crf_loss_reference,
    check_values=_check_values,
    compiles_to_kernel={"cpu": 0, "cuda": 0},
)
