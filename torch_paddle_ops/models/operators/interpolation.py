"""Resizing, and sampling at given positions."""

from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from ..runtime import interpolation
from ..runtime._in_torch import onnx_scales_alike, torch_has_resize
from ..translate import Old, Scalar, Size, UnsupportedError, call, is_constant, translates
from ._images import are_constants, channels_first, check_sizes, in_layout

Method = Literal["nearest", "linear", "bilinear", "trilinear", "bicubic"]
_NAMES = [
    f"{method}_interp" for method in ("bilinear", "nearest", "linear", "trilinear", "bicubic")
]
_RANKS = {"nearest": (2, 3), "linear": (1,), "bilinear": (2,), "trilinear": (3,), "bicubic": (2,)}


def _old_form(name: str, version: int) -> Old:
    defaults = {"operator_version": version}
    return Old(
        name, defaults=defaults, data_format="data_layout", scale_tensor="Scale", scale="scale"
    )


@translates(
    *_NAMES,
    *(_old_form(name, 1) for name in _NAMES),
    *(_old_form(f"{name}_v2", 2) for name in _NAMES),
)
def interpolate(
    x: Tensor,
    out_size: list[Size] | None,
    size_tensor: list[Size] | None,
    scale_tensor: list[Scalar] | None,
    *,
    data_format: Literal["NCHW", "NHWC"] = "NCHW",
    out_d: int = 0,
    out_h: int = 0,
    out_w: int = 0,
    scale: list[float] | None = None,
    interp_method: Method = "bilinear",
    align_corners: bool = True,
    align_mode: Literal[0, 1] = 1,
    operator_version: Literal[1, 2, 3] = 3,  # which the name and the format tell
) -> Tensor:
    rank, mode = x.ndim - 2, interp_method
    if rank not in _RANKS[mode]:
        raise UnsupportedError(f"interp_method={mode!r} on an input of rank {x.ndim}")
    dtype = x.dtype if is_constant(x.dtype) else torch.float32  # an old file may declare none
    x = channels_first(x, data_format)

    scales = None if size_tensor else _scales(rank, scale_tensor, scale)
    size = size_tensor or out_size or (None if scales else [out_d, out_h, out_w][-rank:])
    if scales and operator_version == 1 and not _are_whole(scales):
        # The first version uses the scale only to find the size.
        size = size or [
            call(interpolation.scaled_size, x.size(2 + d), scales[d]) for d in range(rank)
        ]
    if size:
        check_sizes(rank, size=size)
        scales = None if operator_version == 1 else scales

    if align_corners:
        alignment = "corners"
    elif mode == "bicubic" or (mode != "nearest" and align_mode == 0):
        alignment = "edges"
    else:
        alignment = "origin"
    centers_single = operator_version == 3 and mode in ("linear", "trilinear")

    options: dict[str, Any] = {"size": size, "scale_factor": scales, "mode": mode}
    options = {name: value for name, value in options.items() if value}
    if scales:
        is_plain = not size and _are_whole(scales) and onnx_scales_alike(mode, scales)
    elif mode == "nearest":  # only the sizes can tell whether ONNX reads the same elements
        is_plain = False
    else:
        assert size
        is_plain = alignment != "edges" or centers_single or (are_constants(size) and 1 not in size)
    if is_plain and torch_has_resize(mode, alignment, dtype):
        options |= {"align_corners": True} if align_corners else {}
        return in_layout(call(F.interpolate, x, **options), data_format)
    options |= {"centers_single": True} if centers_single else {}
    if operator_version == 3 and mode == "bilinear" and not dtype.is_floating_point:
        options["precise_rows"] = True
    y = call(interpolation.interpolate, x, **options, alignment=alignment)
    return in_layout(y, data_format)


@translates("interp_antialias", ignores=["out_d", "align_mode"])
def interpolate_with_antialiasing(
    x: Tensor,
    out_size: list[Size] | None,
    size_tensor: list[Size] | None,
    scale_tensor: list[float] | None,
    *,
    data_format: Literal["NCHW", "NHWC"] = "NCHW",
    out_h: int = 0,
    out_w: int = 0,
    scale: list[float] | None = None,
    interp_method: Literal["bilinear", "bicubic"] = "bilinear",
    align_corners: bool = True,
) -> Tensor:
    size = size_tensor or out_size
    scales = None if size else _scales(2, scale_tensor, scale)
    if not scales:
        size = size or [out_h, out_w]
        check_sizes(2, size=size)
    elif any(1 < each < 1.5 for each in scales):  # torch skips a dimension that keeps its size.
        raise UnsupportedError(f"scale={scales}")
    x = channels_first(x, data_format)
    y = call(interpolation.interpolate_antialiased, x, size, scales, interp_method, align_corners)
    return in_layout(y, data_format)


def _scales(rank: int, tensor: list[Any] | None, attribute: list[float] | None) -> list[Any] | None:
    """One scale for each dimension. An attribute that is not positive is not set."""
    if tensor:
        scales = [float(scale) if is_constant(scale) else scale.item() for scale in tensor]
    elif attribute and max(attribute) > 0:
        scales = attribute
    else:
        return None
    scales = scales * rank if len(scales) == 1 else scales
    if len(scales) != rank or not all(scale > 0 for scale in filter(is_constant, scales)):
        raise UnsupportedError(f"scale={scales!r:.60}")
    return scales


def _are_whole(scales: list[float]) -> bool:
    return are_constants(scales) and all(scale.is_integer() for scale in scales)


@translates("grid_sample", Old("grid_sampler", outputs=["Output"]))
def grid_sample(
    x: Tensor,
    grid: Tensor,
    *,
    mode: Literal["bilinear", "nearest"] = "bilinear",
    padding_mode: Literal["zeros", "border", "reflection"] = "zeros",
    align_corners: bool = True,
) -> Tensor:
    # In a half-precision module, a grid that is made from the rows of NMS is still float32.
    x = x.type_as(grid)
    return call(F.grid_sample, x, grid, mode, padding_mode, align_corners=align_corners)


@translates(
    "affine_grid",
    Old("affine_grid", outputs=["Output"], input="Theta"),
)
def affine_grid(input: Tensor, output_shape: list[Size], *, align_corners: bool = True) -> Tensor:
    """Paddle reads only the spatial sizes of `output_shape`."""
    size = [input.size(0), 1, *output_shape[2:]]
    return call(F.affine_grid, input, size, align_corners=align_corners)
