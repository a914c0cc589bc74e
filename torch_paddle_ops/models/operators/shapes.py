"""Operators that change a tensor's shape, and none of its elements."""

from torch import Tensor

from ..translate import Old, Size, is_constant, translates


@translates("reshape", Old("reshape2", shape=["ShapeTensor", "Shape", "shape"]))
def reshape(x: Tensor, shape: list[Size]) -> Tensor:
    # A 0 copies the input's size.
    sizes = [
        x.shape[d] if is_constant(size) and size == 0 else size for d, size in enumerate(shape)
    ]
    return x.reshape(sizes)
