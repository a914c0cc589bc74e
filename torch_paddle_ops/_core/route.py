"""Chooses among an operator's kernel, its autograd.Function and its reference.

The reference is the operator written in plain torch. csrc/ops/common/route.cpp inspects the
tensors and the state of the thread, which Python is too slow to do on every call.
"""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from .extension import HAS_LIBRARY, REBUILD, has_kernels_for, native
from .kernel import Kernel, with_changing_floats_as_tensors
from .torch_private import bare_apply, is_exporting, is_transforming
from .warning import warn_once

_NO_CUDA = (
    "torch_paddle_ops was built without CUDA, so CUDA tensors run in plain torch, which is slower. "
    f"Install the CUDA toolkit that matches torch, set TORCH_PADDLE_OPS_CUDA=1, and run {REBUILD}."
)


class Route:
    """Three ways to the same result. Calling it takes the one that suits the arguments.

    Args:
        kernel: Runs when no gradient is needed.
        function: Runs when a gradient is needed. It is None for an operator that has none.
        reference: Runs under a transform or a tracer, and where there are no kernels.
        check_values: Raises what the kernel raises for a bad value, such as a label out of range.
            It takes the same arguments, and runs before the reference in an eager call.
        compiles_to_kernel: For each type of device, the number of elements in the first argument
            from which torch.compile calls the kernel. Below it, and on a device that is left out,
            the reference is compiled. benchmarks/thresholds.py measures the number.
    """

    def __init__(
        self,
        kernel: Callable[..., Any],
        function: type[torch.autograd.Function] | None,
        reference: Callable[..., Any],
        *,
        check_values: Callable[..., None] | None = None,
        compiles_to_kernel: Mapping[str, int] | None = None,
    ) -> None:
        self.kernel = kernel
        # A Kernel would ask again whether the call is eager.
        self.eager_kernel = kernel.binding if isinstance(kernel, Kernel) else kernel
        self.apply_function = bare_apply(function) if function else self.eager_kernel
        self.reference = reference
        self.check_values = check_values
        self.compiles_to_kernel = {
            device_type: threshold
            for device_type, threshold in (compiles_to_kernel or {}).items()
            if has_kernels_for(device_type)
        }

    def __call__(self, *args: Any) -> Any:
        if is_dynamo_compiling():
            args = with_changing_floats_as_tensors(args)
            if self._compiles_to_kernel(*args):
                return self.kernel(*args)
            _warn_if_cuda_is_missing(*args)
            return self.reference(*args)
        route = native.route(*args)
        if route == native.AUTOGRAD:
            return self.apply_function(*args)
        if route == native.KERNEL:
            return self.eager_kernel(*args)
        if route == native.NO_KERNEL:
            return self.call_without_kernel(*args)
        return self.reference(*args)

    def call_without_kernel(self, *args: Any) -> Any:
        """An eager call of the reference, with the errors that the kernel would raise."""
        _warn_if_cuda_is_missing(*args)
        if self.check_values:
            self.check_values(*args)
        return self.reference(*args)

    def _compiles_to_kernel(self, first: Tensor, *rest: Any) -> bool:
        from torch.fx.experimental.symbolic_shapes import statically_known_true  # slow to import

        threshold = self.compiles_to_kernel.get(first.device.type)
        # A dynamic size counts as large, since a guard on it would recompile.
        if threshold is None or statically_known_true(first.numel() < threshold):
            return False
        return runs_plainly(first, *rest)


def _warn_if_cuda_is_missing(*args: Any) -> None:
    # Without any library, the user has chosen the references, or was warned by the import.
    is_cpu_build = HAS_LIBRARY and not native.has_cuda
    if is_cpu_build and any(isinstance(arg, Tensor) and arg.is_cuda for arg in args):
        warn_once(_NO_CUDA)


def runs_plainly(*args: Any) -> bool:
    """Whether the call is eager or compiled, on plain tensors, and under no transform or export."""
    if not is_dynamo_compiling():
        return native.route(*args) <= native.NO_KERNEL
    if is_exporting() or is_transforming():
        return False
    return not any(_is_tensor_subclass(arg) for arg in args)


def _is_tensor_subclass(value: Any) -> bool:
    return isinstance(value, Tensor) and type(value) not in (Tensor, torch.nn.Parameter)


def backward_needs_reference(*tensors: Tensor | None) -> bool:
    """Whether a backward must be differentiable or batchable, which no grad kernel is."""
    if torch.is_grad_enabled():
        return True
    return not is_dynamo_compiling() and native.route(*tensors) == native.REFERENCE


def needs_gradient(tensor: Tensor) -> bool:
    return tensor.requires_grad and torch.is_grad_enabled()


def can_read_values(tensor: Tensor) -> bool:
    """Whether this is an eager call on a plain tensor."""
    return not is_dynamo_compiling() and native.route(tensor) <= native.NO_KERNEL
