"""Operators that reduce some axes of a tensor."""

import math

from .case import JSON, PDMODEL, bools, case, floats, given, ints, old_operator, paddle

TIES = given([[1, 3, 3, 1], [2, 2, 2, 2], [0, 5, 1, 4]])
WITH_NAN = given([[1, math.nan, 3, 7], [2, 8, 4, 5], [math.nan, 9, math.nan, 6]])


def each_way(name):
    def build(x):
        reduce = getattr(paddle, name)
        return [
            reduce(x, axis=1),
            reduce(x, axis=[0, -1], keepdim=True),
            reduce(x, axis=[-1, 0]),
            reduce(x),
            reduce(x, keepdim=True),
        ]

    return build


def whole(name):
    return lambda x: getattr(paddle, name)(x)


for name in ["sum", "mean", "prod", "max", "min", "amax", "amin", "logsumexp"]:
    case(name, each_way(name), floats(-2, 3, 4))
    case(name, whole(name), floats())
for name in ["sum", "prod", "max", "min"]:
    case(name, each_way(name), ints(-2, 3, 2, low=1, dtype="int32"))
    # These are folded.
    case(name, lambda x, name=name: whole(name)(paddle.shape(x)), floats(-2, 3, -4))
    case(
        name,
        lambda x, name=name: getattr(paddle, name)(paddle.shape(x), 0, keepdim=True),
        floats(-2, 3, -4),
    )
for name in ["max", "min", "amax", "amin"]:
    case(name, lambda x, name=name: getattr(paddle, name)(x, 1), TIES, only=JSON)
for name in ["all", "any"]:
    case(name, each_way(name), bools(-2, 2, 2))
    case(name, whole(name), bools())
    case(name, lambda x, name=name: whole(name)(paddle.shape(x) > 2), floats(-2, 3))

case("sum", each_way("sum"), bools(-2, 3, 4))
case("sum", lambda x: x.sum(1, dtype="float64"), floats(-2, 3))
case("sum", lambda x: x.sum(1, dtype="int32"), ints(-2, 3))
case("sum", lambda x: x.sum(0), floats(0, 3), only=JSON, gradients=False)
case("sum", lambda x, axis: paddle.sum(x, axis), floats(2, 3), given([1], "int64"), gradients=False)
case("mean", lambda x: x.mean(1), ints(-4, 3), only=JSON)
case("mean_all", lambda x: paddle._C_ops.mean_all(x), floats(-2, 3), only=JSON)
case("mean_all", lambda x: old_operator("mean", {"X": x}), floats(-2, 3), only=PDMODEL)
case("nansum", lambda x: paddle._C_ops.nansum(x, [1], None, True), WITH_NAN, only=JSON)

for name in ["var", "std"]:
    case(
        name,
        lambda x, name=name: getattr(paddle._C_ops, name)(x, [0, 2], True, False, 0.0),
        floats(-2, 3, 4),
        only=JSON,
        reference=lambda x, name=name: getattr(paddle, name)(x, [0, 2], False, True),
    )

case("median", lambda x: [x.median(1), x.median(0, True), x.median()], floats(-3, 4), only=JSON)
case("median", lambda x: paddle.median(x, -1, mode="min"), floats(-3, 4), only=JSON)
case(
    "nanmedian",
    lambda x: [x.nanmedian(1, keepdim=False), x.nanmedian(keepdim=True)],
    WITH_NAN,
    only=JSON,
)
case("nanmedian", lambda x: paddle.nanmedian(x, [0, 2], keepdim=True), floats(-2, 3, 4), only=JSON)
case("nanmedian", lambda x: paddle.nanmedian(x, 1, mode="min"), WITH_NAN, only=JSON)
