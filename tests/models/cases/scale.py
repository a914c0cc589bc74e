"""A tensor times a number, plus a number."""

from .case import JSON, case, floats, given, ints, paddle


def scaled(x):
    return [paddle.scale(x, 2.5, -1.5), paddle.scale(x, -3.0, 2.0, bias_after_scale=False)]


case("scale", scaled, floats(-2, 3))
case("scale", scaled, ints(-2, 3, dtype="int32"))
case("scale", scaled, floats(dtype="float64"))
case("scale", lambda x: scaled(paddle.shape(x)) + scaled(paddle.full([1], 0.3)), floats(-2, -3))
case("scale", lambda x, y: paddle.scale(x, y, 1.0), floats(), given([1.5]), gradients=False)
case("scale", lambda x, y: paddle.scale(x, y), ints(-2, 3), given([2.5]))

case("increment", lambda x: paddle.increment(x * 2, 1.5), floats(1), gradients=False)
case("increment", lambda x: paddle.increment(paddle.shape(x), 2), floats(-3))
case(
    "increment_operator",
    lambda x: paddle._C_ops.increment(x * 2, 1.5),
    floats(1),
    only=JSON,
    gradients=False,
)
