"""Writes a loaded model's graph and side files again, with its present weights."""

import contextlib
import hashlib
import math
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import IO

import torch
from torch import Tensor

from ..._core.torch_private import has_forward_hooks
from ..._core.warning import warn
from ...files._records import header_of, read_header
from ...files._stream import BadFileError, Stream
from ..calls.plain import has_own_forward
from ..changes import change_of_block, change_of_layer, tensor_at
from ..model import Model
from ..origin import Origin, Record
from ..read.export import open_export
from .folder import new_folder
from .nms_settings import NMS_LAYERS, graph_with_present_nms

_CHUNK_BYTES = 1 << 22


def write_export(model: Model, path: Path, source: Path | None) -> None:
    origin = model.origin
    for name, forward in (origin.blocks or {}).items():
        if change := change_of_block(model, name, forward):
            raise ValueError(
                f"save_model: the block {name!r} {change}, which Paddle's graph cannot follow"
            )
    for name, outline in origin.layers.items():
        # The settings of an NMS are written into the graph.
        kept = replace(outline, options={}) if outline.kind in NMS_LAYERS else outline
        if change := change_of_layer(model, name, kept):
            raise ValueError(
                f"save_model: the layer {name!r} {change}. Paddle's graph is saved as it was, so "
                "only the values of its weights can change. For a head of another width, pass "
                "num_classes= to load_model"
            )
    if has_own_forward(model):
        raise ValueError(
            "save_model: the model's forward has been replaced, which Paddle's graph cannot hold"
        )
    tensors = {each.name: _present_value(model, each) for each in origin.records if each.keys}
    files = origin.files | {origin.graph_name: graph_with_present_nms(model)}

    with new_folder(path, "save_model") as folder:
        dropped = _read_dropped(origin, source)
        for name, data in files.items():
            with _appending(folder / name) as file:
                file.write(data)
        for record in origin.records:
            with _appending(folder / record.file_name) as file:
                file.write(header_of(record.dtype, record.shape))
                if record.keys:
                    _write_elements(file, tensors[record.name], record)
                else:
                    file.write(dropped[record.name] if record.elements is None else record.elements)
    if hooked := [
        name or "the model" for name, each in model.named_modules() if has_forward_hooks(each)
    ]:
        warn(
            f"save_model: {hooked!r:.300} had hooks, which Paddle will not run. If one changes an "
            "input or a result, the saved model gives other outputs"
        )
    if origin.files_left_out:
        warn(
            f"save_model: {list(origin.files_left_out)!r:.300} lay beside the graph, but were too "
            f"large to keep; copy them from {origin.path or 'the export'} if you need them"
        )


@contextlib.contextmanager
def _appending(path: Path) -> Iterator[IO[bytes]]:
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(path, "ab") as file:
        yield file


def _present_value(model: Model, record: Record) -> Tensor:
    first_key, *other_keys = record.keys
    tensor = tensor_at(model, first_key, "save_model")
    shape = record.shape[::-1] if record.is_transposed else record.shape
    # One number may have the shape () in the file and (1,) in the graph.
    if tensor.shape != shape and not tensor.numel() == math.prod(shape) == 1:
        raise ValueError(
            f"save_model: {first_key!r} should have shape {shape}, but has {tuple(tensor.shape)}"
        )
    for key in other_keys:
        other = tensor_at(model, key, "save_model")
        if other is not tensor and not torch.equal(other, tensor):
            raise ValueError(
                f"save_model: {first_key!r} and {key!r} are one weight in Paddle, but differ"
            )
    return tensor.detach()


def _write_elements(file: IO[bytes], tensor: Tensor, record: Record) -> None:
    """A few megabytes at a time, so that no tensor is ever held twice."""
    if not tensor.numel():
        return
    rows = torch.atleast_1d(tensor.t() if record.is_transposed else tensor)
    rows_in_chunk = max(1, _CHUNK_BYTES // (rows[0].numel() * record.dtype.itemsize))
    for chunk in rows.split(rows_in_chunk):
        if record.dtype == torch.int8 and chunk.is_floating_point():  # a quantised weight's levels
            chunk = chunk.round().clamp(-128, 127)
        elements = torch.empty(chunk.shape, dtype=record.dtype, device="cpu").copy_(chunk)
        file.write(elements.view(-1).view(torch.uint8).numpy().data)


def _read_dropped(origin: Origin, source: Path | None) -> dict[str, bytes]:
    """The elements of the weights that a cut has dropped, by their names."""
    by_file: dict[str, list[Record]] = {}
    for record in origin.records:
        by_file.setdefault(record.file_name, []).append(record)
    by_file = {name: each for name, each in by_file.items() if any(r.digest for r in each)}
    if not by_file:
        return {}

    assert origin.path is not None
    path = Path(origin.path) if source is None else source
    dropped: dict[str, bytes] = {}
    try:
        with open_export(path) as export:
            for name, records in by_file.items():
                with export.folder.open(export.weight_file(name)) as file:
                    dropped |= _read_unchanged(Stream(file), records)
    except (BadFileError, FileNotFoundError) as error:
        problem = error if isinstance(error, BadFileError) else "does not exist"
        raise ValueError(
            "save_model: the model was cut with outputs=, so the dropped weights must be read from "
            f"the export that was loaded. But {path} {problem}; pass that export as source="
        ) from None
    return dropped


def _read_unchanged(stream: Stream, records: list[Record]) -> dict[str, bytes]:
    dropped = {}
    for record in records:
        shape = record.shape_in_export or record.shape
        if read_header(stream) != (record.dtype, shape):
            raise BadFileError("holds the weights of another graph")
        elements = stream.read(math.prod(shape) * record.dtype.itemsize)
        if record.digest:
            if hashlib.sha256(elements).digest() != record.digest:
                raise BadFileError(f"holds other values for {record.name!r:.200}")
            dropped[record.name] = elements
    return dropped
