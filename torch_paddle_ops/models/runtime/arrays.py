"""The lists of tensors that a loop empties."""

from torch import Tensor


def remove(array: list[Tensor], index: int) -> list[Tensor]:
    """In place, since a copy at each step would make a loop quadratic."""
    del array[index]
    return array
