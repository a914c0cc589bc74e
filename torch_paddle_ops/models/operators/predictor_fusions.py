"""The fused operators in the `_optimized.pdmodel` that Paddle 2's predictor saves for a CPU."""

from collections.abc import Callable
from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from ..translate import Old, UnsupportedError, translates
from . import activations
from ._elementwise import aligned
from ._images import PaddingAlgorithm
from .convolution import convolution
from .linear import matmul_with_flatten

# Each takes the two numbers that the operator lists for it.
_ACTIVATIONS: dict[str, Callable[[Tensor, float, float], Tensor]] = {
    "": lambda x, alpha, beta: x,
    "relu": lambda x, alpha, beta: F.relu(x),
    "relu6": lambda x, alpha, beta: F.relu6(x),
    "leaky_relu": lambda x, alpha, beta: F.leaky_relu(x, alpha),
    "hard_sigmoid": lambda x, alpha, beta: activations.hardsigmoid(x, slope=alpha, offset=beta),
    "hard_swish": lambda x, alpha, beta: F.hardswish(x),
    "sigmoid": lambda x, alpha, beta: torch.sigmoid(x),
    "tanh": lambda x, alpha, beta: torch.tanh(x),
    "gelu_erf": lambda x, alpha, beta: F.gelu(x),
    "gelu_tanh": lambda x, alpha, beta: F.gelu(x, approximate="tanh"),
}


def _finished(x: Tensor, activation: str, alpha: float, beta: float, scale: float = 1.0) -> Tensor:
    if activation not in _ACTIVATIONS:
        raise UnsupportedError(f"fuse_activation={activation!r:.40}")
    x = _ACTIVATIONS[activation](x, alpha, beta)
    return x if scale == 1 else x * scale


@translates("fc", Old("fc"))
def fc(
    input: Tensor,
    w: Tensor,
    bias: Tensor | None,
    *,
    in_num_col_dims: int = 1,
    activation_type: Literal["", "relu"] = "",
    padding_weights: Literal[False] = False,
    support_int8: Literal[False] = False,
    fuse_activation: str = "",
    fuse_alpha: float = 0.0,
    fuse_beta: float = 0.0,
    fused_output_scale: float = 1.0,
    fused_reshape2_shape: list[int] | None = None,
) -> Tensor:
    result = matmul_with_flatten(input, w, x_num_col_dims=in_num_col_dims)
    if bias is not None:
        result = result + bias
    result = result.relu() if activation_type else result
    result = _finished(result, fuse_activation, fuse_alpha, fuse_beta, fused_output_scale)
    return result.reshape(fused_reshape2_shape) if fused_reshape2_shape else result


@translates(Old("fused_conv2d", outputs=["Output"]))
def fused_conv2d(
    input: Tensor,
    filter: Tensor,
    bias: Tensor | None,
    residual_data: Tensor | None,
    *,
    strides: list[int],
    paddings: list[int],
    padding_algorithm: PaddingAlgorithm = "EXPLICIT",
    dilations: list[int] | None = None,
    groups: int = 1,
    data_format: Literal["NCHW", "AnyLayout"] = "NCHW",
    fuse_residual_connection: bool = False,
    fuse_activation: str = "",
    fuse_alpha: float = 0.0,
    fuse_beta: float = 0.0,
) -> Tensor:
    window: Any = {"strides": strides, "paddings": paddings, "dilations": dilations}
    result = convolution(
        input, filter, **window, padding_algorithm=padding_algorithm, groups=groups
    )
    if bias is not None:
        result = result + bias.reshape([-1, 1, 1])
    if fuse_residual_connection and residual_data is not None:
        result = result + residual_data
    return _finished(result, fuse_activation, fuse_alpha, fuse_beta)


@translates(Old("fused_elementwise_add"))
def fused_add(
    x: Tensor,
    y: Tensor,
    *,
    axis: int = -1,
    fuse_activation: str = "",
    fuse_alpha: float = 0.0,
    fuse_beta: float = 0.0,
    fused_output_scale: float = 1.0,
) -> Tensor:
    x, y = aligned(x, y, axis)
    return _finished(x + y, fuse_activation, fuse_alpha, fuse_beta, fused_output_scale)


def _rearranged(x: Tensor, shape: list[int] | None, order: list[int] | None) -> Tensor:
    if shape:  # in which a 0 copies the size
        x = x.reshape([size or x.size(axis) for axis, size in enumerate(shape)])
    return x.permute(order) if order else x


@translates(
    Old(
        "fused_matmul",
        x_shape="fused_reshape_X",
        x_order="fused_transpose_X",
        y_shape="fused_reshape_Y",
        y_order="fused_transpose_Y",
        ignores=["alpha", "transpose_X", "transpose_Y"],  # which it repeats under other names
    )
)
def fused_matmul(
    x: Tensor,
    y: Tensor,
    residual_data: Tensor | None,
    *,
    trans_x: bool = False,
    trans_y: bool = False,
    matmul_alpha: float = 1.0,
    x_shape: list[int] | None = None,
    x_order: list[int] | None = None,
    y_shape: list[int] | None = None,
    y_order: list[int] | None = None,
    fuse_activation: str = "",
    fuse_alpha: float = 0.0,
    fuse_beta: float = 0.0,
    fused_output_scale: float = 1.0,
) -> Tensor:
    x, y = _rearranged(x, x_shape, x_order), _rearranged(y, y_shape, y_order)
    result = torch.matmul(x.mT if trans_x else x, y.mT if trans_y else y)
    result = result if matmul_alpha == 1 else result * matmul_alpha
    result = result if residual_data is None else result + residual_data
    return _finished(result, fuse_activation, fuse_alpha, fuse_beta, fused_output_scale)
