"""Values whose rank, dtype or size is not what the file declares, and memory that is shared."""

from functools import partial

from .case import JSON, PDMODEL, F, case, floats, given, ints, paddle, weight
from .control_flow import counter, steps_of

flow = partial(case, gradients=False)
ROWS = floats(-3, 4)
OTHER_BATCHES = ((floats(1, 4),), (floats(2, 4),))


def accumulated(x, first, step):
    def body(i, total):
        return i + 1, step(total, i)

    return paddle.static.nn.while_loop(lambda i, _: i < steps_of(x), body, [counter(), first])[1]


def number_that_becomes_a_matrix(x):
    total = accumulated(x, paddle.full([], 0.0), lambda total, _: total + x)
    return total.sum(), total.max(), paddle.shape(total), total * 2


def branches_of_two_ranks(x):
    chosen = paddle.static.nn.cond(steps_of(x) > 1, lambda: x * 2, lambda: x[0] * 3)
    return chosen.sum(), paddle.shape(chosen)


def squeezed(x):
    first = paddle.squeeze(x, 0)
    return (
        first.sum(),
        paddle.shape(first),
        paddle.shape(first)[0],
        paddle.squeeze(x).mean(),
        paddle.prod(first),
        first,
    )


def backwards(x):
    order = paddle.arange(steps_of(x) - 1, -1, -1)
    return accumulated(x, paddle.zeros([4]), lambda total, i: total * 2 + x[order[i]])


flow("loop_changes_rank", number_that_becomes_a_matrix, ROWS, more_runs=OTHER_BATCHES)
# Paddle 3 refuses to write it.
flow("if_changes_rank", branches_of_two_ranks, ROWS, more_runs=OTHER_BATCHES, only=PDMODEL)
flow("squeeze_open", squeezed, ROWS, more_runs=OTHER_BATCHES)
flow("loop_backwards", backwards, ROWS, more_runs=OTHER_BATCHES)


def sections_from_data(x, first):
    return paddle.split(x, [first[0].astype("int32"), -1], 1)


def no_rows(x):
    kept = paddle.gather(x, paddle.nonzero(x[:, 0] > 100).flatten())
    return kept.reshape([paddle.shape(kept)[0], -1])


flow("split_by_data", sections_from_data, ROWS, given([1], "int64"))
flow("reshape_no_rows", no_rows, ROWS, only=JSON)  # which Paddle 2.6.2 refuses
one_value = partial(flow, tolerance=1e-4)  # Paddle's own sums round, and are divided by a small eps
one_value("group_norm_of_one", lambda x: paddle.nn.GroupNorm(4, 4)(x), floats(1, 4, -1, 1))
one_value("instance_norm_of_one", lambda x: paddle.nn.InstanceNorm2D(4)(x), floats(2, 4, -1, 1))


def copies(x):
    table, y = weight(4, 4), x * 2
    constant = paddle.arange(24, dtype="float32").reshape([6, 4])
    views = (F.relu(table)[: steps_of(x)], constant[: steps_of(x)], x.reshape([-1]), y.T)
    return x.clone(), paddle.assign(table), y, y.clone(), y.expand([2, -1, 4]), *views


flow("outputs_are_copies", copies, ROWS, more_runs=OTHER_BATCHES)

# The last update wins. Paddle 2.6.2 has no gradient that can be relied on here.
REPEATS = (floats(100, 8), ints(4000, low=0, high=100), floats(4000, 8))
case("scatter_repeats", lambda x, i, y: paddle.scatter(x, i, y), *REPEATS)
flow(
    "put_repeats",
    lambda x, i, y: paddle.index_put(x, (i,), y),
    floats(5, 2),
    ints(40),
    floats(40, 2),
)
flow(
    "put_along_repeats",
    lambda x, i, y: paddle.put_along_axis(x, i, y, 0),
    *(floats(5, 3), ints(40, 3, low=0, high=5), floats(40, 3)),
)
