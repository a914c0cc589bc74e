"""Operators that change a tensor's shape."""

from .case import case, floats, paddle

case("reshape", lambda x: x.reshape([0, -1, 2]), floats(-2, 3, 4))
case("reshape", lambda x, y: paddle.reshape(x, paddle.shape(y)), floats(-2, 3, 4), floats(-4, -6))
