"""What a reference needs to serve DTensors, without the cost of importing them."""

from typing import Any

import torch
from torch import Tensor


def is_dtensor(tensor: Tensor) -> bool:
    return hasattr(tensor, "device_mesh")


def arange_like(tensor: Tensor, count: int) -> Tensor:
    """torch.arange(count) on the device of `tensor`, and a DTensor if that is one."""
    if is_dtensor(tensor):
        return tensor.new_ones(count, dtype=torch.int64).cumsum(0) - 1
    return torch.arange(count, device=tensor.device)


def replicated_like(other: Any, tensor: Tensor) -> Tensor:
    """If `other` is a DTensor, makes one of a plain `tensor`, taken to be equal on each rank."""
    if not is_dtensor(other) or is_dtensor(tensor):
        return tensor
    return type(other).from_local(tensor, other.device_mesh, run_check=False)
