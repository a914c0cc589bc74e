"""Chooses among an operator's kernel, its autograd.Function and its reference."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from .extension import native
from .kernel import Kernel, with_changing_floats_as_tensors
from .torch_private import bare_apply, is_exporting, is_transforming


class Route:
    """Three ways to the same result, from the same arguments.

    ``compiles_to_kernel`` gives, for a device, the number of elements in the first argument from
    which torch.compile calls the kernel. On a device that it leaves out, the reference is compiled.
    benchmarks/thresholds.py finds the number. An operator with no gradient has no ``function``.
    """

    def __init__(
        self,
        kernel: Callable[..., Any],
        function: type[torch.autograd.Function] | None,
        reference: Callable[..., Any],
        compiles_to_kernel: Mapping[str, int] | None = None,
    ) -> None:
        self.kernel = kernel
        # The route already knows what a Kernel would ask again.
        self.eager_kernel = kernel.bound if isinstance(kernel, Kernel) else kernel
        self.apply = bare_apply(function) if function else self.eager_kernel
        self.reference = reference
        self.compiles_to_kernel = dict(compiles_to_kernel or {})

    def __call__(self, *args: Any) -> Any:
        if is_dynamo_compiling():
            args = with_changing_floats_as_tensors(args)
            return self.kernel(*args) if self._suits_compiled(*args) else self.reference(*args)
        route = native.route(*args)
        if route == native.AUTOGRAD:
            return self.apply(*args)
        return self.eager_kernel(*args) if route == native.KERNEL else self.reference(*args)

    def _suits_compiled(self, first: Tensor, *rest: Any) -> bool:
        from torch.fx.experimental.symbolic_shapes import statically_known_true  # slow to import

        least = self.compiles_to_kernel.get(first.device.type)
        return (
            least is not None
            # A dynamic size counts as large, since a guard on it would recompile.
            and not statically_known_true(first.numel() < least)
            and not is_exporting()
            and not is_transforming()
            and all(_is_plain(arg) for arg in (first, *rest))
        )


def _is_plain(value: Any) -> bool:
    return not isinstance(value, Tensor) or type(value) in (Tensor, torch.nn.Parameter)


def backward_needs_reference(*tensors: Tensor | None) -> bool:
    """Whether a backward must be differentiable or batchable, which no grad kernel is."""
    if torch.is_grad_enabled():
        return True
    return not is_dynamo_compiling() and native.route(*tensors) == native.REFERENCE


def needs_gradient(tensor: Tensor) -> bool:
    return tensor.requires_grad and torch.is_grad_enabled()


def can_read_values(tensor: Tensor) -> bool:
    """Whether this is an eager call on a plain tensor."""
    return not is_dynamo_compiling() and native.route(tensor) <= native.AUTOGRAD
