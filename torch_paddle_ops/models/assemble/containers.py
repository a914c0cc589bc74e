"""The modules that hold a group's members, where the group is no block."""

from collections.abc import Collection

from torch import nn

from ..model import Group, NumberedGroup

_MAX_GAP = 8  # a list is at most so many times as long as it has members
_NAMES_OF_DICT = frozenset(dir(nn.ModuleDict))


def is_list(members: Collection[str]) -> bool:
    """Whether they are all numbered. Those that had no weights leave gaps."""
    return all(map(str.isdigit, members)) and max(map(int, members)) < _MAX_GAP * len(members)


def container_for(modules: Collection[str], tensors: Collection[str]) -> nn.Module:
    """A Group keeps what torch's two could not: numbers among names, or a name such as `values`."""
    if not tensors and is_list(modules):
        return NumberedGroup()
    names = {*modules, *tensors}
    is_odd = any(map(str.isdigit, names)) or not names.isdisjoint(_NAMES_OF_DICT)
    return Group() if is_odd else nn.ModuleDict()


def fill_gaps(numbered: nn.Module) -> None:
    """Puts the children in order, so that an index gives the child of that number."""
    children = {int(name): child for name, child in numbered.named_children()}
    for number in children:
        delattr(numbered, str(number))
    if isinstance(numbered, NumberedGroup):
        numbered.gaps = frozenset(range(max(children))) - children.keys()
    for number in range(max(children) + 1):
        numbered.add_module(str(number), children[number] if number in children else nn.Identity())
