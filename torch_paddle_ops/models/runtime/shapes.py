"""Changes of shape that depend on the sizes that a call meets."""

from collections.abc import Sequence

from torch import Tensor
from torch.fx.experimental.symbolic_shapes import guard_or_false


def reshape(x: Tensor, shape: Sequence[int]) -> Tensor:
    """As Tensor.reshape, but a 0 copies the size of that axis of `x`."""
    sizes = list(shape)
    for axis, size in enumerate(sizes[: x.ndim]):
        # A compiled graph cannot branch on a size that is read from data, and takes it as it is.
        if guard_or_false(size == 0):
            sizes[axis] = x.size(axis)
    return x.reshape(sizes)
