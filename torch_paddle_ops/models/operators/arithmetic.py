"""Arithmetic on two operands."""

from torch import Tensor

from ..translate import Old, translates


def aligned(x: Tensor, y: Tensor, axis: int) -> tuple[Tensor, Tensor]:
    """`axis` is where the first dimension of the lower-rank operand goes. -1 aligns their ends."""
    if axis == -1 or x.ndim == y.ndim:
        return x, y
    if x.ndim < y.ndim:
        return aligned(y, x, axis)[::-1]
    trailing = x.ndim - axis - y.ndim
    return x, y.reshape([*y.shape, *[1] * trailing]) if trailing > 0 else y


@translates("add", Old("elementwise_add", ignores=["x_data_format", "y_data_format"]))
def add(x: Tensor, y: Tensor, *, axis: int = -1) -> Tensor:
    x, y = aligned(x, y, axis)
    return x + y
