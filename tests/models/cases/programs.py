"""Seeded random programs, which chain operators in ways that the other cases do not."""

import random

from .case import F, case, floats, paddle, weight

COUNT = 150


def any_axis(generator, x):
    return generator.randrange(-x.ndim, x.ndim)


def size_of(x, axis):
    """A tensor if the graph leaves the size open, as in a real export."""
    return x.shape[axis] if x.shape[axis] >= 0 else paddle.shape(x)[axis]


def activate(generator, x):
    return generator.choice([F.silu, F.gelu, paddle.tanh, F.sigmoid, F.hardswish, F.elu])(x)


def shift_and_scale(generator, x):
    return x * generator.uniform(-2, 2) + generator.uniform(-1, 1)


def log_softmax_above_the_floor(x, axis):
    """Paddle's CPU kernel floors `x - max` at -64, which a loaded model does not copy."""
    return F.log_softmax(x, axis).clip(min=-64)


def normalise(generator, x):
    return generator.choice([F.softmax, log_softmax_above_the_floor])(x, any_axis(generator, x))


def subtract_a_reduction(generator, x):
    reduction = generator.choice([paddle.mean, paddle.logsumexp, paddle.sum])
    return x - reduction(x, axis=any_axis(generator, x), keepdim=True) / 4


def swap_last_axes(generator, x):
    return x.transpose([0, 1, 3, 2])


def cut(generator, x):
    axis = generator.choice([2, 3])
    return paddle.slice(x, [axis], [0], [size_of(x, axis) // 2 + 1])


def join(generator, x):
    return paddle.concat(
        [x, paddle.flip(x, [any_axis(generator, x)])], generator.choice([0, 2, -1])
    )


def flatten_and_restore(generator, x):
    flat = paddle.cumsum(x.flatten(2), -1) / 8
    return flat.reshape([size_of(x, axis) for axis in range(4)])


def pad(generator, x):
    return F.pad(
        x, [generator.randrange(3) for _ in range(4)], generator.choice(["constant", "replicate"])
    )


def convolve(generator, x):
    kernel, padding = generator.choice([(1, 0), (3, 1), (3, "SAME"), (2, [1, 0, 0, 1])])
    layer = paddle.nn.Conv2D(
        x.shape[1], generator.choice([2, 4]), kernel, generator.choice([1, 2]), padding
    )
    return layer(x)


def upsample(generator, x):
    if generator.random() < 0.3:
        return paddle.nn.Conv2DTranspose(x.shape[1], 2, 2, 2)(x)
    size = [size_of(x, axis) + generator.randrange(1, 4) for axis in (2, 3)]
    return F.interpolate(x, size, mode="bilinear", align_corners=generator.random() < 0.5)


def pool(generator, x):
    return F.avg_pool2d(x, 3, generator.choice([1, 2]), 1, exclusive=generator.random() < 0.5)


def batch_norm(generator, x):
    layer = paddle.nn.BatchNorm2D(x.shape[1])
    layer.eval()
    return layer(x)


def mix_channels(generator, x):
    channels = x.shape[1]
    mixed = paddle.nn.Linear(channels, 4)(x.transpose([0, 2, 3, 1]))
    return paddle.nn.LayerNorm(4)(mixed).transpose([0, 3, 1, 2])


def gate(generator, x):
    return x * F.sigmoid(F.adaptive_avg_pool2d(x, 1) + weight(x.shape[1], 1, 1))


def residual(generator, x):
    return x + generator.choice([activate, normalise, batch_norm, gate])(generator, x)


STEPS = [
    *[activate, shift_and_scale, normalise, subtract_a_reduction, swap_last_axes, cut, join],
    *[flatten_and_restore, pad, convolve, upsample, pool, batch_norm, mix_channels, gate, residual],
]


def program(seed):
    def build(x):
        generator, values = random.Random(seed), [x]
        for _ in range(generator.randrange(3, 9)):
            # Paddle forgets the number of channels when some other size is a tensor.
            steps = STEPS if values[-1].shape[1] > 0 else STEPS[:8]
            values.append(generator.choice(steps)(generator, values[-1]))
        return [values[-1], values[generator.randrange(1, len(values) - 1)]]

    return build


for _seed in range(COUNT):
    _sizes = random.Random(_seed).choices([-7, -4, 5, 6], k=2)
    case("program", program(_seed), floats(-2, 3, *_sizes), tolerance=1e-4)
