from typing import Any

import torch.distributed as dist
from torch import Tensor
from torch.compiler import is_dynamo_compiling
from torch.overrides import handle_torch_function, has_torch_function

from .._core.route import Route
from ._support import checks as check
from ._support import options as option
from ._support.class_shards import ClassRunFunction, Spread
from ._support.dtensor import is_dtensor
from ._support.loss import reduction_code, widens
from ._support.sizes import has_shape
from .cross_entropy import cross_entropy_reference

_OP = "parallel_cross_entropy"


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
        input: This rank's run of the logits, on the last axis. The runs follow the order of the
            ranks, may differ in length, and may be empty.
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
    if has_torch_function(tensors := (input, label)):
        named: dict[str, Any] = {"reduction": reduction, "label_smoothing": label_smoothing}
        return handle_torch_function(
            parallel_cross_entropy, tensors, *tensors, group, ignore_index, **named
        )
    check_group(_OP, "group", group)
    is_spread = dist.is_available() and dist.is_initialized()
    groups = (dist.group.WORLD if group is None else group,) if is_spread else ()
    return across(groups, input, label, ignore_index, reduction, label_smoothing)


def check_group(op: str, name: str, group: Any) -> None:
    if group is not None and not isinstance(group, dist.ProcessGroup):
        raise TypeError(
            f"{op}: {name} should be a ProcessGroup that holds this rank, as from get_group(), "
            f"but got {group!r}"
        )


def across(
    groups: tuple[Any, ...],
    input: Tensor,
    label: Tensor,
    ignore_index: int = -100,
    reduction: str = "none",
    label_smoothing: float = 0.0,
) -> Tensor:
    """The loss across one group, or on this rank alone."""
    check.floating(_OP, "input", input)
    label = check.real(_OP, "label", label).detach()
    if is_dtensor(input) or is_dtensor(label):
        raise TypeError(
            f"{_OP}: it takes plain shards, but got a DTensor; pass that to cross_entropy"
        )
    axis, rows = check.axis_of(_OP, "input", input, -1), tuple(input.shape[:-1])
    if has_shape(label, rows):
        label = (label if label.dim() else check.scalar_on(input.device, label)).unsqueeze(-1)
    elif not has_shape(label, (*rows, 1)):
        raise ValueError(
            f"{_OP}: label should have shape {rows} or {(*rows, 1)}, a class for each row, but got "
            f"{tuple(label.shape)}"
        )
    epsilon = option.number(_OP, "label_smoothing", label_smoothing, 0, 1)
    ignore_index, code = (
        option.int64(_OP, "ignore_index", ignore_index),
        reduction_code(_OP, reduction),
    )
    rest = (label, None, None, False, axis, epsilon, ignore_index, code, widens(input), True)
    alone = None if groups or is_dynamo_compiling() else lambda x: cross_entropy_reference(x, *rest)
    return _route(input, *rest, Spread(_OP, groups, reference=alone))


def _reference(*args: Any) -> Tensor:
    if args[-1].class_groups:
        raise NotImplementedError(
            f"{_OP}: across ranks it runs only eagerly or under torch.compile, on the CPU or CUDA"
        )
    return cross_entropy_reference(*args[:-1])


def _apply(*args: Any) -> Tensor:
    return ClassRunFunction.apply(*args)


_route = Route(_apply, ClassRunFunction, _reference, {"cpu": 0, "cuda": 0})
