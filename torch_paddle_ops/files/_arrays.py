"""NumPy's dtypes and arrays, from the parts that a pickle holds.

NumPy trusts those parts, and crashes on bad ones. So each is checked here, and NumPy gets only a
dtype that is built from a known name, and exactly as many bytes as the shape needs.
"""

import math
import re
from typing import Any

import numpy as np
import torch

from ._stream import damaged

Array = np.ndarray[Any, Any]

_MAX_DIMENSIONS = 32
_NUMBERS = re.compile(r"b1|[iu][1248]|f[248]|c8|c16")
_LONG_DOUBLES = (np.dtype(np.longdouble).str[1:], np.dtype(np.clongdouble).str[1:])
_TEXT = re.compile(r"[SU]\d{1,8}")
_TIME_UNITS = ("Y", "M", "W", "D", "h", "m", "s", "ms", "us", "ns", "ps", "fs", "as")


def read_dtype(code: Any, state: Any) -> np.dtype[Any] | None:
    """None for one that is not made of plain numbers, text or times, such as a record."""
    if not isinstance(code, str) or not (
        state is None or (isinstance(state, tuple) and len(state) >= 8)
    ):
        raise damaged("a dtype is incomplete")
    byte_order = state[1] if state else "="
    if not _is_one_of(byte_order, ("<", ">", "|", "=")):
        raise damaged("a dtype has no byte order")
    if _NUMBERS.fullmatch(code) or _TEXT.fullmatch(code) or code in _LONG_DOUBLES:
        return np.dtype(byte_order + code)
    if code not in ("M8", "m8"):
        return None
    match state and state[8:]:
        case [[_metadata, [bytes() | str() as unit, int() as count, *_]]]:
            unit = unit.decode("latin1") if isinstance(unit, bytes) else unit
            if unit == "generic":
                return np.dtype(byte_order + code)
            if unit in _TIME_UNITS and 0 < count < 2**31:
                return np.dtype(f"{byte_order}{code}[{count:d}{unit}]")
    raise damaged("a dtype of times has no unit")


def _is_one_of(value: Any, choices: tuple[str, ...]) -> bool:
    return isinstance(value, str) and value in choices


def read_array(dtype: np.dtype[Any], shape: Any, is_fortran: bool, data: bytes) -> Array:
    """A writable array in native byte order, which shares `data` where it can."""
    check_shape(shape, dtype.itemsize)
    if math.prod(shape) * dtype.itemsize != len(data):
        raise damaged(f"an array of shape {shape} and dtype {dtype} has {len(data)} bytes")
    if not dtype.itemsize:  # an empty string, of which NumPy makes no arrays
        if shape:
            raise damaged("an array has elements of no size")
        return np.zeros((), dtype)
    if dtype.kind == "U":
        code_points = np.frombuffer(data, dtype.byteorder + "u4")
        if code_points.max(initial=0) > 0x10FFFF:
            raise damaged("an array of text is not Unicode")
    # np.frombuffer would give a read-only array, and so need a copy.
    array = np.empty(0)
    array.__setstate__((1, shape, dtype, is_fortran, data))  # type: ignore[arg-type]
    return array


def permute(array: Array, axes: Any) -> Array:
    is_integers = isinstance(axes, tuple) and all(type(axis) is int for axis in axes[: array.ndim])
    if not (is_integers and len(axes) == array.ndim and sorted(axes) == list(range(array.ndim))):
        raise damaged("an array has no proper order of dimensions")
    return array.transpose(axes)


def check_shape(shape: Any, itemsize: int) -> None:
    """Even an empty array must have strides that fit 64 bits."""
    if not isinstance(shape, tuple) or len(shape) > _MAX_DIMENSIONS:
        raise damaged("an array has no proper shape")
    if not all(type(size) is int and 0 <= size < 2**62 for size in shape):
        raise damaged("an array has no proper shape")
    if math.prod(size or 1 for size in shape) * itemsize >= 2**62:
        raise damaged(f"an array has the impossible shape {shape}")


def is_numeric(value: Any) -> bool:
    """Whether this is an array that torch can hold."""
    return isinstance(value, np.ndarray) and bool(_NUMBERS.fullmatch(value.dtype.str[1:]))


def as_tensor(value: Array | torch.Tensor) -> torch.Tensor:
    """It shares the memory. NumPy has no bfloat16, so Paddle stores one as uint16."""
    tensor = torch.from_numpy(value) if isinstance(value, np.ndarray) else value
    return tensor.view(torch.bfloat16) if tensor.dtype == torch.uint16 else tensor
