"""Tells the kinds of checkpoint apart by their contents, and finds the one in a folder."""

import enum
import os
import posixpath
from pathlib import Path
from typing import IO, Any

from ._folders import DiskFolder, Folder, TarFolder, is_tar, name_inside
from ._index import NAMELESS_WEIGHTS, is_json, read_index
from ._pickle import TORCH_FILE, read_pickle
from ._records import read_record
from ._safetensors import is_safetensors, read_safetensors
from ._stream import BadFileError, Stream, blaming, cut_short, damaged

_SIGNATURE_BYTES = 512  # a tar's header
_RECORD_START = bytes(4)
_NOT_PADDLE = "was not written by paddle.save"
# How other files begin that are often taken for a checkpoint.
_OTHER_FILES = {
    b"PK\x03\x04": TORCH_FILE,
    b"version https://git-lfs": "is a Git LFS pointer, not the weights; run `git lfs pull`",
    _RECORD_START: "holds raw tensors, as an inference model's .pdiparams does, and lacks their "
    "names; pass an exported model's folder to load_model, or a Paddle 1.x checkpoint's to load",
}

# In a folder, the weights win over the other files that a training run saves beside them.
_INDEX_SUFFIX = ".index.json"
_WEIGHTS_SUFFIXES = (".pdparams", ".safetensors", _INDEX_SUFFIX)
_OTHER_SUFFIXES = (".pdopt", ".pdema", ".pdstates", ".pdtensor")
_EXPORTED_SUFFIXES = (".pdmodel", ".pdiparams", "__model__", "__model__.json", "__params__")
_MAX_NAMES_SHOWN = 20


class _Kind(enum.Enum):
    PICKLE = enum.auto()  # in protocol 2 or later
    SAFETENSORS = enum.auto()
    TAR = enum.auto()
    JSON = enum.auto()
    OTHER = enum.auto()


def read_path(path: Path, member: str | None) -> Any:
    with blaming(str(path)):
        if path.is_dir():
            return _read_folder(DiskFolder(path), member)
        with open(path, "rb") as file:
            return _read_file_or_tar(file, str(path), member, DiskFolder(path.parent), path.name)


def read_open_file(file: IO[bytes], member: str | None) -> Any:
    title = str(getattr(file, "name", "the file"))
    with blaming(title):
        return _read_file_or_tar(file, title, member, folder=None, name="")


def _read_file_or_tar(
    file: IO[bytes], title: str, member: str | None, folder: Folder | None, name: str
) -> Any:
    stream = Stream(file)
    if _kind_of(stream) != _Kind.TAR:
        if member is not None:
            raise BadFileError("is neither a folder nor a tar, so it has no member to pick")
        return _read_checkpoint(stream, folder, name)
    if not file.seekable():
        raise BadFileError("is a tar, which must be able to seek; save it to a file first")
    file.seek(-len(stream.peek(_SIGNATURE_BYTES)), os.SEEK_CUR)
    return _read_folder(TarFolder(file, title), member)


def _kind_of(stream: Stream) -> _Kind:
    # Another pickle may follow this one, so no more is read from a pickle than its least size.
    if _is_binary_pickle(stream.peek(4)):
        return _Kind.PICKLE
    start = stream.peek(_SIGNATURE_BYTES)
    if is_safetensors(start):
        return _Kind.SAFETENSORS
    if is_tar(start):
        return _Kind.TAR
    return _Kind.JSON if is_json(start) else _Kind.OTHER


def _is_binary_pickle(start: bytes) -> bool:
    """Protocols 2 to 5. A safetensors file may start alike, but then no instruction follows."""
    return len(start) > 2 and start[0] == 0x80 and 2 <= start[1] <= 5 and start[2] >= ord("(")


def _read_checkpoint(stream: Stream, folder: Folder | None, name: str) -> Any:
    """`folder` is where the file is, under `name`, if that is known."""
    if _kind_of(stream) != _Kind.JSON:
        return _read_single_file(stream, folder.path(name) if folder else None)
    shard_of_key = read_index(stream, name)
    if folder is None:
        raise BadFileError("is an index, whose shards lie beside it; pass its path")
    return _read_shards(folder, shard_of_key)


def _read_single_file(stream: Stream, path: Path | None) -> Any:
    kind = _kind_of(stream)
    if kind == _Kind.PICKLE:
        return read_pickle(stream)
    if kind == _Kind.SAFETENSORS:
        return read_safetensors(stream, path if path and path.is_file() else None)
    start = stream.peek(_SIGNATURE_BYTES)
    if start and not any(start):
        raise damaged("it starts with nothing but zeros")
    for signature, problem in _OTHER_FILES.items():
        if start.startswith(signature):
            raise BadFileError(problem)
    if start.startswith((b"(", b")", b"]", b"}", b"c")):
        # A container or an object in protocol 0 or 1, which have no signature.
        try:
            return read_pickle(stream)
        except BadFileError as error:
            raise BadFileError(f"{_NOT_PADDLE}, or {error}") from None
    if start[:1] in (b"", b"\x80"):
        raise cut_short() if len(start) < 3 else damaged("it starts like no known pickle")
    raise BadFileError(_NOT_PADDLE)


def _read_shards(folder: Folder, shard_of_key: dict[str, str]) -> dict[str, Any]:
    names = list(dict.fromkeys(shard_of_key.values()))
    if missing := [name for name in names if not folder.has(name)]:
        raise BadFileError(f"needs shards that are missing: {listed(missing)}")
    shards = {}
    for name in folder.in_reading_order(names):
        with folder.open(name) as file:
            shards[name] = _read_single_file(Stream(file), folder.path(name))
            if not isinstance(shards[name], dict):
                raise BadFileError("is named as a shard, but holds no state dict")

    state = {}
    for key, name in shard_of_key.items():
        if key not in shards[name]:
            raise BadFileError(f"puts {key!r:.200} in {name!r}, which lacks it")
        state[key] = shards[name][key]
    for shard in shards.values():
        state |= {key: value for key, value in shard.items() if key not in shard_of_key}
    return state


def _read_folder(folder: Folder, member: str | None) -> Any:
    names = folder.names()
    if member not in (None, "."):
        name = name_inside(str(member))
        if name and folder.has(name):
            return _read_member(folder, name)
        inside = [each for each in names if name and each.startswith(f"{name}/")]
        if not inside:
            raise BadFileError(f"has no member {member!r}; it holds {listed(names)}")
        names = inside

    candidates = _find_checkpoints(folder, names)
    if len(candidates) > 1:
        raise BadFileError(
            f"holds several checkpoints; pick one with member=: {listed(candidates)}"
        )
    if candidates:
        return _read_member(folder, candidates[0])
    return _read_variables(folder, names)


def _read_member(folder: Folder, name: str) -> Any:
    with folder.open(name) as file:
        stream = Stream(file)
        if _kind_of(stream) == _Kind.TAR:
            raise BadFileError("is an archive inside a folder or a tar; pass it by its own path")
        return _read_checkpoint(stream, folder, name)


def _find_checkpoints(folder: Folder, names: list[str]) -> list[str]:
    shards: set[str] = set()
    for name in names:
        if name.endswith(_INDEX_SUFFIX):
            with folder.open(name) as file:
                shards |= set(read_index(Stream(file), name).values()) - {name}
    weights, others = [], []
    for name in sorted(set(names) - shards):
        # An index ranks as what it lists, as in optimizer.pdopt.index.json.
        if name.removesuffix(_INDEX_SUFFIX).endswith(_OTHER_SUFFIXES):
            others.append(name)
        elif name.endswith(_WEIGHTS_SUFFIXES):
            weights.append(name)
    if not weights and any(name.endswith(_EXPORTED_SUFFIXES) for name in names):
        raise BadFileError(f"is an exported model, {NAMELESS_WEIGHTS}")
    return weights or others


def _read_variables(folder: Folder, names: list[str]) -> dict[str, Any]:
    """Paddle 1.x's checkpoint: a file for each variable, named after it."""
    variables = {}
    for name in names:
        with folder.open(name) as file:
            stream = Stream(file)
            if not stream.peek(len(_RECORD_START)).startswith(_RECORD_START):
                continue  # a README or a configuration
            variables[name] = read_record(stream)
            if stream.peek(1):
                raise BadFileError(f"is part of an exported model, {NAMELESS_WEIGHTS}")
    if not variables:
        raise BadFileError(f"holds no checkpoint, only {listed(names)}")

    # A variable's name may hold a slash. But a folder that has them all is not part of the names.
    root = posixpath.commonpath([posixpath.dirname(name) for name in variables])
    return {name.removeprefix(f"{root}/"): variables[name] for name in sorted(variables)}


def listed(names: list[str]) -> str:
    shown = ", ".join(f"{name!r:.200}" for name in names[:_MAX_NAMES_SHOWN]) or "nothing"
    hidden = len(names) - _MAX_NAMES_SHOWN
    return f"{shown} and {hidden} more" if hidden > 0 else shown
