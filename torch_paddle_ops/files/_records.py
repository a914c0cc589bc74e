"""Paddle's raw format for a tensor, without a name.

Paddle 1.x saves one such record in a file for each variable. An exported model's weights are many
records in one file. All numbers are little-endian:

    uint32   0, a version
    uint64   the number of LoD levels, which describe ragged data
             for each: a uint64 number of bytes, and those bytes
    uint32   0, a version
    int32    a number of bytes, and in them a protobuf TensorDesc: the dtype and the shape
             the elements, in row-major order
"""

import math
import struct

import numpy as np
import torch
from google.protobuf.message import DecodeError

from ._arrays import check_shape, read_array
from ._protobuf import Field, message_classes
from ._stream import BadFileError, Stream, damaged

# By their numbers in Paddle's framework.proto.
DTYPES = {
    0: torch.bool,
    1: torch.int16,
    2: torch.int32,
    3: torch.int64,
    4: torch.float16,
    5: torch.float32,
    6: torch.float64,
    20: torch.uint8,
    21: torch.int8,
    22: torch.bfloat16,
    23: torch.complex64,
    24: torch.complex128,
    32: torch.float8_e4m3fn,
    33: torch.float8_e5m2,
}
_MAX_LOD_LEVELS = 32
_MAX_DESCRIPTION_BYTES = 1024

_TensorDesc = message_classes(
    {"TensorDesc": [Field(1, "data_type", "int32"), Field(2, "dims", "int64", repeated=True)]}
)["TensorDesc"]


def read_record(stream: Stream) -> torch.Tensor:
    """Reads one tensor, and leaves the stream at the next."""
    dtype, shape = read_header(stream)
    data = stream.read(math.prod(shape) * dtype.itemsize)
    if not data:
        return torch.empty(shape, dtype=dtype)
    # As bytes, since NumPy lacks some of the dtypes.
    raw = read_array(np.dtype(np.uint8), (len(data),), is_fortran=False, data=data)
    return torch.from_numpy(raw).view(dtype).view(shape)


def read_header(stream: Stream) -> tuple[torch.dtype, tuple[int, ...]]:
    """Reads up to a tensor's elements, and returns its dtype and shape. Its LoD is dropped."""
    _read_version(stream)
    lod_levels = _read_integer(stream, 8)
    if lod_levels > _MAX_LOD_LEVELS:
        raise damaged(f"a tensor has {lod_levels} LoD levels")
    for _ in range(lod_levels):
        stream.read(_read_integer(stream, 8))
    _read_version(stream)
    return _read_description(stream)


def header_of(dtype: torch.dtype, shape: tuple[int, ...]) -> bytes:
    """What Paddle writes before the elements of such a tensor."""
    (number,) = (number for number, each in DTYPES.items() if each == dtype)
    description = _TensorDesc(data_type=number, dims=shape).SerializeToString()
    return struct.pack("<IQIi", 0, 0, 0, len(description)) + description


def _read_integer(stream: Stream, size: int) -> int:
    return int.from_bytes(stream.read(size), "little")


def _read_version(stream: Stream) -> None:
    if version := _read_integer(stream, 4):
        raise damaged(f"a tensor has the format version {version}")


def _read_description(stream: Stream) -> tuple[torch.dtype, tuple[int, ...]]:
    size = _read_integer(stream, 4)
    if size > _MAX_DESCRIPTION_BYTES:
        raise damaged(f"the description of a tensor has {size} bytes")
    try:
        description = _TensorDesc.FromString(stream.read(size))
    except DecodeError:
        raise damaged("the description of a tensor cannot be read") from None
    if not description.HasField("data_type"):
        raise damaged("a tensor has no dtype")
    if description.data_type not in DTYPES:
        raise BadFileError(
            f"holds a tensor of Paddle's type {description.data_type}, which is unknown"
        )
    dtype, shape = DTYPES[description.data_type], tuple(description.dims)
    check_shape(shape, dtype.itemsize)
    return dtype, shape
