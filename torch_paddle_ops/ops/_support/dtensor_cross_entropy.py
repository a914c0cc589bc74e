"""The cross entropy of a DTensor, computed by the kernels on its local shard."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling
from torch.distributed.tensor import DTensor, Replicate

from ..._core.kernel import with_changing_floats_as_tensors
from ..._core.route import can_read_values, needs_gradient
from ..._core.torch_private import is_exporting, is_transforming
from .class_shards import ShardedCrossEntropyFunction, Sharding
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
    if not _kernels_take(input, label, weight, prior):
        return reference(input, label, weight, prior, *options)
    soft, axis, _epsilon, _ignore_index, reduction, _widen, _softmax = options
    mesh = input.device_mesh

    # A placement says, for one dimension of the mesh, how a DTensor is split along it.
    logit_placements = [Replicate() if p.is_partial() else p for p in input.placements]
    row_placements = [Replicate() if p.is_shard(axis) else p for p in logit_placements]
    label_placements = logit_placements if soft else row_placements
    loss_placements = row_placements if reduction == NONE else [Replicate()] * mesh.ndim

    label_has_axis = label.dim() == input.dim()
    labels: Any = replicated_like(input, label if label_has_axis else label.unsqueeze(axis))
    local_logits = input.redistribute(mesh, logit_placements).to_local()
    first_class = _first_local_class(input, axis)

    def local_classes(values: Any) -> Tensor | None:
        if values is None:
            return None
        if is_dtensor(values):
            values = values.full_tensor()
        return values[first_class : first_class + local_logits.shape[axis]]

    def local_reference(local: Tensor) -> Tensor:
        logits = DTensor.from_local(
            local, mesh, logit_placements, shape=input.shape, stride=input.stride()
        )
        loss = reference(logits, labels, weight, prior, *options)
        return loss.redistribute(mesh, loss_placements).to_local()

    has_second_derivative = _LOCAL_IS_TWICE_DIFFERENTIABLE and not is_dynamo_compiling()
    class_dims = [dim for dim, p in enumerate(logit_placements) if p.is_shard(axis)]
    row_dims = [dim for dim, p in enumerate(row_placements) if p.is_shard()]
    sharding = Sharding(
        op="cross_entropy",
        class_groups=tuple(mesh.get_group(dim) for dim in class_dims),
        row_groups=tuple(mesh.get_group(dim) for dim in row_dims),
        first_class=first_class,
        whole_shape=tuple(input.shape),
        reference=local_reference if has_second_derivative else None,
    )
    local_label = labels.redistribute(mesh, label_placements).to_local()
    local_loss = ShardedCrossEntropyFunction.apply(
        local_logits, local_label, local_classes(weight), local_classes(prior), *options, sharding
    )

    if reduction != NONE:
        return _contiguous_dtensor(local_loss, mesh, loss_placements, shape=[])
    shape = [1 if dim == axis else size for dim, size in enumerate(input.shape)]
    loss = _contiguous_dtensor(local_loss, mesh, loss_placements, shape)
    return loss if label_has_axis else loss.squeeze(axis)


def _contiguous_dtensor(local: Tensor, mesh: Any, placements: Any, shape: list[int]) -> Tensor:
    """The shape is given, since ranks may hold uneven shares of it."""
    stride = torch.empty(shape, device="meta").stride()
    return DTensor.from_local(local, mesh, placements, shape=torch.Size(shape), stride=stride)


def _kernels_take(input: Any, *others: Tensor | None) -> bool:
    if any(tensor is not None and needs_gradient(tensor) for tensor in others):
        return False
    # By name, since Dynamo cannot compare these types. A strided shard is cut otherwise.
    if not all(type(p).__name__ in ("Shard", "Replicate", "Partial") for p in input.placements):
        return False
    if is_transforming() or is_exporting():
        return False
    return is_dynamo_compiling() or can_read_values(input.to_local())


def _first_local_class(input: Any, axis: int) -> int:
    """Each dimension of the mesh that shards the classes cuts them again, as torch.chunk does."""
    mesh = input.device_mesh
    first, remaining = 0, input.shape[axis]
    for dim, placement in enumerate(input.placements):
        if placement.is_shard(axis):
            chunk = (remaining + mesh.size(dim) - 1) // mesh.size(dim)
            start = min(chunk * mesh.get_local_rank(dim), remaining)
            first += start
            remaining = min(chunk, remaining - start)
    return first
