"""A compiled kernel, as Python calls it and as torch's tracers see it."""

from collections.abc import Callable
from typing import Any

import torch
from torch.compiler import is_dynamo_compiling

from ._extension import native


class Kernel:
    """The operator that csrc/ops defines as ``name``.

    ``fake`` takes the same arguments, and gives empty tensors with the results' sizes and strides.
    """

    def __init__(self, name: str, fake: Callable[..., Any]) -> None:
        self.bound = getattr(native, name)
        self.registered = getattr(torch.ops.torch_paddle_ops, name).default
        torch.library.register_fake(self.registered, fake)

    def __call__(self, *args: Any) -> Any:
        # The pybind11 binding is faster, but takes no symbolic sizes and records no gradient.
        if is_dynamo_compiling() or native.route(*args) >= native.TRACED:
            return self.registered(*args)
        return self.bound(*args)

    def register_backward(self, backward: Callable[..., Any], set_up: Callable[..., None]) -> None:
        """Lets compile differentiate the kernel. ``set_up`` fills ``ctx`` as ``forward`` does."""
        torch.library.register_autograd(self.registered, backward, setup_context=set_up)
