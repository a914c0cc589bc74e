"""Operators that join tensors, or split one."""

from .case import case, floats, given, ints, paddle

case(
    "concat",
    lambda x, y: [
        paddle.concat([x, y, x], -1),
        paddle.concat([x]),
        paddle.concat([paddle.shape(x), paddle.shape(y)[1:]]),
    ],
    floats(-2, 3),
    floats(-2, 1),
)
case("concat", lambda x, y: paddle.concat([x, y]), ints(2, 3), ints(0, 3))
case("concat", lambda x, axis: paddle.concat([x, x], axis), floats(2, 3), given([1], "int32"))
case(
    "stack",
    lambda x, y: [
        paddle.stack([x, y], -1),
        paddle.stack([paddle.shape(x)[1], paddle.shape(x)[0]]),
        paddle.stack([paddle.shape(x), paddle.shape(y)], 1),
    ],
    floats(-2, 3),
    floats(-2, 3),
)
case(
    "split",
    lambda x: [*x.split([1, -1, 2], -1), *x.split(2), *paddle.shape(x).split(2)],
    floats(-4, 6),
)
case("split", lambda x: x.split([paddle.shape(x)[0], -1], 1), floats(-2, 6))
case("split", lambda x: paddle.shape(x).split([-1, 1]), floats(-2, 6, 3))
case("split", lambda x, axis: paddle.split(x, 2, axis), floats(2, 4), given([1], "int32"))
case("unbind", lambda x: [*paddle.unbind(x, -1), *paddle.unbind(paddle.shape(x))], floats(-2, 3))
case("unstack", lambda x: paddle.unstack(x, 1), floats(-2, 3, 2))
