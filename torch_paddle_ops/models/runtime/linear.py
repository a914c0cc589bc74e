"""What products of vectors and matrices decide from their operands' sizes."""

from torch import Tensor


def first_dim_of_size(x: Tensor, size: int) -> int:
    for dim in range(x.ndim):
        if x.shape[dim] == size:
            return dim
    raise ValueError(f"a dimension should have size {size}, but the shape is {tuple(x.shape)}")
