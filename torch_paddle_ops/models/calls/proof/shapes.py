"""The shape of a call's result, from those of its operands.

A rule takes the call's arguments, with what is proved in place of each node. It returns a list of
sizes, or a tuple of such lists for a call that gives several tensors.
"""

import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F

from ...runtime import indexing, shapes
from . import targets
from .kinds import TensorType, UnprovedError
from .sizes import Size, broadcast, larger, product, smaller

Sizes = list[Size]
ShapeRule = Callable[..., Sizes | tuple[Sizes, ...]]

SHAPE_RULES: dict[Any, ShapeRule] = {}
_MAX_CHUNKS = 1024


def shape_of_calls(*called: Any) -> Callable[[ShapeRule], ShapeRule]:
    def register(rule: ShapeRule) -> ShapeRule:
        SHAPE_RULES.update(dict.fromkeys(called, rule))
        return rule

    return register


def fixed(number: Any) -> int:
    value = Size.of(number).fixed
    if value is None:
        raise UnprovedError
    return value


def as_sizes(numbers: Any) -> Sizes:
    if not isinstance(numbers, list | tuple):
        raise UnprovedError
    return [Size.of(each) for each in numbers]


def _axis(dim: Any, rank: int) -> int:
    return range(rank)[fixed(dim)]


def _broadcast(shapes: Sequence[Sizes]) -> Sizes:
    columns = itertools.zip_longest(*map(reversed, shapes), fillvalue=Size.of(1))
    return [functools.reduce(broadcast, column) for column in columns][::-1]


@shape_of_calls(*targets.LIKE_ACTIVATIONS, *targets.COPIES, *targets.CASTS)
def _same(x: TensorType, *_: Any, **__: Any) -> Sizes:
    return x.sizes()


@shape_of_calls(
    *(*targets.ARITHMETIC, *targets.DIVISIONS, *targets.COMPARISONS, *targets.QUANTISERS),
    *(torch.where, "masked_fill"),
)
def _elementwise(*args: Any, **kwargs: Any) -> Sizes:
    tensors = [each for each in (*args, *kwargs.values()) if isinstance(each, TensorType)]
    if not tensors:
        raise UnprovedError
    return _broadcast([each.sizes() for each in tensors])


@shape_of_calls(*targets.REDUCTIONS)
def _reduced(x: TensorType, dim: Any = None, keepdim: bool = False, dtype: Any = None) -> Sizes:
    sizes = x.sizes()
    listed = dim if isinstance(dim, list | tuple) else [] if dim is None else [dim]
    if not sizes:
        return []
    axes = {_axis(each, len(sizes)) for each in listed} or set(range(len(sizes)))
    if keepdim:
        return [Size.of(1) if axis in axes else size for axis, size in enumerate(sizes)]
    return [size for axis, size in enumerate(sizes) if axis not in axes]


@shape_of_calls(torch.matmul)
def _matmul(x: TensorType, y: TensorType) -> Sizes:
    left, right = x.sizes(), y.sizes()
    columns = right[-1:] if len(right) > 1 else []
    return [*_broadcast([left[:-2], right[:-2]]), *left[-2:-1], *columns]


@shape_of_calls(F.linear)
def _linear(x: TensorType, weight: TensorType) -> Sizes:
    return x.sizes()[:-1] + weight.sizes()[:-1]


@shape_of_calls(*targets.FILLS)
def _filled(shape: Any, *_: Any, **__: Any) -> Sizes:
    return as_sizes(shape)


@shape_of_calls(torch.tensor)
def _listed(items: list[Any], **_: Any) -> Sizes:
    return [Size.of(len(items))]


@shape_of_calls(torch.arange)
def _range(*bounds: Any, **_: Any) -> Sizes:
    start, end, step = as_sizes(bounds if len(bounds) == 3 else (0, *bounds, 1))
    return [(start - end) // step * -1]


@shape_of_calls(F.one_hot)
def _one_hot(x: TensorType, classes: Any) -> Sizes:
    return [*x.sizes(), Size.of(classes) if fixed(classes) >= 0 else Size.unknown()]


def _unless_it_may_be_minus_one(size: Size) -> Size:
    return size if size.is_never_negative else Size.unknown()


@shape_of_calls("reshape")
def _reshaped(x: TensorType, *shape: Any) -> Sizes:
    sizes = as_sizes(shape[0] if isinstance(shape[0], list | tuple) else shape)
    rest = Size.unknown()
    if x.shape is not None and -1 in sizes:
        rest = product(x.shape) // product(size for size in sizes if size != -1)
    return [rest if size == -1 else _unless_it_may_be_minus_one(size) for size in sizes]


@shape_of_calls("expand")
def _expanded(x: TensorType, shape: Any) -> Sizes:
    sizes = as_sizes(shape)
    return [
        x.sizes()[from_end] if size == -1 else _unless_it_may_be_minus_one(size)
        for from_end, size in enumerate(sizes, start=-len(sizes))
    ]


@shape_of_calls("tile")
def _tiled(x: TensorType, counts: Any) -> Sizes:
    pairs = itertools.zip_longest(x.sizes()[::-1], as_sizes(counts)[::-1], fillvalue=Size.of(1))
    return [size * count for size, count in pairs][::-1]


@shape_of_calls(torch.meshgrid)
def _grids(*vectors: TensorType, indexing: str) -> tuple[Sizes, ...]:
    if indexing != "ij":
        raise UnprovedError
    return ([product(each.sizes()) for each in vectors],) * len(vectors)


@shape_of_calls("flatten")
def _flattened(x: TensorType, start: Any = 0, end: Any = -1) -> Sizes:
    sizes = x.sizes() or [Size.of(1)]
    merged = slice(_axis(start, len(sizes)), _axis(end, len(sizes)) + 1)
    sizes[merged] = [product(sizes[merged])]
    return sizes


@shape_of_calls("squeeze", shapes.squeeze)
def _squeezed(x: TensorType, dim: Any = None) -> Sizes:
    """An open size may be 1 or not, so it leaves even the rank unproved."""
    sizes = x.sizes()
    listed = range(len(sizes)) if dim is None else dim if isinstance(dim, list | tuple) else [dim]
    axes = {_axis(each, len(sizes)) for each in listed}
    return [size for axis, size in enumerate(sizes) if axis not in axes or fixed(size) != 1]


@shape_of_calls("unsqueeze")
def _unsqueezed(x: TensorType, dim: Any) -> Sizes:
    sizes = x.sizes()
    sizes.insert(_axis(dim, len(sizes) + 1), Size.of(1))
    return sizes


@shape_of_calls("permute")
def _permuted(x: TensorType, order: list[int]) -> Sizes:
    if x.shape is None:
        return [Size.unknown() for _ in order]
    return [x.shape[axis] for axis in order]


@shape_of_calls("movedim")
def _moved(x: TensorType, source: Any, destination: Any) -> Sizes:
    sizes = x.sizes()
    destination = _axis(destination, len(sizes))
    sizes.insert(destination, sizes.pop(fixed(source)))
    return sizes


@shape_of_calls(getattr)
def _attribute(x: TensorType, name: str) -> Sizes:
    if name != "mT":
        raise UnprovedError
    *leading, rows, columns = x.sizes()
    return [*leading, columns, rows]


def _columns(tensors: Any) -> list[tuple[Size, ...]]:
    """The sizes that the tensors have along each axis."""
    if not isinstance(tensors, list | tuple):  # an array, which a loop fills
        raise UnprovedError
    return list(zip(*(each.sizes() for each in tensors), strict=True))


@shape_of_calls(torch.cat)
def _joined(tensors: Any, dim: Any = 0) -> Sizes:
    columns = _columns(tensors)
    sizes = [first.tied_to(*others) for first, *others in columns]
    sizes[fixed(dim)] = functools.reduce(operator.add, columns[fixed(dim)])
    return sizes


@shape_of_calls(torch.stack)
def _stacked(tensors: Any, dim: Any = 0) -> Sizes:
    sizes = [first.tied_to(*others) for first, *others in _columns(tensors)]
    sizes.insert(_axis(dim, len(sizes) + 1), Size.of(len(tensors)))
    return sizes


def _with_size(x: TensorType, dim: Any, *new: Size) -> Sizes:
    sizes = x.sizes()
    axis = _axis(dim, len(sizes))
    return [*sizes[:axis], *new, *sizes[axis + 1 :]]


@shape_of_calls("split")
def _split(x: TensorType, lengths: Any, dim: Any = 0) -> tuple[Sizes, ...]:
    return tuple(_with_size(x, dim, length) for length in as_sizes(lengths))


@shape_of_calls("chunk")
def _chunks(x: TensorType, count: int, dim: Any = 0) -> tuple[Sizes, ...]:
    whole = x.sizes()[fixed(dim)]
    length = whole // count
    if length * count != whole or count > _MAX_CHUNKS:  # The last chunk may be shorter.
        raise UnprovedError
    return (_with_size(x, dim, length),) * count


@shape_of_calls("topk")
def _largest(x: TensorType, count: Any, dim: Any, **_: Any) -> tuple[Sizes, ...]:
    return (_with_size(x, dim, Size.of(count)),) if x.sizes() else ([],)


@shape_of_calls("select")
def _selected(x: TensorType, dim: Any, index: Any) -> Sizes:
    return _with_size(x, dim)


@shape_of_calls("index_select")
def _selected_by_index(x: TensorType, dim: Any, index: TensorType) -> Sizes:
    return _with_size(x, dim, product(index.sizes()))


@shape_of_calls(indexing.gather_nd)
def _gathered(x: TensorType, index: TensorType) -> Sizes:
    *leading, depth = index.sizes()
    return leading + x.sizes()[fixed(depth) :]


@shape_of_calls(operator.getitem)
def _indexed(x: TensorType, index: Any) -> Sizes:
    entries = list(index) if isinstance(index, tuple) else [index]
    remaining, sizes = x.sizes(), []
    for position, entry in enumerate(entries):
        if entry is None:
            sizes.append(Size.of(1))
        elif entry is Ellipsis:
            count = len(remaining) - sum(each is not None for each in entries[position + 1 :])
            sizes, remaining = sizes + remaining[:count], remaining[count:]
        elif isinstance(entry, slice):
            sizes.append(_length_of_slice(entry, remaining.pop(0)))
        elif type(entry) in (int, Size):
            remaining.pop(0)
        else:
            raise UnprovedError
    return sizes + remaining


def _length_of_slice(cut: slice, size: Size) -> Size:
    def position(bound: Any, default: Size) -> Size:
        if bound is None:
            return default
        bound = Size.of(bound)
        if bound.is_never_negative:
            return bound if bound == 0 else smaller(bound, size)
        return Size.unknown() if bound.fixed is None else larger(size + bound, Size.of(0))

    length = position(cut.stop, size) - position(cut.start, Size.of(0))
    step = Size.of(1 if cut.step is None else cut.step)
    return (larger(length, Size.of(0)) + step - 1) // step


@shape_of_calls(F.pad)
def _padded(x: TensorType, amounts: Any, *_: Any, **__: Any) -> Sizes:
    sizes = x.sizes()
    for position, amount in enumerate(as_sizes(amounts)):
        sizes[-1 - position // 2] += amount
    return sizes
