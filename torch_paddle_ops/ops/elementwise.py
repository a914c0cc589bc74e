"""Arithmetic that lines its operands up at an axis, as Paddle's elementwise operators do."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import handle_torch_function, has_torch_function

from .._core.extension import native
from .._core.gradients import Gradients, reference_gradients
from .._core.kernel import Kernel
from .._core.route import Route, backward_needs_reference
from ._support import options as option
from ._support.arithmetic import ACTIVATIONS, Arithmetic
from ._support.broadcast import Shape, align, apply_aligned
from ._support.dtypes import compute_dtype, result_dtype
from ._support.sizes import has_shape

Operand = Tensor | int | float | complex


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
    if has_torch_function(tensors := (x, y)):
        return handle_torch_function(elementwise_sub, tensors, x, y, axis, act)
    return _sub.call(x, y, axis, act)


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
    if has_torch_function(tensors := (x, y)):
        return handle_torch_function(elementwise_add, tensors, x, y, axis, act)
    return _add.call(x, y, axis, act)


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
    if has_torch_function(tensors := (x, y)):
        return handle_torch_function(elementwise_mul, tensors, x, y, axis, act)
    return _mul.call(x, y, axis, act)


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
    if has_torch_function(tensors := (x, y)):
        return handle_torch_function(elementwise_div, tensors, x, y, axis, act)
    return _div.call(x, y, axis, act)


class ElementwiseAddFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, y: Tensor, axis: int) -> Tensor:
        _keep_shapes(ctx, x, y, axis)
        return _add_kernel(x, y, axis)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Gradients:
        return _add_or_sub_gradients(ctx, grad, _add_grad_kernel, y_sign=1)


class ElementwiseSubFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, y: Tensor, axis: int) -> Tensor:
        _keep_shapes(ctx, x, y, axis)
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


def _keep_shapes(ctx: Any, x: Tensor, y: Tensor, axis: int) -> None:
    ctx.x_shape, ctx.y_shape, ctx.axis = x.shape, y.shape, axis
    # The kernel sums in the gradient's dtype, which would round a wider operand's sum.
    ctx.sums_wider = x.dtype != y.dtype and any(t.requires_grad and not t.dim() for t in (x, y))


def _add_or_sub_gradients(ctx: Any, grad: Tensor, grad_kernel: Kernel, y_sign: int) -> Gradients:
    need_x, need_y, _ = ctx.needs_input_grad
    x_shape, y_shape = ctx.x_shape, ctx.y_shape
    if ctx.sums_wider or backward_needs_reference(grad):
        x_aligned, y_aligned = align("elementwise", tuple(x_shape), tuple(y_shape), ctx.axis)
        grad = grad.to(compute_dtype(grad.dtype))
        return (
            grad.sum_to_size(x_aligned).reshape(x_shape) if need_x else None,
            y_sign * grad.sum_to_size(y_aligned).reshape(y_shape) if need_y else None,
            None,
        )
    pass_x = need_x and has_shape(grad, x_shape)
    pass_y = need_y and y_sign == 1 and has_shape(grad, y_shape)
    sum_x, sum_y = need_x and not pass_x, need_y and not pass_y
    grad_x = grad_y = None
    if sum_x or sum_y:
        grad_x, grad_y = grad_kernel(grad, x_shape, y_shape, ctx.axis, sum_x, sum_y)
    return grad if pass_x else grad_x, grad if pass_y else grad_y, None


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
    if not (_is_whole(x) and _is_whole(y)):
        return torch.div(x, y)
    _reject_bool("elementwise_div", x, y)
    return torch.div(x, y, rounding_mode="trunc")


def _reject_bool(op: str, *operands: Any) -> None:
    if any(
        t.dtype == torch.bool if isinstance(t, Tensor) else isinstance(t, bool) for t in operands
    ):
        raise TypeError(f"{op}: x and y should not be bool; convert them to integers")


def _is_whole(value: Any) -> bool:
    if isinstance(value, Tensor):
        return not (value.is_floating_point() or value.is_complex())
    return isinstance(value, int | torch.SymInt)


def _set_up_shapes(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
    _keep_shapes(ctx, *inputs)


def _set_up_operands(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
    x, y, ctx.axis = inputs
    ctx.save_for_backward(x, y)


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
_add_kernel.register_backward(ElementwiseAddFunction.backward, _set_up_shapes)
_add_route = Route(_add_kernel, ElementwiseAddFunction, add_reference)
_add = Arithmetic("elementwise_add", _add_route, torch.add, native.ALIKE)

_sub_kernel = Kernel("elementwise_sub", _fake)
_sub_grad_kernel = Kernel("elementwise_sub_backward", _fake_add_or_sub_grad)
_sub_kernel.register_backward(ElementwiseSubFunction.backward, _set_up_shapes)
_sub_route = Route(_sub_kernel, ElementwiseSubFunction, sub_reference)
_sub = Arithmetic("elementwise_sub", _sub_route, torch.sub, native.ALIKE)

_mul_kernel = Kernel("elementwise_mul", _fake)
_mul_grad_kernel = Kernel("elementwise_mul_backward", _fake_mul_or_div_grad)
_mul_kernel.register_backward(ElementwiseMulFunction.backward, _set_up_operands)
_mul_route = Route(_mul_kernel, ElementwiseMulFunction, mul_reference)
_mul = Arithmetic("elementwise_mul", _mul_route, torch.mul, native.ALIKE | native.NUMBER_SECOND)

_div_kernel = Kernel("elementwise_div", _fake)
_div_grad_kernel = Kernel("elementwise_div_backward", _fake_mul_or_div_grad)
_div_kernel.register_backward(ElementwiseDivFunction.backward, _set_up_operands)
_div_route = Route(_div_kernel, ElementwiseDivFunction, div_reference)
_div = Arithmetic("elementwise_div", _div_route, torch.div, native.NUMBER_SECOND)
