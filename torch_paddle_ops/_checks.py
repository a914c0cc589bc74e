"""Argument checks. They run before a route is chosen, so every route raises the same errors."""

import math
import numbers
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ._dtypes import FLOATING_DTYPES

_FLOATING_NAMES = "float32, float64, float16 or bfloat16"
_SIGNED = (torch.int64, torch.int32, torch.int16, torch.int8)
_UNSIGNED = (torch.bool, torch.uint8, torch.uint16, torch.uint32, torch.uint64)
_LABEL_DTYPES = frozenset(FLOATING_DTYPES + _SIGNED + _UNSIGNED)


def dense_tensor(op: str, name: str, value: Any) -> None:
    if not isinstance(value, Tensor):
        raise TypeError(
            f"{op}: {name} should be a Tensor, but got {type(value).__name__}; "
            f"pass torch.as_tensor({name})"
        )
    if value.layout != torch.strided or value.is_nested:
        kind, remedy = ("nested", "a padded one") if value.is_nested else ("sparse", ".to_dense()")
        raise TypeError(f"{op}: {name} should be dense, but got a {kind} tensor; pass {remedy}")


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
    """A label or a weight, in a dtype that the kernels read."""
    dense_tensor(op, name, value)
    if value.dtype in _LABEL_DTYPES:
        return value
    if value.is_floating_point():
        return value.float()
    raise TypeError(f"{op}: {name} should have a real dtype or bool, but got {value.dtype}")


def scalar_on(device: torch.device, scalar: Tensor) -> Tensor:
    """A 0-d tensor on `device`. A copy to a GPU would wait for it; a factor travels by value."""
    if not scalar.is_cpu or device.type == "cpu":
        return scalar.to(device)
    if not scalar.is_floating_point():
        scalar = scalar.long()
    return torch.ones((), dtype=scalar.dtype, device=device) * scalar


def has_shape(tensor: Tensor, shape: Sequence[int]) -> bool:
    """Ranks come first: comparing the sizes of unequal ranks would guard on a batch size."""
    return tensor.dim() == len(shape) and tensor.shape == shape


def same_shape(op: str, name: str, value: Tensor, other_name: str, other: Tensor) -> None:
    if value.shape != other.shape:
        raise ValueError(
            f"{op}: {name} should have the shape of {other_name}, {tuple(other.shape)}, but got "
            f"{tuple(value.shape)}; reshape one of them, as nothing is broadcast here"
        )


def score_and_label(op: str, name: str, score: Tensor, label: Tensor) -> Tensor:
    """The two tensors of a pointwise loss. Returns the label."""
    floating(op, name, score)
    label = real(op, "label", label)
    same_shape(op, "label", label, name, score)
    return label if label.dim() else scalar_on(score.device, label)


def per_class(op: str, name: str, values: Tensor, classes: int | None) -> Tensor:
    """A (K,) or (1, K) tensor as (K,). With `classes` None, any K will do."""
    values = real(op, name, values)
    shape = values.shape
    if len(shape) == 2 and shape[0] == 1:
        values = values[0]
    if values.dim() != 1 or (classes is not None and values.shape[0] != classes):
        k = "K" if classes is None else classes
        raise ValueError(
            f"{op}: {name} should have one value for each class, in shape ({k},) or (1, {k}), "
            f"but got {tuple(shape)}"
        )
    return values


def integer(op: str, name: str, value: Any) -> int:
    if type(value) is int:
        return value
    # Under torch.jit.trace a size is a 0-d tensor.
    is_size = isinstance(value, torch.SymInt) or (torch.jit.is_tracing() and torch.is_tensor(value))
    if is_size or (isinstance(value, numbers.Integral) and not isinstance(value, bool)):
        return int(value)
    raise TypeError(f"{op}: {name} should be an int, but got {type(value).__name__}")


def positive_integer(op: str, name: str, value: Any) -> int:
    value = integer(op, name, value)
    if not 0 < value < 2**63:
        raise ValueError(f"{op}: {name} should be a positive 64-bit integer, but got {value}")
    return value


def number(op: str, name: str, value: Any, low: float = -math.inf, high: float = math.inf) -> float:
    if type(value) is not float:
        if not isinstance(value, numbers.Real) or isinstance(value, bool):
            raise TypeError(f"{op}: {name} should be a number, but got {type(value).__name__}")
        value = float(value)
    if not low <= value <= high:
        raise ValueError(f"{op}: {name} should be in [{low}, {high}], but got {value}")
    return value


def axis_of(op: str, name: str, tensor: Tensor, axis: Any) -> int:
    """`axis` as a dimension of `tensor`, counted from the front."""
    axis, rank = integer(op, "axis", axis), tensor.dim()
    if not -rank <= axis < rank:
        raise ValueError(
            f"{op}: axis should be one of the {rank} dimensions of {name}, whose shape is "
            f"{tuple(tensor.shape)}, but got {axis}"
        )
    return axis % rank


def flag(op: str, name: str, value: Any) -> None:
    if isinstance(value, Tensor) or value not in (False, True):
        raise TypeError(f"{op}: {name} should be True or False, but got {value!r}")


def choice(op: str, name: str, value: Any, choices: Sequence[str]) -> int:
    """The position of `value` among `choices`."""
    if isinstance(value, str) and value in choices:
        return choices.index(value)
    error = ValueError if isinstance(value, str) else TypeError
    raise error(f"{op}: {name} should be one of {choices}, but got {value!r}")
