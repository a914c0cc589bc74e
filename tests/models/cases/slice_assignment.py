"""Operators that write a slice."""

import numpy as np

from .case import bools, case, floats, given, ints, paddle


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
case("set_value", lambda x, i: _set(x, np.s_[:, i], 7), ints(-3, 4), given(-2, "int32"))
case("set_value", lambda x: _set(x, np.s_[: paddle.shape(x)[1]], True), bools(-4, -2))
case("set_value", lambda x: paddle.static.setitem(paddle.shape(x), 1, -1), floats(-3, 4))
