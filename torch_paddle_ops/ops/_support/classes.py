"""Class indices and smoothed labels in plain torch, for the references."""

import torch
from torch import Tensor

from .dtensor import arange_like
from .labels import is_ignored
from .values import require_of_each


def is_class_index(label: Tensor, classes: int) -> Tensor:
    """Whether each label is a whole number from 0 to classes - 1."""
    index = label.long()
    in_range = (index >= 0) & (index < classes)
    if label.is_floating_point():
        return in_range & (index.to(label.dtype) == label)
    return in_range


def check_class_indices(
    op: str, label: Tensor, classes: int, ignore_index: int | None = None
) -> None:
    is_valid = is_class_index(label, classes)
    rule = f"{op}: label should hold whole class indices from 0 to {classes - 1}"
    if ignore_index is not None:
        is_valid = is_valid | is_ignored(label, ignore_index)
        rule += f", or ignore_index ({ignore_index})"
    require_of_each(label, is_valid, IndexError, rule)


def one_hot(indices: Tensor, classes: int, dtype: torch.dtype) -> Tensor:
    """One-hot rows, with a row of NaN for anything that is not a class."""
    column = indices.detach().unsqueeze(-1)
    hot = column.long() == arange_like(column, classes)
    return torch.where(is_class_index(column, classes), hot.to(dtype), torch.nan)


def smooth(label: Tensor, prior: Tensor | None, epsilon: float) -> Tensor:
    """Label smoothing, along the last dimension and in the dtype of `label`."""
    if prior is None:
        return (1 - epsilon) * label + epsilon / (label.shape[-1] or 1)
    return (1 - epsilon) * label + epsilon * prior.to(label.dtype)
