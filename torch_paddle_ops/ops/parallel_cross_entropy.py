"""Cross entropy over classes that are sharded across ranks."""

from typing import Any

import torch.distributed as dist
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from .._core.kernel import with_changing_floats_as_tensors
from .._core.overrides import overridable
from .._core.route import can_read_values, runs_plainly
from ._support import checks as check
from ._support import options as option
from ._support.agreement import Call, gather_calls
from ._support.class_shards import ShardedCrossEntropyFunction, Sharding
from ._support.dtensor import is_dtensor
from ._support.loss import autocast_widens, reduction_code
from ._support.sizes import has_shape
from .cross_entropy import cross_entropy_reference

_OP = "parallel_cross_entropy"


@overridable
def parallel_cross_entropy(
    input: Tensor,
    label: Tensor,
    group: "dist.ProcessGroup | None" = None,
    ignore_index: int = -100,
    *,
    reduction: str = "none",
    label_smoothing: float = 0.0,
) -> Tensor:
    """Softmax cross entropy over classes that are split across the ranks of ``group``.

    Every rank must call it. Each gets the whole loss, and its own columns of the gradient.

    Args:
        input: This rank's shard of the logits, on the last axis. The shards follow the order of
            the ranks, may differ in length, and may be empty.
        label: Indices among all the classes, the same on every rank, with the last axis absent or
            of size 1.
        group: By default all ranks. Until ``torch.distributed`` is initialised, this one alone.
        ignore_index: Rows with this index have no loss and no gradient, and are not counted.
        reduction: ``"none"`` gives size 1 on the last axis.
        label_smoothing: The weight of a uniform distribution over all the classes, from 0 to 1.

    Example:
        >>> parallel_cross_entropy(torch.zeros(2, 4), torch.tensor([3, -100])).exp().tolist()
        [[4.0], [1.0]]
    """
    check_group(_OP, "group", group)
    groups: tuple[Any, ...] = ()
    if dist.is_available() and dist.is_initialized():
        groups = (dist.group.WORLD if group is None else group,)
    return cross_entropy_over_groups(groups, input, label, ignore_index, reduction, label_smoothing)


def check_group(op: str, name: str, group: Any) -> None:
    if group is not None and not isinstance(group, dist.ProcessGroup):
        raise TypeError(
            f"{op}: {name} should be a ProcessGroup that holds this rank, as from get_group(), "
            f"but got {group!r}"
        )


def cross_entropy_over_groups(
    groups: tuple[Any, ...],
    input: Tensor,
    label: Tensor,
    ignore_index: int = -100,
    reduction: str = "none",
    label_smoothing: float = 0.0,
) -> Tensor:
    """`groups` holds one process group, or is empty for a loss on this rank alone."""
    try:
        label = _read_label(input, label)
        epsilon = option.number(_OP, "label_smoothing", label_smoothing, low=0, high=1)
        ignore_index = option.int64(_OP, "ignore_index", ignore_index)
        code = reduction_code(_OP, reduction)
    except (TypeError, ValueError):
        # The other ranks may be waiting for this one, and should raise too.
        if groups and isinstance(input, Tensor) and can_read_values(input):
            gather_calls(Call(is_valid=False), groups, input.device)
        raise
    axis = input.dim() - 1
    weight = prior = None
    soft, softmax, widen = False, True, autocast_widens(input)
    args: tuple[Any, ...]
    args = (label, weight, prior, soft, axis, epsilon, ignore_index, code, widen, softmax)
    if is_dynamo_compiling():
        args = with_changing_floats_as_tensors(args)

    def reference_on_one_rank(logits: Tensor) -> Tensor:
        return cross_entropy_reference(logits, *args)

    if runs_plainly(input, label):
        has_second_derivative = not groups and not is_dynamo_compiling()
        reference = reference_on_one_rank if has_second_derivative else None
        sharding = Sharding(_OP, class_groups=groups, reference=reference)
        return ShardedCrossEntropyFunction.apply(input, *args, sharding)
    if groups:
        raise NotImplementedError(
            f"{_OP}: across ranks it runs only eagerly or under torch.compile, on plain tensors"
        )
    return reference_on_one_rank(input)


def _read_label(input: Tensor, label: Tensor) -> Tensor:
    """Checks both, and returns the label with size 1 on the last axis."""
    check.floating(_OP, "input", input)
    label = check.real(_OP, "label", label).detach()
    if is_dtensor(input) or is_dtensor(label):
        raise TypeError(
            f"{_OP}: it takes plain shards, but got a DTensor; pass that to cross_entropy"
        )
    check.normalize_axis(_OP, "input", input, -1)
    rows = tuple(input.shape[:-1])
    if has_shape(label, rows):
        if not label.dim():
            label = check.scalar_to_device(input.device, label)
        label = label.unsqueeze(-1)
    elif not has_shape(label, (*rows, 1)):
        raise ValueError(
            f"{_OP}: label should have shape {rows} or {(*rows, 1)}, a class for each row, but got "
            f"{tuple(label.shape)}"
        )
    return label
