"""What a reference needs to serve DTensors, without the cost of importing them."""

import torch
from torch import Tensor


def is_dtensor(tensor: Tensor) -> bool:
    return hasattr(tensor, "device_mesh")


def arange_for(tensor: Tensor, count: int) -> Tensor:
    """0 to count - 1, of a kind that can meet `tensor`: a DTensor refuses plain tensors."""
    if is_dtensor(tensor):
        return tensor.new_ones(count, dtype=torch.int64).cumsum(0) - 1
    return torch.arange(count, device=tensor.device)
