"""Finds a graph's classes by its ending, and all that depends on their number."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ..graph import Graph, Operation, Stored, Value
from .follower import Follower, all_operations, shape_of
from .head_rules import CONVOLUTIONS, NMS_OPERATORS, PRODUCTS, weight_of
from .layout import Layout, UndecidedError
from .literals import number, numbers, operand, operands
from .rules import data_of, origin_of, result_of, rule_for

_Start = tuple[Value, int, Layout]  # a value, and where it holds the classes
_PASSING_A_CLASS_ON = ("cast", "assign", "reshape", "unsqueeze", "squeeze", "expand", "flatten")
_TAKING_INDICES = ("gather", "index_select", "take_along_axis", "index_sample", "one_hot")


@dataclass
class Classes:
    count: int  # without a detector's background
    follower: Follower
    with_prior: set[Stored]  # the tensors whose scores go through a sigmoid
    has_background_first: bool  # as in Paddle 1, whose lists of labels include it
    is_ctc: bool  # whether the first class is CTC's blank, and the last a space

    def readers(self) -> set[Operation]:
        """The operations that would go wrong after a head of another width."""
        changes = self.follower.changes.values()
        # A bias's reshape is a part of the head.
        found = {c.reader for c in changes if not isinstance(operand(c.reader, "x"), Stored)}
        return found | {
            each for each in self.follower.graph.operations if each.operator in NMS_OPERATORS
        }


def find_classes(graph: Graph) -> Classes | None:
    """None if nothing in the graph looks like classes. Its follower lists any problems."""
    follower = Follower(graph, rule_for)
    try:
        starts = _of_nms(graph) or _of_detr(graph) or _of_last_layers(graph)
        if not starts:
            return None
        if len({layout.classes for _, _, layout in starts}) > 1:
            follower.problems.append("it ends in layers of several widths")
        for start in starts:
            follower.start_at(*start)
    except (UndecidedError, LookupError, TypeError, ValueError, ArithmeticError):
        return None  # its shapes are not declared, or it is damaged
    layout = starts[0][2]
    has_sigmoid = not follower.operators.isdisjoint(("sigmoid", "yolo_box"))
    with_prior = set(follower.stored()) if has_sigmoid else set()
    _follow_masks(follower, Layout(layout.classes))
    follower.check_shared_constants()
    return Classes(layout.classes, follower, with_prior, layout.before == 1, _is_ctc(follower))


def _of_nms(graph: Graph) -> list[_Start]:
    for nms in (each for each in reversed(graph.operations) if each.operator in NMS_OPERATORS):
        scores, background = operand(nms, "scores"), number(nms, "background_label", 0)
        width = shape_of(scores)[1]
        if scores is None or width is None or 0 < background < width - 1:
            return []
        before = int(background == 0)
        after = int(background == width - 1 and not before)
        return [(scores, 1, Layout(width - before - after, before=before, after=after))]
    return []


def _of_detr(graph: Graph) -> list[_Start]:
    """It takes the best of all queries' scores, and a class is the remainder of an index."""
    for division in (each for each in reversed(graph.operations) if each.operator == "remainder"):
        best = data_of(division).maker
        if best is not None and best.operator == "topk":
            scores, axis = data_of(best), number(best, "axis", -1)
            (classes,), width = numbers(division, "y"), shape_of(scores)[axis]
            return [(scores, axis, Layout(classes, outer=width and width // classes))]
    return []


def _of_last_layers(graph: Graph) -> list[_Start]:
    """An argmax or a softmax names its axis. Otherwise that is the last layers' own."""
    ending = list(_back_to_weights([value for _, value in graph.outputs]))
    for operators in (("argmax",), ("softmax", "log_softmax")):
        found = [
            (data_of(each), number(each, "axis", -1))
            for each in ending
            if each.operator in operators
        ]
        if found:
            return [_whole_axis(*each) for each in found]
    if sigmoids := [data_of(each) for each in ending if each.operator == "sigmoid"]:
        ending = list(_back_to_weights(sigmoids))
    products = [each for each in ending if _has_weight(each)]
    return [_whole_axis(result_of(each), weight_of(each)[2]) for each in products]


def _whole_axis(value: Value, dim: int) -> _Start:
    width = shape_of(value)[dim]
    if not width:
        raise UndecidedError("has an open number of classes")
    return value, dim, Layout(width)


def _has_weight(operation: Operation) -> bool:
    if operation.operator not in PRODUCTS:
        return False
    weight = weight_of(operation)[0]
    is_stored = weight is not None and isinstance(origin_of(weight), Stored)
    return operation.operator in CONVOLUTIONS or is_stored


def _back_to_weights(values: Sequence[Value]) -> Iterator[Operation]:
    """The operations that lead to these, as far as the first product with a weight."""
    seen, pending = set(), list(reversed(values))
    while pending:
        maker = pending.pop().maker
        if maker is None or maker in seen or maker.operator in ("shape", "shape64"):
            continue
        seen.add(maker)
        yield maker
        if not (_has_weight(maker) or maker.blocks):
            pending += maker.operands()


def _is_ctc(follower: Follower) -> bool:
    """A picture goes in, and a softmax for each step comes out."""
    graph = follower.graph
    (_, first), takes_picture = (
        graph.outputs[0],
        [len(each.shape or ()) for each in graph.inputs] == [4],
    )
    has_steps = (
        first in follower.axes and len(shape_of(first)) == 3 and follower.axes[first].dim == 2
    )
    return takes_picture and has_steps and "softmax" in follower.operators


def _follow_masks(follower: Follower, layout: Layout) -> None:
    """Mask R-CNN makes a mask for each class, and picks one by the class that its NMS gives."""
    operations = list(all_operations(follower.graph.operations))
    rows = {result_of(each) for each in operations if each.operator in NMS_OPERATORS}
    classes: set[Value] = set()
    for operation in operations if rows else ():
        for block in operation.blocks:
            for outer, inner in zip(block.inputs, block.arguments, strict=False):
                for known in (each for each in (rows, classes) if outer in each):
                    known.add(inner)
        try:
            _note_use_of_classes(follower, operation, rows, classes, layout)
        except (UndecidedError, LookupError, TypeError, ValueError):
            follower.problems.append(
                f"the operator {operation.type:.80} reads the classes of its NMS"
            )


def _note_use_of_classes(
    follower: Follower, operation: Operation, rows: set[Value], classes: set[Value], layout: Layout
) -> None:
    source, name = operand(operation, "x") or operand(operation, "input"), operation.operator
    if name == "slice" and source in rows:
        bounds = [
            numbers(operation, each)
            for each in ("axes", "starts", "ends")
            if numbers(operation, "axes") == [1]
        ]
        if bounds == [[1], [0], [1]]:
            classes.add(result_of(operation))
    elif name in _PASSING_A_CLASS_ON and source in classes:
        classes.add(result_of(operation))
    elif name == "broadcast_tensors":
        pairs = zip(operands(operation, "x"), operation.results[0], strict=True)
        classes.update(result for each, result in pairs if each in classes)
    elif name == "gather_nd":
        index = operand(operation, "index")
        parts = operands(index.maker, "x") if index and index.maker else []
        for dim in (dim for dim, part in enumerate(parts) if part in classes):
            follower.start_at(data_of(operation), dim, layout)
    elif name in _TAKING_INDICES and not classes.isdisjoint(set(operation.operands()) - {source}):
        raise UndecidedError
