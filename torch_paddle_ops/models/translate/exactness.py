"""Finds the floating-point arithmetic that leads from integers to integers.

Models compute a size as int(height * 0.5), or a row as int(index / width). bfloat16 has no 257, so
such arithmetic keeps the file's dtypes, whatever dtype the module is sent to.
"""

from collections.abc import Sequence

from ..graph import Operation, Value


def is_float(value: Value) -> bool:
    return value.dtype is not None and value.dtype.is_floating_point and not value.is_array


def _may_be_rounded(value: Value) -> bool:
    return value.dtype is None or value.dtype.is_floating_point or value.dtype.is_complex


def exact_operations(operations: Sequence[Operation]) -> set[Operation]:
    """Those in the blocks of loops and branches too."""
    exact: set[Operation] = set()
    from_integers: set[Value] = set()  # floats that depend on no weight and no floating input
    candidates = []
    for operation in operations:
        for block in operation.blocks:
            exact |= exact_operations(block.operations)
        if not operation.blocks and from_integers.issuperset(_floats_read(operation)):
            candidates.append(operation)
            from_integers.update(filter(is_float, _floats_made(operation)))

    needed: set[Value] = set()
    for operation in reversed(candidates):
        read, made = _floats_read(operation), _floats_made(operation)
        if (read and not made) or not needed.isdisjoint(made):
            exact.add(operation)
            needed.update(read)
    return exact


def _floats_read(operation: Operation) -> list[Value]:
    return list(filter(_may_be_rounded, operation.operands()))


def _floats_made(operation: Operation) -> list[Value]:
    return list(filter(_may_be_rounded, operation.values_made()))
