"""Operators that make a tensor from sizes and constants."""

import numpy as np

from .case import JSON, PDMODEL, case, floats, given, ints, old_operator, paddle


def _filled(x, size, value):
    batch = paddle.shape(x)[0]
    return [
        x + paddle.full([], 0.1),
        paddle.full([1], 2**40 + 1, "int64"),
        paddle.full([2, 3], -np.inf),
        paddle.full([0, 3], 1.5, "float64"),
        paddle.full([2], True, "bool"),
        paddle.full([2], -2.7, "int32"),
        paddle.full([batch, 2], 3.5),
        paddle.full(size, 7, "int32"),
        paddle.full([2, batch], value),
        paddle.full([2], batch, "float32"),
        paddle.full([1], batch, "int64"),
    ]


case("full", _filled, floats(-2, 3), given([2, 3], "int32"), floats(1), gradients=False)
case(
    "full_like",
    lambda x, n: [
        paddle.full_like(x, 1.5),
        paddle.ones_like(x, "int64"),
        paddle.zeros_like(n, "bool"),
        paddle.full_like(n, 3, "float64"),
        paddle.ones_like(paddle.shape(x)),
    ],
    floats(-2, 3),
    ints(),
)
case("full_like", lambda x, value: paddle.full_like(x, value), floats(-2, 3), floats(), only=JSON)
case("fill", lambda x: paddle._C_ops.fill(x, 2.5), floats(-2, 3), only=JSON)
case("fill_any", lambda x: old_operator("fill_any", {"X": x}, value=2.5), floats(3), only=PDMODEL)
case(
    "fill_zeros_like", lambda x: old_operator("fill_zeros_like", {"X": x}), floats(3), only=PDMODEL
)
case(
    "full_batch_size_like",
    lambda x: old_operator(
        "fill_constant_batch_size_like", {"Input": x}, shape=[2, 1], value=0.5, output_dim_idx=1
    ),
    floats(-3, 4),
    only=PDMODEL,
)
case(
    "full_batch_size_like",
    lambda x: paddle._C_ops.full_batch_size_like(x, [2, 1], x.dtype, 0.5, 0, 1, paddle.CPUPlace()),
    floats(-3, 4),
    only=JSON,
)
case(
    "empty",
    lambda x: [
        paddle.shape(paddle.empty([paddle.shape(x)[0], 2])),
        paddle.shape(paddle.empty_like(x)),
    ],
    floats(-3, 4),
)
case(
    "assign_value",
    lambda x: [
        x * paddle.to_tensor([0.1, 0.2, 0.3]),
        x + paddle.assign(np.arange(6, dtype="float32").reshape(2, 3)),
        paddle.assign(np.array([True, False])),
        paddle.assign(np.array([np.inf, -np.inf], "float32")),
        paddle.assign(np.array(0.1, "float64")),
        paddle.assign(np.arange(20, dtype="int32")),
        paddle.assign(np.array([[-3], [4]], "int64")),
    ],
    floats(-2, 3),
)
