"""A compiled kernel, as Python calls it and as torch's tracers see it."""

import inspect
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from .extension import HAS_LIBRARY, native
from .torch_private import float_argument_positions

# While this is set, a kernel returns it instead of running. See Kernel.register_backward.
_known_output: ContextVar[Any] = ContextVar("known_output", default=None)


def _as_tensor_option(value: Any) -> Tensor:
    """A float in a form that a graph can take as an input. torch.tensor() would fix its value."""
    return torch.ones((), dtype=torch.float64, device="cpu") * value


def with_changing_floats_as_tensors(args: tuple[Any, ...]) -> tuple[Any, ...]:
    """Converts each float that Dynamo has seen change, since each value would recompile."""
    from torch.fx.experimental.symbolic_shapes import has_static_value  # slow to import

    return tuple(
        _as_tensor_option(arg) if isinstance(arg, float) and not has_static_value(arg) else arg
        for arg in args
    )


class Kernel:
    """The operator that csrc/ops defines as ``name``.

    ``fake`` takes the same arguments, and gives empty tensors with the results' sizes and strides.
    Tracers call it in place of the kernel.
    """

    def __init__(self, name: str, fake: Callable[..., Any]) -> None:
        # The pybind11 binding is faster than torch.ops, but takes no symbolic sizes and records
        # no gradient. So eager calls use the first, and traced calls the second.
        self.binding: Any = getattr(native, name) if HAS_LIBRARY else None
        self.overloads: list[Any] = []
        if not hasattr(torch.ops.torch_paddle_ops, name):
            return  # The library is not in use, so no route leads here.
        operator = getattr(torch.ops.torch_paddle_ops, name)
        self.registered = operator.default
        self.overloads.append(self.registered)
        self.float_positions = float_argument_positions(self.registered)
        if self.float_positions:
            self.with_tensor_options = operator.tensor_options
            self.overloads.append(self.with_tensor_options)
        for overload in self.overloads:
            torch.library.register_fake(overload, fake)

    def __call__(self, *args: Any) -> Any:
        if is_dynamo_compiling():
            return self._call_registered(with_changing_floats_as_tensors(args))
        known_output = _known_output.get()
        if known_output is not None:
            return known_output
        if native.route(*args) <= native.AUTOGRAD:
            return self.binding(*args)
        return self._call_registered(args)

    def _call_registered(self, args: tuple[Any, ...]) -> Any:
        if not any(torch.is_tensor(args[position]) for position in self.float_positions):
            return self.registered(*args)
        # That overload takes every float option as a tensor.
        converted = list(args)
        for position in self.float_positions:
            converted[position] = _as_tensor_option(args[position])
        return self.with_tensor_options(*converted)

    def register_backward(self, function: type[torch.autograd.Function]) -> None:
        """Gives the registered operator, which compiled graphs hold, the gradient of ``function``.

        ``function.forward`` must call this kernel, and no other. The kernel may take more arguments
        than the Function, at the end, and may return more outputs, which get no gradient.
        """
        input_count = len(inspect.signature(function.forward).parameters) - 1  # without ctx

        def fill_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
            # The kernel has already run. Running forward with its output saves just what an eager
            # call saves, and computes nothing again.
            token = _known_output.set(output)
            try:
                function.forward(ctx, *inputs[:input_count])
            finally:
                _known_output.reset(token)
            if isinstance(output, tuple):
                ctx.mark_non_differentiable(*output[1:])

        def backward(ctx: Any, grad: Tensor, *unused_grads: Any) -> tuple[Tensor | None, ...]:
            gradients = function.backward(ctx, grad)
            return gradients + (None,) * (len(ctx.needs_input_grad) - len(gradients))

        for overload in self.overloads:
            torch.library.register_autograd(overload, backward, setup_context=fill_context)
