"""Operators that read or write the elements that an index or a mask picks."""

import numpy as np

from .case import JSON, PDMODEL, F, bools, case, floats, given, ints, paddle


def _index(values):
    return given(values, "int64")


def _positions(*shape, below, dtype="int64"):
    return ints(*shape, low=0, high=below, dtype=dtype)


def _gather_case(build, *inputs):
    """Paddle 2.6.2 has a wrong gradient along any axis but the first."""
    case("gather", build, *inputs, only=JSON)
    case("gather", build, *inputs, only=PDMODEL, gradients=False)


_gather_case(lambda x, i: [x.gather(i), x.gather(i, 2)], floats(-3, 2, 4), _positions(-5, below=3))
_gather_case(lambda x, i: x.gather(i, 1), floats(2, 4), _positions(3, 1, below=4, dtype="int32"))
_gather_case(lambda x, i: [x.gather(i), x.gather(i, 1)], floats(3, 4), _index(2))
_gather_case(lambda x: x.gather(paddle.full([], 1, "int64"), 1), floats(-2, 3))
case("gather", lambda x, i, axis: x.gather(i, axis), ints(3, 4), _index([3, 0]), _index([1]))
case("gather", lambda x, i: x.gather(i, -2), ints(3, 4, 2), _index([-1, 0]), only=JSON)
case("gather", lambda x, i: x.gather(i), floats(3, 4), _positions(0, below=3), only=JSON)
case("gather", lambda x: paddle.shape(x).gather(paddle.to_tensor([2, 0])), floats(-2, 3, 4))
case("index_select", lambda x, i: x.index_select(i, -1), floats(-2, 4), _positions(-5, below=4))
case("index_select", lambda x: paddle.shape(x).index_select(paddle.to_tensor([1])), floats(-2, 3))
case("gather_nd", lambda x, i: x.gather_nd(i), floats(-3, 3, 2), _positions(-4, 2, 2, below=3))
case("gather_nd", lambda x, i: x.gather_nd(i), floats(3, 3), given([1, 2], "int32"))
case(
    "gather_nd",
    lambda x, i: x.gather_nd(i),
    floats(3, 2),
    _positions(2, 0, below=3),
    gradients=False,
)
case(
    "index_sample",
    lambda x, i: x.index_sample(i),
    floats(-2, 4),
    _positions(-2, 5, below=4, dtype="int32"),
)
case(
    "take_along_axis",
    lambda x, i: x.take_along_axis(i, -1),
    floats(2, 4),
    _positions(1, 3, below=4),
)
case(
    "take_along_axis",
    lambda x, i: x.take_along_axis(i, 0, broadcast=False),
    floats(3, 4),
    _index([[-1, 0]]),
    only=JSON,
    gradients=False,
)

case(
    "put_along_axis",
    lambda x, i, y: x.put_along_axis(i, y, 1),
    floats(2, 4),
    _index([[3, 0], [1, 2]]),
    floats(2, 2),
)
for reduce in ("add", "mul", "mean", "amin", "amax"):
    case(
        "put_along_axis",
        lambda x, i, y, reduce=reduce: [
            x.put_along_axis(i, y, 1, reduce, include_self) for include_self in (True, False)
        ],
        floats(2, 4),
        _index([[3, 3], [1, 2]]),
        floats(2, 2),
    )

case(
    "scatter",
    lambda x, i, y: [x.scatter(i, y), x.scatter(i, y, overwrite=False)],
    floats(-4, 3),
    _index([3, 1]),
    floats(2, 3),
)
case(
    "scatter",
    lambda x, i, y: [x.scatter(i, y), x.scatter(i, y, overwrite=False)],
    ints(4, 3),
    given([[1], [2], [1]], "int32"),
    ints(3, 3),
)
case("scatter", lambda x, i, y: x.scatter(i, y), floats(4, 3), _index(2), floats(3))
case("scatter", lambda x, i, y: x.scatter(i, y), ints(4), _index([-1]), ints(2), only=JSON)
case(
    "scatter_nd_add",
    lambda x, i, y: x.scatter_nd_add(i, y),
    floats(2, 2, 3),
    _positions(5, 2, below=2),
    floats(5, 3),
)
case(
    "scatter_nd_add", lambda i, y: paddle.scatter_nd(i, y, [3]), _positions(4, 1, below=3), ints(4)
)
case(
    "index_add", lambda x, i, y: x.index_add(i, 1, y), floats(2, 4), _index([3, 0, 3]), floats(2, 3)
)
case(
    "index_put",
    lambda x, i, j, y: [x.index_put((i, j), y), x.index_put((i, j), y, accumulate=True)],
    floats(3, 4),
    _index([2, -3]),
    _index([1, 3]),
    floats(2),
    gradients=False,
)
case("index_put", lambda x, mask, y: x.index_put((mask,), y), floats(5, 2), bools(5), floats(2))

case("masked_select", lambda x, mask: x.masked_select(mask), floats(-3, 4), bools(-3, 4))
case("masked_select", lambda x, mask: x.masked_select(mask), floats(3, 1), bools(4))
case("masked_fill", lambda x, mask: x.masked_fill(mask, -1.5), floats(-3, 4), bools(4), only=JSON)
case(
    "masked_fill",
    lambda x, mask, y: x.masked_fill(mask, y),
    ints(4),
    bools(3, 4),
    ints(),
    only=JSON,
)
case("nonzero", lambda x, y: [x.nonzero(), *y.nonzero(as_tuple=True)], bools(-3, 4), ints(2, 6))
case(
    "multiplex",
    lambda x, y, i: paddle.multiplex([x, y], i),
    floats(4, 3),
    floats(4, 3),
    _positions(4, 1, below=2, dtype="int32"),
)
case(
    "gather_tree",
    lambda ids, parents: F.gather_tree(ids, parents),
    ints(4, 2, 3),
    _positions(4, 2, 3, below=3),
)
case("shard_index", lambda x: paddle.shard_index(x, 10, 3, 1), _positions(-8, 1, below=10))

# Paddle writes each of these as several operators.
case(
    "getitem",
    lambda x, i: [x[i], x[:, i], x[i, :, i], x[1:, [0, 2]]],
    floats(-3, 3, 3),
    _positions(2, below=3),
)
case("getitem", lambda x, mask: [x[mask], x[:, mask]], floats(4, 4), bools(4))
case(
    "setitem",
    lambda x, i, mask: [paddle.static.setitem(x * 1, key, 2.0) for key in (i, np.s_[1:, i], mask)],
    floats(3, 4),
    _index([2, 0]),
    bools(3, 4),
    gradients=False,
)
