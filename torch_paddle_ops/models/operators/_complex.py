"""Crossing between real and complex tensors.

torch has no complex bfloat16, and few kernels for complex float16. So in a module of half
precision, complex tensors stay complex64, and only the real ones are narrow.
"""

from torch import Tensor

from ..runtime.linear import at_least_float32
from ..translate import call


def widened(x: Tensor) -> Tensor:
    return call(at_least_float32, x)


def narrowed(result: Tensor, source: Tensor) -> Tensor:
    """A real result that was computed from the operand `source`, in the module's dtype."""
    return result.to(source.dtype.to_real())
