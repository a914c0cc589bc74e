"""Cross entropy where each rank holds a run of the classes, and perhaps only some of the rows.

Each rank sums over its own classes. The sums of a row, a few numbers, are gathered and merged as in
csrc/math/cross_entropy.h. Backward needs only the merged result, and so no collective.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor

from ..._core.extension import native
from ..._core.gradients import Gradients, reference_gradients
from ..._core.kernel import Kernel
from ..._core.route import backward_needs_reference, can_read_values
from ..._core.torch_private import assert_on_device
from .classes import is_class_index
from .dtypes import compute_dtype
from .labels import is_ignored
from .loss import MEAN, NONE, loss_dtype


class Spread(NamedTuple):
    """How the logits lie across ranks."""

    op: str
    class_groups: tuple[Any, ...]  # whose ranks hold the other classes of the same rows
    row_groups: tuple[Any, ...] = ()  # whose ranks hold other rows
    run: tuple[int, int] | None = None  # the first class and the number of all, if they are known
    reference: Callable[[Tensor], Tensor] | None = None  # of the local logits, for create_graph


class ClassRunFunction(torch.autograd.Function):
    """`label` has the rank of `input`. `weight` and `prior` are for this rank's classes."""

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
        spread: Spread,
    ) -> Tensor:
        width, dtype = input.shape[axis], compute_dtype(input.dtype)
        shape = (*input.shape[:axis], 1, *input.shape[axis + 1 :])
        first, classes = spread.run or _find_run(spread, input, width, math.prod(shape))
        if prior is None and (isinstance(epsilon, Tensor) or epsilon != 0):
            prior = input.new_ones(width, dtype=dtype) / classes
        own = label if soft else _within_run(label, first, width, ignore_index)

        sums = _sums_kernel(input, own, weight, prior, soft, axis, epsilon, softmax)
        sums = sums[None, : None if weight is not None else -1]
        for group in spread.class_groups:
            sums = _gathered(sums, group)
        counts = sums.new_ones(sums.shape[2]) if soft else (own >= 0).flatten().to(dtype)
        losses, weights, statistics = _finish_rows(sums, counts, softmax)
        loss, factor = losses.view(shape), losses.new_ones(1)
        if reduction != NONE:
            loss, factor = _reduce(losses, weights, reduction == MEAN, spread.row_groups)
        if not soft:
            _check_labels(spread.op, label, classes, ignore_index, after=loss)

        ctx.save_for_backward(input, own, weight, prior, torch.cat([*statistics, factor]))
        ctx.options, ctx.spread = (soft, axis, epsilon, reduction, softmax), spread
        return loss.to(loss_dtype(input.dtype, widen), copy=True)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Gradients:
        input, *rest = ctx.saved_tensors
        if not backward_needs_reference(grad, input):
            return (_grad_kernel(grad, input, *rest, *ctx.options),) + (None,) * 11
        if ctx.spread.reference is None:
            raise NotImplementedError(
                f"{ctx.spread.op}: across ranks there is only a plain first derivative; for "
                "create_graph=True, pass a DTensor to cross_entropy, on torch 2.13 or later"
            )
        return reference_gradients(ctx, grad, ctx.spread.reference, input)


def _gathered(tensor: Tensor, group: Any) -> Tensor:
    """Every rank's tensor, joined along dimension 0."""
    everyone = [tensor.new_empty(tensor.shape) for _ in range(dist.get_world_size(group))]
    dist.all_gather(everyone, tensor.contiguous(), group)
    return torch.cat(everyone)


def _find_run(spread: Spread, input: Tensor, width: int, rows: int) -> tuple[Any, Any]:
    """The first class of this rank and the number of all. They stay on the device."""
    if not spread.class_groups:
        return 0, width
    (group,) = spread.class_groups
    sizes = torch.stack([input.new_full((1,), n, dtype=torch.int64) for n in (width, rows)], 1)
    widths, row_counts = _gathered(sizes, group).unbind(1)
    rule = f"{spread.op}: every rank should have the same number of rows"
    _require(row_counts == rows, ValueError, rule, lambda: f", but they have {row_counts.tolist()}")
    return widths[: dist.get_rank(group)].sum(), widths.sum()


def _within_run(label: Tensor, first: Any, width: int, ignore_index: int) -> Tensor:
    """As the kernels take it: `width` for a class of another run, and -1 for a row to ignore."""
    own = label.long() - first
    own = torch.where((own >= 0) & (own < width), own, width)
    return torch.where(is_ignored(label, ignore_index), -1, own)


def _finish_rows(
    sums: Tensor, counts: Tensor, softmax: bool
) -> tuple[Tensor, Tensor, list[Tensor]]:
    """From (runs, fields, rows) to each row's loss and weight, and its statistics for backward."""
    maxima, exps, gaps, masses, *class_weights = sums.unbind(1)
    weights, top = class_weights[0].sum(0) if class_weights else counts, maxima.amax(0)
    if softmax:
        exps, mass = (exps * (maxima - top).exp()).sum(0), masses.sum(0)
        # Halved first, because the difference of two finite maxima may overflow.
        losses = (gaps + masses * (top / 2 - maxima / 2) * 2).sum(0) + mass.xlogy(exps)
        factors = weights * mass / exps
    else:
        losses, factors = gaps.sum(0), weights
    return weights * losses, weights, [top, factors] + [weights] * len(class_weights)


def _reduce(
    losses: Tensor, weights: Tensor, mean: bool, groups: tuple[Any, ...]
) -> tuple[Tensor, Tensor]:
    """The loss over the rows of all ranks, and the factor that backward needs for it."""
    totals = torch.stack([losses, weights, torch.ones_like(weights)]).sum(1, dtype=torch.float64)
    for group in groups:
        dist.all_reduce(totals, group=group)
    loss, weight, rows = totals.unbind()
    if not mean:
        return loss, losses.new_ones(1)
    factor = torch.where(weight == 0, 0.0, 1 / weight)
    return torch.where(rows == 0, torch.nan, loss * factor), factor.to(losses.dtype)[None]


def _check_labels(op: str, label: Tensor, classes: Any, ignore_index: int, after: Tensor) -> None:
    """It must follow the collectives behind `after`, or a rank could be left waiting in one."""
    good = is_ignored(label, ignore_index) | is_class_index(label, classes)
    if torch.compiler.is_compiling():
        good = good | (after.abs() < 0)  # never true, but a compiler keeps no other order

    def details() -> str:
        value = label.flatten()[good.flatten().byte().argmin()].item()
        return f" from 0 to {int(classes) - 1}, or ignore_index ({ignore_index}), but got {value}"

    _require(good, IndexError, f"{op}: label should hold whole class indices", details)


def _require(good: Tensor, error: type[Exception], rule: str, details: Callable[[], str]) -> None:
    """It never waits for a GPU."""
    if not (good.is_cpu and can_read_values(good)):
        assert_on_device(good.all(), rule)
    elif not good.all():
        raise error(rule + details())


def _fake(
    input: Tensor, label: Tensor, weight: Any, prior: Any, soft: bool, axis: int, *_: Any
) -> Tensor:
    rows = math.prod(size for d, size in enumerate(input.shape) if d != axis)
    return input.new_empty((native.SUMS_PER_ROW, rows), dtype=compute_dtype(input.dtype))


_sums_kernel = Kernel("parallel_cross_entropy", _fake)
_grad_kernel = Kernel(
    "parallel_cross_entropy_backward", lambda grad, input, *_: torch.empty_like(input)
)
