"""Operators that give their operand back, perhaps in another dtype."""

from .case import JSON, PDMODEL, bools, case, floats, ints, old_operator, paddle


def in_each_dtype(x):
    return [paddle.cast(x, dtype) for dtype in ("float64", "int32", "int64", "bool", "float32")]


def assigned_to_variable(x):
    variable = x * 2
    before = variable + 1
    paddle.assign(x * 3, variable)
    return [before, variable + 1]


case("cast", in_each_dtype, floats(-2, 3, low=-4, high=4))
case("cast", in_each_dtype, bools(-2, 3))
case("cast", lambda x: x.astype("uint8"), ints(-2, 3, low=-300, high=300))
case("cast", lambda x: in_each_dtype(paddle.shape(x) - 2), floats(-2, -3))
case("cast", lambda x: in_each_dtype(paddle.shape(x) > 2), floats(-2, -3))
case("cast", lambda x: [x, *in_each_dtype(paddle.full([], -2.7))], floats(2), gradients=False)

case("assign", lambda x: paddle.assign(x) * 2, floats(-2, 3))
case("assign", lambda x: paddle.assign(paddle.shape(x)), floats(-2, 3))
case("assign_out_", assigned_to_variable, floats(-2, 3), gradients=False)
case("share_data", lambda x: x.detach() * x, floats(-2, 3))
case("memcpy", lambda x: paddle._C_ops.memcpy(x, 0), floats(-2, 3), only=JSON, gradients=False)
case(
    "memcpy",
    lambda x: old_operator("memcpy", {"X": x}, dst_place_type=0),
    floats(-2, 3),
    only=PDMODEL,
    gradients=False,
)
case("print", lambda x: paddle.static.Print(x, message="x") * 2, floats(-2, 3), gradients=False)


def assigned_in_place(x, y):
    target = x * 2
    paddle.assign(y, target)
    return target + x


case("assign_out", assigned_in_place, floats(2, 3), floats(2, 3), gradients=False, only=PDMODEL)
case(
    "empty_like",
    lambda x: paddle.shape(paddle._C_ops.empty_like(x, x.dtype, paddle.base.core.Place())),
    floats(-2, 3),
    only=JSON,
)
