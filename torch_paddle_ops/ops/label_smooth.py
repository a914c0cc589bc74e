"""Label smoothing, from distributions or straight from class indices."""

from typing import Any

import torch
from torch import Tensor

from .._core.gradients import Gradients
from .._core.kernel import Kernel
from .._core.overrides import overridable
from .._core.route import Route, backward_needs_reference
from ._support import checks as check
from ._support import options as option
from ._support.classes import check_class_indices, one_hot, smooth
from ._support.dtypes import compute_dtype


@overridable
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
    op = "label_smooth"
    if name is not None:
        option.unused_name(op, name)
    label = check.real(op, "label", label)
    if isinstance(prior_dist, int | float):
        raise TypeError(
            f"{op}: prior_dist should be a Tensor, but got the number {prior_dist}; "
            f"pass epsilon={prior_dist} if you meant that"
        )
    epsilon = option.number(op, "epsilon", epsilon, low=0, high=1)
    is_floating = label.dtype.is_floating_point
    if dtype is not None:
        check.floating_dtype(op, "dtype", dtype)
    elif is_floating:
        dtype = label.dtype
    else:
        dtype = torch.get_default_dtype()

    if num_classes is not None:
        num_classes = option.positive_integer(op, "num_classes", num_classes)
        if prior_dist is not None:
            prior_dist = check.per_class(op, "prior_dist", prior_dist, num_classes)
        if label.requires_grad:
            label = label.detach()
        return _indices_route(label, prior_dist, epsilon, num_classes, dtype)

    if not is_floating:
        raise TypeError(
            f"{op}: label should be floating, but got {label.dtype}; pass label.float() if it "
            "holds one-hot rows, or num_classes= if it holds class indices"
        )
    if label.dim() == 0:
        raise ValueError(
            f"{op}: label should have a last dimension of classes, but got shape (); "
            "pass num_classes= if it is a class index"
        )
    if prior_dist is not None:
        prior_dist = check.per_class(op, "prior_dist", prior_dist, label.shape[-1])
    return _route(label, prior_dist, epsilon, dtype)


class LabelSmoothFunction(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, label: Tensor, prior: Tensor | None, epsilon: float, dtype: torch.dtype
    ) -> Tensor:
        ctx.epsilon, ctx.label_dtype = epsilon, label.dtype
        return _kernel(label, prior, epsilon, dtype)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Gradients:
        need_label, need_prior, *_ = ctx.needs_input_grad
        if not (need_prior or backward_needs_reference(grad)):
            return _grad_kernel(grad, ctx.epsilon, ctx.label_dtype), None, None, None
        grad = grad.to(compute_dtype(torch.promote_types(grad.dtype, ctx.label_dtype)))
        grad_label = (1 - ctx.epsilon) * grad if need_label else None
        grad_prior = ctx.epsilon * grad.sum_to_size(grad.shape[-1]) if need_prior else None
        return grad_label, grad_prior, None, None


class LabelSmoothIndicesFunction(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        label: Tensor,
        prior: Tensor | None,
        epsilon: float,
        classes: int,
        dtype: torch.dtype,
    ) -> Tensor:
        ctx.epsilon = epsilon
        return _indices_kernel(label, prior, epsilon, classes, dtype)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Gradients:
        # Only the prior has a gradient, and torch's own sum is its kernel.
        summed = grad.to(compute_dtype(grad.dtype)).sum_to_size(grad.shape[-1])
        return None, ctx.epsilon * summed, None, None, None


def label_smooth_reference(
    label: Tensor, prior: Tensor | None, epsilon: float, dtype: torch.dtype
) -> Tensor:
    wide = compute_dtype(torch.promote_types(label.dtype, dtype))
    return smooth(label.to(wide), prior, epsilon).to(dtype)


def label_smooth_indices_reference(
    label: Tensor, prior: Tensor | None, epsilon: float, classes: int, dtype: torch.dtype
) -> Tensor:
    return smooth(one_hot(label, classes, compute_dtype(dtype)), prior, epsilon).to(dtype)


def _check_indices(
    label: Tensor, prior: Tensor | None, epsilon: float, classes: int, dtype: torch.dtype
) -> None:
    check_class_indices("label_smooth", label, classes)


def _fake(label: Tensor, prior: Tensor | None, epsilon: float, dtype: torch.dtype) -> Tensor:
    return torch.empty_like(label, dtype=dtype)


def _fake_grad(grad: Tensor, epsilon: float, dtype: torch.dtype) -> Tensor:
    return torch.empty_like(grad, dtype=dtype)


def _fake_indices(
    label: Tensor, prior: Tensor | None, epsilon: float, classes: int, dtype: torch.dtype
) -> Tensor:
    return label.new_empty((*label.shape, classes), dtype=dtype)


_kernel = Kernel("label_smooth", _fake)
_grad_kernel = Kernel("label_smooth_backward", _fake_grad)
_kernel.register_backward(LabelSmoothFunction)
_route = Route(_kernel, LabelSmoothFunction, label_smooth_reference)

_indices_kernel = Kernel("label_smooth_indices", _fake_indices)
_indices_kernel.register_backward(LabelSmoothIndicesFunction)
_indices_route = Route(
    _indices_kernel,
    LabelSmoothIndicesFunction,
    label_smooth_indices_reference,
    check_values=_check_indices,
)
