"""Padding."""

from typing import Any, Literal

import torch.nn.functional as F
from torch import Tensor

from ..runtime._in_torch import in_pad_order
from ..runtime.padding import pad_circular
from ..translate import Old, Scalar, Size, UnsupportedError, call, fitted, is_constant, translates
from ._images import are_constants, channels_first, in_layout


@translates("pad", Old("pad"))
def pad(x: Tensor, pad_value: Scalar = 0.0, *, paddings: list[int]) -> Tensor:
    _check_length(paddings, 2 * x.ndim)
    return _pad(x, in_pad_order(paddings[::2], paddings[1::2]), "constant", pad_value)


@translates(Old("pad2d"))
def pad2d(
    x: Tensor,
    paddings: list[Size],
    *,
    mode: Literal["constant", "reflect", "edge"] = "constant",
    pad_value: float = 0.0,
    data_format: Literal["NCHW", "NHWC"] = "NCHW",
) -> Tensor:
    _check_length(paddings, 4)
    amounts = in_pad_order(paddings[::2], paddings[1::2])
    torch_mode = "replicate" if mode == "edge" else mode
    y = _pad(channels_first(x, data_format), amounts, torch_mode, pad_value)
    return in_layout(y, data_format)


@translates("pad3d", Old("pad3d", pad_value="value"))
def pad3d(
    x: Tensor,
    paddings: list[Size],
    *,
    mode: Literal["constant", "reflect", "replicate", "circular"] = "constant",
    pad_value: float = 0.0,
    data_format: Literal["NCDHW", "NDHWC"] = "NCDHW",
) -> Tensor:
    """Unlike the others, it lists the last dimension first, as torch does."""
    _check_length(paddings, 6)
    return in_layout(_pad(channels_first(x, data_format), paddings, mode, pad_value), data_format)


def _check_length(paddings: list[int], length: int) -> None:
    if len(paddings) != length:
        raise UnsupportedError(f"{len(paddings)} paddings in place of {length}")


def _pad(x: Tensor, amounts: list[int], mode: str, value: Any) -> Tensor:
    if mode == "circular":
        return call(pad_circular, x, amounts)
    if mode != "constant":
        return call(F.pad, x, amounts, mode=mode)
    while are_constants(amounts[-2:]) and amounts[-2:] == [0, 0]:
        amounts = amounts[:-2]
    if not amounts:
        return x
    if is_constant(value) and value == 0:
        return call(F.pad, x, amounts)
    return call(F.pad, x, amounts, value=fitted(value, x) if is_constant(value) else value.item())
