"""Gradients from an operator's reference.

A backward uses them for second derivatives, and for the inputs that its grad kernel does not serve.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from .torch_private import is_transforming

Gradients = tuple[Tensor | None, ...]


def reference_gradients(
    ctx: Any, grad: Tensor, reference: Callable[..., Tensor], *args: Any
) -> Gradients:
    """What a backward returns, where forward computed ``reference(*args)``."""
    positions = [position for position, needed in enumerate(ctx.needs_input_grad) if needed]

    def reference_of(*differentiated: Tensor) -> Tensor:
        inputs = list(args)
        for position, tensor in zip(positions, differentiated, strict=True):
            inputs[position] = tensor
        return reference(*inputs)

    differentiated = [args[position] for position in positions]
    if is_dynamo_compiling() or is_transforming():
        pull_back = torch.func.vjp(reference_of, *differentiated)[1]
        grads = pull_back(grad)
    else:
        # torch.func refuses saved-tensor hooks, and so checkpointing.
        create_graph = torch.is_grad_enabled()
        with torch.enable_grad():
            # Fresh views, so that a tensor passed twice is not counted twice in each position.
            views = [tensor.view_as(tensor) for tensor in differentiated]
            output = reference_of(*views)
        grads = torch.autograd.grad(output, views, grad, create_graph=create_graph)
    by_position = dict(zip(positions, grads, strict=True))
    return tuple(by_position.get(position) for position in range(len(ctx.needs_input_grad)))
