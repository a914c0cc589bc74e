"""Random shapes, strides, dtypes, options and special values, against the float64 reference.

Each case follows from its seed alone. `make fuzz` runs 100,000 under sanitizers.
"""

import dataclasses
import math
import random

import pytest
import torch

from support.harness import DTYPES, check_against_reference, inputs, upstream_for
from support.table import TABLE

BATCHES = 20
SIZES = [1, 1, 2, 2, 3, 4, 5, 7, 8, 15, 16, 17, 32, 33, 49, 64, 100, 257, 600, 2049]
OPTIONS = {
    "reduction": ["none", "mean", "sum"],
    "margin": [0, 0.5, -0.25, 2],
    "epsilon": [0, 0.3, 1],
    "label_smoothing": [0.05, 0.5, 1],
    "alpha": [0, 0.25, 1],
    "gamma": [0, 0.5, 1, 2, 3],
    "slope": [0.25, -0.5, 2],
    "offset": [0, 0.5, 1],
    "shift_ratio": [0.01, 0.125, 0.3, 0.49],
}


def random_shape(rng, min_rank):
    while True:
        shape = rng.choices(SIZES, k=rng.randint(min_rank, 5))
        if rng.random() < 0.02:
            shape[rng.randrange(len(shape))] = 0
        if math.prod(max(size, 2) for size in shape) <= (100_000 if rng.random() < 0.02 else 5000):
            return shape


def random_layout(rng, tensor):
    """The same values in a random order of dimensions, perhaps with gaps and an offset."""
    order = list(range(tensor.dim()))
    if rng.random() < 0.4:
        rng.shuffle(order)
    gaps, offset = rng.random() < 0.3, rng.choice([0, 0, 1, 3, 8])
    strides, extent = [0] * tensor.dim(), rng.choice([1, 1, 2]) if gaps else 1
    for d in reversed(order):
        strides[d] = extent
        extent *= max(tensor.shape[d], 1) + (gaps and rng.random() < 0.5)
    # The storage ends with the last element, so that a sanitizer sees any overrun.
    span = 1 + sum((size - 1) * stride for size, stride in zip(tensor.shape, strides, strict=True))
    poison = torch.nan if tensor.is_floating_point() else -7
    storage = tensor.new_full((offset + max(span, 0),), poison)
    view = storage.as_strided(tensor.shape, strides, offset).copy_(tensor)
    if tensor.numel() > 1 and rng.random() < 0.1:
        view = view.narrow(rng.randrange(tensor.dim()), 0, 1).expand(tensor.shape)
    return view


def add_special_values(rng, tensor):
    denormal = torch.finfo(tensor.dtype).smallest_normal / 4
    for _ in range(rng.randint(1, 3) if tensor.numel() else 0):
        value = rng.choice([math.nan, math.inf, -math.inf, 0.0, -0.0, denormal, -denormal])
        tensor.view(-1)[rng.randrange(tensor.numel())] = value


def failure_of(seed, device):
    rng = random.Random(seed)
    torch.manual_seed(seed)
    row = rng.choice(TABLE)
    options = {name: rng.choice(OPTIONS.get(name, [value])) for name, value in row.options.items()}
    row = dataclasses.replace(row, options=options)
    shape = rng.choice(row.shapes) if row.shapes else random_shape(rng, row.min_rank)
    tensors = inputs(row, shape, rng.choice(DTYPES), device)
    for name in row.labels:
        if tensors[name].is_floating_point() and rng.random() < 0.3:
            tensors[name] = tensors[name].float()
    if row.grads and rng.random() < 0.3:
        add_special_values(rng, tensors[row.grads[0]])
        if row.bounds != (None, None):
            tensors[row.grads[0]].clamp_(*row.bounds)
    tensors = {name: random_layout(rng, tensor) for name, tensor in tensors.items()}
    wrt = [name for name in row.grads if rng.random() < 0.8]
    try:
        check_against_reference(
            row, tensors, wrt, lambda out: random_layout(random.Random(seed), upstream_for(out))
        )
    except AssertionError as error:
        described = {n: (tuple(t.shape), t.stride(), t.dtype) for n, t in tensors.items()}
        return f"seed {seed}: {row.name} {options} {described}\n{error}"
    return None


@pytest.mark.parametrize("batch", range(BATCHES))
def test_random_cases(batch, device, request):
    seeds = range(batch, request.config.getoption("cases"), BATCHES)
    failures = [failure for seed in seeds if (failure := failure_of(seed, device))]
    assert not failures, "\n\n".join(failures)
