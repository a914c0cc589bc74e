"""Operators that order, search or count."""

from functools import partial

import numpy as np

from .case import JSON, PDMODEL, case, declared_operator, floats, given, ints, old_operator, paddle
from .converted import converted_case


def positions(name):
    def build(x):
        find = getattr(paddle, name)
        return [find(x, 1), find(x, -1, True, "int32"), find(x), find(x, keepdim=True)]

    return build


for name in ["argmax", "argmin"]:
    case(name, positions(name), floats(-2, 3, 4))
    case(name, positions(name), ints(-2, 3, 6, low=0, high=2))
case("argmax", lambda x: paddle.argmax(x), floats())

case("argsort", lambda x: [paddle.sort(x, 1), paddle.argsort(x, -1, True)], floats(-2, 3, 4))
case(
    "argsort",
    lambda x: paddle.argsort(x, descending=True, stable=True),
    ints(-2, 40, low=0, high=3),
    only=JSON,
)

case("topk", lambda x: [*x.topk(2), *x.topk(3, axis=1, largest=False)], floats(-2, 4, 5))
case("topk", lambda x, k: paddle.topk(x, k), floats(-2, 5), given([3], "int32"))
case("topk", lambda x, y: paddle.topk(x, paddle.shape(y).astype("int32")), floats(6), floats(-2))
case(
    "old_top_k",
    lambda x: old_operator("top_k", {"X": x}, ["Out", "Indices"], k=2)[0],
    floats(-2, 5),
    only=PDMODEL,
)
case("kthvalue", lambda x: [*x.kthvalue(2), *x.kthvalue(3, 1, True)], floats(-2, 3, 4))
case("mode", lambda x: [*x.mode(), *x.mode(0, True)], ints(-5, 7, low=0, high=3))

case("unique", lambda x: paddle.unique(x, True, True, True), ints(-12))
case("unique", lambda x: paddle.unique(x, True, True, True, dtype="int32"), ints(-3, 4))
case("unique", lambda x: paddle.unique(x, True, True, True, axis=0), ints(-9, 2, low=0, high=2))
case("unique", lambda x: paddle.unique(x), floats(-3, 4), gradients=False)


def in_order_of_appearance(type, slots):
    def build(x):
        helper = paddle.base.layer_helper.LayerHelper(type)
        outputs = {slot: helper.create_variable_for_type_inference("int64") for slot in slots}
        helper.append_op(type=type, inputs={"X": x}, outputs=outputs, attrs={"dtype": 3})
        return list(outputs.values())

    return build


case("unique", in_order_of_appearance("unique", ["Out", "Index"]), ints(-12), only=PDMODEL)
case(
    "unique_with_counts",
    in_order_of_appearance("unique_with_counts", ["Out", "Index", "Count"]),
    ints(-12),
    only=PDMODEL,
)
for options in [{}, {"axis": 0, "dtype": "int32"}]:
    case(
        "unique_consecutive",
        lambda x, options=options: paddle.unique_consecutive(x, True, True, **options),
        ints(-9, 2, low=0, high=2),
    )

case(
    "searchsorted",
    lambda edges, x: [paddle.searchsorted(edges, x), paddle.searchsorted(edges, x, True, True)],
    given([-3, 0, 0, 2], "int64"),
    ints(-3, 4),
)
case("bincount", lambda x: paddle.bincount(x, minlength=7), ints(-9, low=0))
case("bincount", lambda x, w: paddle.bincount(x, w), ints(-9, low=0), floats(-9), gradients=False)


def histogram(*options, **named):
    return lambda x, *weight: paddle.histogram(x, *options, *weight, **named)


EDGES = given([-3, -2, -1, 0, 0.5, 1, 2, 2.5, np.nan, np.inf])
count = partial(case, "histogram", gradients=False)
count(histogram(7), floats(-5, 41))
count(histogram(4, -2, 2), EDGES)
count(histogram(1, -2, 2), floats(9, dtype="float64"))
count(histogram(4, 3, 3), given([1.5, 1.5]))
count(histogram(5), ints(-60, low=-20, high=20))
count(histogram(3), given([2**40, 2**40 + 1, 2**40 + 2, 2**40 + 3], "int64"))
count(histogram(4, 0.5, 3.7), ints(30, dtype="int32"), only=JSON)
count(histogram(5, -1.5, 1.0), floats(-3, 9), floats(-3, 9), only=JSON)
count(histogram(5, -1.5, 1.0, density=True), floats(-3, 9), floats(-3, 9, low=0), only=JSON)
count(histogram(3, density=True), ints(20), only=JSON)


def extreme_case(name, x, dim, keepdim=False, flatten=False):
    """Paddle has these only for a GPU."""
    axis = None if flatten else dim

    def equivalent(x):
        positions = getattr(paddle, f"arg{name}")(x, axis, keepdim)
        return [getattr(paddle, name)(x, axis, keepdim), positions]

    def build(x):
        shape = np.zeros([abs(size) for size in x.shape]).sum(axis, keepdims=keepdim).shape
        outputs = {"values": (shape, x.dtype), "indices": (shape, "int64")}
        options = {"dim": dim, "keepdim": keepdim, "flatten": flatten}
        return declared_operator(f"{name}_with_index", {"x": x}, outputs, **options)

    converted_case(f"{name}_with_index", build, equivalent, x)


for _name in ("max", "min"):
    extreme_case(_name, floats(2, 5, 3), 1)
    extreme_case(_name, ints(4, 9), -1, keepdim=True)
    extreme_case(_name, floats(2, 3), 0, flatten=True)
    extreme_case(_name, floats(2, 3), 0, keepdim=True, flatten=True)
