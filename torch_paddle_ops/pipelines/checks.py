"""Checks of one value of a config or an option. Each returns the value in its plain form."""

import math
import numbers
import reprlib
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

T = TypeVar("T")
Check = Callable[[Any], T]

MAX_SIDE = 32_000


class ExpectedError(Exception):
    """What the value should have been, as a noun phrase."""


def checked(name: str, value: Any, check: Check[T]) -> T:
    try:
        return check(value)
    except ExpectedError as expected:
        raise ValueError(f"{name} should be {expected}, but got {reprlib.repr(value)}") from None


def flag(value: Any) -> bool:
    if not isinstance(value, bool):
        raise ExpectedError("true or false")
    return value


def text(value: Any) -> str:
    if not isinstance(value, str):
        raise ExpectedError("a string")
    return value


def integer_in(least: int, most: int) -> Check[int]:
    def check(value: Any) -> int:
        is_integer = isinstance(value, numbers.Integral) and not isinstance(value, bool)
        if not (is_integer and least <= value <= most):
            raise ExpectedError(f"an integer from {least} to {most:,}")
        return int(value)

    return check


count = integer_in(1, 10**9)
index = integer_in(0, 10**9)
side = integer_in(1, MAX_SIDE)


def optional_side(value: Any) -> int | None:
    """The toolkits write 0 or -1 for none."""
    return max(integer_in(-1, MAX_SIDE)(value), 0) or None


def number(value: Any) -> float:
    """Configs also hold numbers as text, such as `1./255.`, which YAML does not parse."""
    result = math.nan
    if isinstance(value, str | numbers.Real) and not isinstance(value, bool):
        numerator, _, denominator = str(value).partition("/")
        try:
            result = float(numerator) / float(denominator or 1)
        except (ValueError, ZeroDivisionError):
            raise ExpectedError("a number, or a quotient of two") from None
    if not math.isfinite(result):
        raise ExpectedError("a finite number")
    return result


def number_in(least: float, most: float) -> Check[float]:
    def check(value: Any) -> float:
        if not least <= number(value) <= most:
            raise ExpectedError(f"a number from {least} to {most}")
        return number(value)

    return check


probability = number_in(0, 1)


def one_of(*choices: T) -> Check[T]:
    def check(value: Any) -> T:
        if not isinstance(value, str | int) or value not in choices:
            raise ExpectedError(" or ".join(map(repr, choices)))
        return choices[choices.index(value)]

    return check


def list_of(check_item: Check[T]) -> Check[tuple[T, ...]]:
    def check(value: Any) -> tuple[T, ...]:
        if not isinstance(value, list | tuple):
            raise ExpectedError("a list")
        try:
            return tuple(map(check_item, value))
        except ExpectedError as expected:
            raise ExpectedError(f"a list in which each item is {expected}") from None

    return check


def one_or(length: int, check_item: Check[T]) -> Check[tuple[T, ...]]:
    """One value stands for `length` equal ones."""

    def check(value: Any) -> tuple[T, ...]:
        items = list_of(check_item)(value if isinstance(value, list | tuple) else [value])
        if len(items) not in (1, length):
            raise ExpectedError(f"one value, or a list of {length}")
        return items * (length // len(items))

    return check


per_channel = one_or(3, number)


def mapping(value: Any) -> Mapping[Any, Any]:
    if not isinstance(value, Mapping):
        raise ExpectedError("a mapping")
    return value
