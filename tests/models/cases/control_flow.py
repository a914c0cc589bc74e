"""Loops, branches and arrays. Paddle's static gradients through them are tested apart."""

from functools import partial

from .case import F, case, floats, given, paddle, weight

flow = partial(case, gradients=False)


def counter(value=0):
    return paddle.full([], value, "int64")


def steps_of(x):
    return paddle.shape(x)[0].astype("int64")


def recurrence(x):
    """It counts to a size, reads outer values, and calls a layer."""
    layer = paddle.nn.Linear(3, 3)

    def step(i, state):
        return i + 1, paddle.tanh(layer(state) + x[i])

    first = [counter(), paddle.zeros([3])]
    return paddle.static.nn.while_loop(lambda i, _: i < steps_of(x), step, first)


def halving(x):
    def step(y, count):
        return y / 2, count + 1

    return paddle.static.nn.while_loop(lambda y, _: y.abs().max() > 1, step, [x * 1, counter()])


def growing(x):
    def step(i, rows):
        return i + 1, paddle.concat([rows, rows[-1:] * 2])

    return paddle.static.nn.while_loop(lambda i, _: i < 3, step, [counter(), x * 1])[1]


def counter_that_becomes_a_tensor(x):
    def step(total, copy):
        return total + (x > 0).astype("int64").sum(), total * 1

    return paddle.static.nn.while_loop(lambda total, _: total < 7, step, [counter(), counter()])


def nested(x):
    def outer(i, total):
        def inner(j, part):
            kept = paddle.static.nn.cond(x[j].sum() > 0, lambda: part + x[j], lambda: part * 0.5)
            return j + 1, kept

        return i + 1, paddle.static.nn.while_loop(lambda j, _: j <= i, inner, [counter(), total])[1]

    first = [counter(), paddle.zeros([3])]
    return paddle.static.nn.while_loop(lambda i, _: i < steps_of(x), outer, first)[1]


flow("while", recurrence, floats(-4, 3), layers=("Linear",))
flow("while_no_times", halving, given([0.5, -0.25]))
flow("while_on_data", halving, given([0.5, -37.0]))
flow("while_growing", growing, floats(-2, 3))
flow("while_counter", counter_that_becomes_a_tensor, given([1.0, -1.0, 2.0]))
flow("while_nested", nested, floats(-4, 3))


def branches(x):
    shift = weight(3)
    return paddle.static.nn.cond(
        x.sum() > 0,
        lambda: (F.relu(x) + shift, counter(1)),
        lambda: (x[:1] * shift, steps_of(x)),
    )


flow("if", branches, given([[1.0, -2, 3], [4, 5, 6]]))
flow("if_not", branches, given([[1.0, -2, 3], [-4, -5, 6]]))


def filled_array(x):
    array = paddle.tensor.create_array("float32")

    def step(i):
        paddle.tensor.array_write(x[i] * 2, paddle.tensor.array_length(array), array)
        return i + 1

    paddle.static.nn.while_loop(lambda i: i < steps_of(x), step, [counter()])
    return array


def arrays(x):
    array = filled_array(x)
    one = paddle.full([1], 1, "int64")
    paddle.tensor.array_write(x[0] - 1, one, array)
    read = paddle.tensor.array_read(array, one)
    length = paddle.tensor.array_length(array)
    return paddle.stack(array), paddle.concat(array), read, length, array[2]


def array_copies(x):
    array = filled_array(x)
    copy = paddle.assign(array)
    paddle.tensor.array_write(x[0], paddle.full([1], 0, "int64"), array)
    return paddle.stack(copy), paddle.stack(array), paddle.stack(array[1:3])


flow("arrays", arrays, floats(-4, 3))
flow("array_copies", array_copies, floats(-4, 3))
