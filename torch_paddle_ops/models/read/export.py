"""Finds the files of an exported model, and reads its graph."""

import contextlib
import io
import posixpath
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from ...files._checkpoints import listed
from ...files._folders import DiskFolder, Folder, TarFolder, is_tar
from ...files._index import is_json
from ...files._pickle import read_pickle
from ...files._stream import BadFileError, Stream, blaming
from .. import operators  # noqa: F401 (fills the registry)
from ..graph import Graph
from .pir import read_pir
from .program_desc import read_program_desc

_MAX_GRAPH_BYTES = 2**31  # protobuf's own limit
_SIGNATURE_BYTES = 512

# Of one model in both formats, the first is read.
_GRAPH_SUFFIXES = (".json", ".pdmodel")
_WEIGHTS_SUFFIX = ".pdiparams"
# Paddle 1's names for the two files.
_OLD_GRAPH_NAMES = ("__model__", "model")
_OLD_WEIGHTS_NAMES = ("__params__", "params")
_CHECKPOINT_SUFFIXES = (".pdparams", ".safetensors")

_LITE = "a model compiled for Paddle Lite; pass the exported model that it was made from"
_CHECKPOINT = (
    "weights without a graph; read those with torch_paddle_ops.load, and put them into a torch "
    "module with set_state_dict"
)


@dataclass
class Export:
    """One exported model. Its files are named as in `folder`."""

    folder: Folder
    graph_name: str
    weights_name: str | None  # None if there is a file for each tensor, or there are no weights
    owns_folder: bool = False  # whether the folder was passed, and so holds this model alone

    @property
    def marks_name(self) -> str | None:
        """paddle.jit.save used to write each tensor's place in the Python model to this file."""
        name = f"{self.weights_name}.info"
        return name if self.weights_name is not None and self.folder.has(name) else None

    def short_name(self, name: str) -> str:
        """A file's name from the graph's own folder, or its last part if it lies elsewhere."""
        parent = posixpath.join(posixpath.dirname(self.graph_name), "")
        return name.removeprefix(parent) if name.startswith(parent) else posixpath.basename(name)

    def weight_file(self, short_name: str) -> str:
        """The one file of weights if there is one, and otherwise that of this short name."""
        name = self.weights_name or posixpath.join(posixpath.dirname(self.graph_name), short_name)
        if not self.folder.has(name):
            raise BadFileError(f"has no file {short_name!r:.200}")
        return name

    def read_graph(self) -> tuple[Graph, dict[str, bytes]]:
        """The graph, and the files that it was read from, by their short names."""
        with self.folder.open(self.graph_name) as file:
            data = _read_whole(file)
            graph = parse_graph(data)
        files = {self.short_name(self.graph_name): data}
        if self.marks_name is not None:
            with self.folder.open(self.marks_name) as file:
                marks = files[self.short_name(self.marks_name)] = _read_whole(file)
                apply_marks(graph, marks)
        return graph, files


def _read_whole(file: IO[bytes]) -> bytes:
    stream = Stream(file)
    refuse_lfs_pointer(stream)
    return stream.read_to_end(_MAX_GRAPH_BYTES)


def parse_graph(data: bytes) -> Graph:
    return read_pir(data) if is_json(data[:_SIGNATURE_BYTES]) else read_program_desc(data)


def graph_in(files: Mapping[str, bytes], graph_name: str, marks_name: str | None) -> Graph:
    graph = parse_graph(files[graph_name])
    if marks_name is not None:
        apply_marks(graph, files[marks_name])
    return graph


def apply_marks(graph: Graph, data: bytes) -> None:
    marks = read_pickle(Stream(io.BytesIO(data)))
    if not isinstance(marks, dict):
        raise BadFileError("should describe each weight, but holds no dict")
    for stored in graph.stored:
        entry = marks.get(stored.name)
        if not isinstance(entry, dict):
            continue
        if isinstance(structured_name := entry.get("structured_name"), str):
            stored.structured_name = structured_name
        stored.is_parameter = "trainable" in entry
        stops_gradient = entry.get("stop_gradient") is True
        stored.is_trainable = entry.get("trainable") is True and not stops_gradient


def refuse_lfs_pointer(stream: Stream) -> None:
    signature = b"version https://git-lfs"
    if stream.peek(len(signature)) == signature:
        raise BadFileError("is a Git LFS pointer, not the file itself; run `git lfs pull`")


@contextlib.contextmanager
def open_export(path: Path) -> Iterator[Export]:
    """`path` is a folder, a tar, a graph file, or that file's name without its suffix."""
    with blaming(str(path)), contextlib.ExitStack() as open_files:
        beside = DiskFolder(path.parent)
        prefixed = [path.name + suffix for suffix in _GRAPH_SUFFIXES]
        prefixed = [name for name in prefixed if beside.has(name) and is_graph(beside, name)]
        if prefixed and (not path.is_file() or path.name in _OLD_GRAPH_NAMES):
            yield _export_of(beside, prefixed[0])
        elif path.is_dir():
            yield _only_export(DiskFolder(path))
        else:
            file = open_files.enter_context(open(path, "rb"))
            is_archive = is_tar(file.read(_SIGNATURE_BYTES))
            file.seek(0)
            if is_archive:
                yield _only_export(TarFolder(file, str(path)))
            else:
                _refuse_other_file(path.name)
                yield _export_of(beside, path.name)


def _refuse_other_file(name: str) -> None:
    if name.endswith(".nb"):
        raise BadFileError(f"is {_LITE}")
    if name.endswith(_CHECKPOINT_SUFFIXES):
        raise BadFileError(f"holds {_CHECKPOINT}")
    if name.endswith(_WEIGHTS_SUFFIX) or name in _OLD_WEIGHTS_NAMES:
        raise BadFileError("holds the weights; pass the graph beside it, or their folder")
    if name.endswith(".zip"):
        raise BadFileError("is a zip archive; unpack it first")


def _only_export(folder: Folder) -> Export:
    names = folder.names()
    by_prefix: dict[str, str] = {}
    for name in sorted(name for name in names if is_graph(folder, name)):
        by_prefix.setdefault(prefix_of(name), name)
    graphs = list(by_prefix.values())
    if len(graphs) > 1:
        raise BadFileError(f"holds several models; pass the path of one: {listed(graphs)}")
    if not graphs:
        if any(name.endswith(".nb") for name in names):
            raise BadFileError(f"holds {_LITE}")
        if any(name.endswith(_CHECKPOINT_SUFFIXES) for name in names):
            raise BadFileError(f"holds {_CHECKPOINT}")
        raise BadFileError(f"holds no graph of an exported model, only {listed(names)}")

    export = _export_of(folder, graphs[0])
    export.owns_folder = True
    all_weights = [name for name in names if name.endswith(_WEIGHTS_SUFFIX)]
    if export.weights_name is None and len(all_weights) == 1:
        export.weights_name = all_weights[0]
    return export


def is_graph(folder: Folder, name: str) -> bool:
    if posixpath.basename(name) in _OLD_GRAPH_NAMES:
        # Beside model.pdmodel, a toolkit may keep a pickle of its own that is named model.
        return not any(
            folder.has(name + each) and is_graph(folder, name + each) for each in _GRAPH_SUFFIXES
        )
    if not name.endswith(".json"):
        return name.endswith(".pdmodel")
    # Toolkits keep their configuration in JSON files too.
    with folder.open(name) as file:
        start = Stream(file).peek(_SIGNATURE_BYTES)
    if b'"base_code"' in start or b'"program"' in start:
        return True
    prefix = prefix_of(name)
    return folder.has(prefix + _WEIGHTS_SUFFIX) and not folder.has(f"{prefix}.pdmodel")


def prefix_of(graph_name: str) -> str:
    stem, suffix = posixpath.splitext(graph_name)
    return stem if suffix in _GRAPH_SUFFIXES else graph_name


def _export_of(folder: Folder, graph_name: str) -> Export:
    parent = posixpath.dirname(graph_name)
    candidates = [prefix_of(graph_name) + _WEIGHTS_SUFFIX]
    candidates += [posixpath.join(parent, name) for name in _OLD_WEIGHTS_NAMES]
    return Export(folder, graph_name, next(filter(folder.has, candidates), None))
