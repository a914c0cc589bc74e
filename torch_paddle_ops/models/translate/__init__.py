"""From a Graph to torch calls, by running the translation of each operator on stand-ins.

These are the names that a translation uses.
"""

from ..registry import Old, folds, translates
from .arguments import Array, Number, Scalar, Size
from .layer_calls import LayerCall, rule_for, stored_shape, tell_rule
from .small_tensors import MAX_NUMBERS, Numbers, as_tensor, declare, fitted, may_overflow
from .tracing import (
    Doubt,
    UnsupportedError,
    call,
    confirmed,
    constant,
    create,
    declared_shape,
    has_fixed_size,
    in_doubt,
    is_constant,
    is_in_doubt,
    is_stored,
    is_training,
    mark_as_statistic,
)
from .translator import Several

__all__ = [
    "MAX_NUMBERS",
    "Array",
    "Doubt",
    "LayerCall",
    "Number",
    "Numbers",
    "Old",
    "Scalar",
    "Several",
    "Size",
    "UnsupportedError",
    "as_tensor",
    "call",
    "confirmed",
    "constant",
    "create",
    "declare",
    "declared_shape",
    "fitted",
    "folds",
    "has_fixed_size",
    "in_doubt",
    "is_constant",
    "is_in_doubt",
    "is_stored",
    "is_training",
    "mark_as_statistic",
    "may_overflow",
    "rule_for",
    "stored_shape",
    "tell_rule",
    "translates",
]
