from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import handle_torch_function, has_torch_function

from .. import _checks as check
from .._dtensor import arange_for
from .._loss import compute_dtype
from .._operator import Gradients, Kernel, Operator


def label_smooth(
    label: Tensor,
    prior_dist: Tensor | None = None,
    epsilon: float = 0.1,
    name: str | None = None,
    *,
    num_classes: int | None = None,
    dtype: torch.dtype | None = None,
) -> Tensor:
    """``(1 - epsilon) * label + epsilon * prior``, where the prior is ``1 / K`` by default.

    Args:
        label: Floating distributions of shape (..., K), or class indices with ``num_classes``.
        prior_dist: Shape (K,) or (1, K). It is used as given, not normalised.
        epsilon: The weight of the prior, from 0 to 1.
        name: Ignored.
        num_classes: K. With it, the result has shape ``label.shape + (K,)``.
        dtype: The result's. By default that of a floating label, else torch's default.

    Example:
        >>> label_smooth(torch.tensor([[0.0, 1.0]]), epsilon=0.2)
        tensor([[0.1000, 0.9000]])
        >>> label_smooth(torch.tensor([2]), epsilon=0.2, num_classes=4)
        tensor([[0.0500, 0.0500, 0.8500, 0.0500]])
    """
    if has_torch_function(tensors := (label, prior_dist)):
        return handle_torch_function(
            label_smooth, tensors, label, prior_dist, epsilon, num_classes=num_classes, dtype=dtype
        )
    op = "label_smooth"
    label = check.real(op, "label", label)
    epsilon = check.number(op, "epsilon", epsilon, 0, 1)
    is_floating = label.dtype.is_floating_point
    if dtype is None:
        dtype = label.dtype if is_floating else torch.get_default_dtype()
    else:
        check.floating_dtype(op, "dtype", dtype)

    if num_classes is not None:
        num_classes = check.positive_integer(op, "num_classes", num_classes)
        if prior_dist is not None:
            prior_dist = check.per_class(op, "prior_dist", prior_dist, num_classes)
        if label.requires_grad:
            label = label.detach()
        return LabelSmoothIndices.run(label, prior_dist, epsilon, num_classes, dtype)

    if not is_floating:
        raise TypeError(
            f"{op}: label should be floating, but got {label.dtype}; pass num_classes= if it "
            "holds class indices, or label.float() if it holds one-hot rows"
        )
    if label.dim() == 0:
        raise ValueError(
            f"{op}: label should have a last dimension of classes, but got shape (); "
            "pass num_classes= if it is a class index"
        )
    if prior_dist is not None:
        prior_dist = check.per_class(op, "prior_dist", prior_dist, label.shape[-1])
    return LabelSmooth.run(label, prior_dist, epsilon, dtype)


def smooth(label: Tensor, prior: Tensor | None, epsilon: float) -> Tensor:
    """The formula, along the last dimension and in the dtype of `label`."""
    if prior is None:
        return (1 - epsilon) * label + epsilon / (label.shape[-1] or 1)
    return (1 - epsilon) * label + epsilon * prior.to(label.dtype)


def one_hot(indices: Tensor, classes: int, dtype: torch.dtype) -> Tensor:
    """One-hot rows, with a row of NaN for anything that is not a class."""
    column = indices.detach().unsqueeze(-1)
    whole = column.long()
    is_class = (whole >= 0) & (whole < classes)
    if column.is_floating_point():
        is_class = is_class & (whole.to(column.dtype) == column)
    hot = whole == arange_for(whole, classes)
    return torch.where(is_class, hot.to(dtype), torch.nan)


def _prior_gradient(ctx: Any, grad: Tensor) -> Tensor | None:
    if not ctx.needs_input_grad[1]:
        return None
    return ctx.options[0] * grad.sum_to_size(grad.shape[-1])


class LabelSmooth(Operator):
    op_name = "label_smooth"
    tensors = 2

    @staticmethod
    def reference(
        label: Tensor, prior: Tensor | None, epsilon: float, dtype: torch.dtype
    ) -> Tensor:
        wide = compute_dtype(torch.promote_types(label.dtype, dtype))
        return smooth(label.to(wide), prior, epsilon).to(dtype)

    @classmethod
    def save(cls, ctx: Any, args: Sequence[Any], output: Any) -> None:
        ctx.label_dtype = args[0].dtype

    @staticmethod
    def gradients(ctx: Any, kernel: Kernel, grad: Tensor) -> Gradients:
        return (kernel(grad, ctx.options[0], ctx.label_dtype),)

    @classmethod
    def reference_gradients(cls, ctx: Any, grad: Tensor, *saved: Any) -> Gradients:
        grad = grad.to(compute_dtype(torch.promote_types(grad.dtype, ctx.label_dtype)))
        grad_label = (1 - ctx.options[0]) * grad if ctx.needs_input_grad[0] else None
        return grad_label, _prior_gradient(ctx, grad)

    @staticmethod
    def fake(label: Tensor, *rest: Any) -> Tensor:
        return torch.empty_like(label, dtype=rest[-1])

    fake_grad = fake


class LabelSmoothIndices(Operator):
    op_name = "label_smooth_indices"
    tensors = 2
    kernel_grads = 0

    @staticmethod
    def reference(
        label: Tensor, prior: Tensor | None, epsilon: float, classes: int, dtype: torch.dtype
    ) -> Tensor:
        return smooth(one_hot(label, classes, compute_dtype(dtype)), prior, epsilon).to(dtype)

    @classmethod
    def save(cls, ctx: Any, args: Sequence[Any], output: Any) -> None:
        """The prior's gradient needs no input."""

    @classmethod
    def reference_gradients(cls, ctx: Any, grad: Tensor, *saved: Any) -> Gradients:
        return None, _prior_gradient(ctx, grad.to(compute_dtype(grad.dtype)))

    @staticmethod
    def fake(label: Tensor, *rest: Any) -> Tensor:
        classes, dtype = rest[-2:]
        return label.new_empty((*label.shape, classes), dtype=dtype)
