"""Arithmetic on two or more operands."""

from .case import JSON, PDMODEL, case, floats, given, ints, old_operator, paddle, weight

NAN = float("nan")


def by_name(name):
    return lambda *operands: getattr(paddle, name)(*operands)


def on_sizes(function):
    """The operands stay Python numbers: traced ones of both signs, and constants."""

    def build(x):
        sizes = paddle.shape(x).astype("int64")
        three, minus_seven = paddle.full([1], 3, "int64"), paddle.full([], -7, "int64")
        pairs = [(sizes, three), (sizes - 9, three), (minus_seven, sizes), (minus_seven, three)]
        return [function(*pair) for pair in pairs] + [function(sizes[0], sizes[1])]

    return build


def with_constant(function):
    def build(x, single):
        number, vector = paddle.full([], 1.5), paddle.full([1], 0.75)
        pairs = [(x, number), (vector, x), (single, vector), (number, single), (number, vector)]
        return [function(*pair) for pair in pairs]

    return build


def along(old_name, axis):
    return lambda x, y: old_operator(f"elementwise_{old_name}", {"X": x, "Y": y}, axis=axis)


for name, old_name in [
    ("add", "add"),
    ("subtract", "sub"),
    ("multiply", "mul"),
    ("divide", "div"),
    ("maximum", "max"),
    ("minimum", "min"),
]:
    case(name, by_name(name), floats(-2, 3, 4), floats(3, 1, low=0.5))
    case(name, with_constant(by_name(name)), floats(-2, 3, low=0.5), floats(low=0.5))
    case(name, by_name(name), ints(-2, 3, low=-20, high=20), given([2, -3, 4], "int64"))
    case(name, on_sizes(by_name(name)), floats(-2, -7))
    case(
        name,
        along(old_name, 1),
        floats(-2, 3, 4, 5),
        floats(3, 4, low=0.5),
        only=PDMODEL,
        gradients=old_name not in ("max", "min"),  # whose gradients ignore the axis in Paddle
    )
case("subtract", along("sub", 0), floats(-2), floats(-2, 3), only=PDMODEL)
case("add", lambda x, y: x + y, floats(0, 3), floats(3), only=JSON)
case(
    "add",
    lambda x: along("add", 1)(paddle.nn.Conv2D(3, 4, 1, bias_attr=False)(x), weight(4)),
    floats(-2, 3, 4, 4),
    only=PDMODEL,
    layers=("Conv2d",),
)
case("multiply", lambda x: x * weight(3), floats(-2, 3))
case("maximum", by_name("maximum"), given([1, 2, 3]), given([1, 5, 0]), only=JSON)  # a tie

for name in ("remainder", "floor_divide"):
    case(name, by_name(name), ints(-4, 3, low=-20, high=20), given([2, -3, 4], "int64"))
    case(name, on_sizes(by_name(name)), floats(-2, -7))
case("remainder", by_name("remainder"), floats(-4, 2), given([0.7, -0.6]), gradients=False)
case("remainder", by_name("remainder"), floats(-4, 2), given([0.7, -0.6]), only=JSON)
case("floor_divide", lambda x: x // 0.3, floats(-4, 2), only=JSON, gradients=False)


def trunc_divide(x, y):
    return paddle._C_ops.trunc_divide(x, y)


case("trunc_divide", trunc_divide, ints(-4, 2, low=-20), given([3, -4], "int64"), only=JSON)
case("trunc_divide", on_sizes(trunc_divide), floats(-2, -7), only=JSON)

case(
    "add_n", lambda x, y: [paddle.add_n([x, y, x]), paddle.add_n([y])], floats(-2, 3), floats(-2, 3)
)

case("elementwise_pow", by_name("pow"), floats(-2, 3, low=0.5), floats(3))
case("elementwise_pow", with_constant(by_name("pow")), floats(-2, 3, low=0.5), floats(low=0.5))
case("elementwise_pow", by_name("pow"), ints(-2, 3), ints(3, low=0, high=4))
case("pow", lambda x: [paddle.pow(x, y) for y in (2, 0.5, -1.5)], floats(-2, 3, low=0.5))
case("pow", lambda x: paddle.pow(x, 3), ints(-2, 3))
case("pow", lambda x: paddle.pow(x, 2.5), given([1, 2, -1, 7], "int64"))
case(
    "pow",
    lambda x, y: old_operator("pow", {"X": x, "FactorTensor": y}),
    floats(-2, 3, low=0.5),
    given([1.5]),
    only=PDMODEL,
    gradients=False,
)

for name in ("fmax", "fmin"):
    case(name, by_name(name), given([1, NAN, 3, -1]), given([2, 1, NAN, -2]), gradients=False)
    case(name, by_name(name), floats(-2, 3), floats(3))
case("heaviside", by_name("heaviside"), given([[-1, 0, 2], [0, 3, -2]]), floats(3))
case("heaviside", by_name("heaviside"), given([-1, 0, 2], "int64"), ints(3))
case("atan2", by_name("atan2"), floats(-2, 3), floats(-2, 3))
case("atan2", by_name("atan2"), ints(-2, 3), ints(-2, 3))
case("copysign", by_name("copysign"), floats(-2, 3), floats(3), only=JSON)
case("copysign", by_name("copysign"), ints(-2, 3), ints(3), only=JSON)
case("lerp", by_name("lerp"), floats(-2, 3), floats(3), floats(-2, 1), gradients=False)
case("lerp", lambda x, y: paddle.lerp(x, y, 0.25), floats(-2, 3), floats(-2, 3))
