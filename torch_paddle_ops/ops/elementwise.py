"""Arithmetic that lines its operands up at an axis, as Paddle's elementwise operators do."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .._core.gradients import Gradients, reference_gradients
from .._core.kernel import Kernel
from .._core.overrides import overridable
from .._core.route import backward_needs_reference
from ._support import options as option
from ._support.arithmetic import ACTIVATIONS, ElementwiseRoute
from ._support.broadcast import Shape, align, apply_aligned
from ._support.dtypes import compute_dtype, result_dtype
from ._support.sizes import has_shape

Operand = Tensor | int | float | complex


@overridable
def elementwise_sub(
    x: Operand, y: Operand, axis: int = -1, act: str | None = None, name: str | None = None
) -> Tensor:
    """``act(x - y)``, with the operand of lower rank lined up from dimension ``axis``.

    Args:
        x: A tensor or a number.
        y: A tensor or a number. Dimensions of size 1 expand on either side.
        axis: Where the first dimension of the lower rank goes. -1 lines up the ends.
        act: ``None``, ``"relu"``, ``"sigmoid"`` or ``"tanh"``.
        name: Ignored.

    Example:
        >>> elementwise_sub(torch.zeros(2, 3), torch.tensor([1.0, 2.0]), axis=0)
        tensor([[-1., -1., -1.],
                [-2., -2., -2.]])
    """
    if name is not None:
        option.unused_name("elementwise_sub", name, "act", ACTIVATIONS)
    return _sub_route.compute(x, y, axis, act)


@overridable
def elementwise_add(
    x: Operand, y: Operand, axis: int = -1, act: str | None = None, name: str | None = None
) -> Tensor:
    """``act(x + y)``, with the operand of lower rank lined up from dimension ``axis``.

    The arguments and shapes are those of ``elementwise_sub``.

    Example:
        >>> elementwise_add(torch.ones(2, 3), torch.tensor([1.0, 2.0]), axis=0)
        tensor([[2., 2., 2.],
                [3., 3., 3.]])
    """
    if name is not None:
        option.unused_name("elementwise_add", name, "act", ACTIVATIONS)
    return _add_route.compute(x, y, axis, act)


@overridable
def elementwise_mul(
    x: Operand, y: Operand, axis: int = -1, act: str | None = None, name: str | None = None
) -> Tensor:
    """``act(x * y)``, with the operand of lower rank lined up from dimension ``axis``.

    The arguments and shapes are those of ``elementwise_sub``.

    Example:
        >>> elementwise_mul(torch.ones(2, 3), torch.tensor([1.0, 2.0]), axis=0)
        tensor([[1., 1., 1.],
                [2., 2., 2.]])
    """
    if name is not None:
        option.unused_name("elementwise_mul", name, "act", ACTIVATIONS)
    return _mul_route.compute(x, y, axis, act)


@overridable
def elementwise_div(
    x: Operand, y: Operand, axis: int = -1, act: str | None = None, name: str | None = None
) -> Tensor:
    """``act(x / y)``, with the operand of lower rank lined up from dimension ``axis``.

    The arguments and shapes are those of ``elementwise_sub``. Integers truncate toward zero.

    Example:
        >>> elementwise_div(torch.ones(2, 3), torch.tensor([1.0, 2.0]), axis=0)
        tensor([[1.0000, 1.0000, 1.0000],
                [0.5000, 0.5000, 0.5000]])
    """
    if name is not None:
        option.unused_name("elementwise_div", name, "act", ACTIVATIONS)
    return _div_route.compute(x, y, axis, act)


class ElementwiseAddFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, y: Tensor, axis: int) -> Tensor:
        _save_shapes(ctx, x, y, axis)
        return _add_kernel(x, y, axis)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Gradients:
        return _add_or_sub_gradients(ctx, grad, _add_grad_kernel, y_sign=1)


class ElementwiseSubFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, y: Tensor, axis: int) -> Tensor:
        _save_shapes(ctx, x, y, axis)
        return _sub_kernel(x, y, axis)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Gradients:
        return _add_or_sub_gradients(ctx, grad, _sub_grad_kernel, y_sign=-1)


class ElementwiseMulFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, y: Tensor, axis: int) -> Tensor:
        ctx.save_for_backward(x, y)
        ctx.axis = axis
        return _mul_kernel(x, y, axis)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Gradients:
        return _mul_or_div_gradients(ctx, grad, _mul_grad_kernel, mul_reference)


class ElementwiseDivFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, y: Tensor, axis: int) -> Tensor:
        ctx.save_for_backward(x, y)
        ctx.axis = axis
        return _div_kernel(x, y, axis)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Gradients:
        return _mul_or_div_gradients(ctx, grad, _div_grad_kernel, div_reference)


def _save_shapes(ctx: Any, x: Tensor, y: Tensor, axis: int) -> None:
    """The gradient of a sum or a difference does not depend on the values."""
    ctx.x_shape, ctx.y_shape, ctx.axis = x.shape, y.shape, axis
    # A 0-d operand may have a wider dtype than the result. The grad kernel sums in the result's
    # dtype, which would round that operand's gradient.
    ctx.needs_wider_sum = x.dtype != y.dtype and any(
        t.requires_grad and not t.dim() for t in (x, y)
    )


def _add_or_sub_gradients(ctx: Any, grad: Tensor, grad_kernel: Kernel, y_sign: int) -> Gradients:
    need_x, need_y, _ = ctx.needs_input_grad
    x_shape, y_shape = ctx.x_shape, ctx.y_shape
    if ctx.needs_wider_sum or backward_needs_reference(grad):
        x_aligned, y_aligned = align("elementwise", tuple(x_shape), tuple(y_shape), ctx.axis)
        grad = grad.to(compute_dtype(grad.dtype))
        return (
            grad.sum_to_size(x_aligned).reshape(x_shape) if need_x else None,
            y_sign * grad.sum_to_size(y_aligned).reshape(y_shape) if need_y else None,
            None,
        )
    # An operand that was neither broadcast nor negated takes the gradient as it is.
    x_takes_grad = need_x and has_shape(grad, x_shape)
    y_takes_grad = need_y and y_sign == 1 and has_shape(grad, y_shape)
    compute_x = need_x and not x_takes_grad
    compute_y = need_y and not y_takes_grad
    grad_x = grad_y = None
    if compute_x or compute_y:
        grad_x, grad_y = grad_kernel(grad, x_shape, y_shape, ctx.axis, compute_x, compute_y)
    if x_takes_grad:
        grad_x = grad
    if y_takes_grad:
        grad_y = grad
    return grad_x, grad_y, None


def _mul_or_div_gradients(
    ctx: Any, grad: Tensor, grad_kernel: Kernel, reference: Callable[..., Tensor]
) -> Gradients:
    x, y = ctx.saved_tensors
    if backward_needs_reference(grad, x, y):
        return reference_gradients(ctx, grad, reference, x, y, ctx.axis)
    need_x, need_y, _ = ctx.needs_input_grad
    grad_x, grad_y = grad_kernel(grad, x, y, ctx.axis, need_x, need_y)
    return grad_x, grad_y, None


def add_reference(x: Any, y: Any, axis: int) -> Tensor:
    return apply_aligned("elementwise_add", torch.add, x, y, axis)


def sub_reference(x: Any, y: Any, axis: int) -> Tensor:
    return apply_aligned("elementwise_sub", _subtract, x, y, axis)


def mul_reference(x: Any, y: Any, axis: int) -> Tensor:
    return apply_aligned("elementwise_mul", torch.mul, x, y, axis)


def div_reference(x: Any, y: Any, axis: int) -> Tensor:
    return apply_aligned("elementwise_div", _divide, x, y, axis)


def _subtract(x: Any, y: Any) -> Tensor:
    _reject_bool("elementwise_sub", x, y)
    return torch.sub(x, y)


def _divide(x: Any, y: Any) -> Tensor:
    if not (_is_integer(x) and _is_integer(y)):
        return torch.div(x, y)
    _reject_bool("elementwise_div", x, y)
    return torch.div(x, y, rounding_mode="trunc")


def _reject_bool(op: str, *operands: Any) -> None:
    for operand in operands:
        if isinstance(operand, bool) or (
            isinstance(operand, Tensor) and operand.dtype == torch.bool
        ):
            raise TypeError(f"{op}: x and y should not be bool; convert them to integers")


def _is_integer(value: Any) -> bool:
    if isinstance(value, Tensor):
        return not (value.is_floating_point() or value.is_complex())
    return isinstance(value, int | torch.SymInt)


def _empty_result(x: Tensor, y: Tensor, shape: Shape, dtype: torch.dtype) -> Tensor:
    """Laid out like the first operand that has the result's shape."""
    for operand in (x, y):
        if has_shape(operand, shape):
            return torch.empty_like(operand, dtype=dtype)
    return x.new_empty(shape, dtype=dtype)


def _fake(x: Tensor, y: Tensor, axis: int) -> Tensor:
    shape = torch.broadcast_shapes(*align("elementwise", tuple(x.shape), tuple(y.shape), axis))
    return _empty_result(x, y, shape, result_dtype(x, y))


def _fake_add_or_sub_grad(
    grad: Tensor, x_shape: Shape, y_shape: Shape, axis: int, need_x: bool, need_y: bool
) -> Gradients:
    return (
        _empty_result(grad, grad, tuple(x_shape), grad.dtype) if need_x else None,
        _empty_result(grad, grad, tuple(y_shape), grad.dtype) if need_y else None,
    )


def _fake_mul_or_div_grad(
    grad: Tensor, x: Tensor, y: Tensor, axis: int, need_x: bool, need_y: bool
) -> Gradients:
    def grad_for(operand: Tensor) -> Tensor:
        if has_shape(operand, grad.shape):
            return _empty_result(x, y, grad.shape, operand.dtype)
        return operand.new_empty(operand.shape)

    return grad_for(x) if need_x else None, grad_for(y) if need_y else None


_add_kernel = Kernel("elementwise_add", _fake)
_add_grad_kernel = Kernel("elementwise_add_backward", _fake_add_or_sub_grad)
_add_kernel.register_backward(ElementwiseAddFunction)
_add_route = ElementwiseRoute(
    "elementwise_add",
    _add_kernel,
    ElementwiseAddFunction,
    add_reference,
    torch_operator=torch.add,
    torch_matches_half_tensors=True,
    torch_matches_half_and_number=False,
)

_sub_kernel = Kernel("elementwise_sub", _fake)
_sub_grad_kernel = Kernel("elementwise_sub_backward", _fake_add_or_sub_grad)
_sub_kernel.register_backward(ElementwiseSubFunction)
_sub_route = ElementwiseRoute(
    "elementwise_sub",
    _sub_kernel,
    ElementwiseSubFunction,
    sub_reference,
    torch_operator=torch.sub,
    torch_matches_half_tensors=True,
    torch_matches_half_and_number=False,
)

_mul_kernel = Kernel("elementwise_mul", _fake)
_mul_grad_kernel = Kernel("elementwise_mul_backward", _fake_mul_or_div_grad)
_mul_kernel.register_backward(ElementwiseMulFunction)
_mul_route = ElementwiseRoute(
    "elementwise_mul",
    _mul_kernel,
    ElementwiseMulFunction,
    mul_reference,
    torch_operator=torch.mul,
    torch_matches_half_tensors=True,
    torch_matches_half_and_number=True,
)

_div_kernel = Kernel("elementwise_div", _fake)
_div_grad_kernel = Kernel("elementwise_div_backward", _fake_mul_or_div_grad)
_div_kernel.register_backward(ElementwiseDivFunction)
_div_route = ElementwiseRoute(
    "elementwise_div",
    _div_kernel,
    ElementwiseDivFunction,
    div_reference,
    torch_operator=torch.div,
    torch_matches_half_tensors=False,
    torch_matches_half_and_number=True,
)
