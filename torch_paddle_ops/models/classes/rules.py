"""How the classes pass each operator. A rule works in both directions."""

from collections.abc import Callable
from dataclasses import replace

from ..graph import Operation, Stored, Value
from .follower import Follower, Rule, shape_of
from .layout import Layout, UndecidedError, regrouped
from .literals import literals, number, numbers, operand, operands

_NAMES_OF_DATA = ("x", "input", "label", "target_box")
RULES: dict[str | None, Rule] = {}


def rule_for(operation: Operation) -> Rule | None:
    return RULES.get(operation.operator)


def passes(names: str) -> Callable[[Rule], Rule]:
    """The names are separated by commas, since some old operators have spaces in theirs."""

    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(map(str.strip, names.split(",")), rule))
        return rule

    return register


def result_of(operation: Operation, position: int = 0) -> Value:
    return operation.results[position][0]


def data_of(operation: Operation) -> Value:
    """Its main operand."""
    found = next(filter(None, (operand(operation, name) for name in _NAMES_OF_DATA)), None)
    if found is None:
        raise UndecidedError("has no operand")
    return found


def cross(follower: Follower, value: Value, source: Value, result: Value, dims: list[int]) -> None:
    """`dims` has the source's axis for each of the result's. The classes end at any other."""
    dim, layout = follower.axes[value]
    if value is result:
        follower.reach(source, dims[dim], layout)
    elif value is not source:
        raise UndecidedError("takes them as a setting")
    elif dim in dims:
        follower.reach(result, dims.index(dim), layout)


def follow_size(
    follower: Follower, operation: Operation, name: str, index: int, layout: Layout
) -> None:
    """0 and -1 follow by themselves, and so does a size that is read from a tensor."""
    literal = literals(operation, name)[index]
    if literal is not None and literal.value > 0:
        follower.change(operation, name, index, literal, layout.growth)


@passes("shape, shape64, numel")
def _only_reads_sizes(follower: Follower, operation: Operation, value: Value) -> None:
    pass


@passes("scale, cast, assign, share_data, full_like, dropout")
@passes("softmax, log_softmax, sigmoid, exp, log, sqrt, pow, square, clip, abs")
def _keeps_the_shape(follower: Follower, operation: Operation, value: Value) -> None:
    source = data_of(operation)
    cross(follower, value, source, result_of(operation), list(range(len(shape_of(source)))))


@passes("label_smooth")
def _smooths(follower: Follower, operation: Operation, value: Value) -> None:
    if operand(operation, "prior_dist") is not None:
        raise UndecidedError("has a prior distribution over them")
    _keeps_the_shape(follower, operation, value)


@passes("fake_quantize_dequantize_abs_max, fake_quantize_dequantize_moving_average_abs_max")
@passes("fake_channel_wise_quantize_dequantize_abs_max, moving_average_abs_max_scale")
def _quantises(follower: Follower, operation: Operation, value: Value) -> None:
    scales = [each for result in operation.results[1:] for each in result]
    if value in scales:
        return
    _keeps_the_shape(follower, operation, value)
    dim, layout = follower.axes[value]
    if "channel_wise" in operation.type and dim == number(operation, "quant_axis", 0):
        # The weight file may hold the scales as well, as they were last computed.
        stored = [each for each in follower.graph.stored if each.name == scales[0].name]
        follower.factors.update(stored)
        for each in (scales[0], *stored):
            follower.reach(each, 0, layout)


@passes("bilinear_interp, nearest_interp, bicubic_interp, pool2d")
def _keeps_the_channels(follower: Follower, operation: Operation, value: Value) -> None:
    if follower.axes[value].dim != _channels_of(operation):
        raise UndecidedError("resizes their axis")
    _keeps_the_shape(follower, operation, value)


def _channels_of(operation: Operation) -> int:
    orders = [operation.arguments.get(name) for name in ("data_format", "data_layout")]
    return 3 if "NHWC" in orders else 1


@passes("batch_norm")
def _normalises(follower: Follower, operation: Operation, value: Value) -> None:
    layout = follower.axes[value].layout
    if not isinstance(value, Stored):
        _keeps_the_channels(follower, operation, value)
    for vector in (each for each in operation.operands() if each is not data_of(operation)):
        follower.factors.add(vector)
        follower.reach(vector, 0, layout)


@passes("add, subtract, multiply, divide, minimum, maximum, elementwise_pow")
def _broadcasts(follower: Follower, operation: Operation, value: Value) -> None:
    result = result_of(operation)
    dim, layout = follower.axes[value]
    rank, axis = len(shape_of(result)), number(operation, "axis", -1)

    def offset_of(each: Value) -> int:
        """Old operators say where the smaller operand starts."""
        missing = rank - len(shape_of(each))
        return axis if missing and axis >= 0 else missing

    if value is not result:
        follower.reach(result, dim + offset_of(value), layout)
        return
    dims = {each: dim - offset_of(each) for each in operation.operands()}
    dims = {each: own for each, own in dims.items() if own in range(len(shape_of(each)))}
    for each in _holding_the_classes(follower, operation, dims, layout):
        if operation.operator != "add":
            follower.factors.add(origin_of(each))
        follower.reach(each, dims[each], layout)


def _holding_the_classes(
    follower: Follower, operation: Operation, dims: dict[Value, int], layout: Layout
) -> list[Value]:
    if layout.size != 1:
        return [each for each, dim in dims.items() if shape_of(each)[dim] != 1]
    # With one class, its axis looks like one that is broadcast.
    stored = [each for each in dims if isinstance(origin_of(each), Stored)]
    computed = [each for each in dims if each not in stored]
    if len(computed) > 1 and follower.axes.keys().isdisjoint(computed):
        raise UndecidedError("has two operands that could hold the one class")
    return (computed if len(computed) == 1 else []) + (
        stored if operation.operator == "add" else []
    )


def origin_of(value: Value) -> Value:
    """The value before it was reshaped or quantised, which for a weight is the stored one."""
    while value.maker is not None and RULES.get(value.maker.operator) in (_regroups, _quantises):
        value = data_of(value.maker)
    return value


@passes("transpose")
def _transposes(follower: Follower, operation: Operation, value: Value) -> None:
    order = numbers(operation, "perm")
    dims = [dim % len(order) for dim in order]
    cross(follower, value, data_of(operation), result_of(operation), dims)


@passes("reshape, flatten, old flatten2, squeeze, unsqueeze")
def _regroups(follower: Follower, operation: Operation, value: Value) -> None:
    source, result = data_of(operation), result_of(operation)
    other = source if value is result else result
    if other not in follower.axes:
        follower.reach(other, *regrouped(shape_of(value), *follower.axes[value], shape_of(other)))
    if operation.operator == "reshape":
        follow_size(follower, operation, "shape", *follower.axes[result])


@passes("max, min, sum, mean, logsumexp, argmax, argmin")
def _reduces(follower: Follower, operation: Operation, value: Value) -> None:
    source, result = data_of(operation), result_of(operation)
    rank = len(shape_of(source))
    reduced = {dim % rank for dim in numbers(operation, "axis")} or set(range(rank))
    keeps_dims = len(shape_of(result)) == rank
    dims = [
        -rank - 1 if dim in reduced else dim
        for dim in range(rank)
        if keeps_dims or dim not in reduced
    ]
    cross(follower, value, source, result, dims)


@passes("expand")
def _expands(follower: Follower, operation: Operation, value: Value) -> None:
    source, result = data_of(operation), result_of(operation)
    dim, layout = follower.axes[value]
    added = len(shape_of(result)) - len(shape_of(source))
    if value is source:
        follower.reach(result, dim + added, layout)
        return
    follow_size(follower, operation, "shape", dim, layout)
    if dim >= added and shape_of(source)[dim - added] == layout.size:
        follower.reach(source, dim - added, layout)


@passes("tile")
def _tiles(follower: Follower, operation: Operation, value: Value) -> None:
    source, result = data_of(operation), result_of(operation)
    dim, layout = follower.axes[value]
    from_end = dim - len(shape_of(value))
    counts = literals(operation, "repeat_times")
    count = counts[from_end] if -from_end <= len(counts) else 1
    if count == 1 or (count and count.value == 1):  # type: ignore[union-attr]
        follower.reach(source if value is result else result, from_end, layout)
    elif value is result and shape_of(source)[from_end] == 1:
        follow_size(follower, operation, "repeat_times", len(counts) + from_end, layout)
    else:
        raise UndecidedError("repeats them")


@passes("full, old fill_constant, full_batch_size_like")
def _fills(follower: Follower, operation: Operation, value: Value) -> None:
    if value is result_of(operation):
        follow_size(follower, operation, "shape", *follower.axes[value])


@passes("stack")
def _stacks(follower: Follower, operation: Operation, value: Value) -> None:
    result = result_of(operation)
    rank = len(shape_of(result))
    axis = number(operation, "axis", 0) % rank
    dims = [*range(axis), rank, *range(axis, rank - 1)]  # the new axis is none of an operand's
    for each in operands(operation, "x") if value is result else [value]:
        cross(follower, value, each, result, dims)


@passes("concat")
def _joins(follower: Follower, operation: Operation, value: Value) -> None:
    _parts_and_whole(follower, operation, value, operands(operation, "x"), result_of(operation))


@passes("split, split_with_num")
def _splits(follower: Follower, operation: Operation, value: Value) -> None:
    part = _parts_and_whole(follower, operation, value, operation.results[0], data_of(operation))
    if part is not None:
        if not operation.arguments.get("sections"):
            raise UndecidedError("splits them into equal parts")
        position = operation.results[0].index(part)
        follow_size(follower, operation, "sections", position, follower.axes[part].layout)


def _parts_and_whole(
    follower: Follower, operation: Operation, value: Value, parts: list[Value], whole: Value
) -> Value | None:
    """If they meet along the classes' axis, it returns the one part that holds the classes."""
    dim, layout = follower.axes[value]
    if dim != number(operation, "axis", 0) % len(shape_of(whole)):
        for each in (whole, *parts):
            follower.reach(each, dim, layout)
        return None
    sizes = [shape_of(part)[dim] for part in parts]
    group = layout.group * layout.inner
    if layout.outer != 1 and not layout.lead and not any(size % group for size in sizes if size):
        # Each part has whole sets of classes, as the levels of an old SSD have.
        for each in (whole, *parts):
            size = shape_of(each)[dim]
            follower.reach(each, dim, replace(layout, outer=size and size // group))
        return None
    if None in sizes:
        raise UndecidedError("has parts of open sizes")
    front, total = 0, sum(filter(None, sizes))
    for part, size in zip(parts, filter(None, sizes), strict=True):
        back = total - front - size
        if value is part:
            if len(follower.axes.keys() & parts) > 1:
                raise UndecidedError("joins several sets of them")
            follower.reach(whole, dim, layout.with_margins(front, back))
            return part
        if value is whole and front <= layout.span[0] and layout.span[1] <= front + size:
            follower.reach(part, dim, layout.with_margins(-front, -back))
            return part
        front += size
    raise UndecidedError("puts some of them in one part and some in another")


@passes("slice, strided_slice")
def _slices(follower: Follower, operation: Operation, value: Value) -> None:
    source, result = data_of(operation), result_of(operation)
    rank = len(shape_of(source))
    dropped = numbers(operation, "decrease_axis") if len(shape_of(result)) < rank else []
    dims = [dim for dim in range(rank) if dim not in dropped]
    axes = [axis % rank for axis in numbers(operation, "axes")]
    own_dim, layout = follower.axes[value]
    dim = dims[own_dim] if value is result else own_dim
    if dim not in axes:
        cross(follower, value, source, result, dims)
        return

    index, size = axes.index(dim), shape_of(source)[dim]
    bounds = [literals(operation, name)[index] for name in ("starts", "ends")]
    if size is None or None in bounds:
        raise UndecidedError("cuts their axis at a place that it computes")
    start, end, _ = slice(*(each.value for each in bounds if each)).indices(size)
    stride = (numbers(operation, "strides") or [1] * len(axes))[index]
    if stride != 1 and not (start < stride and end == size):
        raise UndecidedError("takes only some of them")
    front, back = (start, size - end) if stride == 1 else (0, 0)
    if value is result:
        follower.reach(
            source, dim, replace(layout, inner=layout.inner * stride).with_margins(front, back)
        )
        return

    first, last = layout.span
    for name, literal, place in zip(("starts", "ends"), bounds, (front, end), strict=True):
        assert literal is not None
        if first < place < last or layout.inner % stride:
            raise UndecidedError("takes only some of them")
        if place >= last and 0 <= literal.value <= size:
            follower.change(operation, name, index, literal, layout.growth)
        elif place <= first and literal.value < 0:
            follower.change(operation, name, index, literal, -layout.growth)
    if front <= first and last <= end:
        kept = layout.with_margins(-front, -back)
        follower.reach(result, dims.index(dim), replace(kept, inner=layout.inner // stride))


@passes("gather")
def _gathers(follower: Follower, operation: Operation, value: Value) -> None:
    source = data_of(operation)
    if follower.axes[value].dim == number(operation, "axis", 0) % len(shape_of(source)):
        raise UndecidedError("picks among them")
    _keeps_the_shape(follower, operation, value)


@passes("gather_nd")
def _gathers_by_rows(follower: Follower, operation: Operation, value: Value) -> None:
    source, result = data_of(operation), result_of(operation)
    *leading, depth = shape_of(operand(operation, "index"))
    rank = len(shape_of(source))
    # An index among the classes is one that the graph has found, such as a box's own class.
    cross(follower, value, source, result, [*[rank] * len(leading), *range(depth or rank, rank)])


@passes("if, while")
def _enters_and_leaves_blocks(follower: Follower, operation: Operation, value: Value) -> None:
    groups: list[tuple[Value | None, ...]] = []
    for block in operation.blocks:
        groups += zip(block.inputs, block.arguments, strict=True)
    results = operation.values_made()
    if operation.operator == "if":
        groups += zip(results, *(block.results for block in operation.blocks), strict=True)
    elif value in results or value in operation.blocks[0].results:
        raise UndecidedError("carries them from step to step")
    for group in (each for each in groups if value in each):
        for other in filter(None, group):
            follower.reach(other, *follower.axes[value])
