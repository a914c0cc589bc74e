"""Operators that read a slice."""

from .case import JSON, PDMODEL, case, floats, given, ints, old_operator, paddle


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
