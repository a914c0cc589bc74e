"""Operators that give their operand back, perhaps in another dtype."""

from typing import Any

import torch
from torch import Tensor

from ..runtime import arithmetic
from ..translate import Doubt, Numbers, Old, call, folds, is_constant, is_in_doubt, translates
from ._elementwise import INDEX_DTYPES

_PRINT_OPTIONS = """
    first_n message summarize print_tensor_name print_tensor_type print_tensor_shape
    print_tensor_layout print_tensor_lod print_phase is_forward
"""


@translates("cast", Old("cast", dtype="out_dtype", ignores=["in_dtype"]))
def cast(x: Tensor, *, dtype: torch.dtype) -> Tensor:
    is_complex = not is_in_doubt(x, Doubt.DTYPE) and x.dtype.is_complex
    if is_complex and not (dtype.is_complex or dtype == torch.bool):
        x = torch.real(x)  # torch would do the same, but warn
    return x.to(dtype)


@folds("cast")
def fold_cast(x: Numbers, *, dtype: torch.dtype) -> Numbers | None:
    if dtype.is_complex:
        return None
    if dtype not in (*INDEX_DTYPES, torch.bool) and not all(map(is_constant, x.items)):
        return None

    def converted(item: Any) -> Any:
        if is_constant(item):
            return torch.tensor(item, dtype=x.dtype, device="cpu").to(dtype).item()
        if (x.dtype == torch.bool) == (dtype == torch.bool):
            return item
        # bool() would make a compiled graph fix the value.
        return item != 0 if dtype == torch.bool else call(arithmetic.as_integer, item)

    return Numbers(tuple(map(converted, x.items)), dtype, x.ndim)


@translates("assign", Old("assign"))
def assign(x: Tensor | Numbers) -> Tensor | Numbers:
    """No translation changes a tensor in place, so a copy is never needed."""
    return x


@translates("assign_out_")
def assign_out(x: Tensor | Numbers, output: Tensor | Numbers) -> Tensor | Numbers:
    """The reader makes the result the new value of `output`."""
    return x


@translates("share_data", Old("share_data", x=["X", "Input"]))
def share_data(x: Tensor | Numbers) -> Tensor | Numbers:
    """This is how Paddle writes detach()."""
    return x if isinstance(x, Numbers) else x.detach()


@translates("memcpy", Old("memcpy"), ignores=["dst_place_type"])
def memcpy(x: Tensor | Numbers) -> Tensor | Numbers:
    """The whole module is on one device."""
    return x


@translates("print", Old("print", x="In"), ignores=_PRINT_OPTIONS.split())
def print_(x: Tensor | Numbers) -> Tensor | Numbers:
    """Nothing is printed."""
    return x
