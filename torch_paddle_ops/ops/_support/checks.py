"""Checks of tensors. They run before a route is chosen, so every route raises the same errors.

`op` is the public function and `name` its parameter, both for messages.
"""

from typing import Any

import torch
from torch import Tensor

from .dtypes import FLOATING_DTYPES, REAL_DTYPES
from .options import integer
from .sizes import has_shape

_FLOATING_NAMES = "float32, float64, float16 or bfloat16"


def dense_tensor(op: str, name: str, value: Any) -> None:
    if not isinstance(value, Tensor):
        raise TypeError(
            f"{op}: {name} should be a Tensor, but got {type(value).__name__}; "
            f"pass torch.as_tensor({name})"
        )
    if value.is_nested:
        raise TypeError(f"{op}: {name} should be dense, but got a nested tensor; pass a padded one")
    if value.layout != torch.strided:
        raise TypeError(f"{op}: {name} should be dense, but got a sparse tensor; pass .to_dense()")


def floating(op: str, name: str, value: Tensor) -> None:
    dense_tensor(op, name, value)
    if value.dtype not in FLOATING_DTYPES:
        raise TypeError(
            f"{op}: {name} should be {_FLOATING_NAMES}, but got {value.dtype}; pass {name}.float()"
        )


def floating_dtype(op: str, name: str, dtype: Any) -> None:
    if dtype not in FLOATING_DTYPES:
        raise TypeError(f"{op}: {name} should be torch's {_FLOATING_NAMES}, but got {dtype!r}")


def real(op: str, name: str, value: Tensor) -> Tensor:
    """Returns a label or a weight in a dtype that the kernels read."""
    dense_tensor(op, name, value)
    if value.dtype in REAL_DTYPES:
        return value
    if value.is_floating_point():
        return value.float()
    raise TypeError(f"{op}: {name} should have a real dtype or bool, but got {value.dtype}")


def counts(
    op: str, name: str, value: Tensor, size: int | None = None, advice_for_matrix: str = ""
) -> None:
    """A vector of integers. With `size` None, any number will do."""
    dense_tensor(op, name, value)
    advice = advice_for_matrix if value.dim() == 2 else ""
    if value.is_floating_point() or value.is_complex() or value.dtype == torch.bool:
        raise TypeError(f"{op}: {name} should hold integers, but got {value.dtype}{advice}")
    if value.dim() != 1 or (size is not None and not has_shape(value, (size,))):
        wanted = "one dimension" if size is None else f"shape ({size},)"
        raise ValueError(
            f"{op}: {name} should have {wanted}, but got shape {tuple(value.shape)}{advice}"
        )


def scalar_to_device(device: torch.device, scalar: Tensor) -> Tensor:
    """Moves a 0-d tensor to `device`, without waiting for a GPU."""
    if not scalar.is_cpu or device.type == "cpu":
        return scalar.to(device)
    if not scalar.is_floating_point():
        scalar = scalar.long()
    # A copy to a GPU would wait for it. As a factor, a CPU scalar travels with the launch.
    return torch.ones((), dtype=scalar.dtype, device=device) * scalar


def same_shape(op: str, name: str, value: Tensor, other_name: str, other: Tensor) -> None:
    if not has_shape(value, other.shape):
        raise ValueError(
            f"{op}: {name} should have the shape of {other_name}, {tuple(other.shape)}, but got "
            f"{tuple(value.shape)}; reshape one of them, as nothing is broadcast here"
        )


def score_and_label(
    op: str, name: str, score: Tensor, label: Tensor, label_name: str = "label"
) -> Tensor:
    """Checks the two tensors of a pointwise loss, and returns the label as the kernels take it."""
    floating(op, name, score)
    label = real(op, label_name, label)
    same_shape(op, label_name, label, name, score)
    return label if label.dim() else scalar_to_device(score.device, label)


def per_class(op: str, name: str, values: Tensor, classes: int | None) -> Tensor:
    """A (K,) or (1, K) tensor as (K,). With `classes` None, any K will do."""
    values = real(op, name, values)
    shape = values.shape
    if len(shape) == 2 and shape[0] == 1:
        values = values[0]
    if values.dim() != 1 or (classes is not None and values.shape[0] != classes):
        size = "K" if classes is None else classes
        raise ValueError(
            f"{op}: {name} should have one value for each class, in shape ({size},) or "
            f"(1, {size}), but got {tuple(shape)}"
        )
    return values


def normalize_axis(op: str, name: str, tensor: Tensor, axis: Any) -> int:
    """`axis` as a dimension of `tensor`, counted from the front."""
    axis = integer(op, "axis", axis)
    rank = tensor.dim()
    if not -rank <= axis < rank:
        raise ValueError(
            f"{op}: axis should be one of the {rank} dimensions of {name}, whose shape is "
            f"{tuple(tensor.shape)}, but got {axis}"
        )
    return axis % rank
