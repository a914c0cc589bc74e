"""The base of every operator: its autograd.Function, its registrations and its routes."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from ._extension import kernels
from ._torch_private import bare_apply, is_exporting, is_transforming

# What kernels.route() says about a call's arguments and the state of the thread.
KERNEL = 0  # plain CPU or CUDA tensors, and no gradient needed
AUTOGRAD = 1  # the same, with a gradient
TRACED = 2  # under make_fx, export or fake mode
REFERENCE = 3  # torch.func, forward mode, jit.trace, DTensor, or a device without kernels

Kernel = Callable[..., Any]
Gradients = tuple[Tensor | None, ...]


def can_read_values(tensor: Tensor) -> bool:
    """Whether this is an eager call on a plain tensor."""
    return not is_dynamo_compiling() and kernels.route(tensor) <= AUTOGRAD


def _is_plain(value: Any) -> bool:
    if not isinstance(value, Tensor):
        return True
    return type(value) in (Tensor, torch.nn.Parameter) and value.device.type in ("cpu", "cuda")


class Operator:
    """Joins the kernel ``op_name`` to its grad kernel, and registers both with torch.

    The arguments of the kernel, and of ``reference``, are ``tensors`` tensors and then options.
    The grad kernel serves the first ``kernel_grads`` of them, and the reference any others.
    Each subclass owns an autograd.Function instead of being one, because Dynamo cannot read the
    attributes of a Function.
    """

    op_name: ClassVar[str]
    tensors: ClassVar[int] = 1
    kernel_grads: ClassVar[int] = 1
    # An output for the grad kernel alone, which the last option asks for.
    has_second_output: ClassVar[bool] = False
    # The number of elements from which torch.compile calls the kernel. Below it, or with None, it
    # gets the reference, which Inductor fuses with its neighbours.
    compiles_to_kernel_from: ClassVar[int | None] = None

    reference: ClassVar[Callable[..., Tensor]]
    # gradients(ctx, grad_kernel, grad, *saved) gives those of the first `kernel_grads` tensors.
    gradients: ClassVar[Callable[..., Gradients]]
    # Empty tensors with the sizes and strides that the kernel and the grad kernel give.
    fake: ClassVar[Kernel]
    fake_grad: ClassVar[Kernel] = staticmethod(lambda grad, first, *_: torch.empty_like(first))

    # The kernels through pybind11, and through torch.ops, where tracers can see them.
    kernel: ClassVar[Kernel]
    grad_kernel: ClassVar[Kernel]
    registered: ClassVar[Kernel]
    registered_grad: ClassVar[Kernel]
    _apply: ClassVar[Kernel]

    def __init_subclass__(cls) -> None:
        if "op_name" not in vars(cls):
            return

        def register(name: str, fake: Kernel) -> tuple[Kernel, Any]:
            op = getattr(torch.ops.torch_paddle_ops, name).default
            torch.library.register_fake(op, fake)
            return getattr(kernels, name), op

        def backward(ctx: Any, grad: Tensor) -> Gradients:
            return cls.backward(ctx, grad)  # Dynamo takes a function here, but not a method

        methods = {"forward": staticmethod(cls.forward), "backward": staticmethod(backward)}
        cls._apply = bare_apply(type(cls.__name__, (torch.autograd.Function,), methods))
        cls.kernel, cls.registered = register(cls.op_name, cls.fake)
        if cls.kernel_grads:
            cls.grad_kernel, cls.registered_grad = register(
                f"{cls.op_name}_backward", cls.fake_grad
            )
        torch.library.register_autograd(
            f"torch_paddle_ops::{cls.op_name}", cls.backward, setup_context=cls._set_up_registered
        )

    @classmethod
    def run(cls, *args: Any) -> Tensor:
        if is_dynamo_compiling():
            return cls._run_compiled(*args)
        route = kernels.route(*args)
        if route == KERNEL:
            return cls.kernel(*args[:-1], False)[0] if cls.has_second_output else cls.kernel(*args)
        if route == AUTOGRAD:
            return cls._apply(*args)
        return cls.reference(*args)

    @classmethod
    def run_registered(cls, *args: Any) -> Tensor:
        output = cls.registered(*args)
        return output[0] if cls.has_second_output else output

    @classmethod
    def _run_compiled(cls, *args: Any) -> Tensor:
        from torch.fx.experimental.symbolic_shapes import statically_known_true  # slow to import

        uses_kernel = (
            cls.compiles_to_kernel_from is not None
            # A dynamic size counts as large, since a guard on it would recompile.
            and not statically_known_true(args[0].numel() < cls.compiles_to_kernel_from)
            and not is_exporting()
            and not is_transforming()
            and all(_is_plain(arg) for arg in args)
        )
        return cls.run_registered(*args) if uses_kernel else cls.reference(*args)

    @classmethod
    def save(cls, ctx: Any, args: Sequence[Any], output: Any) -> None:
        ctx.save_for_backward(*args[: cls.tensors], *(output[1:] if cls.has_second_output else ()))

    @classmethod
    def forward(cls, ctx: Any, *args: Any) -> Tensor:
        output = cls.kernel(*args)
        ctx.options = args[cls.tensors :]
        cls.save(ctx, args, output)
        return output[0] if cls.has_second_output else output

    @classmethod
    def _set_up_registered(cls, ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        ctx.options = inputs[cls.tensors :]
        cls.save(ctx, inputs, output)
        if cls.has_second_output:
            ctx.mark_non_differentiable(output[1])

    @classmethod
    def backward(cls, ctx: Any, grad: Tensor, *_: Tensor) -> Gradients:
        saved, needs = ctx.saved_tensors, ctx.needs_input_grad
        route = TRACED if is_dynamo_compiling() else kernels.route(grad, *saved)
        if route == REFERENCE or torch.is_grad_enabled() or any(needs[cls.kernel_grads :]):
            grads = cls.reference_gradients(ctx, grad, *saved)
        else:
            kernel = cls.grad_kernel if route == KERNEL else cls.registered_grad
            grads = cls.gradients(ctx, kernel, grad, *saved)
        return grads + (None,) * (len(needs) - len(grads))

    @classmethod
    def reference_gradients(cls, ctx: Any, grad: Tensor, *saved: Any) -> Gradients:
        """Gradients that can themselves be differentiated or batched."""
        places = [i for i in range(cls.tensors) if ctx.needs_input_grad[i]]

        def reference_of(*wanted: Tensor) -> Tensor:
            inputs = list(saved[: cls.tensors])
            for place, tensor in zip(places, wanted, strict=True):
                inputs[place] = tensor
            return cls.reference(*inputs, *ctx.options)

        if is_dynamo_compiling() or is_transforming():
            grads = torch.func.vjp(reference_of, *[saved[i] for i in places])[1](grad)
        else:
            # torch.func refuses saved-tensor hooks, and so checkpointing.
            create_graph = torch.is_grad_enabled()
            with torch.enable_grad():
                # Fresh views, so that a tensor passed twice is not counted twice in each place.
                wanted = [saved[i].view_as(saved[i]) for i in places]
                output = reference_of(*wanted)
            grads = torch.autograd.grad(output, wanted, grad, create_graph=create_graph)
        return tuple(grads[places.index(i)] if i in places else None for i in range(cls.tensors))
