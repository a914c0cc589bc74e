"""Writes a few calls on one tensor as a formula, which is the same for any spelling.

A formula is a sum of products of powers of *factors*. A factor is the tensor itself, or a function
such as sigmoid of another formula. Two groups of calls with equal formulas compute the same.
"""

import math
import operator
from collections import Counter
from collections.abc import Mapping
from typing import Any

import torch
import torch.nn.functional as F
from torch import fx

from ...ops.hardsigmoid import hardsigmoid
from ..calls.patterns import proved_type

# A file's float32 for 1 / 6 or for the root of 2 agrees with ours to so many digits.
_DIGITS = 6
_MAX_TERMS = 16

_Term = frozenset[tuple[Any, float]]  # each factor with its exponent


class NoFormulaError(Exception):
    pass


class Formula:
    def __init__(self, terms: Mapping[_Term, float]) -> None:
        self.terms = {term: number for term, number in terms.items() if number}
        if len(self.terms) > _MAX_TERMS or not all(map(math.isfinite, self.terms.values())):
            raise NoFormulaError

    @staticmethod
    def of(value: Any) -> "Formula":
        if isinstance(value, Formula):
            return value
        if not isinstance(value, int | float):
            raise NoFormulaError
        return Formula({frozenset(): value})

    def key(self) -> frozenset[Any]:
        """It is equal for equal formulas."""
        return frozenset((term, f"{number:.{_DIGITS}g}") for term, number in self.terms.items())

    def inside(self, function: str) -> "Formula":
        return Formula({frozenset([((function, self.key()), 1)]): 1})

    def __add__(self, other: Any) -> "Formula":
        terms = Counter(self.terms)
        terms.update(Formula.of(other).terms)
        return Formula(terms)

    def __sub__(self, other: Any) -> "Formula":
        return self + Formula.of(other) * -1

    def __mul__(self, other: Any) -> "Formula":
        terms: Counter[_Term] = Counter()
        for left, left_number in self.terms.items():
            for right, right_number in Formula.of(other).terms.items():
                exponents = Counter(dict(left))
                exponents.update(dict(right))
                terms[frozenset(exponents.items())] += left_number * right_number  # type: ignore[assignment]
        return Formula(terms)

    def __truediv__(self, other: Any) -> "Formula":
        return self * Formula.of(other) ** -1

    def __pow__(self, exponent: Any) -> "Formula":
        if exponent in (2, 3):
            return self * self if exponent == 2 else self * self * self
        if exponent == -1 and len(self.terms) == 1:
            ((term, number),) = self.terms.items()
            return Formula({frozenset((factor, -power) for factor, power in term): 1 / number})
        if exponent in (0.5, -0.5):
            return self.inside("sqrt") ** -1 if exponent < 0 else self.inside("sqrt")
        raise NoFormulaError

    def clamp(self, low: Any, high: Any) -> "Formula":
        """Each is a stretched clamp to the range from 0 to 1."""
        if not (isinstance(low, int | float) and isinstance(high, int | float) and low < high):
            raise NoFormulaError
        return ((self - low) / (high - low)).inside("unit") * (high - low) + low


X = Formula({frozenset([("x", 1)]): 1})

_RULES: dict[Any, Any] = {
    **{each: each for each in (operator.add, operator.sub, operator.mul, operator.truediv)},
    operator.pow: operator.pow,
    operator.neg: lambda x: x * -1,
    torch.square: lambda x: x**2,
    torch.sqrt: lambda x: x**0.5,
    torch.rsqrt: lambda x: x**-0.5,
    torch.sigmoid: lambda x: x.inside("sigmoid"),
    torch.tanh: lambda x: x.inside("tanh"),
    torch.erf: lambda x: x.inside("erf"),
    "clamp": Formula.clamp,
    F.hardtanh: lambda x, min_val, max_val, inplace: x.clamp(min_val, max_val),
    F.relu6: lambda x, inplace: x.clamp(0, 6),
    F.hardsigmoid: lambda x, inplace: (x / 6 + 0.5).clamp(0, 1),
    hardsigmoid: lambda x, slope, offset: (x * slope + offset).clamp(0, 1),
    "mean": lambda x, **_: x.inside("mean"),
}


def has_formula(node: fx.Node) -> bool:
    if node.target != "mean":
        return node.target in _RULES
    shape = proved_type(node.args[0]).shape
    is_last = node.kwargs.get("dim") in (-1, len(shape) - 1 if shape else -1)
    return is_last and node.kwargs.get("keepdim") is True


def formula_of(source: fx.Node, calls: list[fx.Node]) -> Formula | None:
    """Of the last of the calls, in which X stands for `source`."""
    formulas: dict[fx.Node, Any] = {source: X}
    try:
        for node in calls:
            (first, *others), kwargs = fx.map_arg((node.args, node.kwargs), formulas.__getitem__)
            formulas[node] = _RULES[node.target](Formula.of(first), *others, **kwargs)
    except (NoFormulaError, TypeError, OverflowError):
        return None
    return formulas[calls[-1]]
