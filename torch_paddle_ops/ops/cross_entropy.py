"""Softmax cross entropy, fused with label smoothing, class weights and soft labels."""

import math
from typing import Any

import torch
from torch import Tensor

from .._core.extension import native
from .._core.gradients import Gradients, reference_gradients
from .._core.kernel import Kernel
from .._core.overrides import overridable
from .._core.route import Route, backward_needs_reference, can_read_values, needs_gradient
from ._support import checks as check
from ._support import options as option
from ._support.classes import check_class_indices, one_hot, smooth
from ._support.dtensor import is_dtensor, replicated_like
from ._support.dtypes import compute_dtype
from ._support.labels import NEEDS_DISTRIBUTION, is_ignored, read_label
from ._support.loss import MEAN, NONE, REDUCTIONS, SUM, autocast_widens, loss_dtype, reduction_code

_OP = "cross_entropy"
_LONG_ROW = 4096


@overridable
def cross_entropy(
    input: Tensor,
    label: Tensor | None = None,
    weight: Tensor | None = None,
    ignore_index: int = -100,
    reduction: str = "mean",
    soft_label: bool = False,
    axis: int = -1,
    use_softmax: bool = True,
    label_smoothing: float = 0.0,
    name: str | None = None,
    *,
    prior_dist: Tensor | None = None,
    target: Tensor | None = None,
) -> Tensor:
    """Softmax cross entropy with smoothing, a prior, class weights and soft labels, fused.

    With ``q = label_smooth(label, prior_dist, label_smoothing)`` along ``axis``, a row's loss is
    ``W * -sum(q * log_softmax(input))``, where ``W = sum(q * weight)``, or 1 without weights.

    Args:
        input: Logits, with K classes along ``axis``.
        label: A distribution with the shape of ``input``, or class indices in any dtype, with
            that axis absent or of size 1.
        weight: Shape (K,).
        ignore_index: Rows with this index have no loss and no gradient, and are not counted.
        reduction: ``"mean"`` divides by the sum of ``W``. ``"none"`` gives the shape of the
            indices, or size 1 along ``axis`` for a distribution.
        soft_label: Only checked against ``label``, whose shape decides.
        axis: The dimension of the classes. Note that torch uses 1.
        use_softmax: If false, ``input`` holds probabilities.
        label_smoothing: The weight of the prior, from 0 to 1.
        name: Ignored.
        prior_dist: Shape (K,) or (1, K). By default ``1 / K``.
        target: Another name for ``label``.

    Example:
        >>> logits = torch.tensor([[2.0, 0.0, 0.0], [0.0, 0.0, 0.0]])
        >>> cross_entropy(logits, torch.tensor([0, -100]), label_smoothing=0.3)
        tensor(0.6395)
    """
    if name is not None:
        option.unused_name(_OP, name, "reduction", REDUCTIONS)
    if target is not None:
        if label is not None:
            raise TypeError(f"{_OP}: target is another name for label, but got both; pass one")
        label = target
    check.floating(_OP, "input", input)
    axis = check.normalize_axis(_OP, "input", input, axis)
    ignore_index, code, epsilon = check_options(
        _OP, ignore_index, reduction, soft_label, use_softmax, label_smoothing, prior_dist
    )
    if weight is not None:
        weight = check.per_class(_OP, "weight", weight, input.shape[axis])
    if prior_dist is not None:
        prior_dist = check.per_class(_OP, "prior_dist", prior_dist, input.shape[axis])
    label, soft = read_label(_OP, input, label, axis, soft_label)
    if soft_label and not soft:
        epsilon = _require_nonzero(epsilon, TypeError, f"{_OP}: {NEEDS_DISTRIBUTION}")
    return checked_cross_entropy(
        input,
        label,
        weight=weight,
        prior=prior_dist,
        soft=soft,
        axis=axis,
        epsilon=epsilon,
        ignore_index=ignore_index,
        reduction=code,
        widen=autocast_widens(input),
        softmax=bool(use_softmax),
    )


def checked_cross_entropy(
    input: Tensor,
    label: Tensor,
    *,
    weight: Tensor | None = None,
    prior: Tensor | None = None,
    soft: bool,
    axis: int,
    epsilon: float = 0.0,
    ignore_index: int,
    reduction: int,
    widen: bool,
    softmax: bool = True,
) -> Tensor:
    """The loss, from checked arguments. `soft` says that `label` is a distribution."""
    args = (
        input,
        label,
        weight,
        prior,
        soft,
        axis,
        epsilon,
        ignore_index,
        reduction,
        widen,
        softmax,
    )
    if not is_dtensor(input):
        return _route(*args)
    from ._support.dtensor_cross_entropy import cross_entropy_of_dtensor  # slow to import

    return cross_entropy_of_dtensor(cross_entropy_reference, *args)


def check_options(
    op: str,
    ignore_index: int,
    reduction: str,
    soft_label: bool,
    use_softmax: bool,
    label_smoothing: float,
    prior_dist: Tensor | None,
) -> tuple[int, int, float]:
    """Returns ignore_index, the code of the reduction, and label_smoothing."""
    option.flag(op, "soft_label", soft_label)
    option.flag(op, "use_softmax", use_softmax)
    epsilon = option.number(op, "label_smoothing", label_smoothing, low=0, high=1)
    if prior_dist is not None:
        rule = f"{op}: prior_dist should come with a label_smoothing above 0, but got 0"
        epsilon = _require_nonzero(epsilon, ValueError, rule)
    ignore_index = option.int64(op, "ignore_index", ignore_index)
    return ignore_index, reduction_code(op, reduction), epsilon


def _require_nonzero(epsilon: option.Number, error: type[Exception], message: str) -> option.Number:
    if isinstance(epsilon, Tensor):
        return option.checked_in_graph(epsilon, epsilon != 0, message)
    if epsilon == 0:
        raise error(message)
    return epsilon


class CrossEntropyFunction(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        input: Tensor,
        label: Tensor,
        weight: Tensor | None,
        prior: Tensor | None,
        soft: bool,
        axis: int,
        epsilon: float,
        ignore_index: int,
        reduction: int,
        widen: bool,
        softmax: bool,
    ) -> Tensor:
        options = (soft, axis, epsilon, ignore_index, reduction, widen, softmax)
        keep_statistics = True  # a few numbers for each row, from which backward gets the softmax
        loss, statistics = _kernel(input, label, weight, prior, *options, keep_statistics)
        ctx.save_for_backward(input, label, weight, prior, statistics)
        ctx.options = options
        return loss

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Gradients:
        input, label, weight, prior, statistics = ctx.saved_tensors
        need_input, need_label, need_weight, need_prior, *_ = ctx.needs_input_grad
        tensors = (input, label, weight, prior)
        has_no_kernel = need_weight or need_prior or (need_label and weight is not None)
        if has_no_kernel or backward_needs_reference(grad, *tensors):
            return reference_gradients(ctx, grad, cross_entropy_reference, *tensors, *ctx.options)
        soft, axis, epsilon, ignore_index, reduction, _widen, softmax = ctx.options
        grad_input = grad_label = None
        if need_input:
            grad_input = _grad_kernel(
                grad, *tensors, statistics, soft, axis, epsilon, ignore_index, reduction, softmax
            )
        if need_label:
            grad_label = _label_grad_kernel(grad, input, label, axis, epsilon, reduction, softmax)
        return (grad_input, grad_label) + (None,) * 9


def cross_entropy_reference(
    input: Tensor,
    label: Tensor,
    weight: Tensor | None,
    prior: Tensor | None,
    soft: bool,
    axis: int,
    epsilon: float,
    ignore_index: int,
    reduction: int,
    widen: bool,
    softmax: bool,
) -> Tensor:
    dtype = compute_dtype(input.dtype)
    label_has_axis = label.dim() == input.dim()
    label = replicated_like(input, label)
    weight = None if weight is None else replicated_like(input, weight)
    prior = None if prior is None else replicated_like(input, prior)

    # The classes move to the last dimension. `q` is the smoothed label, and 0 in an ignored row.
    x = input.to(dtype).movedim(axis, -1)
    if soft:
        q = smooth(label.to(dtype).movedim(axis, -1), prior, epsilon)
    else:
        indices = label.squeeze(axis) if label_has_axis else label
        ignored = is_ignored(indices, ignore_index).unsqueeze(-1)
        q = torch.where(ignored, 0.0, smooth(one_hot(indices, x.shape[-1], dtype), prior, epsilon))
        x = torch.where(ignored, 1.0, x)
    loss = _row_losses(x, q, softmax)

    if weight is not None:
        # Inverse frequencies give a class that never occurs an infinite weight.
        weight = weight.to(dtype)
        row_weight = (q * torch.where((q == 0) & ~weight.isfinite(), 0.0, weight)).sum(-1)
        loss = row_weight * loss
    elif soft:
        row_weight = torch.ones_like(loss)
    else:
        row_weight = (~ignored).squeeze(-1).to(dtype)

    if reduction == MEAN:
        # As a ratio of means, so that an empty batch gives NaN without a test on its size.
        mean_weight = row_weight.mean()
        loss = loss.mean() * (mean_weight != 0) / torch.where(mean_weight == 0, 1.0, mean_weight)
    elif reduction == SUM:
        loss = loss.sum()
    elif label_has_axis:
        loss = loss.unsqueeze(axis)
    return loss.to(loss_dtype(input.dtype, widen))


def _row_losses(x: Tensor, q: Tensor, softmax: bool) -> Tensor:
    """-sum(q * log(p)), in which a term with q = 0 is 0 even if p is 0."""
    if softmax:
        log_p = _log_softmax(x)
        log_p = torch.where((q == 0) & (log_p == -torch.inf), 0.0, log_p)
    else:
        has_finite_log = (x > 0) & x.isfinite()
        log_p = torch.where((q == 0) & ~has_finite_log, 1.0, x).log()
    q = torch.where(log_p == -torch.inf, q.detach(), q)  # whose gradient would be infinite
    return 0 - (q * log_p).sum(-1)  # a plain minus would give -0.0


def _log_softmax(x: Tensor) -> Tensor:
    # torch's log_softmax has two faults. It loses tens of ulps on a long row, which matters in an
    # eager call, and in float64, where the tests take this as exact. And for a DTensor,
    # loss_parallel() replaces its backward with one that only suits nll_loss.
    is_long = can_read_values(x) and x.shape[-1] > _LONG_ROW
    needs_spelling_out = is_dtensor(x) or is_long or (x.dtype == torch.float64 and x.shape[-1])
    if not needs_spelling_out:
        return x.log_softmax(-1)
    shifted = x - x.detach().amax(-1, keepdim=True)
    return shifted - shifted.exp().sum(-1, keepdim=True).log()


def _check_values(
    input: Tensor,
    label: Tensor,
    weight: Tensor | None,
    prior: Tensor | None,
    soft: bool,
    axis: int,
    epsilon: float,
    ignore_index: int,
    *_: Any,
) -> None:
    if not soft:
        check_class_indices(_OP, label, input.shape[axis], ignore_index)


def _loss_from_kernel(input: Tensor, *other_args: Any) -> Tensor:
    keep_statistics = needs_gradient(input)
    loss, _statistics = _kernel(input, *other_args, keep_statistics)
    return loss


def _fake(
    input: Tensor,
    label: Tensor,
    weight: Tensor | None,
    prior: Tensor | None,
    soft: bool,
    axis: int,
    epsilon: float,
    ignore_index: int,
    reduction: int,
    widen: bool,
    softmax: bool,
    keep_statistics: bool,
) -> tuple[Tensor, Tensor]:
    shape = [1 if soft and dim == axis else size for dim, size in enumerate(label.shape)]
    loss = input.new_empty(shape if reduction == NONE else (), dtype=loss_dtype(input.dtype, widen))
    per_row = native.STATISTICS_PER_ROW if weight is None else native.STATISTICS_PER_WEIGHTED_ROW
    # The last number is the factor that turns the sum into the mean.
    size = per_row * math.prod(shape) + 1 if keep_statistics else 0
    return loss, input.new_empty(size, dtype=compute_dtype(input.dtype))


_kernel = Kernel("cross_entropy", _fake)
_grad_kernel = Kernel("cross_entropy_backward", lambda grad, input, *_: torch.empty_like(input))
_label_grad_kernel = Kernel(
    "cross_entropy_label_backward", lambda grad, input, label, *_: torch.empty_like(label)
)
_kernel.register_backward(CrossEntropyFunction)
_route = Route(
    _loss_from_kernel,
    CrossEntropyFunction,
    cross_entropy_reference,
    check_values=_check_values,
    compiles_to_kernel={"cpu": 0, "cuda": 0},
)
