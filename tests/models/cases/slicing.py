"""Operators that read or write a slice."""

import numpy as np

from .case import JSON, PDMODEL, bools, case, floats, given, ints, old_operator, paddle


def _index(value):
    return given(value, "int32")


case(
    "slice",
    lambda x: [x[1:], x[:, -1], x[0, 1, 2], x[..., -9:9], x[:, None, 1], paddle.shape(x)[-2:]],
    floats(-3, 4, 5),
)
case("slice", lambda x: x[:, : paddle.shape(x)[0]], floats(-3, 4))
case("slice", lambda x: paddle.slice(x, [-1], [1], [3]), ints(-3, 4))
case("slice", lambda x: x[:, 3:1], ints(-3, 4), only=JSON)
case("slice", lambda x, i: [x[i], x[:, i:], paddle.shape(x)[i]], floats(-3, 4), _index(-1))
case(
    "slice",
    lambda x, starts, ends: paddle.slice(x, [1, 0], starts, ends),
    floats(3, 4),
    _index([1, -2]),
    _index([3, 100]),
)

case(
    "strided_slice",
    lambda x: [x[::2], x[:, ::-1], x[-2::-1, 1::3], paddle.shape(x)[::-1]],
    floats(-4, 5),
)
case("strided_slice", lambda x: x[1, 3:0:-2], ints(-4, 5))
for end in (-1, -100, -3):
    case(
        "strided_slice",
        lambda x, end=end: paddle.strided_slice(x, [1], [4], [end], [-1]),
        floats(-2, 6),
        gradients=False,
    )
for bounds in ([4, -1, -2], [1, 5, 2], [100, 1, -3]):
    case(
        "strided_slice",
        lambda x, start, end, step: paddle.strided_slice(x, [1], start, end, step),
        floats(2, 6),
        *(_index([bound]) for bound in bounds),
        gradients=False,
    )


def _set(x, index, value):
    return paddle.static.setitem(x * 1, index, value)


case(
    "set_value",
    lambda x, y, other: [
        _set(x, np.s_[:, -1], y),
        # Paddle 3.3.1 lets a gradient through to the elements that a constant replaces.
        _set(other, np.s_[1:, ::2], 5),
        _set(other, np.s_[0], np.arange(4)),
    ],
    floats(-3, 4),
    floats(-3),
    ints(-3, 4),
)
case("set_value", lambda x: _set(x, np.s_[1:], -np.inf), floats(-3, 4), gradients=False)
case("set_value", lambda x, y: _set(x, np.s_[::-1, 1], y), floats(-3, 4), floats(-3))
case("set_value", lambda x, y: _set(x, np.s_[:, 3:0:-2], y), floats(-3, 4), floats(2))
case("set_value", lambda x, y: _set(x, np.s_[1, :, None], y), ints(2, 3, 4), ints(3, 1, 4))
case("set_value", lambda x, y: _set(x, np.s_[None, ..., 0], y), floats(2, 3, 4), floats(1, 2, 3))
case("set_value", lambda x, i: _set(x, np.s_[:, i], 7), ints(-3, 4), _index(-2))
case("set_value", lambda x: _set(x, np.s_[: paddle.shape(x)[1]], True), bools(-4, -2))
case("set_value", lambda x: paddle.static.setitem(paddle.shape(x), 1, -1), floats(-3, 4))

case("crop", lambda x: paddle.crop(x, [2, -1], [1, 2]), floats(4, 5))
case(
    "crop",
    lambda x, shape, at: paddle.crop(x, shape, at),
    floats(4, 5),
    _index([2, 3]),
    _index([1, 2]),
)
case(
    "crop1",
    lambda x, y: old_operator("crop", {"X": x, "Y": y}, offsets=[1, 2]),
    floats(4, 5),
    floats(2, 2),
    only=PDMODEL,
    gradients=False,
)
