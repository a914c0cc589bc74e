"""Boxes as offsets from prior boxes, and back. It is composed of torch's operators."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._core.overrides import overridable
from ._support import checks as check
from ._support import options as option
from ._support.boxes import (
    centres_and_sizes,
    check_boxes,
    decode,
    read_numbers,
    sizes_of,
)
from ._support.dtypes import common_dtype, compute_dtype
from ._support.sizes import has_shape

_OP = "box_coder"
CODE_TYPES = ("encode_center_size", "decode_center_size")


@overridable
def box_coder(
    prior_box: Tensor,
    prior_box_var: Tensor | Sequence[float] | None,
    target_box: Tensor,
    code_type: str = "encode_center_size",
    box_normalized: bool = True,
    axis: int = 0,
    name: str | None = None,
) -> Tensor:
    """Encodes boxes as offsets from prior boxes, or decodes such offsets.

    The offsets are the shift of the centre, in sizes of the prior, and the logarithm of the ratio
    of the sizes. Each is divided by its variance.

    Args:
        prior_box: (M, 4) as ``x1, y1, x2, y2``.
        prior_box_var: The variances: an (M, 4) tensor, four numbers, or ``None`` for 1.
        target_box: To encode, boxes of shape (N, 4). To decode, offsets of shape (N, M, 4), or
            (M, N, 4) with ``axis=1``.
        code_type: ``"encode_center_size"`` or ``"decode_center_size"``.
        box_normalized: If false, coordinates count pixels, and a side is ``x2 - x1 + 1`` long.
        axis: In decoding, the dimension of ``target_box`` along which the priors are repeated.
        name: Ignored.

    Returns:
        The offsets (N, M, 4) of each box from each prior, or boxes in the shape of ``target_box``.

    Example:
        >>> prior, box = torch.tensor([[0.0, 0, 4, 4]]), torch.tensor([[1.0, 2, 5, 6]])
        >>> offsets = box_coder(prior, None, box)
        >>> offsets.tolist(), box_coder(prior, None, offsets, "decode_center_size").tolist()
        ([[[0.25, 0.5, 0.0, 0.0]]], [[[1.0, 2.0, 5.0, 6.0]]])
    """
    if name is not None:
        option.unused_name(_OP, name, "code_type", CODE_TYPES)
    check_boxes(_OP, "prior_box", prior_box)
    option.choice(_OP, "code_type", code_type, CODE_TYPES)
    option.flag(_OP, "box_normalized", box_normalized)
    axis = option.integer(_OP, "axis", axis)
    if axis not in (0, 1):
        raise ValueError(f"{_OP}: axis should be 0 or 1, but got {axis}")
    encodes = code_type == "encode_center_size"
    if encodes:
        check_boxes(_OP, "target_box", target_box)
    else:
        _check_offsets(target_box, prior_box, axis)
    variances = _read_variances(prior_box_var, prior_box, target_box)

    result_dtype = common_dtype(
        prior_box, target_box, variances if isinstance(prior_box_var, Tensor) else None
    )
    dtype = compute_dtype(result_dtype)
    priors, variances, target = prior_box.to(dtype), variances.to(dtype), target_box.to(dtype)
    extra = 0 if box_normalized else 1
    if encodes:
        return (_encode(priors, target[:, None], extra) / variances).to(result_dtype)
    if axis == 1:
        priors, variances = priors.unsqueeze(-2), variances.unsqueeze(-2)
    offsets = variances * target
    return decode(priors, offsets[..., :2], offsets[..., 2:], extra).to(result_dtype)


def _check_offsets(offsets: Tensor, priors: Tensor, axis: int) -> None:
    check.floating(_OP, "target_box", offsets)
    count = priors.shape[0]
    if offsets.dim() == 3:
        repeats = offsets.shape[axis]
        if has_shape(offsets, (count, repeats, 4) if axis else (repeats, count, 4)):
            return
    wanted = f"({count}, N, 4)" if axis else f"(N, {count}, 4)"
    raise ValueError(
        f"{_OP}: to decode with axis={axis}, target_box should have shape {wanted}, but got "
        f"{tuple(offsets.shape)}"
    )


def _read_variances(variances: Any, priors: Tensor, target: Tensor) -> Tensor:
    """In shape (M, 4) or (4,)."""
    if variances is None:
        variances = [1.0] * 4
    is_flat = isinstance(variances, Sequence) and not any(
        isinstance(item, Sequence) for item in variances
    )
    if is_flat or isinstance(variances, np.ndarray):
        values = read_numbers(_OP, "prior_box_var", variances, 4)
        return option.as_vector(values, compute_dtype(common_dtype(priors, target)), priors.device)
    check.floating(_OP, "prior_box_var", variances)
    if not has_shape(variances, (4,)):
        check.same_shape(_OP, "prior_box_var", variances, "prior_box", priors)
    return variances


def _encode(priors: Tensor, boxes: Tensor, extra: int) -> Tensor:
    prior_centres, prior_sizes = centres_and_sizes(priors, extra)
    # As in Paddle, the extra pixel moves the centre of a prior, but not that of a box.
    centres = (boxes[..., :2] + boxes[..., 2:]) / 2
    shifts = (centres - prior_centres) / prior_sizes
    log_scales = (sizes_of(boxes, extra) / prior_sizes).abs().log()
    return torch.cat([shifts, log_scales], -1)
