"""Gradients from an operator's reference, for second derivatives and for rare inputs."""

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
    needs = ctx.needs_input_grad
    places = [place for place, needed in enumerate(needs) if needed]

    def reference_of(*wanted: Tensor) -> Tensor:
        inputs = list(args)
        for place, tensor in zip(places, wanted, strict=True):
            inputs[place] = tensor
        return reference(*inputs)

    if is_dynamo_compiling() or is_transforming():
        grads = torch.func.vjp(reference_of, *[args[i] for i in places])[1](grad)
    else:
        # torch.func refuses saved-tensor hooks, and so checkpointing.
        create_graph = torch.is_grad_enabled()
        with torch.enable_grad():
            # Fresh views, so that a tensor passed twice is not counted twice in each place.
            wanted = [args[i].view_as(args[i]) for i in places]
            output = reference_of(*wanted)
        grads = torch.autograd.grad(output, wanted, grad, create_graph=create_graph)
    return tuple(grads[places.index(i)] if i in places else None for i in range(len(needs)))
