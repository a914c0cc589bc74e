"""The operators of quantised exports. A stored scale stays fixed, also in training."""

from typing import Literal

from torch import Tensor

from ..runtime import quantisation
from ..translate import Old, UnsupportedError, call, mark_as_statistic, translates

RoundType = Literal[0, 1]  # ties go to the even level, or away from zero

# How training updated a scale.
_AVERAGING = ["moving_rate", "window_size"]
_TOP_LEVELS_OF_FLOAT8 = (448, 57344)


def _top_level(bit_length: int) -> int:
    if not 2 <= bit_length <= 16:
        raise UnsupportedError(f"bit_length={bit_length}")
    return 2 ** (bit_length - 1) - 1


def _shaped(scale: Tensor, x: Tensor, axis: int = -1) -> Tensor:
    """A scale that broadcasts along `axis` of x. With a negative axis, there is only one."""
    mark_as_statistic(scale)
    if axis >= x.ndim:
        raise UnsupportedError(f"a scale along axis {axis} of an operand of rank {x.ndim}")
    return scale.reshape([] if axis < 0 else [-1, *[1] * (x.ndim - axis - 1)])


@translates("fake_quantize_abs_max", Old("fake_quantize_abs_max", outputs=["Out", "OutScale"]))
def fake_quantize_abs_max(
    x: Tensor, *, bit_length: int = 8, round_type: RoundType = 1
) -> tuple[Tensor, Tensor]:
    scale = x.detach().abs().max()
    levels = call(quantisation.quantize, x, scale, _top_level(bit_length), round_type == 1)
    return levels, scale.reshape(1)


@translates(
    "fake_quantize_dequantize_abs_max",
    Old("fake_quantize_dequantize_abs_max", outputs=["Out", "OutScale"]),
)
def fake_quantize_dequantize_abs_max(
    x: Tensor, *, bit_length: int = 8, round_type: RoundType = 1
) -> tuple[Tensor, Tensor]:
    scale, top_level = x.detach().abs().max(), _top_level(bit_length)
    rounded = call(quantisation.quantize_dequantize, x, scale, top_level, round_type == 1)
    return rounded, scale.reshape(1)


@translates(
    "fake_channel_wise_quantize_dequantize_abs_max",
    Old("fake_channel_wise_quantize_dequantize_abs_max", outputs=["Out", "OutScale"]),
)
def fake_channel_wise_quantize_dequantize_abs_max(
    x: Tensor, *, bit_length: int = 8, round_type: RoundType = 1, quant_axis: Literal[0, 1] = 0
) -> tuple[Tensor, Tensor]:
    scale, top_level = x.detach().abs(), _top_level(bit_length)
    if other_axes := [axis for axis in range(x.ndim) if axis != quant_axis]:
        scale = scale.amax(other_axes, keepdim=True)
    rounded = call(quantisation.quantize_dequantize, x, scale, top_level, round_type == 1)
    return rounded, scale.flatten()


@translates(
    "fake_quantize_moving_average_abs_max",
    Old("fake_quantize_moving_average_abs_max"),
    ignores=_AVERAGING,
)
def fake_quantize_moving_average_abs_max(
    x: Tensor,
    in_scale: Tensor,
    in_accum: Tensor | None = None,
    in_state: Tensor | None = None,
    *,
    bit_length: int = 8,
    round_type: RoundType = 1,
) -> tuple[Tensor, Tensor]:
    scale, top_level = _shaped(in_scale, x), _top_level(bit_length)
    return call(quantisation.quantize, x, scale, top_level, round_type == 1), in_scale


@translates("fake_quantize_range_abs_max", Old("fake_quantize_range_abs_max"), ignores=_AVERAGING)
def fake_quantize_range_abs_max(
    x: Tensor,
    in_scale: Tensor,
    iter: Tensor | None = None,
    *,
    bit_length: int = 8,
    round_type: RoundType = 1,
) -> tuple[Tensor, Tensor]:
    return fake_quantize_moving_average_abs_max(
        x, in_scale, bit_length=bit_length, round_type=round_type
    )


@translates(
    "fake_quantize_dequantize_moving_average_abs_max",
    Old("fake_quantize_dequantize_moving_average_abs_max"),
    ignores=_AVERAGING,
)
def fake_quantize_dequantize_moving_average_abs_max(
    x: Tensor,
    in_scale: Tensor,
    in_accum: Tensor | None = None,
    in_state: Tensor | None = None,
    *,
    bit_length: int = 8,
    round_type: RoundType = 1,
) -> tuple[Tensor, Tensor]:
    scale, top_level = _shaped(in_scale, x), _top_level(bit_length)
    return call(quantisation.quantize_dequantize, x, scale, top_level, round_type == 1), in_scale


@translates("moving_average_abs_max_scale", Old("moving_average_abs_max_scale"), ignores=_AVERAGING)
def moving_average_abs_max_scale(
    x: Tensor, in_accum: Tensor | None = None, in_state: Tensor | None = None
) -> Tensor:
    """It only observed x during training."""
    return x


@translates("fake_dequantize_max_abs", Old("fake_dequantize_max_abs"))
def fake_dequantize_max_abs(x: Tensor, scale: Tensor, *, max_range: float) -> Tensor:
    return x * _shaped(scale, x) / max_range


@translates("fake_channel_wise_dequantize_max_abs", Old("fake_channel_wise_dequantize_max_abs"))
def fake_channel_wise_dequantize_max_abs(
    x: Tensor,
    scales: list[Tensor],
    *,
    quant_bits: list[int] | None = None,
    quant_axis: Literal[0, 1] = 0,
    x_num_col_dims: int = 1,
) -> Tensor:
    """With one scale, x is a weight. With two, x is the product of a weight and an input."""
    top_levels = [_top_level(bit_length) for bit_length in quant_bits or [8]]
    if len(scales) == 1:
        return x * _shaped(scales[0], x, quant_axis) / top_levels[0]
    of_weight, of_input = scales
    product = x * _shaped(of_weight, x, max(x_num_col_dims, 1)) * _shaped(of_input, x)
    return product / (top_levels[0] * top_levels[1])


def _linear_top_level(bit_length: int, qmax: int | None) -> int:
    if qmax is None:
        return _top_level(bit_length)
    if qmax in _TOP_LEVELS_OF_FLOAT8 or not 0 < qmax < 2**15:
        raise UnsupportedError(f"qmax={qmax}")
    return qmax


# Paddle's kernels for these two read neither the zero point nor qmin.
@translates("quantize_linear", Old("quantize_linear", outputs=["Y"]), ignores=[*_AVERAGING, "qmin"])
def quantize_linear(
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor | None = None,
    in_accum: Tensor | None = None,
    in_state: Tensor | None = None,
    *,
    quant_axis: int = 0,
    bit_length: int = 8,
    qmax: int | None = None,
    round_type: RoundType = 0,
    only_observer: bool = False,
) -> Tensor:
    if only_observer:
        return x
    top_level = _linear_top_level(bit_length, qmax)
    return call(quantisation.quantize, x, _shaped(scale, x, quant_axis), top_level, round_type == 1)


@translates(
    "dequantize_linear",
    Old("dequantize_linear", outputs=["Y"]),
    ignores=[*_AVERAGING, "qmin", "round_type"],
)
def dequantize_linear(
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor | None = None,
    in_accum: Tensor | None = None,
    in_state: Tensor | None = None,
    *,
    quant_axis: int = 0,
    bit_length: int = 8,
    qmax: int | None = None,
    only_observer: bool = False,
) -> Tensor:
    if only_observer:
        return x
    return x * _shaped(scale, x, quant_axis) / _linear_top_level(bit_length, qmax)
