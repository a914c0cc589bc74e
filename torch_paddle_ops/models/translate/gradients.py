"""Finds where a JSON graph stops the gradient, as `stop_gradient` and `paddle.no_grad` do."""

from ..graph import Graph, Operation, Value


def stopped_values(graph: Graph) -> set[Value]:
    """The marked values that a trainable weight leads to.

    A value that depends on the inputs alone is usually marked too, and must keep its gradient.
    """
    trained: set[Value] = {each for each in graph.stored if each.is_trainable}
    stopped: set[Value] = set()
    for operation in graph.operations:
        operands = set(operation.operands())
        is_trained = not trained.isdisjoint(operands)
        if operation.operator == "full_like":  # which reads only a shape
            continue
        if is_trained or not stopped.isdisjoint(operands):
            for value in filter(_can_have_gradient, operation.values_made()):
                if value.stops_gradient and not operation.blocks:
                    stopped.add(value)
                elif is_trained:
                    trained.add(value)
    # jit.save marks every value if it is itself called under no_grad.
    return stopped if any(value in trained for _, value in graph.outputs) else set()


def passes_gradient(operation: Operation) -> bool:
    """If it does not, its operands need not be detached: its results will be."""
    results = list(filter(_can_have_gradient, operation.values_made()))
    return bool(operation.blocks) or any(not value.stops_gradient for value in results)


def _can_have_gradient(value: Value) -> bool:
    return value.dtype is not None and (value.dtype.is_floating_point or value.dtype.is_complex)
