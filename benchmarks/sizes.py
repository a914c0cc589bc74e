"""The shapes that each device is timed on."""

from collections.abc import Iterator

import torch

from .cases import (
    Case,
    compiled_model,
    cross_entropy,
    elementwise,
    focal,
    hardsigmoid,
    huber,
    log_loss,
    margin,
    maxout,
    smooth,
    smooth_indices,
    temporal_shift,
    with_liger,
)


def cpu_cases(dtype: torch.dtype) -> Iterator[Case]:
    """About 256, 2^20 and 2^24 elements."""
    for rows in (256, 2**20, 2**24):
        yield huber((rows, 1))
        yield margin((rows, 1))
        yield log_loss((rows, 1))
    for shape in [(4, 16, 2, 2), (16, 64, 32, 32), (64, 256, 32, 32)]:
        yield maxout(shape, 4)
        yield hardsigmoid(shape)
        yield temporal_shift(shape, min(shape[0], 8))
        for name in ("add", "mul", "div"):
            yield elementwise(name, shape, 1)
    for anchors in [(16, 16), (13000, 80), (210000, 80)]:
        yield focal(anchors)
    yield maxout((16, 64, 32, 32), 2, channels_last=True)
    yield maxout((1024, 1200), 5)
    for matrix in [(16, 16), (1024, 1024), (4096, 10000)]:
        yield smooth(matrix)
        yield smooth_indices(matrix, dtype)
    for shape in [(4, 4, 4, 4), (7, 3, 224, 224), (112, 3, 224, 224)]:
        yield elementwise("sub", shape, 1)
    yield elementwise("sub", (1024, 1024), 0)
    yield elementwise("sub", (7, 224, 224, 3), 3)
    yield cross_entropy((16, 16), "indices")
    for logits in [(1024, 1000), (4096, 10000), (512, 50257), (8, 19, 256, 256)]:
        for variant in ("indices", "prior", "soft"):
            yield cross_entropy(logits, variant)
    if dtype == torch.float32:  # in bfloat16 the matrix products would be all that is timed
        yield compiled_model(128)
        yield compiled_model(4096)


def cuda_cases(dtype: torch.dtype) -> Iterator[Case]:
    """2^26 elements and up, far past the L2 cache."""
    yield huber((2**27, 1))
    yield margin((2**27, 1))
    yield maxout((256, 512, 32, 32), 4)
    yield maxout((256, 512, 32, 32), 2, channels_last=True)
    yield log_loss((2**27, 1))
    yield focal((2**20, 80))
    yield hardsigmoid((256, 512, 32, 32))
    yield temporal_shift((256, 512, 32, 32), 8)
    for name in ("add", "mul", "div"):
        yield elementwise(name, (256, 512, 32, 32), 1)
    yield smooth((8192, 10000))
    yield smooth_indices((8192, 10000), dtype)
    yield elementwise("sub", (512, 3, 224, 224), 1)
    yield elementwise("sub", (512, 224, 224, 3), 3)
    yield elementwise("sub", (8192, 8192), 0)
    yield elementwise("sub", (8192, 8192), 1)
    yield with_liger(cross_entropy((8192, 131072), "indices"))
    yield with_liger(cross_entropy((4096, 50257), "indices"))
    yield cross_entropy((4096, 50257), "prior")
    yield cross_entropy((4096, 50257), "soft")
    yield cross_entropy((64, 19, 256, 256), "indices")
