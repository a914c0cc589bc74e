"""Converts each argument of an operation to what the translation's annotation asks for.

Tensor, list[Tensor]        Operands. Numbers become tensors.
Array                       One operand that is a list of tensors when the model runs.
Numbers, list[Numbers]      Only in a folding.
Tensor | Numbers            An operand as it is, and likewise in a list.
Size, list[Size]            Integers, from an attribute or an operand. They may be traced.
Scalar                      A number from either. If it depends on the data, a 0-d tensor.
bool, int, float, Number    Constants, from an attribute or from a constant operand. A Number
list[...] of those          stays an int if it is one.
str, Literal[...]           A value outside the Literal is refused.
torch.dtype                 From its name or its number.
... | None                  None if the argument is absent, or is a dtype that is not set.
"""

import functools
import types
import typing
from collections.abc import Callable
from typing import Annotated, Any, Literal

import torch
from torch import Tensor

from ...files._records import DTYPES
from .small_tensors import MAX_NUMBERS, Numbers, as_tensor
from .tracing import (
    Doubt,
    InDoubtError,
    Traced,
    UnsupportedError,
    declared_shape,
    has_fixed_size,
    is_constant,
    is_in_doubt,
)

Size = Annotated[int, "may be traced"]
Scalar = Annotated[float, "may be traced"]
Number = Annotated[float, "may be an int"]
Array = Annotated[list[Tensor], "one operand"]

Converter = Callable[[Any], Any]

_DTYPES_BY_NAME = {str(dtype).removeprefix("torch."): dtype for dtype in DTYPES.values()}
_UNSET_DTYPES = (-1, "Undefined(ALL_DTYPE)", "undefined")


class NotNumbersError(Exception):
    """An operand of a folding is a tensor."""


class NotConstantError(UnsupportedError):
    """An argument that must be known while loading is computed when the model runs."""


@functools.cache
def converter_for(annotation: Any) -> Converter:
    if annotation in _CONVERTERS:
        return _CONVERTERS[annotation]
    origin, members = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is Literal:
        return functools.partial(_choice, members)
    if origin is list:
        return functools.partial(_list, members[0])
    if is_optional(annotation):
        others = [member for member in members if member is not types.NoneType]
        convert = converter_for(functools.reduce(lambda a, b: a | b, others))
        is_dtype = others == [torch.dtype]
        return lambda value: None if is_dtype and value in _UNSET_DTYPES else convert(value)
    raise TypeError(f"a translation cannot have the annotation {annotation}")


def is_optional(annotation: Any) -> bool:
    return types.NoneType in typing.get_args(annotation)


def _refusal(value: Any) -> UnsupportedError:
    is_tensor = isinstance(value, Traced | Numbers)
    return UnsupportedError("=a tensor" if is_tensor else f"={value!r:.60}")


def _one(value: Any) -> Any:
    """A ProgramDesc has every operand in a list."""
    if isinstance(value, list):
        if len(value) != 1:
            raise UnsupportedError(f" holding {len(value)} values")
        return value[0]
    return value


def _operand(value: Any) -> Any:
    value = _one(value)
    if not isinstance(value, Traced | Numbers):
        raise _refusal(value)
    return value


def _tensor(value: Any) -> Tensor:
    operand = _operand(value)
    if _is_array(operand):
        raise UnsupportedError("=an array")
    return operand


def _array(value: Any) -> Any:
    operand = _operand(value)
    if not _is_array(operand):
        raise _refusal(operand)
    return operand


def _is_array(operand: Any) -> bool:
    return (
        isinstance(operand, Traced) and operand.declared is not None and operand.declared.is_array
    )


def _numbers(value: Any) -> Numbers:
    value = _one(value)
    if not isinstance(value, Numbers):
        raise NotNumbersError
    return value


def _scalar(value: Any) -> Any:
    value = _one(value)
    if isinstance(value, Numbers):
        return _one(list(value.items))
    if isinstance(value, Traced):
        return value.reshape(())
    if not isinstance(value, int | float | complex):
        raise _refusal(value)
    return value


def _size(value: Any) -> Any:
    value = _one(value)
    if isinstance(value, Traced) and value.declared:  # a tensor, and not a number that is traced
        is_integer = value.dtype in (torch.int32, torch.int64)
        return (value if is_integer else value.long()).item()
    number = value if isinstance(value, Traced) else _scalar(value)
    return _integer(number) if is_constant(number) else number


def _number(value: Any) -> Any:
    number = _scalar(value)
    if not is_constant(number):
        raise NotConstantError(" computed when the model runs")
    return number


def _integer(value: Any) -> int:
    number = _number(value)
    if not (isinstance(number, int) or number.is_integer()):
        raise _refusal(number)
    return int(number)


def _text(value: Any) -> str:
    if not isinstance(value, str):
        raise _refusal(value)
    return value


def _choice(choices: tuple[Any, ...], value: Any) -> Any:
    value = _text(value) if isinstance(choices[0], str) else _number(value)
    if value not in choices:
        raise _refusal(value)
    return choices[choices.index(value)]


def _dtype(value: Any) -> torch.dtype:
    table: dict[Any, torch.dtype] = {**DTYPES, **_DTYPES_BY_NAME}
    if not isinstance(value, int | str) or value not in table:
        raise _refusal(value)
    return table[value]


def _list(annotation: Any, value: Any) -> list[Any]:
    items = value if isinstance(value, list) else [value]
    if annotation not in (Tensor, Numbers, Tensor | Numbers) and len(items) == 1:
        # One vector may stand for a list of numbers.
        (only,) = items
        if isinstance(only, Numbers):
            items = list(only.items)
            if annotation != Size and not all(map(is_constant, items)):
                raise NotConstantError(" computed when the model runs")
        elif isinstance(only, Traced):
            return _read_vector(annotation, only)
    return list(map(converter_for(annotation), items))


def _read_vector(annotation: Any, vector: Any) -> list[Any]:
    if annotation not in (Size, Scalar):
        raise NotConstantError(" computed when the model runs")
    if is_in_doubt(vector, Doubt.RANK):
        raise InDoubtError(vector, Doubt.RANK)
    shape = declared_shape(vector)
    if shape == ():
        return [converter_for(annotation)(vector)]
    if shape is None or len(shape) != 1 or shape[0] is None or shape[0] > MAX_NUMBERS:
        raise UnsupportedError(" in a tensor of unknown length")
    if not has_fixed_size(vector, 0):
        vector = vector.reshape(shape)  # which fails if the file has its length wrong
    if annotation == Size:
        vector = vector.long().tolist()
    return [vector[position] for position in range(shape[0])]


_CONVERTERS: dict[Any, Converter] = {
    Tensor: lambda value: as_tensor(_tensor(value)),
    Numbers: _numbers,
    Tensor | Numbers: _tensor,
    Array: _array,
    Size: _size,
    Scalar: _scalar,
    Number: _number,
    bool: lambda value: bool(_number(value)),
    int: _integer,
    float: lambda value: float(_number(value)),
    str: _text,
    torch.dtype: _dtype,
}
