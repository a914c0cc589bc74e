"""Paths for a model's members from the struct_name of each operator in a JSON graph.

Such a name lists the classes of the modules that were running, as in /Net/Sequential_3/Conv2D/.
"""

import re
from collections import Counter
from collections.abc import Iterable, Mapping

from torch import fx

from ..assemble.names import MAX_DEPTH, Path, identifier
from ..calls.facts import Held, Layer, facts
from ..calls.sequence import Calls
from ..graph import Operation

_START_OF_WORD = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z0-9])(?=[A-Z][a-z])")


class StructNames:
    """It takes the whole graph, so that the paths are the same for any cut.

    Attributes:
        paths: Where each layer with weights and each other stored tensor should go.
        classes: Paddle's name for the class of each module.
    """

    def __init__(self, calls: Calls, layers: Mapping[Layer, Iterable[fx.Node]]) -> None:
        self.classes: dict[Path, str] = {(): ""}
        self._by_parts: dict[tuple[str, ...], Path] = {(): ()}
        self._children: Counter[Path] = Counter()
        for node in calls.nodes:  # in order, which numbers the children of a Sequential
            self._module_of(facts(node).operation)

        modules: dict[Layer | Held, Path] = {}
        for layer, uses in layers.items():
            if layer.tensors:
                modules[layer] = self._module_of(facts(next(iter(uses))).operation)
        in_layers = {held for layer in layers for held in layer.tensors.values()}
        for node in calls.nodes:
            held = facts(node).held
            if held and held.stored and held not in in_layers and node.users:
                modules[held] = self._module_of(facts(next(iter(node.users))).operation)

        members = Counter(
            path[:depth] for path in modules.values() for depth in range(len(path) + 1)
        )
        self.paths: dict[Layer | Held, Path] = {}
        for member, path in modules.items():
            is_the_module = isinstance(member, Layer) and path and members[path] == 1
            self.paths[member] = path if is_the_module else (*path, _own_name(member))
        self._groups = {path[:depth] for path in self.paths.values() for depth in range(len(path))}

    def group_of(self, operation: Operation) -> Path | None:
        """The innermost module around it that holds weights, and is no layer."""
        if operation.struct_name is None:
            return None
        path = self._module_of(operation)
        while path and path not in self._groups:
            path = path[:-1]
        return path

    def _module_of(self, operation: Operation | None) -> Path:
        name = (operation and operation.struct_name) or ""
        parts = tuple(filter(None, name.split("/")))[: MAX_DEPTH - 1]
        for depth, part in enumerate(parts, start=1):
            if parts[:depth] not in self._by_parts:
                self._by_parts[parts[:depth]] = self._new_module(
                    self._by_parts[parts[: depth - 1]], part
                )
        return self._by_parts[parts]

    def _new_module(self, parent: Path, part: str) -> Path:
        name = identifier(_START_OF_WORD.sub("_", part).lower())
        if self.classes[parent] == "Sequential":
            name = str(self._children[parent])
        self._children[parent] += 1
        self.classes[(*parent, name)] = re.sub(r"_\d+$", "", part)
        return (*parent, name)


def _own_name(member: Layer | Held) -> str:
    """Without the counter of the flat name, so that blocks of one class have the same members."""
    if isinstance(member, Layer):
        return member.kind.__name__.lower()
    return identifier(member.name.rpartition(".")[2])
