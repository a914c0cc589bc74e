"""How many classes a detector or a segmenter has, where its outputs' shapes do not show that."""

from typing import Any

from .graph import Graph, Operation, Value

_NMS_OPERATORS = ("multiclass_nms3", "old multiclass_nms", "matrix_nms")


def hidden_classes(graph: Graph) -> int | None:
    """One more than the highest class that it can give, or None if the graph hides that."""
    for operation in reversed(graph.operations):
        if operation.operator in _NMS_OPERATORS:
            return _classes_of_nms(operation)
        if operation.operator == "argmax":
            scores, axis = _operand(operation, "x"), _constant(operation, "axis")
            if scores and scores.shape and len(scores.shape) == 4 and axis in range(-4, 4):
                return scores.shape[axis or 0]
        if operation.operator == "remainder" and _maker(operation, "x", "topk"):
            # DETR picks the best of all queries' scores, and splits each index into the two.
            return _constant(operation, "y")
    return None


def _constant(operation: Operation, name: str) -> int | None:
    maker = _maker(operation, name, "full", "old fill_constant")
    value = maker.arguments.get("value") if maker else operation.arguments.get(name)
    return int(value) if isinstance(value, int | float) else None


def _classes_of_nms(nms: Operation) -> int | None:
    scores = _operand(nms, "scores")
    classes = scores.shape[1] if scores and scores.shape and len(scores.shape) > 1 else None
    ends_with_background = classes and nms.arguments.get("background_label") == classes - 1
    return classes - 1 if classes and ends_with_background else classes


def _operand(operation: Operation, name: str) -> Value | None:
    argument: Any = operation.arguments.get(name)
    if isinstance(argument, list) and len(argument) == 1:  # as a .pdmodel holds each operand
        (argument,) = argument
    return argument if isinstance(argument, Value) else None


def _maker(operation: Operation, name: str, *operators: str) -> Operation | None:
    """What makes an operand, if it is one of those operators."""
    operand = _operand(operation, name)
    maker = operand and operand.maker
    return maker if maker and maker.operator in operators else None
