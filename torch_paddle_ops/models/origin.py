"""What a loaded model remembers of its export. Users' pickles name this file and its classes."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

# A layer's options that make no difference in eval mode.
_TRAINING_OPTIONS = {"momentum", "p", "dropout", "inplace", "sparse", "scale_grad_by_freq"}

# The source of a block's forward, or for an nn.Sequential whether each of its places is a gap.
BlockOutline = str | tuple[bool, ...]


@dataclass(frozen=True)
class Record:
    """One tensor of the weight files. At most one of `keys`, `elements` and `digest` is set."""

    name: str
    file_name: str
    dtype: torch.dtype
    shape: tuple[int, ...]
    is_transposed: bool = False  # in the module
    keys: tuple[str, ...] = ()  # where the module's state dict has it
    elements: bytes | None = None  # of a tensor that the graph never uses
    digest: bytes | None = None  # the SHA-256 of the elements of one that a cut has dropped
    shape_in_export: tuple[int, ...] | None = None  # if it has got other classes since


@dataclass(frozen=True)
class Outline:
    """What decides a layer's result in eval mode, apart from the values of its tensors."""

    kind: type[nn.Module]
    options: dict[str, Any]
    shapes: dict[str, tuple[int, ...]]

    @staticmethod
    def of(layer: nn.Module) -> "Outline":
        names = [name for name in getattr(layer, "__constants__", ()) if hasattr(layer, name)]
        options = {name: getattr(layer, name) for name in names if name not in _TRAINING_OPTIONS}
        tensors = [*layer.named_parameters(recurse=False), *layer.named_buffers(recurse=False)]
        return Outline(type(layer), options, {name: tuple(each.shape) for name, each in tensors})


@dataclass(frozen=True)
class Origin:
    """File names are relative to the graph's folder."""

    path: str | None  # that was loaded
    outputs: tuple[str, ...] | None  # where the graph was cut
    graph_name: str
    marks_name: str | None
    files: dict[str, bytes]  # the graph and its side files
    files_left_out: tuple[str, ...]  # side files that were too large to keep
    records: tuple[Record, ...]  # in the order of their files
    layers: dict[str, Outline]  # by their paths in the module
    blocks: dict[str, BlockOutline] | None = None  # likewise. Formats before 5 have no blocks.
    is_nested: bool = False

    def __getstate__(self) -> dict[str, Any]:
        """A path can name its owner. Only a cut needs it, to read the dropped weights again."""
        is_needed = any(record.digest for record in self.records)
        return vars(self) | {"path": self.path if is_needed else None}

    def __deepcopy__(self, memo: dict[int, Any]) -> "Origin":
        return self  # which never changes

    def __repr__(self) -> str:
        return f"Origin({self.path!r}, outputs={self.outputs})"
