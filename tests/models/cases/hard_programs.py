"""Seeded random programs of the kinds that have given wrong numbers in silence.

They open with large offsets or an outlier, and go on through the steps of programs.py and near
misses of what the optimiser rewrites. Some end in a value whose rank or dtype is in doubt. Each
also runs at sizes of 1.
"""

import random
from functools import partial

import numpy as np

from . import programs
from .case import JSON, Case, F, Input, floats, paddle, stored, weight
from .changing_types import accumulated
from .control_flow import counter

MEANS, SPREADS = np.array([39.9, 1.7e9, 101325]), np.array([0.01, 3600, 50])


def measurements(shape):
    def make(random, size):
        noise = random.normal(size=size) * SPREADS[:, None, None]
        return (noise + MEANS[:, None, None]).astype("float32")

    return Input(shape, make)


def standardise(generator, x):
    x = (x - stored(MEANS[:, None, None])) / stored(SPREADS[:, None, None])
    return paddle.nn.Conv2D(3, 4, 1)(x)


def with_outlier(shape):
    def make(random, size):
        x = random.uniform(-2, 2, size).astype("float32")
        x.flat[random.integers(x.size)] = random.choice([1e6, -1e9])
        return x

    return Input(shape, make)


def saturate(generator, x):
    return paddle.tanh(paddle.nn.Conv2D(16, 16, 3, padding=1)(x))


def norm_with_an_ending(generator, x):
    centred = x - x.mean(-1, keepdim=True)
    variance = (centred**2).mean(generator.choice([-1, -1, 1]), keepdim=True)
    y = centred / paddle.sqrt(variance + 0.25)
    return generator.choice([y, y.clip(-1, 1) * 1.5, y.clip(-1, 1) * 2 / 2])


def nearly_an_activation(generator, x):
    top, shift = generator.choice([6, 6, 5.5]), generator.choice([3, 3, 2.9])
    return generator.choice([x * (x + shift).clip(0, top) / 6, x * F.sigmoid(x * (shift / 3))])


def learned_number(generator, x):
    return F.hardswish(x) * weight(1) + weight(1)


def attention(generator, x):
    scores = paddle.matmul(x * 0.25, x, transpose_y=True)
    if generator.random() < 0.5:
        scores = scores + scores.mean(generator.choice([0, 1, 2]), keepdim=True)
    return paddle.matmul(F.softmax(scores), x)


def layer_called_twice(generator, x):
    layer, norm = paddle.nn.Conv2D(x.shape[1], x.shape[1], 1), paddle.nn.BatchNorm2D(x.shape[1])
    norm.eval()
    return norm(layer(F.relu(norm(layer(x))))) + layer(x)


ANY_CHANNELS = [*programs.STEPS[:8], norm_with_an_ending, nearly_an_activation, learned_number]
STEPS = [*ANY_CHANNELS, *programs.STEPS[8:], attention, layer_called_twice]


def reductions_of(generator, x):
    # A mean of squares does not cancel, so its error stays small beside it.
    reduce = generator.choice([paddle.sum, paddle.mean, paddle.max])
    return [reduce(x * x), paddle.shape(x), x * 2 + 1]


def loop_from_a_number(generator, x, from_an_integer):
    first = counter(1) if from_an_integer else paddle.full([], 1.0)
    total = accumulated(x, first, lambda total, i: total.astype("float32") * 0.5 + x[i])
    return reductions_of(generator, total)


def squeeze_an_open_size(generator, x, from_an_integer):
    return reductions_of(generator, paddle.squeeze(x, generator.choice([0, [0, 2], None])))


def views_of_what_is_held(generator, x, from_an_integer):
    table = weight(4, 3)
    return [
        x.clone(),
        x.transpose([1, 0, 2, 3]),
        paddle.assign(table),
        (table * 2)[: paddle.shape(x)[0]],
    ]


ENDINGS = [loop_from_a_number, squeeze_an_open_size, views_of_what_is_held, None, None]


def hard_program(seed, format):
    choices = random.Random(seed)
    make_input, channels, opening = choices.choice(
        [(lambda shape: floats(*shape), 3, None)] * 2
        + [(measurements, 3, standardise), (with_outlier, 16, saturate)]
    )

    def build(x, from_an_integer=False):
        generator = random.Random(-seed)
        values = [opening(generator, x) if opening else x]
        for _ in range(generator.randrange(2, 6)):
            # Paddle forgets the number of channels when some other size is a tensor.
            steps = STEPS if values[-1].shape[1] > 0 else ANY_CHANNELS
            values.append(generator.choice(steps)(generator, values[-1]))
        ending = generator.choice(ENDINGS)
        endings = ending(generator, values[-1], from_an_integer) if ending else []
        return [values[-1], generator.choice(values[:-1]) * 1, *endings]

    side = 18 if channels == 16 else 6  # where Winograd's method starts to pay
    first = make_input((-2, channels, -side, -side - 1))
    others = [(1, channels, 1, choices.choice([1, 5])), (choices.choice([1, 3]), channels, 4, 9)]
    more_runs = tuple((make_input(shape),) for shape in others)
    case = Case("hard", f"hard-{seed}", build, (first,), None, False, 1e-4, more_runs=more_runs)
    # Paddle 3 writes a loop that changes a dtype, but its static executor cannot run one.
    if format == JSON and choices.random() < 0.5:
        case.build, case.reference = partial(build, from_an_integer=True), build
    return case
