"""The loss that trains a linear-chain conditional random field (CRF)."""

from typing import Any

import torch
from torch import Tensor

from .._core.gradients import Gradients, reference_gradients
from .._core.kernel import Kernel
from .._core.overrides import overridable
from .._core.route import Route, backward_needs_reference
from ._support import checks as check
from ._support.classes import is_class_index
from ._support.dtensor import arange_like
from ._support.dtypes import compute_dtype
from ._support.loss import NONE, autocast_widens, loss_dtype, reduce_loss, reduction_code
from ._support.sequences import bos_and_eos, check_lengths, check_sequences, promoted_dtype
from ._support.sizes import has_shape
from ._support.values import require_of_each


@overridable
def crf_loss(
    potentials: Tensor,
    transition_params: Tensor,
    lengths: Tensor,
    label: Tensor,
    include_bos_eos_tag: bool = True,
    *,
    start: Tensor | None = None,
    stop: Tensor | None = None,
    reduction: str = "mean",
) -> Tensor:
    """The negative log-likelihood of ``label`` under a linear-chain CRF.

    For each sequence, it is the log of the sum of ``exp(score)`` over all paths, less the score of
    the label's path. Paths are scored as in ``viterbi_decode``.

    Args:
        potentials: (B, T, K). Nothing past a sequence's length is read.
        transition_params: (K, K), as ``[from, to]``. A score of -inf forbids a transition.
        lengths: (B,), from 0 to T, on the CPU or beside ``potentials``.
        label: (B, T), with a tag at each step within a length.
        include_bos_eos_tag: Take ``start`` from the last row of the transitions, and ``stop`` from
            the row before it.
        start: (K,), without ``include_bos_eos_tag``. By default 0.
        stop: The same.
        reduction: ``"none"`` gives (B,). ``"mean"`` is over the sequences.

    Example:
        >>> label, lengths = torch.tensor([[1, 0, -100]]), torch.tensor([2])
        >>> crf_loss(torch.zeros(1, 3, 2), torch.zeros(2, 2), lengths, label).exp()
        tensor(4.)
    """
    op = "crf_loss"
    check_sequences(op, potentials, transition_params, lengths, include_bos_eos_tag, start, stop)
    label = check.real(op, "label", label).detach()
    if not has_shape(label, potentials.shape[:2]):
        raise ValueError(
            f"{op}: label should have shape {tuple(potentials.shape[:2])}, a tag for each step, "
            f"but got {tuple(label.shape)}"
        )
    if torch.compiler.is_dynamo_compiling():  # a CUDA graph cannot hold the kernel's own copy
        lengths = lengths.to(potentials.device)
    widen = autocast_widens(potentials)
    code = reduction_code(op, reduction)
    if not include_bos_eos_tag:
        return _route(potentials, transition_params, start, stop, lengths, label, code, widen)
    # Widened once, so that the two gradients of its last rows are added before they are rounded.
    dtype = promoted_dtype(potentials, transition_params)
    transitions = transition_params.to(compute_dtype(dtype))
    start, stop = bos_and_eos(transitions)
    loss = _route(potentials, transitions, start, stop, lengths, label, code, widen)
    return loss.to(loss_dtype(dtype, widen))


class CrfLossFunction(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        potentials: Tensor,
        transitions: Tensor,
        start: Tensor | None,
        stop: Tensor | None,
        lengths: Tensor,
        label: Tensor,
        reduction: int,
        widen: bool,
    ) -> Tensor:
        tensors = (potentials, transitions, start, stop, lengths, label)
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
        potentials, transitions, start, stop, _lengths, _label = tensors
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
    lengths: Tensor,
    label: Tensor,
    reduction: int,
    widen: bool,
) -> Tensor:
    dtype = promoted_dtype(potentials, transitions, start, stop)
    potentials = potentials.to(compute_dtype(dtype))
    transitions = transitions.to(compute_dtype(dtype))
    # Widened once, so that the gradients of its two uses are added before they are rounded.
    stop = None if stop is None else stop.to(compute_dtype(dtype))
    _, steps, tags = potentials.shape
    lengths = lengths.to(potentials.device, torch.int64)[:, None]
    if steps < 2:  # so that the loops use the transitions, which then get a gradient
        potentials = torch.nn.functional.pad(potentials, (0, 0, 0, 2))
        label = torch.nn.functional.pad(label.double(), (0, 2))
    in_sequence = arange_like(potentials, potentials.shape[1]) < lengths
    is_label = (label.long()[..., None] == arange_like(potentials, tags)) & in_sequence[..., None]
    potentials = torch.where(in_sequence[..., None], potentials, 0.0)

    def add_unless_empty(scores: Tensor, start_or_stop: Tensor | None) -> Tensor:
        if start_or_stop is None:
            return scores
        return scores + torch.where(lengths > 0, start_or_stop.to(scores.dtype), 0.0)

    first_scores = add_unless_empty(potentials[:, 0], start)
    alpha, shifts = _forward_algorithm(first_scores, potentials, transitions, in_sequence)
    log_partition = _log_sum_exp(add_unless_empty(alpha, stop), dim=1)
    has_no_path = (log_partition == -torch.inf) | (lengths[:, 0] == 0)
    log_partition = torch.where(has_no_path, 0.0, log_partition)

    path, is_last_tag = _score_label(
        first_scores, potentials, transitions, in_sequence, is_label, shifts
    )
    label_score = torch.where(is_last_tag, add_unless_empty(path, stop), 0.0).sum(1)

    is_invalid = (in_sequence & ~is_class_index(label, tags)) | (lengths < 0) | (lengths > steps)
    loss = torch.where(is_invalid.any(1), torch.nan, log_partition - label_score)
    return reduce_loss(loss, reduction, dtype, widen)


def _forward_algorithm(
    first_scores: Tensor, potentials: Tensor, transitions: Tensor, in_sequence: Tensor
) -> tuple[Tensor, list[Tensor]]:
    """For each last tag, the log of the sum of exp(score) over all paths that end in it.

    Each step after the first subtracts a shift, so that a long sequence loses no digits. The shifts
    are returned too. They cancel in the loss once the label's score has lost them as well.
    """
    alpha, shifts = first_scores, []
    for step in range(1, potentials.shape[1]):
        continues = in_sequence[:, step, None]
        pairs = torch.where(continues[..., None], alpha[..., None] + transitions, 0.0)
        extended = _log_sum_exp(pairs, dim=1) + potentials[:, step]
        largest = extended.detach().amax(1, keepdim=True)
        shifts.append(torch.where(largest.abs() < torch.inf, largest, 0.0))
        alpha = torch.where(continues, extended - shifts[-1], alpha)
    return alpha, shifts


def _score_label(
    first_scores: Tensor,
    potentials: Tensor,
    transitions: Tensor,
    in_sequence: Tensor,
    is_label: Tensor,
    shifts: list[Tensor],
) -> tuple[Tensor, Tensor]:
    """The score of the label's path, at its last tag and with 0 at the others; and that mask."""
    is_last_tag = is_label[:, 0]
    path = torch.where(is_last_tag, first_scores, 0.0)
    for step, shift in enumerate(shifts, start=1):
        continues = in_sequence[:, step, None]
        arrivals = torch.where(is_last_tag[..., None], path[..., None] + transitions, 0.0).sum(1)
        extended = torch.where(is_label[:, step], arrivals + potentials[:, step] - shift, 0.0)
        path = torch.where(continues, extended, path)
        # onnxruntime has no Where for bools.
        is_last_tag = is_label[:, step] | (is_last_tag & ~continues)
    return path, is_last_tag


def _log_sum_exp(x: Tensor, dim: int) -> Tensor:
    """With a gradient of 0, where torch's is NaN, if every term is -inf."""
    largest = x.detach().amax(dim)
    is_empty = largest == -torch.inf
    total = (x - torch.where(is_empty, 0.0, largest).unsqueeze(dim)).exp().sum(dim)
    return largest + torch.where(is_empty, 1.0, total).log()


def _check_values(
    potentials: Tensor,
    transitions: Tensor,
    start: Tensor | None,
    stop: Tensor | None,
    lengths: Tensor,
    label: Tensor,
    reduction: int,
    widen: bool,
) -> None:
    _, steps, tags = potentials.shape
    check_lengths("crf_loss", lengths, steps)
    in_sequence = arange_like(label, steps) < lengths.to(label.device, torch.int64)[:, None]
    rule = f"crf_loss: label should hold whole class indices from 0 to {tags - 1}"
    require_of_each(label, is_class_index(label, tags) | ~in_sequence, IndexError, rule)


def _loss_from_kernel(*args: Any) -> Tensor:
    loss, _history = _kernel(*args)
    return loss


def _fake(
    potentials: Tensor,
    transitions: Tensor,
    start: Tensor | None,
    stop: Tensor | None,
    lengths: Tensor,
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
    lengths: Tensor,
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
