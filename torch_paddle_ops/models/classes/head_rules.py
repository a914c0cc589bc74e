"""The rules of the operators that make the classes, and of those that end a detector."""

from ..graph import Operation, Value
from .follower import Follower, shape_of
from .layout import Layout, UndecidedError
from .literals import literals, number, numbers, operand
from .rules import cross, data_of, follow_size, origin_of, passes, result_of

CONVOLUTIONS = ("conv2d", "conv2d_transpose")
PRODUCTS = (*CONVOLUTIONS, "matmul", "old matmul", "matmul_with_flatten", "fc")
NMS_OPERATORS = ("multiclass_nms3", "old multiclass_nms", "matrix_nms")
_BOX_AND_CONFIDENCE = 5


def weight_of(product: Operation) -> tuple[Value | None, int, int]:
    """The weight, its axis of outputs, and the result's."""
    if product.operator in CONVOLUTIONS:
        has_channels_last = str(product.arguments.get("data_format")).endswith("C")
        is_transposed = product.operator == "conv2d_transpose"
        return operand(product, "filter"), int(is_transposed), -1 if has_channels_last else 1
    weight = operand(product, "y") or operand(product, "w")
    return weight, -2 if product.arguments.get("transpose_y") else -1, -1


@passes(", ".join(PRODUCTS))
def _makes_the_classes(follower: Follower, operation: Operation, value: Value) -> None:
    (weight, weights_dim, results_dim), result = weight_of(operation), result_of(operation)
    dim, layout = follower.axes[value]
    bias = operand(operation, "bias")
    own_dim = {weight: weights_dim, result: results_dim, bias: -1}.get(value)
    if own_dim is None or own_dim % len(shape_of(value)) != dim:
        raise UndecidedError("computes further layers from them")
    if number(operation, "groups", 1) != 1:
        raise UndecidedError("makes them in groups")
    follower.reach(weight, weights_dim, layout)
    follower.reach(result, results_dim, layout)
    follower.weights.update(map(origin_of, filter(None, [weight])))
    if bias is not None:
        follower.reach(bias, -1, layout)


@passes("yolo_box")
def _decodes_yolo(follower: Follower, operation: Operation, value: Value) -> None:
    scores = Layout(follower.axes[value].layout.classes)
    anchors = len(operation.arguments["anchors"]) // 2
    lead = anchors if operation.arguments.get("iou_aware") else 0
    head = Layout(scores.classes, lead, anchors, before=_BOX_AND_CONFIDENCE)
    follower.reach(data_of(operation), 1, head)
    follower.reach(result_of(operation, 1), 2, scores)
    follow_size(follower, operation, "class_num", 0, scores)


@passes("box_coder")
def _decodes_boxes(follower: Follower, operation: Operation, value: Value) -> None:
    """Each class may have offsets of its own, along the axis on which the priors are repeated."""
    decodes = operation.arguments.get("code_type") == "decode_center_size"
    if not decodes or follower.axes[value].dim != number(operation, "axis", 0):
        raise UndecidedError("has a prior or a coordinate for each of them")
    cross(follower, value, data_of(operation), result_of(operation), [0, 1, 2])


@passes(", ".join(NMS_OPERATORS))
def _suppresses(follower: Follower, operation: Operation, value: Value) -> None:
    layout, scores = follower.axes[value].layout, operand(operation, "scores")
    follower.reach(scores, 1, layout)
    if len(shape_of(scores)) == 2:  # each class then has boxes of its own
        follower.reach(operand(operation, "bboxes"), 1, layout)
    # A background after the classes moves, and so does one past them all, which means none.
    if number(operation, "background_label", 0) >= layout.span[1]:
        follow_size(follower, operation, "background_label", 0, layout)


@passes("topk")
def _takes_the_best(follower: Follower, operation: Operation, value: Value) -> None:
    source, (dim, layout) = data_of(operation), follower.axes[value]
    rank = len(shape_of(source))
    if dim != number(operation, "axis", -1) % rank:
        for result in operation.values_made():
            cross(follower, value if value is source else result, source, result, list(range(rank)))
        return
    (best,) = numbers(operation, "k")
    follower.least_classes = max(follower.least_classes, -(-best // (layout.outer or best)))
    if layout.outer != 1:
        _splits_indices(follower, result_of(operation, 1), layout)


def _splits_indices(follower: Follower, indices: Value, layout: Layout) -> None:
    """DETR picks among all classes of all queries, and then divides each index into the two."""
    for user in follower.users[indices]:
        divides = user.operator in ("remainder", "floor_divide") and operand(user, "x") is indices
        if user.operator in ("cast", "assign"):
            _splits_indices(follower, result_of(user), layout)
        elif divides and layout.inner == 1 and numbers(user, "y") == [layout.group]:
            (divisor,) = filter(None, literals(user, "y"))
            follower.change(user, "y", 0, divisor, growth=1)
        elif user.operator not in ("shape", "shape64"):
            raise UndecidedError(f"gives indices that {user.type:.80} reads in an unknown way")
