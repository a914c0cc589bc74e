"""Operators that pick each element from one of their operands."""

from .case import JSON, bools, case, floats, given, ints, paddle

INF = float("inf")


def clipped(x):
    return [paddle.clip(x, -1, 3), paddle.clip(x, min=0), paddle.clip(x, max=1)]


case("where", lambda c, x, y: paddle.where(c, x, y), bools(-2, 3), floats(-2, 3), floats(-2, 3))
case("where", lambda c, x, y: paddle.where(c, x, y), bools(2, 1), ints(3), ints(2, 3))
case("where", lambda c, x: paddle.where(c, x, paddle.full([1], 2.5)), bools(1), floats(1))

case("clip", clipped, floats(-4, 3, low=-4, high=4))
case("clip", clipped, ints(-4, 3, dtype="int32"))
case("clip", clipped, ints(-4, 3))
case("clip", lambda x: paddle.clip(x, -1, 3), given([-1, 0, 3]), only=JSON)  # on the bounds
case("clip", lambda x: paddle.clip(x, min=0), given([INF, -INF, 1]), gradients=False)
case("clip", lambda x: paddle.clip(paddle.shape(x), 3, 4), floats(-2, -3, -5))
case(
    "clip",
    lambda x, low, high: [paddle.clip(x, low, high), paddle.clip(x, max=high)],
    floats(-4, 3),
    given([-0.5]),
    given(1.0),
    gradients=False,
)
