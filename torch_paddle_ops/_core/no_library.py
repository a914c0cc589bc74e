"""Stands in for the compiled library when that is not used.

The routes are those of csrc/ops/common/route.cpp, less the ones that lead to a kernel.
"""

from typing import Any

from torch import Tensor

from .torch_private import holds_its_values, is_jit_tracing, is_tracing, is_transforming

KERNEL, AUTOGRAD, NO_KERNEL, TRACED, REFERENCE, TORCH = range(6)

instruction_set = None
has_cuda = False


def route(*args: Any) -> int:
    if is_transforming() or is_jit_tracing():
        return REFERENCE
    if is_tracing():
        return TRACED
    if all(holds_its_values(arg) for arg in args if isinstance(arg, Tensor)):
        return NO_KERNEL
    return REFERENCE


def elementwise_route(*args: Any) -> None:
    """Decides nothing, so the call is checked in Python and then takes route()."""
