"""Takes the cross entropy of a DTensor to the kernels, on its local shard."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling
from torch.distributed.tensor import DTensor, Replicate

from ..._core.kernel import with_changing_floats_as_tensors
from ..._core.route import can_read_values, needs_gradient
from ..._core.torch_private import is_exporting, is_transforming
from .class_shards import ClassRunFunction, Spread
from .dtensor import is_dtensor, replicated_like
from .loss import NONE

# In torch 2.11 the backward of `to_local` cuts the graph, which would lose a second derivative.
_LOCAL_IS_TWICE_DIFFERENTIABLE = torch.__version__ >= "2.13"


def cross_entropy_of_dtensor(
    reference: Callable[..., Any],
    input: Any,
    label: Tensor,
    weight: Tensor | None,
    prior: Tensor | None,
    *options: Any,
) -> Tensor:
    """It takes the arguments of `reference`, and calls that for what the kernels do not serve."""
    if is_dynamo_compiling():
        options = with_changing_floats_as_tensors(options)
    if not _suits_kernels(input, label, weight, prior):
        return reference(input, label, weight, prior, *options)
    soft, axis, _, _, reduction, _, _ = options
    mesh, keeps_axis = input.device_mesh, label.dim() == input.dim()
    placed = [Replicate() if place.is_partial() else place for place in input.placements]
    by_rows = [Replicate() if place.is_shard(axis) else place for place in placed]
    of_loss = by_rows if reduction == NONE else [Replicate()] * mesh.ndim
    labels: Any = replicated_like(input, label if keeps_axis else label.unsqueeze(axis))
    logits = input.redistribute(mesh, placed).to_local()
    first, width = _own_run(input, axis), logits.shape[axis]

    def own_part(values: Any) -> Tensor | None:
        if values is not None:
            return (values.full_tensor() if is_dtensor(values) else values)[first : first + width]
        return None

    def differentiably(local: Tensor) -> Tensor:
        whole = DTensor.from_local(local, mesh, placed, shape=input.shape, stride=input.stride())
        return (
            reference(whole, labels, weight, prior, *options).redistribute(mesh, of_loss).to_local()
        )

    spread = Spread(
        "cross_entropy",
        tuple(mesh.get_group(d) for d, place in enumerate(placed) if place.is_shard(axis)),
        tuple(mesh.get_group(d) for d, place in enumerate(by_rows) if place.is_shard()),
        (first, input.shape[axis]),
        differentiably if _LOCAL_IS_TWICE_DIFFERENTIABLE and not is_dynamo_compiling() else None,
    )
    own_label = labels.redistribute(mesh, placed if soft else by_rows).to_local()
    loss = ClassRunFunction.apply(
        logits, own_label, own_part(weight), own_part(prior), *options, spread
    )
    shape = [1 if d == axis else size for d, size in enumerate(input.shape)] * (reduction == NONE)
    stride = torch.empty(shape, device="meta").stride()
    loss = DTensor.from_local(loss, mesh, of_loss, shape=torch.Size(shape), stride=stride)
    return loss if keeps_axis or reduction != NONE else loss.squeeze(axis)


def _suits_kernels(input: Any, *others: Tensor | None) -> bool:
    if any(tensor is not None and needs_gradient(tensor) for tensor in others):
        return False
    # By name, since Dynamo cannot compare these types. A strided shard is cut otherwise.
    if not all(type(p).__name__ in ("Shard", "Replicate", "Partial") for p in input.placements):
        return False
    if is_transforming() or is_exporting():
        return False
    return is_dynamo_compiling() or can_read_values(input.to_local())


def _own_run(input: Any, axis: int) -> int:
    """The first of this rank's classes. A DTensor is cut as by torch.chunk."""
    first, size, mesh = 0, input.shape[axis], input.device_mesh
    for d, place in enumerate(input.placements):
        if place.is_shard(axis):
            chunk = -(-size // mesh.size(d))
            start = min(chunk * mesh.get_local_rank(d), size)
            first, size = first + start, min(chunk, size - start)
    return first
