"""The route of an elementwise operator, whose operands may be numbers or tensors of any dtype."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from ..._core.extension import native
from ..._core.kernel import Kernel
from ..._core.route import Route, can_read_values
from . import options as option
from .dtypes import FLOATING_DTYPES, HALF_DTYPES, REAL_DTYPES

ACTIVATIONS = ("relu", "sigmoid", "tanh")
_ACTIVATION_FUNCTIONS = (torch.relu, torch.sigmoid, torch.tanh)


class ElementwiseRoute(Route):
    """A Route with a fourth way: torch's own operator, where no kernel is faster.

    That is with nothing to line up, and for a sum of a middling size that needs a gradient.
    In a half type, though, torch may round a number before it computes,
    or round a gradient twice. The two flags say where it does neither, and so matches our kernel.

    Args:
        torch_matches_half_tensors: For two half tensors.
        torch_matches_half_and_number: For a half tensor as x and a number as y.
    """

    def __init__(
        self,
        name: str,
        kernel: Kernel,
        function: type[torch.autograd.Function],
        reference: Callable[..., Tensor],
        *,
        torch_operator: Callable[..., Tensor],
        torch_matches_half_tensors: bool,
        torch_matches_half_and_number: bool,
    ) -> None:
        super().__init__(kernel, function, reference)
        self.name = name
        self.torch_operator = torch_operator
        is_sum = torch_operator is torch.add
        self.flags = (torch_matches_half_tensors, torch_matches_half_and_number, is_sum)

    def compute(self, x: Any, y: Any, axis: int, act: str | None) -> Tensor:
        """Takes the unchecked arguments of the public function."""
        if act is not None:
            activate = _ACTIVATION_FUNCTIONS[option.choice(self.name, "act", act, ACTIVATIONS)]
            return activate(self.compute(x, y, axis, act=None))
        if not is_dynamo_compiling():
            route = native.elementwise_route(x, y, axis, *self.flags)
            if route == native.TORCH:
                if axis != -1 and (later_dims := x.dim() - y.dim() - axis):
                    y = y.reshape(*y.shape, *[1] * later_dims)
                return self.torch_operator(x, y)
            if route == native.AUTOGRAD:
                return self.apply_function(x, y, axis)
            if route == native.KERNEL:
                return self.eager_kernel(x, y, axis)
        return self._compute_other_operands(x, y, option.integer(self.name, "axis", axis))

    def _compute_other_operands(self, x: Any, y: Any, axis: int) -> Tensor:
        """The kernel and the reference each check that the shapes line up."""
        if axis == -1 and _is_half_beside_number(x, y):
            return self(x, _as_float32_scalar(y, x.device), axis)
        if axis == -1 and _is_half_beside_number(y, x):
            return self(_as_float32_scalar(x, y.device), y, axis)
        if _kernel_takes(x, y) and abs(axis) < 2**31:
            return self(x, y, axis)
        return self.reference(x, y, axis)


def _is_half_beside_number(tensor: Any, number: Any) -> bool:
    if type(number) not in (int, float) or not _is_dense_and_real(tensor):
        return False
    return tensor.dtype in HALF_DTYPES and tensor.dim() > 0 and can_read_values(tensor)


def _as_float32_scalar(number: float, device: torch.device) -> Tensor:
    """As a 0-d tensor, it leaves the result's dtype to an operand that has dimensions."""
    return torch.scalar_tensor(number, dtype=torch.float32, device=device)


def _kernel_takes(x: Any, y: Any) -> bool:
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
