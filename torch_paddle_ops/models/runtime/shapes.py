"""Changes of shape that depend on the sizes that a call meets."""

import math
from collections.abc import Sequence

from torch import Tensor

from ...ops._support.sizes import provably


def reshape(x: Tensor, shape: Sequence[int], zero_always_copies: bool) -> Tensor:
    """As Tensor.reshape, but a 0 copies the size of that axis, if `x` is not empty or if asked."""
    # A compiled graph cannot branch on a size that is read from data, and takes it as it is.
    sizes = list(shape)
    if zero_always_copies or not provably(x.numel() == 0):
        for axis, size in enumerate(sizes[: x.ndim]):
            if provably(size == 0):
                sizes[axis] = x.size(axis)
    elif 0 in sizes and -1 in sizes:
        # Any size would fit the -1. Paddle works it out as if no axis were empty.
        count = math.prod([size for size in x.shape if size > 0])
        sizes[sizes.index(-1)] = count // math.prod([size for size in sizes if size > 0])
    return x.reshape(sizes)
