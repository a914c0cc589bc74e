"""Sizes that an export leaves open.

An export keeps only the side of a branch that its example takes. torch notes that assumption, but
ONNX drops the note, and torch itself takes for granted that no open size is 1. So code that is
exported may branch only on a size that is not open.
"""

from typing import Any

from ..._core.torch_private import is_exporting


def is_open(*numbers: Any) -> bool:
    """Whether an export is running, in which one of these sizes can differ from the example's."""
    if not is_exporting():
        return False
    from torch.fx.experimental.symbolic_shapes import has_static_value  # slow to import

    return not all(has_static_value(number) for number in numbers)


def refuse_if_open(decision: str, *sizes: Any) -> None:
    """For a decision that only Python can make."""
    if is_open(*sizes):
        raise RuntimeError(
            f"this model cannot be exported, since {decision} depends on a size that can change, "
            "and an exported program would always go the way of its example. If that is the size "
            "of an input, export with it fixed."
        )
