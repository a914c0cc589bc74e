"""What linear algebra decides from its operands' sizes and dtypes."""

import torch
from torch import Tensor

from ._open_sizes import refuse_if_open


def first_dim_of_size(x: Tensor, size: int) -> int:
    for dim in range(x.ndim):
        refuse_if_open("the axis of a cross product", x.shape[dim])
        if x.shape[dim] == size:
            return dim
    raise ValueError(f"a dimension should have size {size}, but the shape is {tuple(x.shape)}")


def at_least_float32(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))
