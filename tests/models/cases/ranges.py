"""Evenly spaced numbers, and other regular patterns."""

from .case import JSON, case, floats, given, paddle


def _ranges(x, end, fraction):
    size = paddle.shape(x)[0]
    return [
        paddle.arange(5),
        paddle.arange(7, -2, -3, "int32"),
        paddle.arange(0, 0.3, 0.1, "float32"),
        paddle.arange(0, 0.3, 0.1, "float64"),
        paddle.arange(size),
        paddle.arange(end=size, dtype="float32"),
        paddle.arange(0.5, size, 0.5, "float32"),
        paddle.arange(1, end, size, "int64"),
        paddle.arange(end, 0, -2, "float32"),
        paddle.arange(0, fraction, 0.1, "float32"),
    ]


case("arange", _ranges, floats(-3), given([9], "int64"), given([0.3]), gradients=False)
case(
    "arange",
    lambda n: [paddle.arange(4, 1), paddle.arange(4, n), paddle.arange(4, 1, n)],
    given(2, "int64"),
    only=JSON,
)
case(
    "linspace",
    lambda x, start: [
        paddle.linspace(-1, 1, 7),
        paddle.linspace(-7, 3, 4, "int32"),
        paddle.linspace(2, 10, 1, "float64"),
        paddle.linspace(start, 1, paddle.shape(x)[0].astype("int32")),
    ],
    floats(-5),
    floats(1),
    gradients=False,
)
case(
    "logspace",
    lambda x: [x * paddle.logspace(-1, 1, 3), paddle.logspace(0, 3, 5, 2, "int32")],
    floats(3),
)
case(
    "eye",
    lambda x: [x * paddle.eye(3), paddle.eye(2, 4, "int64"), paddle.eye(paddle.shape(x)[:1])],
    floats(-3, 3),
)
case("tril_indices", lambda x: [x + 1, paddle.tril_indices(3, 4, 1)], floats(1))
case("triu_indices", lambda x: [x + 1, paddle.triu_indices(4, 3, -1, "int32")], floats(1))
