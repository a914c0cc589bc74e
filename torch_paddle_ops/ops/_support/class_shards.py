"""Cross entropy where each rank holds a shard of the classes, and perhaps only some of the rows.

A shard is a consecutive range of classes. Each rank sums over its own shard. The sums of a row, a
few numbers, are gathered and merged as RowSums are in csrc/math/cross_entropy.h. Backward needs
only the merged result, and so no collective.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor

from ..._core.gradients import Gradients, reference_gradients
from ..._core.route import backward_needs_reference
from .agreement import (
    Call,
    all_gather,
    dtype_code,
    fingerprint,
    fraction_code,
    gather_calls,
    require_agreement,
)
from .classes import is_class_index
from .dtypes import compute_dtype
from .labels import is_ignored
from .loss import MEAN, NONE, loss_dtype
from .shard_sums import shard_gradient, shard_row_sums
from .values import first_invalid, require


class Sharding(NamedTuple):
    """How the logits are split across ranks."""

    op: str  # the public function, for messages
    # The process groups whose ranks hold the other classes of the same rows.
    class_groups: tuple[Any, ...]
    # The process groups whose ranks hold other rows.
    row_groups: tuple[Any, ...] = ()
    # This rank's first class, and the shape of all ranks' logits together. If None, the ranks
    # exchange their sizes.
    first_class: int | None = None
    whole_shape: tuple[int, ...] | None = None
    # The same loss in plain torch, from this rank's logits. A second derivative needs it.
    reference: Callable[[Tensor], Tensor] | None = None


class ShardedCrossEntropyFunction(torch.autograd.Function):
    """`label` has as many dimensions as `input`. `weight` and `prior` cover this rank's shard."""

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
        sharding: Sharding,
    ) -> Tensor:
        shard_size = input.shape[axis]
        dtype = compute_dtype(input.dtype)
        loss_shape = (*input.shape[:axis], 1, *input.shape[axis + 1 :])
        rows = math.prod(loss_shape)
        first_class, total_classes = 0, shard_size
        if groups := sharding.class_groups + sharding.row_groups:
            shared_shape = sharding.whole_shape or loss_shape
            flags = (soft, softmax, weight is None, prior is None)
            call = Call(
                shard_size,
                is_valid=True,
                dtype=dtype_code(input.dtype),
                rows=math.prod(shared_shape[:axis] + shared_shape[axis + 1 :]),
                shape=fingerprint(shared_shape),
                ignore_index=ignore_index,
                reduction=reduction,
                label_smoothing=fraction_code(epsilon),
                other_options=fingerprint([axis, *flags]),
            )
            calls = gather_calls(call, groups, input.device)
            require_agreement(sharding.op, calls)
            first_class, total_classes = _locate_shard(sharding, axis, shard_sizes=calls[:, 0])

        # The kernels know only their shard, so uniform smoothing reaches them as a prior.
        if prior is None and (isinstance(epsilon, Tensor) or epsilon != 0):
            prior = input.new_ones(shard_size, dtype=dtype) / total_classes
        if soft:
            local_label = label
            row_is_counted = input.new_ones(rows, dtype=dtype)
        else:
            local_label = _index_within_shard(label, first_class, shard_size, ignore_index)
            row_is_counted = (local_label >= 0).flatten().to(dtype)

        sums = shard_row_sums(input, local_label, weight, prior, soft, axis, epsilon, softmax)
        if weight is None:
            sums = sums[:-1]  # the sum of class weights need not cross the network
        sums = sums.unsqueeze(0)
        for group in sharding.class_groups:
            sums = all_gather(sums, group)
        losses, row_weights, statistics = _merge_shards(sums, row_is_counted, softmax)

        if reduction == NONE:
            loss, mean_factor = losses.view(loss_shape), losses.new_ones(1)
        else:
            loss, mean_factor = _reduce_rows(losses, row_weights, reduction, sharding.row_groups)
        if not soft:
            _check_labels(sharding.op, label, total_classes, ignore_index, after=loss)

        statistics_and_factor = torch.cat([*statistics, mean_factor])
        ctx.save_for_backward(input, local_label, weight, prior, statistics_and_factor)
        ctx.options = (soft, axis, epsilon, reduction, softmax)
        ctx.sharding = sharding
        return loss.to(loss_dtype(input.dtype, widen), copy=True)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Gradients:
        input, label, weight, prior, statistics = ctx.saved_tensors
        if not backward_needs_reference(grad, input):
            grad_input = shard_gradient(grad, input, label, weight, prior, statistics, *ctx.options)
            return (grad_input,) + (None,) * 11
        if ctx.sharding.reference is None:
            raise NotImplementedError(
                f"{ctx.sharding.op}: across ranks there is only a plain first derivative; for "
                "create_graph=True, pass a DTensor to cross_entropy, on torch 2.13 or later"
            )
        return reference_gradients(ctx, grad, ctx.sharding.reference, input)


def _locate_shard(sharding: Sharding, axis: int, shard_sizes: Tensor) -> tuple[Any, Any]:
    """This rank's first class, and the number of all. Gathered sizes stay on the device."""
    if sharding.whole_shape is not None:
        return sharding.first_class, sharding.whole_shape[axis]
    (group,) = sharding.class_groups
    return shard_sizes[: dist.get_rank(group)].sum(), shard_sizes.sum()


def _index_within_shard(
    label: Tensor, first_class: Any, shard_size: int, ignore_index: int
) -> Tensor:
    """As the kernels take it: `shard_size` for another rank's class, and -1 for an ignored row."""
    index = label.long() - first_class
    index = torch.where((index >= 0) & (index < shard_size), index, shard_size)
    return torch.where(is_ignored(label, ignore_index), -1, index)


def _merge_shards(
    sums: Tensor, row_is_counted: Tensor, softmax: bool
) -> tuple[Tensor, Tensor, list[Tensor]]:
    """From sums of shape (shards, fields, rows) to each row's loss, weight and saved statistics."""
    shard_maxima, exp_sums, gaps, masses, *class_weights = sums.unbind(1)
    row_weights = class_weights[0].sum(0) if class_weights else row_is_counted
    row_max = shard_maxima.amax(0)
    if softmax:
        exp_sum = (exp_sums * (shard_maxima - row_max).exp()).sum(0)
        mass = masses.sum(0)
        # Halved first, because the difference of two finite maxima may overflow.
        gaps = gaps + masses * (row_max / 2 - shard_maxima / 2) * 2
        losses = gaps.sum(0) + mass.xlogy(exp_sum)
        softmax_factors = row_weights * mass / exp_sum
    else:
        losses = gaps.sum(0)
        softmax_factors = row_weights
    statistics = [row_max, softmax_factors]
    if class_weights:
        statistics.append(row_weights)
    return row_weights * losses, row_weights, statistics


def _reduce_rows(
    losses: Tensor, row_weights: Tensor, reduction: int, groups: tuple[Any, ...]
) -> tuple[Tensor, Tensor]:
    """The loss over the rows of all ranks, and the factor by which a mean scaled their sum."""
    columns = torch.stack([losses, row_weights, torch.ones_like(row_weights)])
    totals = columns.sum(1, dtype=torch.float64)
    for group in groups:
        dist.all_reduce(totals, group=group)
    loss, weight, rows = totals.unbind()
    if reduction != MEAN:
        return loss, losses.new_ones(1)
    factor = torch.where(weight == 0, 0.0, 1 / weight)
    return torch.where(rows == 0, torch.nan, loss * factor), factor.to(losses.dtype)[None]


def _check_labels(op: str, label: Tensor, classes: Any, ignore_index: int, after: Tensor) -> None:
    """It must follow the collectives behind `after`, or a rank could be left waiting in one."""
    is_valid = is_ignored(label, ignore_index) | is_class_index(label, classes)
    if torch.compiler.is_compiling():
        # This is never true, but only a data dependency keeps the order in a compiled graph.
        is_valid = is_valid | (after.abs() < 0)

    def details() -> str:
        value = first_invalid(label, is_valid)
        return f" from 0 to {int(classes) - 1}, or ignore_index ({ignore_index}), but got {value}"

    require(is_valid, IndexError, f"{op}: label should hold whole class indices", details)
