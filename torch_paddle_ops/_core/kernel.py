"""A compiled kernel, as Python calls it and as torch's tracers see it."""

from collections.abc import Callable
from typing import Any

import torch
from torch.compiler import is_dynamo_compiling

from .extension import native
from .torch_private import float_places


def as_tensor_option(value: Any) -> torch.Tensor:
    """A float in a form that a graph can take as an input. torch.tensor() would fix its value."""
    return torch.ones((), dtype=torch.float64, device="cpu") * value


def with_changing_floats_as_tensors(args: tuple[Any, ...]) -> tuple[Any, ...]:
    """For the options that Dynamo has seen change. As floats, each value would recompile."""
    from torch.fx.experimental.symbolic_shapes import has_static_value  # slow to import

    return tuple(
        as_tensor_option(arg) if isinstance(arg, float) and not has_static_value(arg) else arg
        for arg in args
    )


class Kernel:
    """The operator that csrc/ops defines as ``name``.

    ``fake`` takes the same arguments, and gives empty tensors with the results' sizes and strides.
    """

    def __init__(self, name: str, fake: Callable[..., Any]) -> None:
        self.bound = getattr(native, name)
        overloads = getattr(torch.ops.torch_paddle_ops, name)
        self.registered = overloads.default
        self.float_places = float_places(self.registered)
        self.with_tensor_options: Any = overloads.tensor_options if self.float_places else None
        self.overloads = list(filter(None, (self.registered, self.with_tensor_options)))
        for overload in self.overloads:
            torch.library.register_fake(overload, fake)

    def __call__(self, *args: Any) -> Any:
        # The pybind11 binding is faster, but takes no symbolic sizes and records no gradient.
        if is_dynamo_compiling():
            args = with_changing_floats_as_tensors(args)
        elif native.route(*args) < native.TRACED:
            return self.bound(*args)
        if any(torch.is_tensor(args[i]) for i in self.float_places):
            return self.with_tensor_options(
                *[as_tensor_option(a) if i in self.float_places else a for i, a in enumerate(args)]
            )
        return self.registered(*args)

    def register_backward(self, backward: Callable[..., Any], set_up: Callable[..., None]) -> None:
        """Lets compile differentiate the kernel. ``set_up`` fills ``ctx`` as ``forward`` does."""
        for overload in self.overloads:
            torch.library.register_autograd(overload, backward, setup_context=set_up)
