from typing import Any

import torch
from torch import Tensor
from torch.overrides import handle_torch_function, has_torch_function

from .._core.gradients import Gradients, reference_gradients
from .._core.kernel import Kernel
from .._core.route import Route, backward_needs_reference
from ._support import checks as check
from ._support.classes import is_class_index
from ._support.dtensor import arange_for
from ._support.dtypes import compute_dtype
from ._support.loss import NONE, finish, loss_dtype, reduction_code, widens
from ._support.sequences import End, bos_and_eos, check_chains, promoted_dtype
from ._support.sizes import has_shape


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
    op, given = "crf_loss", (potentials, transition_params, lengths)
    if has_torch_function(tensors := (*given, label, start, stop)):
        named: dict[str, Any] = {"start": start, "stop": stop, "reduction": reduction}
        return handle_torch_function(crf_loss, tensors, *given, label, include_bos_eos_tag, **named)
    check_chains(op, *given, include_bos_eos_tag, start, stop)
    label = check.real(op, "label", label).detach()
    if not has_shape(label, potentials.shape[:2]):
        raise ValueError(
            f"{op}: label should have shape {tuple(potentials.shape[:2])}, a tag for each step, "
            f"but got {tuple(label.shape)}"
        )
    if torch.compiler.is_dynamo_compiling():  # a CUDA graph cannot hold the kernel's own copy
        lengths = lengths.to(potentials.device)
    widen = widens(potentials)
    rest = (lengths, label, reduction_code(op, reduction), widen)
    if not include_bos_eos_tag:
        return _route(potentials, transition_params, start, stop, *rest)
    # Widened once, so that the two gradients of its last rows are added before they are rounded.
    dtype = promoted_dtype(potentials, transition_params)
    wide = transition_params.to(compute_dtype(dtype))
    return _route(potentials, wide, *bos_and_eos(wide), *rest).to(loss_dtype(dtype, widen))


class CrfLossFunction(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        potentials: Tensor,
        transitions: Tensor,
        start: End,
        stop: End,
        lengths: Tensor,
        label: Tensor,
        reduction: int,
        widen: bool,
    ) -> Tensor:
        tensors = (potentials, transitions, start, stop, lengths, label)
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
        needs = ctx.needs_input_grad
        *grads, ends = _grad_kernel(grad, *tensors, history, ctx.reduction, needs[1])
        grads += [ends[0], ends[1]]
        wanted = [grads[i].to(tensors[i].dtype) if needs[i] else None for i in range(4)]
        return (*wanted, None, None, None, None)


def crf_loss_reference(
    potentials: Tensor,
    transitions: Tensor,
    start: End,
    stop: End,
    lengths: Tensor,
    label: Tensor,
    reduction: int,
    widen: bool,
) -> Tensor:
    dtype = promoted_dtype(potentials, transitions, start, stop)
    x, transitions = (t.to(compute_dtype(dtype)) for t in (potentials, transitions))
    _, steps, tags = x.shape
    lengths = lengths.to(x.device, torch.int64)[:, None]
    if steps < 2:  # so that the loop below uses the transitions
        x = torch.nn.functional.pad(x, (0, 0, 0, 2))
        label = torch.nn.functional.pad(label.double(), (0, 2))
    inside = arange_for(x, x.shape[1]) < lengths
    hot = (label.long()[..., None] == arange_for(x, tags)) & inside[..., None]
    x = torch.where(inside[..., None], x, 0.0)

    def add_end(scores: Tensor, end: End) -> Tensor:
        return scores if end is None else scores + torch.where(lengths > 0, end.to(x.dtype), 0.0)

    # `path` is 0 but at the label's tag, where it is the score of the label so far.
    alpha = add_end(x[:, 0], start)
    path, last = torch.where(hot[:, 0], alpha, 0.0), hot[:, 0]
    for t in range(1, x.shape[1]):
        moves = inside[:, t, None]
        pairs = torch.where(moves[..., None], alpha[..., None] + transitions, 0.0)
        alpha = torch.where(moves, _log_sum_exp(pairs, 1) + x[:, t], alpha)
        onward = torch.where(last[..., None], path[..., None] + transitions, 0.0).sum(1)
        path = torch.where(moves, torch.where(hot[:, t], onward + x[:, t], 0.0), path)
        last = hot[:, t] | (last & ~moves)  # onnxruntime has no Where for bools
    all_paths = _log_sum_exp(add_end(alpha, stop), 1)
    all_paths = torch.where((all_paths == -torch.inf) | (lengths[:, 0] == 0), 0.0, all_paths)
    loss = all_paths - torch.where(last, add_end(path, stop), 0.0).sum(1)

    is_bad = (inside & ~is_class_index(label, tags)) | (lengths < 0) | (lengths > steps)
    return finish(torch.where(is_bad.any(1), torch.nan, loss), reduction, dtype, widen)


def _log_sum_exp(x: Tensor, dim: int) -> Tensor:
    """With a gradient of 0, where torch's is NaN, if every term is -inf."""
    top = x.detach().amax(dim)
    is_empty = top == -torch.inf
    total = (x - torch.where(is_empty, 0.0, top).unsqueeze(dim)).exp().sum(dim)
    return top + torch.where(is_empty, 1.0, total).log()


def _call_kernel(*args: Any) -> Tensor:
    return _kernel(*args)[0]


def _set_up(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
    *tensors, ctx.reduction, ctx.widen = inputs
    ctx.save_for_backward(*tensors, output[1])
    ctx.mark_non_differentiable(output[1])


def _fake(
    potentials: Tensor,
    transitions: Tensor,
    start: End,
    stop: End,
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


def _grad_fake(
    grad: Tensor, potentials: Tensor, transitions: Tensor, start: End, stop: End, *rest: Any
) -> tuple[Tensor, Tensor, Tensor]:
    need_transitions, tags = rest[-1], potentials.shape[2]
    dtype = compute_dtype(promoted_dtype(potentials, transitions, start, stop))
    return (
        potentials.new_empty(potentials.shape),
        potentials.new_empty((tags, tags) if need_transitions else (0, 0), dtype=dtype),
        potentials.new_empty((2, tags), dtype=dtype),
    )


_kernel = Kernel("crf_loss", _fake)
_grad_kernel = Kernel("crf_loss_backward", _grad_fake)
_kernel.register_backward(lambda ctx, grad, _: CrfLossFunction.backward(ctx, grad), _set_up)
_route = Route(_call_kernel, CrfLossFunction, crf_loss_reference, {"cpu": 0, "cuda": 0})
