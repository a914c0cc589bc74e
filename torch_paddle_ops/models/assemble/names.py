"""Where each layer and tensor goes in the module.

A name from a file becomes an ASCII identifier or a number, and never one that is already taken.
"""

import keyword
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from torch import nn

from ..calls.facts import Held, Layer
from ..model import INPUT_PREFIX, Block, Model, Optimized

Path = tuple[str, ...]

MAX_DEPTH = 32
_MAX_LENGTH = 100

# What follows a layer's own name in the name of its first tensor.
_TENSOR_SUFFIX = re.compile(
    r"(\.\d+\.cell(_fw)?)?\.weight_ih(_l0)?$"  # an RNN
    r"|\.(weight|scale|w_\d|_mean)$"
    r"|_(weights?|scale|w)$"  # Paddle 1
)
_NAMES_OF_MODULE = frozenset([*dir(nn.Module()), *dir(Block), *Block.__annotations__])
_NAMES_OF_MODEL = _NAMES_OF_MODULE | {
    *dir(Optimized),
    *Model.__annotations__,
    *Optimized.__annotations__,
}


def identifier(text: str) -> str:
    """It may also be a number, which is how torch names the layers of a list."""
    text = re.sub(r"[^A-Za-z0-9_]", "_", text[:_MAX_LENGTH])
    text = re.sub(r"^__+", "_", text)
    if re.fullmatch(r"0|[1-9][0-9]*", text):
        return text
    if not text or text[0].isdigit():
        return f"_{text}"
    return f"{text}_" if keyword.iskeyword(text) else text


@dataclass
class _Parent:
    """A module of the tree that is being named."""

    reserved: frozenset[str]
    children: dict[str, "_Parent | None"] = field(default_factory=dict)  # None for a tensor
    repeats: Counter[str] = field(default_factory=Counter)

    def claim(self, name: str, child: "_Parent | None") -> str:
        """Adds the child under `name`, or under the first free name after it."""
        if name in self.reserved or name.startswith(INPUT_PREFIX):
            name = f"{name}_"
        free = name
        while free in self.children or free in self.reserved:
            self.repeats[name] += 1
            free = identifier(f"{name[: _MAX_LENGTH - 10]}_{self.repeats[name]}")
        self.children[free] = child
        return free


class Paths:
    def __init__(self) -> None:
        self.of_layer: dict[Layer, Path] = {}
        self.of_tensor: dict[Held, Path] = {}


class Names(Paths):
    """The path of every layer and tensor of the whole graph. `given` replaces the file's names."""

    def __init__(
        self,
        layers: list[Layer],
        tensors: list[Held],
        given: Mapping[Layer | Held, Path] | None = None,
    ) -> None:
        super().__init__()
        given = given or {}
        self.copies_of_constant: dict[Held, list[Path]] = {}  # one in each block that reads it
        self._root = _Parent(_NAMES_OF_MODEL)
        self._groups: dict[Path, tuple[Path, _Parent]] = {(): ((), self._root)}

        # A layer comes before any that lies inside it.
        wanted = {layer: given.get(layer) or _wanted_path_of_layer(layer) for layer in layers}
        for layer in sorted(layers, key=lambda layer: len(wanted[layer])):
            self._add_layer(layer, wanted[layer])
        for held in tensors:
            if held not in self.of_tensor:
                *parent, name = given.get(held) or _split(_name_of(held))
                path, holder = self._group(tuple(parent))
                self.of_tensor[held] = (*path, holder.claim(name, None))

    def key_of(self, member: Layer | Held) -> str:
        """Its path as torch spells it, such as "blocks.0.conv"."""
        path = self.of_layer[member] if isinstance(member, Layer) else self.of_tensor[member]
        return ".".join(path)

    def path_of_group(self, wanted: Path) -> Path | None:
        return self._groups[wanted][0] if wanted in self._groups else None

    def move_layer(self, layer: Layer, group: Path) -> None:
        (name,) = _wanted_path_of_layer(layer)
        self.of_layer[layer] = (*group, self._holder_at(group).claim(name, None))

    def move_constant(self, held: Held, groups: Sequence[Path]) -> None:
        """It has one name in all of them."""
        name = self.of_tensor[held][-1]
        holders = [self._holder_at(group) for group in groups if group]
        while any(name in holder.children for holder in holders):
            name = self._root.claim(name, None)
        for holder in holders:
            holder.claim(name, None)
        self.copies_of_constant[held] = [(*group, name) for group in groups]
        self.of_tensor[held] = self.copies_of_constant[held][0]

    def _holder_at(self, path: Path) -> _Parent:
        holder: _Parent | None = self._root
        for name in path:
            holder = holder and holder.children[name]
        assert holder is not None
        return holder

    def _add_layer(self, layer: Layer, wanted: Path) -> None:
        parent_path, parent = self._group(wanted[:-1])
        holder = _Parent(_NAMES_OF_MODULE | {*dir(layer.module), "bias"})
        path = self.of_layer[layer] = (*parent_path, parent.claim(wanted[-1], holder))
        self._groups.setdefault(wanted, (path, holder))
        for name, held in layer.tensors.items():
            self.of_tensor.setdefault(held, (*path, name))

    def _group(self, wanted: Path) -> tuple[Path, _Parent]:
        if wanted not in self._groups:
            parent_path, parent = self._group(wanted[:-1])
            holder = _Parent(_NAMES_OF_MODULE)
            self._groups[wanted] = ((*parent_path, parent.claim(wanted[-1], holder)), holder)
        return self._groups[wanted]


def _name_of(held: Held) -> str:
    return (held.stored and held.stored.structured_name) or held.name


def _split(name: str) -> Path:
    return tuple(identifier(part) for part in name.split(".", MAX_DEPTH - 1))


def _wanted_path_of_layer(layer: Layer) -> Path:
    if not layer.tensors:
        return ("nms" if layer.kind.__name__.endswith("NMS") else layer.kind.__name__.lower(),)
    name = _name_of(next(iter(layer.tensors.values())))[: MAX_DEPTH * _MAX_LENGTH]
    if name == "weight":  # of a model that is one layer
        return (layer.kind.__name__.lower(),)
    return _split(_TENSOR_SUFFIX.sub("", name) or name)
