"""The autograd.Function that every operator extends, and the choice of route for a call."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor

from ._extension import kernels

# What kernels.route() says about a call's arguments and the state of the thread.
KERNEL = 0  # plain CPU or CUDA tensors, and no gradient needed
AUTOGRAD = 1  # the same, with a gradient
TRACED = 2  # fake tensors, make_fx, export, or a subclass such as DTensor
REFERENCE = 3  # torch.func, forward mode, jit.trace, or a device without kernels

Kernel = Callable[..., Any]
Gradients = tuple[Tensor | None, ...]


class Operator(torch.autograd.Function):
    """Joins the kernel ``op_name`` to ``op_name + "_backward"``.

    The arguments of the kernel, and of ``reference``, are ``tensors`` tensors and then options.
    The grad kernel serves the first ``kernel_grads`` of them, and the reference any others.
    """

    op_name: ClassVar[str]
    tensors: ClassVar[int] = 1
    kernel_grads: ClassVar[int] = 1
    kernel: ClassVar[Kernel]
    grad_kernel: ClassVar[Kernel]
    reference: ClassVar[Callable[..., Tensor]]
    # gradients(ctx, grad_kernel, grad, *saved) gives those of the first `kernel_grads` tensors.
    gradients: ClassVar[Callable[..., Gradients]]

    def __init_subclass__(cls) -> None:
        if "op_name" not in vars(cls):
            return
        cls.kernel = getattr(kernels, cls.op_name)
        if cls.kernel_grads:
            cls.grad_kernel = getattr(kernels, f"{cls.op_name}_backward")

    @classmethod
    def run(cls, *args: Any) -> Tensor:
        route = kernels.route(*args)
        if route == KERNEL:
            return cls.infer(*args)
        if route == AUTOGRAD:
            # Function.apply only adds care for torch.func, which never takes this route.
            return super(torch.autograd.Function, cls).apply(*args)  # type: ignore[misc]
        return cls.reference(*args)

    @classmethod
    def infer(cls, *args: Any) -> Tensor:
        """The result when no backward will follow."""
        return cls.kernel(*args)

    @classmethod
    def save(cls, ctx: Any, args: Sequence[Any], output: Any) -> None:
        ctx.save_for_backward(*args[: cls.tensors])

    @classmethod
    def forward(cls, ctx: Any, *args: Any) -> Tensor:  # type: ignore[override]
        output = cls.kernel(*args)
        ctx.options = args[cls.tensors :]
        cls.save(ctx, args, output)
        # A second output is for the grad kernel alone.
        return output[0] if type(output) is tuple else output

    @classmethod
    def backward(cls, ctx: Any, grad: Tensor, *_: Tensor) -> Gradients:  # type: ignore[override]
        saved, needs = ctx.saved_tensors, ctx.needs_input_grad
        if kernels.route(grad, *saved) == KERNEL and True not in needs[cls.kernel_grads :]:
            grads = cls.gradients(ctx, cls.grad_kernel, grad, *saved)
        else:
            grads = cls.reference_gradients(ctx, grad, *saved)
        return grads + (None,) * (len(needs) - len(grads))

    @classmethod
    def reference_gradients(cls, ctx: Any, grad: Tensor, *saved: Any) -> Gradients:
        """Gradients that can themselves be differentiated or batched."""
        needs = ctx.needs_input_grad[: cls.tensors]
        create_graph = torch.is_grad_enabled()
        with torch.enable_grad():
            # Fresh views, so that a tensor passed twice is not counted twice in each place.
            inputs = [x.view_as(x) if need else x for x, need in zip(saved, needs, strict=False)]
            output = cls.reference(*inputs, *ctx.options)
        wanted = [x for x, need in zip(inputs, needs, strict=True) if need]
        grads = iter(torch.autograd.grad(output, wanted, grad, create_graph=create_graph))
        return tuple(next(grads) if need else None for need in needs)
