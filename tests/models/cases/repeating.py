"""Operators that broadcast or repeat a tensor."""

from .case import PDMODEL, case, floats, given, ints, old_operator, paddle

case("expand", lambda x: [x.expand([2, -1, 3]), x.expand([paddle.shape(x)[0], 2])], floats(-3, 1))
case("expand", lambda x, shape: x.expand(shape), ints(), given([2, 3], "int32"))
case("expand_as", lambda x, y: paddle.expand_as(x, y), floats(3, 1), floats(2, 3, 4))
case(
    "tile",
    lambda x: [x.tile([2]), x.tile([2, 1, 2]), x.tile([1, paddle.shape(x)[0]])],
    floats(-2, 3),
)
case("tile", lambda x, times: x.tile(times), ints(), given([2, 3], "int32"))
case(
    "expand1",
    lambda x: old_operator("expand", {"X": x}, expand_times=[2, 3]),
    floats(-2, 3),
    only=PDMODEL,
)
case("broadcast_tensors", lambda x, y: paddle.broadcast_tensors([x, y]), floats(2, 1), floats(3))
case("meshgrid", lambda x, y: paddle.meshgrid(x, y), floats(-2), floats(-3))
case(
    "repeat_interleave",
    lambda x, n: [paddle.repeat_interleave(x, 2), paddle.repeat_interleave(x, n, -1)],
    floats(2, 3),
    given([2, 0, 1], "int32"),
)
