"""The norms of activations and of weights."""

from collections.abc import Callable
from typing import Any, Literal

import torch.nn.functional as F
from torch import Tensor, fx, nn

from ..runtime import linear, normalization
from ..translate import (
    LayerCall,
    Old,
    UnsupportedError,
    call,
    declared_shape,
    is_stored,
    is_training,
    mark_as_statistic,
    rule_for,
    stored_shape,
    tell_rule,
    translates,
)
from ._images import Layout, channels_first, has_channels_last, in_layout

# By the rank of the input.
_BATCH_NORMS = {2: nn.BatchNorm1d, 3: nn.BatchNorm1d, 4: nn.BatchNorm2d, 5: nn.BatchNorm3d}
_INSTANCE_NORMS = {3: nn.InstanceNorm1d, 4: nn.InstanceNorm2d, 5: nn.InstanceNorm3d}

_OLD_BATCH_NORM: dict[str, Any] = {
    "outputs": ["Y"],
    "data_format": "data_layout",
    "momentum": ["MomentumTensor", "momentum"],
}


@translates(
    "batch_norm",
    "sync_batch_norm",
    Old("batch_norm", **_OLD_BATCH_NORM),
    Old("sync_batch_norm", **_OLD_BATCH_NORM),
)
def batch_norm(
    x: Tensor,
    mean: Tensor,
    variance: Tensor,
    scale: Tensor | None,
    bias: Tensor | None,
    *,
    momentum: float = 0.9,
    epsilon: float = 1e-5,
    data_format: Layout = "NCHW",
    use_global_stats: bool = False,
    trainable_statistics: bool = False,
    fuse_with_relu: bool = False,  # which only a predictor sets
) -> Tensor:
    ndim = x.ndim  # An unknown rank is refused here, before a call that would lack it.
    mark_as_statistic(mean)
    mark_as_statistic(variance)
    mean, variance, scale, bias = _as_weights(mean, variance, scale, bias)
    statistics: tuple[Tensor | None, Tensor | None] = (mean, variance)
    training = is_training()
    if trainable_statistics and not use_global_stats:  # the batch's own, in eval mode too
        statistics, training = (None, None), True
    elif not (is_stored(mean) and is_stored(variance)):  # Training would change them in place.
        statistics = (mean.detach().clone(), variance.detach().clone())
    y = call(
        F.batch_norm,
        channels_first(x, data_format),
        *statistics,
        scale,
        bias,
        training=training,
        momentum=_as_typed(1 - _as_typed(momentum)),  # Paddle's is the share that stays
        eps=_as_typed(epsilon),
    )
    y = in_layout(tell_rule(y, ndim=ndim), data_format)
    return F.relu(y) if fuse_with_relu else y


@rule_for(F.batch_norm)
def _batch_norm_as_layer(
    x: fx.Node,
    mean: fx.Node | None,
    variance: fx.Node | None,
    weight: fx.Node | None,
    bias: fx.Node | None,
    *,
    training: Any,
    ndim: int,
    **options: Any,
) -> LayerCall | None:
    tensors = _present(weight=weight, bias=bias, running_mean=mean, running_var=variance)
    channels = _common_length(tensors)
    if not channels or ndim not in _BATCH_NORMS or (weight is None) != (bias is None):
        return None
    options |= {"affine": False} if weight is None else {}
    options |= {"track_running_stats": False} if mean is None else {}
    return LayerCall(_BATCH_NORMS[ndim], {"num_features": channels} | options, (x,), tensors)


@translates("layer_norm", Old("layer_norm", outputs=["Y"]))
def layer_norm(
    x: Tensor,
    scale: Tensor | None,
    bias: Tensor | None,
    *,
    epsilon: float = 1e-5,
    begin_norm_axis: int = 1,
) -> Tensor:
    # Paddle's weights are vectors, however many dimensions they span.
    is_last_axis = begin_norm_axis in (-1, x.ndim - 1)
    rows = x if is_last_axis else x.flatten(begin_norm_axis)
    ranks = [None if each is None else each.ndim for each in (scale, bias)]
    pairs = zip(_as_weights(scale, bias), ranks, strict=True)
    scale, bias = (each if rank in (None, 1) else each.flatten() for each, rank in pairs)
    length = scale.shape[0] if scale is not None and is_stored(scale) else rows.size(-1)
    y = call(F.layer_norm, rows, [length], scale, bias, eps=_as_typed(epsilon))
    return y if is_last_axis else y.reshape_as(x)


@rule_for(F.layer_norm)
def _layer_norm_as_layer(
    x: fx.Node, shape: list[Any], weight: fx.Node | None, bias: fx.Node | None, *, eps: float
) -> LayerCall | None:
    if weight is None:
        return None
    options = {"normalized_shape": tuple(shape), "eps": eps}
    options |= {"bias": False} if bias is None else {}
    return LayerCall(nn.LayerNorm, options, (x,), _present(weight=weight, bias=bias))


@translates("rms_norm")
def rms_norm(
    x: Tensor, scale: Tensor | None, *, normalized_shape: list[int], epsilon: float = 1e-5
) -> Tensor:
    return call(F.rms_norm, x, normalized_shape, scale, eps=epsilon)


@rule_for(F.rms_norm)
def _rms_norm_as_layer(
    x: fx.Node, shape: list[int], weight: fx.Node | None, *, eps: float
) -> LayerCall | None:
    if weight is None:
        return None
    options = {"normalized_shape": tuple(shape), "eps": eps}
    return LayerCall(nn.RMSNorm, options, (x,), {"weight": weight})


@translates("group_norm", Old("group_norm", outputs=["Y"], data_format="data_layout"))
def group_norm(
    x: Tensor,
    scale: Tensor | None,
    bias: Tensor | None,
    *,
    groups: int,
    epsilon: float = 1e-5,
    data_format: Layout = "NCHW",
) -> Tensor:
    if groups < 1:
        raise UnsupportedError(f"groups={groups}")
    shape = declared_shape(x)
    channels = shape and shape[-1 if has_channels_last(data_format) else 1]
    x = channels_first(x, data_format)
    scale, bias = _as_weights(scale, bias)

    def norm(maps: Tensor) -> Tensor:
        return call(F.group_norm, maps, groups, scale, bias, eps=_as_typed(epsilon))

    has_wide_groups = isinstance(channels, int) and channels > groups
    return in_layout(
        norm(x) if has_wide_groups else _even_of_one_pixel(norm, x, channels == groups), data_format
    )


def _even_of_one_pixel(norm: Callable[[Tensor], Tensor], x: Tensor, is_alone: bool) -> Tensor:
    return call(
        normalization.undoubled, norm(call(normalization.doubled_if_single, x, is_alone)), x
    )


@rule_for(F.group_norm)
def _group_norm_as_layer(
    x: fx.Node, groups: int, weight: fx.Node | None, bias: fx.Node | None, *, eps: float
) -> LayerCall | None:
    tensors = {"weight": weight, "bias": bias}
    if not (channels := _common_length(tensors)):
        return None
    options = {"num_groups": groups, "num_channels": channels, "eps": eps}
    return LayerCall(nn.GroupNorm, options, (x,), tensors)


@translates("instance_norm", Old("instance_norm", outputs=["Y"]))
def instance_norm(
    x: Tensor, scale: Tensor | None, bias: Tensor | None, *, epsilon: float = 1e-5
) -> Tensor:
    if x.ndim not in _INSTANCE_NORMS:
        raise UnsupportedError(f"an input of rank {x.ndim}")
    scale, bias = _as_weights(scale, bias)

    def norm(maps: Tensor) -> Tensor:
        y = call(F.instance_norm, maps, weight=scale, bias=bias, eps=_as_typed(epsilon))
        return tell_rule(y, ndim=x.ndim)

    return _even_of_one_pixel(norm, x, is_alone=True)


@rule_for(F.instance_norm)
def _instance_norm_as_layer(
    x: fx.Node, *, weight: fx.Node | None, bias: fx.Node | None, eps: float, ndim: int
) -> LayerCall | None:
    tensors = {"weight": weight, "bias": bias}
    if not (channels := _common_length(tensors)):
        return None
    options = {"num_features": channels, "eps": eps, "affine": True}
    return LayerCall(_INSTANCE_NORMS[ndim], options, (x,), tensors)


@translates(Old("lrn"))
def lrn(
    x: Tensor,
    *,
    n: int = 5,
    k: float = 2.0,
    alpha: float = 1e-4,
    beta: float = 0.75,
    data_format: Layout = "NCHW",
) -> Tensor:
    if n < 1 or n % 2 == 0:
        raise UnsupportedError(f"n={n}")
    widened = call(linear.at_least_float32, channels_first(x, data_format))  # as the CPU needs
    # Paddle's alpha multiplies the sum of the squares, and torch's their mean.
    y = call(F.local_response_norm, widened, n, alpha * n, beta, k)
    return in_layout(y.type_as(x), data_format)


@translates("affine_channel", Old("affine_channel"))
def affine_channel(
    x: Tensor, scale: Tensor, bias: Tensor, *, data_layout: Literal["NCHW", "NHWC", "AnyLayout"]
) -> Tensor:
    if data_layout != "NCHW":  # Here alone, "AnyLayout" has its channels last.
        return x * scale + bias
    per_channel = [-1] + [1] * (x.ndim - 2)
    return x * scale.reshape(per_channel) + bias.reshape(per_channel)


@translates("spectral_norm", Old("spectral_norm"))
def spectral_norm(
    weight: Tensor, u: Tensor, v: Tensor, *, dim: int = 0, power_iters: int = 1, eps: float = 1e-12
) -> Tensor:
    mark_as_statistic(u)
    mark_as_statistic(v)
    return call(normalization.spectral_norm, weight, u, v, dim, power_iters, _as_typed(eps))


def _as_weights(*tensors: Tensor | None) -> list[Any]:
    """torch wants them in one dtype, and autocast may have lowered one that is computed."""
    return [each if each is None or is_stored(each) else each.to(each.dtype) for each in tensors]


def _as_typed(number: float) -> float:
    """A file holds 1e-5 as a float32, which would print as 9.999999747378752e-06."""
    return float(f"{number:.7g}")


def _present(**tensors: fx.Node | None) -> dict[str, fx.Node]:
    return {name: node for name, node in tensors.items() if node is not None}


def _common_length(tensors: dict[str, Any]) -> int | None:
    """The length of the tensors, if all are stored vectors of one length."""
    match list({stored_shape(node) for node in tensors.values()}):
        case [(length,)]:
            return length
    return None
