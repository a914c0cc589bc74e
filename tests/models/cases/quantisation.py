"""The operators of quantised exports."""

import numpy as np

from .case import JSON, PDMODEL, case, floats, given, old_operator, paddle, stored

X = floats(-2, 3, 4)
# With a scale of 127, these are ties, or are clipped.
TIES = given([-200, -127.6, -2.5, -0.5, 0.5, 1.5, 2.5, 127, 200])


def fixed(values, dtype="float32"):
    tensor = stored(values, dtype)
    tensor.stop_gradient = True
    return tensor


def both(name, new, old, *inputs, gradients=False):
    """Paddle has no public functions for these. `new` and `old` take the name first."""
    case(name, lambda *xs: new(name, *xs), *inputs, only=JSON, gradients=gradients)
    case(name, lambda *xs: old(name, *xs), *inputs, only=PDMODEL, gradients=gradients)


def new_operator(name, *arguments):
    return getattr(paddle._C_ops, name)(*arguments)


def with_own_scale(name, x, gradients, **attributes):
    """The attributes are in Paddle 3's order."""
    both(
        name,
        lambda name, x: new_operator(name, x, *attributes.values()),
        lambda name, x: old_operator(name, {"X": x}, ["Out", "OutScale"], **attributes),
        x,
        gradients=gradients,
    )


def with_stored_scale(name, x, scale, bit_length, round_type):
    is_range = "range" in name

    def new(name, x):
        state = [fixed([0], "int64"), 10] if is_range else [fixed([1]), fixed([1]), 0.9]
        return new_operator(name, x, fixed([scale]), *state, bit_length, True, round_type)[0]

    def old(name, x):
        inputs = {"X": x, "InScale": fixed([scale])}
        attributes = {"bit_length": bit_length, "round_type": round_type, "is_test": True}
        return old_operator(name, inputs, ("Out", "OutScale"), **attributes)

    both(name, new, old, x, gradients="dequantize" in name)


for name in ("fake_quantize_abs_max", "fake_quantize_dequantize_abs_max"):
    with_own_scale(name, X, "dequantize" in name, bit_length=8, round_type=1)
    with_own_scale(name, given([0, 0]), "dequantize" in name, bit_length=4, round_type=0)
for axis in (0, 1):
    name = "fake_channel_wise_quantize_dequantize_abs_max"
    with_own_scale(name, floats(2, 3, 4), True, bit_length=6, round_type=1 - axis, quant_axis=axis)
for name in (
    "fake_quantize_moving_average_abs_max",
    "fake_quantize_range_abs_max",
    "fake_quantize_dequantize_moving_average_abs_max",
):
    with_stored_scale(name, TIES, 127, bit_length=8, round_type=1)
    with_stored_scale(name, TIES, 127, bit_length=8, round_type=0)
    with_stored_scale(name, X, 1.5, bit_length=4, round_type=1)

both(
    "moving_average_abs_max_scale",
    lambda name, x: new_operator(name, x, None, None, 0.9, True)[0],
    lambda name, x: old_operator(name, {"X": x}, ("Out", "OutScale"), is_test=True),
    X,
)
both(
    "fake_dequantize_max_abs",
    lambda name, x: new_operator(name, x, fixed([50]), 127.0),
    lambda name, x: old_operator(name, {"X": x, "Scale": fixed([50])}, max_range=127.0),
    X,
)


def dequantized_by_channel(scales, **attributes):
    both(
        "fake_channel_wise_dequantize_max_abs",
        lambda name, x: new_operator(name, x, list(map(fixed, scales)), *attributes.values()),
        lambda name, x: old_operator(
            name, {"X": x, "Scales": list(map(fixed, scales))}, **attributes
        ),
        floats(2, 3, 4, low=-100, high=100),
    )


dequantized_by_channel([[1, 2]], quant_bits=[8], quant_axis=0, x_num_col_dims=1)
dequantized_by_channel([[1, 2, 3]], quant_bits=[4], quant_axis=1, x_num_col_dims=1)
dequantized_by_channel([[1, 2, 3], [5]], quant_bits=[8, 4], quant_axis=0, x_num_col_dims=1)
dequantized_by_channel([[1, 2, 3, 4], [5]], quant_bits=[8, 4], quant_axis=1, x_num_col_dims=2)


def linear(name, x, scale, axis, bits=8, round_type=0, only_observer=False):
    def operands():
        return fixed(scale), fixed(np.zeros(len(scale)))

    def new(name, x):
        levels = (bits, -(2 ** (bits - 1)), 2 ** (bits - 1) - 1)
        options = (axis, *levels, round_type, True, only_observer)
        return new_operator(name, x, *operands(), fixed([0]), fixed([0]), *options)[0]

    def old(name, x):
        inputs = dict(zip(("X", "Scale", "ZeroPoint"), (x, *operands()), strict=True))
        options = {"round_type": round_type, "only_observer": only_observer}
        return old_operator(name, inputs, ("Y",), quant_axis=axis, bit_length=bits, **options)

    both(name, new, old, x)


for name in ("quantize_linear", "dequantize_linear"):
    linear(name, TIES, [127], axis=-1)
    linear(name, floats(2, 3, 4), [1, 2], axis=0, bits=4, round_type=1)
    linear(name, floats(2, 3, 4), [1, 2, 3], axis=1)
    linear(name, X, [1], axis=-1, only_observer=True)
linear("dequantize_linear", given([[-128, 5], [127, 0]], "int8"), [1, 2], axis=0)
