"""The calls that share a rule. A string is the name of a tensor's method."""

import operator
from typing import Any

import torch
import torch.nn.functional as F

from ....ops.hardsigmoid import hardsigmoid
from ....ops.temporal_shift import temporal_shift
from ...runtime import (
    arithmetic,
    exportable,
    indexing,
    interpolation,
    numbers,
    pooling,
    quantisation,
    recurrent,
    shapes,
    slicing,
)


def _of(namespace: Any, names: str) -> set[Any]:
    return {getattr(namespace, name) for name in names.split()}


# Each of these has the shape of its first operand.
LIKE_ACTIVATIONS = {
    *_of(F, "relu relu6 leaky_relu elu celu selu gelu silu mish softplus softsign"),
    *_of(F, "hardtanh hardsigmoid hardswish prelu dropout"),
    *_of(torch, "sigmoid tanh softmax log_softmax exp log sqrt rsqrt erf sin cos reciprocal"),
    *_of(torch, "floor ceil square"),
    *_of(F, "batch_norm layer_norm group_norm instance_norm"),
    *(hardsigmoid, temporal_shift, exportable.logsigmoid, "relu"),
}
COPIES = {
    *("clone", "detach", "contiguous", "flip", "roll", "tril", "triu", "abs"),
    *(torch.abs, torch.sign, operator.neg, torch.full_like, slicing.with_slice_set),
    *(indexing.put, indexing.put_along, recurrent.with_fixed_steps),
}
CASTS = {
    "to",
    "type_as",
    "long",
    "int",
    "bool",
    "double",
    torch.cumsum,
    torch.logical_not,
    numbers.narrowed,
}

# These broadcast their operands.
ARITHMETIC = {*_of(operator, "add sub mul mod pow and_ or_"), torch.maximum, torch.minimum, "clamp"}
QUANTISERS = {quantisation.quantize, quantisation.quantize_dequantize}
DIVISIONS = {operator.truediv, torch.div, arithmetic.divide}
COMPARISONS = {
    *_of(operator, "eq ne lt le gt ge"),
    *_of(torch, "logical_and logical_or logical_xor"),
}

REDUCTIONS = {
    *("mean", "sum", "amax", "amin", "all", "argmax", "argmin"),
    *(exportable.any_true, exportable.logsumexp),
}
POOLS = {F.max_pool2d, F.max_pool3d, F.avg_pool2d, pooling.avg_pool3d}
PADDLES_POOLS = {pooling.max_pool, pooling.avg_pool}
RESIZES = {F.interpolate, interpolation.interpolate, interpolation.interpolate_antialiased}
FILLS = {torch.full, torch.rand, torch.randn}
GIVING_SEVERAL = {"chunk", "split", "topk", torch.meshgrid}

TAKING_A_DTYPE = {*FILLS, torch.full_like, torch.arange, torch.tensor, torch.cumsum, "sum"}
GIVING_DTYPES: dict[Any, torch.dtype] = {
    **dict.fromkeys(["long", "argmax", "argmin", F.one_hot], torch.int64),
    **dict.fromkeys(["bool", torch.logical_not], torch.bool),
    "int": torch.int32,
}
KEEPING_THE_DTYPE = {
    *COPIES - {"abs", torch.abs},  # which make a complex number real
    *("reshape", "flatten", "squeeze", "unsqueeze", "permute", "movedim", "expand", "select"),
    *(
        "chunk",
        "split",
        "topk",
        "amax",
        "amin",
        "masked_fill",
        "index_select",
        "tile",
        shapes.squeeze,
    ),
    *(operator.getitem, torch.meshgrid, F.pad, F.pixel_shuffle, indexing.gather_nd),
}
KEEPING_A_FLOATING_DTYPE = {
    *LIKE_ACTIVATIONS,
    *QUANTISERS,
    *POOLS,
    *PADDLES_POOLS,
    *RESIZES,
    *("abs", torch.abs, "mean", "sum", torch.cumsum, pooling.adaptive_avg_pool),
    exportable.logsumexp,
    *(torch.matmul, F.linear, F.conv2d, F.conv3d, F.grid_sample),
}
