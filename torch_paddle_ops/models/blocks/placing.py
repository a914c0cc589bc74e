"""Moves what has no place in the file into the blocks that use it, so that each works alone."""

from collections.abc import Sequence

from ..assemble.names import Names, Path
from ..calls.facts import Held, facts, held_by
from ..calls.sequence import Calls
from ..calls.statements import is_inline
from .flow import attributes_read_by
from .nesting import owners_of
from .regions import Region


def move_into_blocks(calls: Calls, regions: Sequence[Region], names: Names) -> None:
    """A layer without weights gets a name in its block. A constant goes to each that reads it."""
    owners = owners_of(regions)
    readers: dict[Held, dict[Path, None]] = {}
    for node in calls.nodes:
        owner, layer = owners.get(node, ()), facts(node).layer
        if owner and layer is not None and not layer.tensors:
            names.move_layer(layer, owner)
        for held in () if is_inline(node) else map(held_by, attributes_read_by(node)):
            if held is not None and held.stored is None:
                readers.setdefault(held, {})[owner] = None
    for held, blocks in readers.items():
        names.move_constant(held, list(blocks))
