"""Activation functions. Those that are plain mathematics, such as tanh, are in unary.py."""

import math
from collections.abc import Callable
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, fx, nn

from ...ops.hardsigmoid import hardsigmoid as any_hardsigmoid
from ...ops.maxout import maxout as fast_maxout
from ..runtime import activations, exportable
from ..translate import (
    LayerCall,
    Old,
    call,
    fitted,
    is_training,
    rule_for,
    stored_shape,
    translates,
)

_SELU_SCALE, _SELU_ALPHA = 1.0507009873554805, 1.6732632423543772
_LINEAR_SOFTPLUS_FROM = 20.0


def _is_about(attribute: float, value: float) -> bool:
    """An attribute is a float32, and Paddle writes 1/6 as 0.1666667."""
    return math.isclose(attribute, value, rel_tol=3e-7)


def _register(name: str, function: Callable[[Tensor], Tensor]) -> None:
    @translates(name, Old(name))
    def translation(x: Tensor) -> Tensor:
        return function(x)


_register("relu", F.relu)
_register("silu", F.silu)
_register("logsigmoid", lambda x: call(exportable.logsigmoid, x))
_register("softsign", F.softsign)
_register("tanh_shrink", F.tanhshrink)


@translates("relu6", Old("relu6"))
def relu6(x: Tensor, *, threshold: float = 6.0) -> Tensor:
    return F.relu6(x) if threshold == 6 else F.hardtanh(x, 0.0, threshold)


@translates("leaky_relu", Old("leaky_relu", negative_slope="alpha"))
def leaky_relu(x: Tensor, *, negative_slope: float = 0.02) -> Tensor:
    return F.leaky_relu(x, negative_slope)


@translates("rrelu")
def rrelu(x: Tensor, *, lower: float = 1 / 8, upper: float = 1 / 3) -> Tensor:
    return call(activations.rrelu, x, lower, upper, is_training())


@translates("prelu", Old("prelu"))
def prelu(
    x: Tensor,
    alpha: Tensor,
    *,
    data_format: Literal["NCHW", "NHWC"] = "NCHW",
    mode: Literal["all", "channel", "element"] = "all",
) -> Tensor:
    if mode == "element":
        return torch.where(x > 0, x, x * alpha.reshape(x.shape[1:]))
    slopes = alpha if alpha.ndim == 1 else alpha.flatten()
    if mode == "channel" and data_format == "NHWC" and x.ndim > 2:
        return F.prelu(x.movedim(-1, 1), slopes).movedim(1, -1)
    return F.prelu(x, slopes)


@rule_for(F.prelu)
def _prelu_as_layer(x: fx.Node, weight: fx.Node) -> LayerCall | None:
    if len(shape := stored_shape(weight)) != 1:
        return None
    return LayerCall(nn.PReLU, {"num_parameters": shape[0]}, (x,), {"weight": weight})


@translates("thresholded_relu", Old("thresholded_relu"))
def thresholded_relu(x: Tensor, *, threshold: float = 1.0, value: float = 0.0) -> Tensor:
    return F.threshold(x, fitted(threshold, x), fitted(value, x))


@translates("elu", Old("elu"))
def elu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return F.elu(x, alpha)


@translates("celu", Old("celu"))
def celu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return F.celu(x, alpha)


@translates("selu", Old("selu"))
def selu(x: Tensor, *, scale: float = _SELU_SCALE, alpha: float = _SELU_ALPHA) -> Tensor:
    if _is_about(scale, _SELU_SCALE) and _is_about(alpha, _SELU_ALPHA):
        return F.selu(x)
    return F.elu(x, alpha) * scale


@translates("gelu", Old("gelu"))
def gelu(x: Tensor, *, approximate: bool = False) -> Tensor:
    return F.gelu(x, approximate="tanh") if approximate else F.gelu(x)


@translates("swish", Old("swish"))
def swish(x: Tensor, *, beta: float = 1.0) -> Tensor:
    return F.silu(x) if beta == 1 else x * torch.sigmoid(x * beta)


@translates("swiglu")
def swiglu(x: Tensor, y: Tensor | None) -> Tensor:
    if y is None:
        halves = x.chunk(2, -1)
        x, y = halves[0], halves[1]
    return F.silu(x) * y


@translates("mish", Old("mish", lambda_="threshold"))
def mish(x: Tensor, *, lambda_: float = _LINEAR_SOFTPLUS_FROM) -> Tensor:
    if lambda_ >= _LINEAR_SOFTPLUS_FROM:
        return F.mish(x)
    return x * torch.tanh(F.softplus(x, threshold=lambda_))


@translates("softplus", Old("softplus"))
def softplus(x: Tensor, *, beta: float = 1.0, threshold: float = _LINEAR_SOFTPLUS_FROM) -> Tensor:
    return F.softplus(x, beta, threshold)


@translates(Old("soft_relu"))
def soft_relu(x: Tensor, *, threshold: float = 40.0) -> Tensor:
    return F.softplus(F.hardtanh(x, -threshold, threshold))


@translates("stanh", Old("stanh"))
def stanh(x: Tensor, *, scale_a: float = 0.67, scale_b: float = 1.7159) -> Tensor:
    return torch.tanh(x * scale_a) * scale_b


@translates("hardtanh", Old("brelu"))
def hardtanh(x: Tensor, *, t_min: float = 0.0, t_max: float = 24.0) -> Tensor:
    return F.hardtanh(x, fitted(t_min, x), fitted(t_max, x))


@translates("hardsigmoid", Old("hard_sigmoid"))
def hardsigmoid(x: Tensor, *, slope: float = 0.2, offset: float = 0.5) -> Tensor:
    if _is_about(slope, 1 / 6) and offset == 0.5:
        return F.hardsigmoid(x)
    return call(any_hardsigmoid, x, slope, offset)


@translates("hardswish", Old("hard_swish"))
def hardswish(
    x: Tensor, *, threshold: float = 6.0, scale: float = 6.0, offset: float = 3.0
) -> Tensor:
    if (threshold, scale, offset) == (6, 6, 3):
        return F.hardswish(x)
    return x * F.hardtanh(x + offset, 0.0, threshold) / scale


@translates("hardshrink", Old("hard_shrink", defaults={"keeps_threshold": False}))
def hardshrink(x: Tensor, *, threshold: float = 0.5, keeps_threshold: bool = True) -> Tensor:
    """Paddle 2 and torch zero an element that equals the threshold, and Paddle 3 keeps it."""
    if keeps_threshold:
        return torch.where(x.abs() < threshold, 0.0, x)
    return F.hardshrink(x, threshold)


@translates("softshrink", Old("softshrink", threshold="lambda"))
def softshrink(x: Tensor, *, threshold: float = 0.5) -> Tensor:
    return F.softshrink(x, threshold)


@translates("softmax", Old("softmax", ignores=["data_format"]))
def softmax(x: Tensor, *, axis: int = -1) -> Tensor:
    return torch.softmax(x, axis)


@translates("log_softmax", Old("log_softmax"))
def log_softmax(x: Tensor, *, axis: int = -1) -> Tensor:
    return torch.log_softmax(x, axis)


@translates("maxout", Old("maxout"))
def maxout(x: Tensor, *, groups: int, axis: int = 1) -> Tensor:
    return call(fast_maxout, x, groups, axis)
