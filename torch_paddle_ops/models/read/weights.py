"""Reads the weights of an exported model, each straight into the layout that torch wants."""

import math
import posixpath
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from ...files._checkpoints import listed
from ...files._folders import name_inside
from ...files._records import read_header
from ...files._stream import BadFileError, Stream, cut_short
from ..graph import Stored, describe_dtype, describe_shape
from .export import Export, refuse_lfs_pointer

_CHUNK_BYTES = 1 << 22
_OTHER_GRAPH = "holds the weights of another graph"


def read_weights(
    export: Export, stored: Sequence[Stored], is_transposed: Mapping[Stored, bool]
) -> dict[Stored, Tensor]:
    """The tensors that are keys of `is_transposed`. `stored` is all that the graph has."""
    if export.weights_name is not None:
        return _read_file(export, export.weights_name, stored, is_transposed)

    by_file = {_file_of(export, each): each for each in stored if each in is_transposed}
    if missing := [name for name in by_file if not export.folder.has(name)]:
        raise BadFileError(
            "lacks the weights. There is no .pdiparams or __params__ file beside the graph, and "
            f"no file for {listed(missing)}"
        )
    tensors = {}
    for name in export.folder.in_reading_order(list(by_file)):
        tensors |= _read_file(export, name, [by_file[name]], is_transposed)
    return tensors


def _file_of(export: Export, stored: Stored) -> str:
    name = name_inside(stored.name)
    if name is None:
        raise BadFileError(f"names a weight {stored.name!r:.200}, which is no file in its folder")
    return posixpath.join(posixpath.dirname(export.graph_name), name)


def _read_file(
    export: Export, name: str, stored: Sequence[Stored], is_transposed: Mapping[Stored, bool]
) -> dict[Stored, Tensor]:
    tensors = {}
    with export.folder.open(name) as file:
        stream, file_size = Stream(file), export.folder.size(name)
        refuse_lfs_pointer(stream)
        if any(stream.peek(4)):
            raise BadFileError("does not start as Paddle's weights do; it is encrypted or damaged")
        for count, each in enumerate(stored):
            if not stream.peek(1):
                raise BadFileError(
                    f"has {count} tensors where the graph has {len(stored)}. It is cut short, "
                    f"or {_OTHER_GRAPH}"
                )
            dtype, shape = read_header(stream)
            size = math.prod(shape) * dtype.itemsize
            if stream.position + size > file_size:
                raise cut_short()
            if each in is_transposed:
                shape = _checked_shape(each, dtype, shape)
                tensors[each] = _read_elements(stream, dtype, shape, is_transposed[each])
            else:
                _skip(stream, size)
        if stream.peek(1):
            raise BadFileError(
                f"{_OTHER_GRAPH}: it has more than the graph's {len(stored)} tensors"
            )
    return tensors


def _checked_shape(stored: Stored, dtype: torch.dtype, shape: tuple[int, ...]) -> tuple[int, ...]:
    # One number has had the shape (1,) or (), depending on the version.
    if stored.shape in ((), (1,)) and shape in ((), (1,)):
        shape = (1,) if stored.shape else ()
    if (dtype, shape) != (stored.dtype, stored.shape):
        raise BadFileError(
            f"{_OTHER_GRAPH}: {stored.name!r:.200} should be {describe_dtype(stored.dtype)} "
            f"{describe_shape(stored.shape)}, but is {describe_dtype(dtype)} "
            f"{describe_shape(shape)}"
        )
    return shape


def _read_elements(
    stream: Stream, dtype: torch.dtype, shape: tuple[int, ...], is_transposed: bool
) -> Tensor:
    """A few megabytes at a time, so that no tensor is ever held twice."""
    tensor = torch.empty(shape[::-1] if is_transposed else shape, dtype=dtype, device="cpu")
    if not tensor.numel():
        return tensor
    rows = tensor.t() if is_transposed else tensor.view(-1, 1)
    rows_in_chunk = max(1, _CHUNK_BYTES // (rows.shape[1] * dtype.itemsize))
    for chunk in rows.split(rows_in_chunk):
        data = bytearray(stream.read(chunk.numel() * dtype.itemsize))
        raw = torch.frombuffer(data, dtype=torch.uint8)
        elements = raw != 0 if dtype == torch.bool else raw.view(dtype)
        chunk.copy_(elements.view(chunk.shape))
    return tensor


def _skip(stream: Stream, size: int) -> None:
    for start in range(0, size, _CHUNK_BYTES):
        stream.read(min(_CHUNK_BYTES, size - start))
