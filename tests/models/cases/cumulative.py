"""Running sums, products and extremes."""

from .case import JSON, PDMODEL, case, floats, ints, old_operator, paddle

FLAGS = [(True, False), (False, True), (True, True)]


def with_flags(name):
    return lambda x: [getattr(paddle._C_ops, name)(x, 1, False, *flags) for flags in FLAGS]


def old_with_flags(name):
    return lambda x: [
        old_operator(name, {"X": x}, axis=1, exclusive=e, reverse=r) for e, r in FLAGS
    ]


case("cumsum", lambda x: [x.cumsum(1), x.cumsum(-1), x.cumsum()], floats(-2, 3, 4))
case("cumsum", lambda x: x.cumsum(0), ints(-2, 3, dtype="int32"))
case("cumsum", lambda x: [x.cumsum(0), x.cumsum()], floats(), gradients=False)
case("cumsum", with_flags("cumsum"), floats(-2, 3, 4), only=JSON)
case("cumsum", old_with_flags("cumsum"), floats(-2, 3, 4), only=PDMODEL)

case("cumprod", lambda x: paddle.cumprod(x, -2), floats(-2, 3, 4))
case("cumprod", lambda x: paddle.cumprod(x, 0), ints(-2, 3, dtype="int32"))
case(
    "cumprod",
    lambda x: [paddle._C_ops.cumprod(x, 1, *flags) for flags in FLAGS],
    floats(-2, 3, 4),
    only=JSON,
)

case("logcumsumexp", lambda x: [x.logcumsumexp(1), x.logcumsumexp()], floats(-2, 3, 4))
case("logcumsumexp", with_flags("logcumsumexp"), floats(-2, 3), only=JSON, gradients=False)

case("cummax", lambda x: paddle.cummax(x, 1), ints(-2, 9, low=0, high=3))
case("cummax", lambda x: paddle.cummax(x, 0, "int32"), floats(-4, 3), gradients=False)
case("cummin", lambda x: paddle.cummin(x, -1), ints(-2, 9, low=0, high=3))
