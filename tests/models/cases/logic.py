"""Comparisons, and logical and bitwise operators."""

from .arithmetic import NAN, by_name, on_sizes, with_constant
from .case import JSON, PDMODEL, bools, case, floats, given, ints, old_operator, paddle

INF = float("inf")

for name in ("equal", "not_equal", "less_than", "less_equal", "greater_than", "greater_equal"):
    case(name, by_name(name), given([[1, 2, NAN], [0, 3, INF]]), given([1, 2.5, INF]))
    case(name, with_constant(by_name(name)), given([0.5, 0.75, 1.5, 2]), given(1.5))
    case(name, on_sizes(by_name(name)), floats(-3, -7))
case(
    "less_than",
    lambda x, y: old_operator("less_than", {"X": x, "Y": y}, dtype="bool", axis=0),
    ints(-2, 3),
    ints(-2),
    only=PDMODEL,
)

case(
    "equal_all",
    lambda x, y: [paddle.equal_all(x, other) for other in (x, x + 1, y)],
    ints(-2, 3),
    ints(-3, 3),
)


def closeness(name):
    options = [{}, {"rtol": 0.01, "equal_nan": True}, {"atol": 0.2, "equal_nan": True}]
    return lambda x, y: [getattr(paddle, name)(x, y, **each) for each in options]


for name in ("isclose", "allclose"):
    case(name, closeness(name), given([1, 10, 0.5, NAN]), given([1, 10.05, 0.6, NAN]))
for name in ("isnan", "isinf", "isfinite"):
    case(name, by_name(name), given([1, NAN, INF, -INF]))


def on_conditions(function):
    return lambda x: function(paddle.shape(x) > 2, paddle.shape(x) < 4)


for word in ("and", "or", "xor"):
    logical, bitwise = f"logical_{word}", f"bitwise_{word}"
    case(logical, by_name(logical), bools(-4, 3), bools(3))
    case(logical, by_name(logical), given([0, 0, 2, -1]), given([0, 1, 0, 3]))
    case(logical, on_conditions(by_name(logical)), floats(-2, -3, -4))
    case(bitwise, by_name(bitwise), ints(-4, 3), ints(3))
    case(bitwise, by_name(bitwise), bools(-4, 3), bools(3))
case("logical_not", by_name("logical_not"), bools(-4, 3))
case("logical_not", lambda x: paddle.logical_not(paddle.shape(x) > 2), floats(-2, -3))
case("bitwise_not", by_name("bitwise_not"), ints(-4, 3))
case("bitwise_not", by_name("bitwise_not"), bools(-4, 3))


def shifts(name):
    return lambda x, y: [getattr(paddle, name)(x, y, arithmetic) for arithmetic in (True, False)]


for name in ("bitwise_left_shift", "bitwise_right_shift"):
    for dtype in ("int32", "uint8"):
        values = given([[100], [1], [-77 if dtype == "int32" else 200]], dtype)
        case(name, shifts(name), values, given([0, 1, 5, 31, 32, 40], dtype), only=JSON)
