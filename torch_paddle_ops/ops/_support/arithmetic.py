"""Sends the operands of an elementwise operator to its route, or to torch's own kernel."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from ..._core.extension import native
from ..._core.route import Route
from . import options as option
from .dtypes import FLOATING_DTYPES, REAL_DTYPES

ACTIVATIONS = ("relu", "sigmoid", "tanh")
_ACTIVATE = (torch.relu, torch.sigmoid, torch.tanh)

_NUMBER = native.NUMBER_FIRST | native.NUMBER_SECOND
_HALF_AND_NUMBER = _NUMBER << native.HALF_SHIFT


class Arithmetic:
    """`in_torch` takes the calls with nothing to line up or to sum, which no kernel does faster.

    In a half type it takes only the kinds of operands in `rounds_once`. For the others, torch would
    round the number first, or a gradient several times.
    """

    def __init__(
        self, name: str, route: Route, in_torch: Callable[..., Tensor], rounds_once: int
    ) -> None:
        self.name, self.route, self.in_torch = name, route, in_torch
        self.suit_torch = native.ALIKE | _NUMBER | rounds_once << native.HALF_SHIFT

    def call(self, x: Any, y: Any, axis: int, act: str | None) -> Tensor:
        if act is not None:
            activate = _ACTIVATE[option.choice(self.name, "act", act, ACTIVATIONS)]
            return activate(self.call(x, y, axis, None))
        if not is_dynamo_compiling():
            kind = native.operands(x, y, axis)
            if kind & self.suit_torch:
                return self.in_torch(x, y)
            if kind & native.TENSORS:
                return self.route(x, y, axis)
            if kind & _HALF_AND_NUMBER:
                x, y = _as_tensor(x, y), _as_tensor(y, x)
        axis = option.integer(self.name, "axis", axis)
        # The peer is a single ATen call, so the checks are left to whichever route is taken.
        if _suit_kernel(x, y) and abs(axis) < 2**31:
            return self.route(x, y, axis)
        return self.route.reference(x, y, axis)


def _as_tensor(value: Any, other: Any) -> Any:
    """A number as a 0-d float32, which leaves the dtype to a half tensor with dimensions."""
    if isinstance(value, Tensor) or not other.dim():
        return value
    return torch.scalar_tensor(value, dtype=torch.float32, device=other.device)


def _suit_kernel(x: Any, y: Any) -> bool:
    return (
        _is_dense_and_real(x)
        and _is_dense_and_real(y)
        and (x.dtype in FLOATING_DTYPES or y.dtype in FLOATING_DTYPES)
        and x.is_cpu == y.is_cpu
    )


def _is_dense_and_real(x: Any) -> bool:
    return (
        isinstance(x, Tensor)
        and x.dtype in REAL_DTYPES
        and x.layout == torch.strided
        and not x.is_nested
    )
