"""Slices with Python's meaning, for which torch lacks negative steps and a copying assignment."""

from collections.abc import Sequence

from torch import Tensor

from ._open_sizes import refuse_if_open

# The start, the end and the step along one axis, or one position.
Cut = tuple[int | None, int | None, int] | int


def _forward_index(cuts: Sequence[Cut]) -> tuple[list[int], list[slice | int | None]]:
    """The axes to flip, and the index that then picks the same elements in the same order."""
    flipped: list[int] = []
    index: list[slice | int | None] = []
    for axis, cut in enumerate(cuts):
        if not isinstance(cut, tuple):
            index.append(cut)
            continue
        start, end, step = cut
        refuse_if_open("the direction of a slice", step < 0)
        if step < 0:
            flipped.append(axis)
            start = None if start is None else -1 - start
            end = None if end is None else -1 - end
        index.append(slice(start, end, abs(step)))
    return flipped, index


def _view(x: Tensor, index: Sequence[slice | int | None]) -> Tensor:
    """As x[index], in which torch.compile refuses a position that depends on the data."""
    axis = 0
    for entry in index:
        if entry is None or isinstance(entry, slice):
            x = x[(*[slice(None)] * axis, entry)]
            axis += 1
        else:
            x = x.select(axis, entry)
    return x


def sliced(x: Tensor, cuts: Sequence[Cut]) -> Tensor:
    """`cuts` has an entry for each of the first axes."""
    flipped, index = _forward_index(cuts)
    return _view(x.flip(flipped) if flipped else x, index)


def with_slice_set(
    x: Tensor, cuts: Sequence[Cut], value: Tensor | float, new_axes: Sequence[int] = ()
) -> Tensor:
    """A copy of `x`. The index has a None before each of the axes of `x` in `new_axes`."""
    flipped, index = _forward_index(cuts)
    index += [slice(None)] * (x.ndim - len(index))
    for axis in sorted(new_axes, reverse=True):
        index.insert(axis, None)
    result = x.flip(flipped) if flipped else x.clone()
    _view(result, index)[...] = value
    return result.flip(flipped) if flipped else result
