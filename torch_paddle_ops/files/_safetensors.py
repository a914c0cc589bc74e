"""Reads a .safetensors file that Paddle wrote."""

import json
import sys
from pathlib import Path

import safetensors
import safetensors.torch
import torch

from ._arrays import as_tensor, check_shape
from ._stream import BadFileError, Stream, cut_short, damaged

_MAX_HEADER_BYTES = 100_000_000  # the library's own limit


def is_safetensors(start: bytes) -> bool:
    """The file starts with the size of a JSON header, in 8 bytes."""
    return start[8:9] == b"{" and int.from_bytes(start[:8], "little") <= _MAX_HEADER_BYTES


def read_safetensors(stream: Stream, path: Path | None) -> dict[str, torch.Tensor]:
    """From a `path`, tensors are read one at a time. Without one, the whole file is held too."""
    _check_header(stream)
    try:
        if path:
            # Mapped tensors would change, or crash Python, when training next overwrites the file.
            tensors = safetensors.torch.load_file(path, backend="pread")
        else:
            tensors = safetensors.torch.load(stream.read_to_end(limit=sys.maxsize))
    except (safetensors.SafetensorError, KeyError) as error:
        raise damaged(error) from None
    return {name: as_tensor(tensor) for name, tensor in tensors.items()}


def _check_header(stream: Stream) -> None:
    """The library shows no metadata of a file in memory, and leaves empty shapes to torch."""
    size = int.from_bytes(stream.peek(8), "little")
    text = stream.peek(8 + size)[8:]
    if len(text) < size:
        raise cut_short()
    try:
        header = json.loads(text)
    except (ValueError, RecursionError):
        raise damaged("its header is not JSON") from None
    match header.pop("__metadata__", None):
        case {"format": "pt"}:
            raise BadFileError(
                "is marked `format: pt`, so it has torch's layout already, which set_state_dict "
                "would transpose wrongly; read it with safetensors.torch.load_file, and pass that "
                "to load_state_dict"
            )
    for entry in header.values():
        match entry:
            case {"dtype": str() as dtype} if dtype.startswith(("F4", "F6_")):
                raise BadFileError(f"holds {dtype:.20}, a packed dtype that Paddle does not write")
            case {"shape": list() as shape}:
                check_shape(tuple(shape), itemsize=8)
