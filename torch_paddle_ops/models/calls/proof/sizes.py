"""Sizes as formulas, such as (image[2] + 1) // 2, that remember what they were computed from."""

import operator
import weakref
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from ...graph import Value

# A file could otherwise make a formula grow without bound.
_MAX_TERMS, _MAX_FACTORS, _MAX_COEFFICIENT = 16, 8, 2**63
_QUOTIENT = "(({}) // ({}))"


class Axis(NamedTuple):
    """Of an input or a weight, in the file's layout."""

    value: Value
    dim: int

    def __str__(self) -> str:
        return f"{self.value.name}[{self.dim}]"


@dataclass(frozen=True, eq=False)
class _Symbol:
    """An open size: an input's, or a function of other sizes that is no polynomial."""

    template: str
    operands: tuple["Size", ...] = ()

    def __str__(self) -> str:
        return self.template.format(*self.operands) if self.operands else self.template


_Term = tuple[_Symbol, ...]  # a product, in a fixed order
# The same function of equal sizes gives the same symbol, so that the results are equal too.
_SYMBOLS: weakref.WeakValueDictionary[Any, _Symbol] = weakref.WeakValueDictionary()


class Size:
    """A polynomial with whole coefficients. Two sizes that are `==` are equal in every call.

    Args:
        made_from: The sizes that decide it, or None if anything may.
        axis: If it is the size of an input or a weight.
    """

    __slots__ = ("axis", "is_never_negative", "made_from", "terms")

    def __init__(
        self,
        terms: Mapping[_Term, int],
        made_from: tuple["Size", ...] | None,
        is_never_negative: bool = False,
        axis: Axis | None = None,
    ) -> None:
        self.terms = {term: number for term, number in terms.items() if number}
        if _is_too_long(self.terms):
            self.terms = _new_symbol()
        self.made_from = made_from
        self.axis = axis
        self.is_never_negative = is_never_negative if self.fixed is None else self.fixed >= 0

    @staticmethod
    def of(number: Any) -> "Size":
        """An int is fixed. Of any other argument of a call, nothing is known."""
        if isinstance(number, Size):
            return number
        return Size({(): number}, ()) if isinstance(number, int) else Size.unknown()

    @staticmethod
    def unknown() -> "Size":
        return Size(_new_symbol(), None)

    @staticmethod
    def depending_on(*others: "Size") -> "Size":
        """A size that follows from these, by a formula that we do not know."""
        return Size(_new_symbol(), others)

    @staticmethod
    def along(axis: Axis, fixed: int | None) -> "Size":
        terms: dict[_Term, int] = _new_symbol(str(axis)) if fixed is None else {(): fixed}
        return Size(terms, (), is_never_negative=True, axis=axis)

    @property
    def fixed(self) -> int | None:
        """Its value, if that is the same in every call."""
        return self.terms.get((), 0) if self.terms.keys() <= {()} else None

    def sources(self) -> set[Axis] | None:
        """The axes that it follows from, even if it is fixed. None if data may decide it too."""
        sizes = ancestry([self])
        if any(size.made_from is None for size in sizes):
            return None
        return {size.axis for size in sizes if size.axis is not None}

    def tied_to(self, *others: "Size") -> "Size":
        """The same size, which the graph needs to agree with those."""
        return Size(self.terms, (self, *others), self.is_never_negative)

    def of_a_tensor(self) -> "Size":
        """The same size, now that a tensor is known to have it."""
        return self if self.is_never_negative else Size(self.terms, (self,), is_never_negative=True)

    def __eq__(self, other: object) -> bool:
        return self.terms == Size.of(other).terms

    def __hash__(self) -> int:
        return hash(frozenset(self.terms.items()) if self.fixed is None else self.fixed)

    def __add__(self, other: "Size | int") -> "Size":
        other, terms = Size.of(other), Counter(self.terms)
        terms.update(other.terms)
        return Size(terms, (self, other), self.is_never_negative and other.is_never_negative)

    def __sub__(self, other: "Size | int") -> "Size":
        return self + Size.of(other) * -1

    def __mul__(self, other: "Size | int") -> "Size":
        other = Size.of(other)
        terms: Counter[_Term] = Counter()
        for left, left_number in self.terms.items():
            for right, right_number in other.terms.items():
                terms[tuple(sorted(left + right, key=id))] += left_number * right_number
        return Size(terms, (self, other), self.is_never_negative and other.is_never_negative)

    def __floordiv__(self, other: "Size | int") -> "Size":
        divisor = Size.of(other)
        if len(divisor.terms) != 1:
            return _function(_QUOTIENT, operator.floordiv, self, divisor)
        # The part that divides evenly comes out, so that (h - 1) // 2 + 1 equals (h + 1) // 2.
        ((factors, by),) = divisor.terms.items()
        whole, rest = {}, dict(self.terms)
        for term, number in self.terms.items():
            if Counter(factors) <= Counter(term):
                others = tuple((Counter(term) - Counter(factors)).elements())
                whole[others], rest[term] = divmod(number, by)
        is_never_negative = self.is_never_negative and divisor.is_never_negative
        quotient, remainder = Size(whole, (self, divisor)), Size(rest, (self,))
        if remainder != 0:
            quotient += _function(_QUOTIENT, operator.floordiv, remainder, divisor)
        return Size(quotient.terms, (self, divisor), is_never_negative)

    def __repr__(self) -> str:
        products = []
        for term, number in self.terms.items():
            factors = sorted(map(str, term))
            if number != 1 or not factors:
                factors.insert(0, str(number))
            products.append(" * ".join(factors))
        return " + ".join(sorted(products, reverse=True)) or "0"


def ancestry(sizes: Iterable[Size]) -> list[Size]:
    """These sizes, and all that they are known to be computed from."""
    found, pending = {}, list(sizes)
    while pending:
        size = pending.pop()
        if id(size) not in found:
            found[id(size)] = size
            pending += size.made_from or ()
    return list(found.values())


def larger(a: Size, b: Size) -> Size:
    if a.is_never_negative and b == 0:
        return a
    return _function("max({}, {})", max, a, b)


def smaller(a: Size, b: Size) -> Size:
    return _function("min({}, {})", min, a, b)


def broadcast(a: Size, b: Size) -> Size:
    """An open size may turn out to be 1, and then gives way."""
    if a == 1 or b == 1:
        return b if a == 1 else a
    if a == b or a.fixed is not None:
        return a.tied_to(b)
    if b.fixed is not None:
        return b.tied_to(a)
    return _function("broadcast({}, {})", max, a, b)


def product(sizes: Iterable[Size]) -> Size:
    result = Size.of(1)
    for size in sizes:
        result *= size
    return result


def _function(template: str, on_numbers: Callable[[int, int], int], a: Size, b: Size) -> Size:
    if a.fixed is not None and b.fixed is not None:
        return Size({(): on_numbers(a.fixed, b.fixed)}, (a, b))
    symbol = _SYMBOLS.setdefault((template, a, b), _Symbol(template, (a, b)))
    return Size({(symbol,): 1}, (a, b), a.is_never_negative and b.is_never_negative)


def _new_symbol(name: str = "?") -> dict[_Term, int]:
    return {(_Symbol(name),): 1}


def _is_too_long(terms: Mapping[_Term, int]) -> bool:
    return len(terms) > _MAX_TERMS or any(
        len(term) > _MAX_FACTORS or abs(number) > _MAX_COEFFICIENT for term, number in terms.items()
    )
