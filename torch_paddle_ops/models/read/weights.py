"""Reads the weights of an exported model, each straight into the layout that torch wants."""

import hashlib
import math
import posixpath
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from ...files._checkpoints import listed
from ...files._folders import name_inside
from ...files._records import read_header
from ...files._stream import BadFileError, Stream, cut_short
from ..graph import Stored, describe_dtype, describe_shape
from ..origin import Record
from .export import Export, refuse_lfs_pointer

_CHUNK_BYTES = 1 << 22
_OTHER_GRAPH = "holds the weights of another graph"


@dataclass
class Weights:
    tensors: dict[Stored, Tensor] = field(default_factory=dict)
    records: dict[Stored, Record] = field(default_factory=dict)  # of all that the files hold


def read_weights(
    export: Export,
    stored: Sequence[Stored],
    is_transposed: Mapping[Stored, bool],
    keeps_others: bool,
) -> Weights:
    """Reads the tensors that are keys of `is_transposed`. `stored` is all that the graph has.

    The record of any other gets its elements if `keeps_others`, and otherwise their hash.
    """
    weights = Weights()
    for name, in_file in _files_of(export, stored, needed=is_transposed).items():
        with export.folder.open(name) as file:
            stream = Stream(file)
            for each, dtype, shape in _headers(stream, export.folder.size(name), in_file):
                record = Record(each.name, export.short_name(name), dtype, shape)
                size = math.prod(shape) * dtype.itemsize
                if each in is_transposed:
                    record = replace(record, is_transposed=is_transposed[each])
                    shape = _checked_shape(each, dtype, shape)
                    tensor = _read_elements(stream, dtype, shape, is_transposed[each])
                    weights.tensors[each] = tensor.to(each.dtype)
                elif keeps_others:
                    record = replace(record, elements=stream.read(size))
                else:
                    record = replace(record, digest=_digest_of_next(stream, size))
                weights.records[each] = record
    return weights


def weight_file_names(export: Export, stored: Sequence[Stored]) -> set[str]:
    """From the graph's folder. Without one file for all, each tensor may have its own."""
    if export.weights_name is not None:
        return {export.short_name(export.weights_name)}
    return set(filter(None, (name_inside(each.name) for each in stored)))


def _files_of(
    export: Export, stored: Sequence[Stored], needed: Collection[Stored]
) -> dict[str, Sequence[Stored]]:
    """Each weight file in the order to read it, with the tensors that it should hold."""
    if export.weights_name is not None:
        return {export.weights_name: stored}
    by_file = {
        _file_of(export, each): each for each in stored if each in needed or name_inside(each.name)
    }
    absent = {name: each for name, each in by_file.items() if not export.folder.has(name)}
    if missing := [name for name, each in absent.items() if each in needed]:
        raise BadFileError(
            "lacks the weights. There is no .pdiparams or __params__ file beside the graph, and "
            f"no file for {listed(missing)}"
        )
    present = [name for name in by_file if name not in absent]
    return {name: [by_file[name]] for name in export.folder.in_reading_order(present)}


def _file_of(export: Export, stored: Stored) -> str:
    name = name_inside(stored.name)
    if name is None:
        raise BadFileError(f"names a weight {stored.name!r:.200}, which is no file in its folder")
    return posixpath.join(posixpath.dirname(export.graph_name), name)


def _headers(
    stream: Stream, file_size: int, stored: Sequence[Stored]
) -> Iterator[tuple[Stored, torch.dtype, tuple[int, ...]]]:
    """The dtype and shape of each tensor. The caller reads its elements before the next."""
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
        if stream.position + math.prod(shape) * dtype.itemsize > file_size:
            raise cut_short()
        yield each, dtype, shape
    if stream.peek(1):
        raise BadFileError(f"{_OTHER_GRAPH}: it has more than the graph's {len(stored)} tensors")


def _checked_shape(stored: Stored, dtype: torch.dtype, shape: tuple[int, ...]) -> tuple[int, ...]:
    # One number has had the shape (1,) or (), depending on the version.
    if stored.shape in ((), (1,)) and shape in ((), (1,)):
        shape = (1,) if stored.shape else ()
    # A quantised export keeps the declaration of the floats that its levels have replaced.
    holds_levels = (dtype, stored.dtype) == (torch.int8, torch.float32)
    if shape != stored.shape or not (dtype == stored.dtype or holds_levels):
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


def _digest_of_next(stream: Stream, size: int) -> bytes:
    digest = hashlib.sha256()
    for start in range(0, size, _CHUNK_BYTES):
        digest.update(stream.read(min(_CHUNK_BYTES, size - start)))
    return digest.digest()
