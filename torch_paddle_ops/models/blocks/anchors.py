"""An anchor is the group in which a statement is known to run."""

import itertools
from collections.abc import Mapping, Sequence

from torch import fx

from ..assemble.names import Names, Path
from ..calls.facts import Held, facts, held_by
from ..calls.patterns import is_call
from .flow import Run, attributes_read_by
from .struct_names import StructNames


def common_start(paths: Sequence[Path]) -> Path:
    shared = itertools.takewhile(lambda names: len(set(names)) == 1, zip(*paths, strict=False))
    return tuple(names[0] for names in shared)


class Anchors:
    """A layer's call lies in the layer's parent. With `struct`, every call's place is known."""

    def __init__(self, names: Names, struct: StructNames | None) -> None:
        self.names = names
        self.struct = struct
        self.are_complete = struct is not None
        self._layer_paths = set(names.of_layer.values())
        self._seen: set[Held] = set()

    def of_run(self, run: Run, of_compounds: Mapping[fx.Node, Path]) -> dict[int, Path]:
        """By the positions of the statements that have one."""
        firm = [of_compounds.get(each, self._firm_anchor(each)) for each in run.statements]
        if self.are_complete:
            return {position: path for position, path in enumerate(firm) if path is not None}

        upcoming = [path for path in reversed(firm) if path is not None]
        anchors: dict[int, Path] = {}
        previous: Path = ()
        for position, path in enumerate(firm):
            if path is not None:
                anchors[position] = previous = upcoming.pop()
            elif (path := self._anchor_of_tensor(run.statements[position])) is not None:
                # Among the calls of another group, a tensor has been handed in as an argument.
                around = common_start([previous, upcoming[-1] if upcoming else ()])
                if path[: len(around)] == around:
                    anchors[position] = path
        return anchors

    def _firm_anchor(self, statement: fx.Node) -> Path | None:
        known = facts(statement)
        if known.layer is not None and known.layer.tensors:
            return self._outside_layers(self.names.of_layer[known.layer][:-1])
        # An output is detached at the end of the graph, far from the call that made it.
        if self.struct is None or known.operation is None or is_call(statement, "detach"):
            return None
        wanted = self.struct.group_of(known.operation)
        return None if wanted is None else self.names.path_of_group(wanted)

    def _anchor_of_tensor(self, statement: fx.Node) -> Path | None:
        """A tensor outside any layer says where its first reader lies."""
        parents = []
        for held in map(held_by, attributes_read_by(statement)):
            if held and held.stored and held.stored.structured_name and held not in self._seen:
                self._seen.add(held)
                parents.append(self.names.of_tensor[held][:-1])
        parents = [path for path in parents if self._outside_layers(path) == path]
        return common_start(parents) if parents else None

    def _outside_layers(self, path: Path) -> Path:
        """A layer can hold others, but is no block."""
        depths = (depth for depth in range(len(path)) if path[: depth + 1] in self._layer_paths)
        return path[: next(depths, len(path))]
