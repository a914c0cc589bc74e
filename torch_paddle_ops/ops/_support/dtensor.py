"""What a reference needs to serve DTensors, without the cost of importing them."""

from typing import Any

import torch
from torch import Tensor


def is_dtensor(tensor: Tensor) -> bool:
    return hasattr(tensor, "device_mesh")


def arange_for(tensor: Tensor, count: int) -> Tensor:
    """0 to count - 1, of a kind that can meet `tensor`: a DTensor refuses plain tensors."""
    if is_dtensor(tensor):
        return tensor.new_ones(count, dtype=torch.int64).cumsum(0) - 1
    return torch.arange(count, device=tensor.device)


def replicated_like(model: Any, tensor: Tensor) -> Tensor:
    """If `model` is a DTensor, a plain `tensor` counts as the same on each of its ranks."""
    if not is_dtensor(model) or is_dtensor(tensor):
        return tensor
    return type(model).from_local(tensor, model.device_mesh, run_check=False)
