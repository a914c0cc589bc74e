"""Arithmetic that lines its operands up at an axis, as Paddle's elementwise operators do."""

import numbers
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.overrides import handle_torch_function, has_torch_function

from .. import _checks as check
from .._broadcast import Shape, align, result_dtype
from .._loss import compute_dtype
from .._operator import Gradients, Kernel, Operator

Operand = Tensor | int | float | complex

ACTIVATIONS = ("relu", "sigmoid", "tanh")
_ACTIVATE = (torch.relu, torch.sigmoid, torch.tanh)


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
    if has_torch_function(tensors := (x, y)):
        return handle_torch_function(elementwise_sub, tensors, x, y, axis, act)
    return _elementwise(ElementwiseSub, x, y, axis, act)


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
    if has_torch_function(tensors := (x, y)):
        return handle_torch_function(elementwise_add, tensors, x, y, axis, act)
    return _elementwise(ElementwiseAdd, x, y, axis, act)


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
    if has_torch_function(tensors := (x, y)):
        return handle_torch_function(elementwise_mul, tensors, x, y, axis, act)
    return _elementwise(ElementwiseMul, x, y, axis, act)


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
    if has_torch_function(tensors := (x, y)):
        return handle_torch_function(elementwise_div, tensors, x, y, axis, act)
    return _elementwise(ElementwiseDiv, x, y, axis, act)


def _elementwise(
    operator: type["Elementwise"], x: Any, y: Any, axis: int, act: str | None
) -> Tensor:
    if act is not None:
        activate = _ACTIVATE[check.choice(operator.op_name, "act", act, ACTIVATIONS)]
        return activate(_elementwise(operator, x, y, axis, None))
    if type(axis) is not int:
        axis = check.integer(operator.op_name, "axis", axis)
    # The peer is a single ATen call, so the checks are left to whichever route is taken.
    if _suits_kernel(x) and _suits_kernel(y) and x.is_cpu == y.is_cpu and abs(axis) < 2**31:
        try:
            return operator.run(x, y, axis)
        except ValueError:
            align(operator.op_name, tuple(x.shape), tuple(y.shape), axis)  # the fuller message
            raise
    return operator.reference(x, y, axis)


def _suits_kernel(x: Any) -> bool:
    return (
        isinstance(x, Tensor)
        and x.dtype in check.FLOATING_DTYPES
        and x.layout == torch.strided
        and not x.is_nested
    )


def _check_operand(op: str, name: str, value: Any) -> Any:
    if isinstance(value, int | float | complex | torch.SymInt | torch.SymFloat):
        return value
    if isinstance(value, numbers.Real):
        return int(value) if isinstance(value, numbers.Integral) else float(value)
    check.dense_tensor(op, name, value)
    if value.is_floating_point():
        check.floating(op, name, value)
    return value


def _floating_result(x: Any, y: Any) -> torch.dtype | None:
    """The dtype of the result if a floating tensor decides it."""
    tensors = [t for t in (x, y) if isinstance(t, Tensor)]
    is_complex = isinstance(x, complex) or isinstance(y, complex)
    if is_complex or any(t.is_complex() for t in tensors):
        return None
    if not any(t.is_floating_point() for t in tensors):
        return None
    return result_dtype(tensors[0], tensors[-1])


def _empty_result(x: Tensor, y: Tensor, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
    """Laid out like the first operand that has the result's shape."""
    for operand in (x, y):
        if check.has_shape(operand, shape):
            return torch.empty_like(operand, dtype=dtype)
    return x.new_empty(shape, dtype=dtype)


class Elementwise(Operator):
    tensors = 2
    kernel_grads = 2
    combine: ClassVar[Callable[..., Tensor]]

    @classmethod
    def reference(cls, x: Any, y: Any, axis: int) -> Tensor:
        op = cls.op_name
        operands = [_check_operand(op, "x", x), _check_operand(op, "y", y)]
        shapes = [tuple(t.shape) if isinstance(t, Tensor) else () for t in operands]
        aligned = align(op, shapes[0], shapes[1], axis)
        dtype = _floating_result(*operands)
        for i, operand in enumerate(operands):
            if isinstance(operand, Tensor):
                if len(aligned[i]) != len(shapes[i]):
                    operand = operand.reshape(aligned[i])
                operands[i] = operand if dtype is None else operand.to(compute_dtype(dtype))
        result = cls.combine(*operands)
        return result if dtype is None else result.to(dtype)

    @classmethod
    def fake(cls, x: Tensor, y: Tensor, axis: int) -> Tensor:
        shape = torch.broadcast_shapes(*align(cls.op_name, tuple(x.shape), tuple(y.shape), axis))
        return _empty_result(x, y, shape, result_dtype(x, y))


class Linear(Elementwise):
    """``x + y_sign * y``, whose gradients need only the operands' shapes."""

    y_sign: ClassVar[int]

    @classmethod
    def save(cls, ctx: Any, args: Sequence[Any], output: Any) -> None:
        ctx.shapes = args[0].shape, args[1].shape
        # The kernel sums in the gradient's dtype, which would round a wider operand's sum.
        ctx.mixed = args[0].dtype != args[1].dtype and args[0].dim() * args[1].dim() == 0

    @classmethod
    def gradients(cls, ctx: Any, kernel: Kernel, grad: Tensor) -> Gradients:
        if ctx.mixed:
            return cls.reference_gradients(ctx, grad)
        x_shape, y_shape = ctx.shapes
        need_x, need_y = ctx.needs_input_grad[:2]
        pass_x = need_x and check.has_shape(grad, x_shape)
        pass_y = need_y and cls.y_sign == 1 and check.has_shape(grad, y_shape)
        sum_x, sum_y = need_x and not pass_x, need_y and not pass_y
        grad_x = grad_y = None
        if sum_x or sum_y:
            grad_x, grad_y = kernel(grad, x_shape, y_shape, ctx.options[0], sum_x, sum_y)
        return grad if pass_x else grad_x, grad if pass_y else grad_y

    @classmethod
    def reference_gradients(cls, ctx: Any, grad: Tensor, *saved: Any) -> Gradients:
        shapes = [tuple(shape) for shape in ctx.shapes]
        aligned = align(cls.op_name, shapes[0], shapes[1], ctx.options[0])
        grad = grad.to(compute_dtype(grad.dtype))
        return tuple(
            sign * grad.sum_to_size(aligned[i]).reshape(shapes[i])
            if ctx.needs_input_grad[i]
            else None
            for i, sign in enumerate((1, cls.y_sign))
        )

    @staticmethod
    def fake_grad(
        grad: Tensor, x_shape: Shape, y_shape: Shape, axis: int, *needs: bool
    ) -> Gradients:
        return tuple(
            _empty_result(grad, grad, tuple(shape), grad.dtype) if need else None
            for shape, need in zip((x_shape, y_shape), needs, strict=True)
        )


class Product(Elementwise):
    """``x * y`` and ``x / y``, whose gradients need both operands."""

    @staticmethod
    def gradients(ctx: Any, kernel: Kernel, grad: Tensor, x: Tensor, y: Tensor) -> Gradients:
        return kernel(grad, x, y, ctx.options[0], *ctx.needs_input_grad[:2])

    @staticmethod
    def fake_grad(grad: Tensor, x: Tensor, y: Tensor, axis: int, *needs: bool) -> Gradients:
        def grad_for(operand: Tensor) -> Tensor:
            if check.has_shape(operand, grad.shape):
                return _empty_result(x, y, grad.shape, operand.dtype)
            return operand.new_empty(operand.shape)

        return tuple(grad_for(t) if need else None for t, need in zip((x, y), needs, strict=True))


def _reject_bool(op: str, *operands: Any) -> None:
    if any(
        t.dtype == torch.bool if isinstance(t, Tensor) else isinstance(t, bool) for t in operands
    ):
        raise TypeError(f"{op}: x and y should not be bool; convert them to integers")


def _is_whole(value: Any) -> bool:
    if isinstance(value, Tensor):
        return not (value.is_floating_point() or value.is_complex())
    return isinstance(value, int | torch.SymInt)


class ElementwiseAdd(Linear):
    op_name = "elementwise_add"
    y_sign = 1
    combine = staticmethod(torch.add)


class ElementwiseSub(Linear):
    op_name = "elementwise_sub"
    y_sign = -1

    @staticmethod
    def combine(x: Any, y: Any) -> Tensor:
        _reject_bool("elementwise_sub", x, y)
        return torch.sub(x, y)


class ElementwiseMul(Product):
    op_name = "elementwise_mul"
    combine = staticmethod(torch.mul)


class ElementwiseDiv(Product):
    op_name = "elementwise_div"

    @staticmethod
    def combine(x: Any, y: Any) -> Tensor:
        if not (_is_whole(x) and _is_whole(y)):
            return torch.div(x, y)
        _reject_bool("elementwise_div", x, y)
        return torch.div(x, y, rounding_mode="trunc")
