"""Operators past 2^31 elements, forward and backward. Run with --huge; it needs 20 GB.

Without that option the tensors are small, which checks the test itself.
"""

import math

import torch

from support.harness import assert_rounded, evaluate, inputs, kernels_run, over, reference_route
from support.table import TABLE

SAMPLE = (2, 8, 512)


def one_gradient(output):
    return output.new_ones(()).expand_as(output)


@over([row for row in TABLE if "mean" not in row.options.get("reduction", "") and not row.shapes])
def test_past_two_to_the_31(row, device, request):
    """A small batch is repeated, so that every repeat must give the small batch's result."""
    elements = 2**31 if request.config.getoption("huge") else 2**12
    small, wrt = inputs(row, SAMPLE, torch.bfloat16, device), row.grads[-1:]
    for name in row.labels:  # bytes where they will do, to save memory
        if torch.equal(small[name].to(torch.int8), small[name]):
            small[name] = small[name].to(torch.int8)
    exact = {name: t.double() if t.is_floating_point() else t for name, t in small.items()}
    with reference_route():
        expected = evaluate(row, exact, wrt, one_gradient)
    repeats = elements // max(tensor.numel() for tensor in (*small.values(), expected[0])) + 3
    large = {
        name: tensor if name in row.shared else tensor.repeat(repeats, *[1] * (tensor.dim() - 1))
        for name, tensor in small.items()
    }
    with kernels_run(row.kernel_name):
        actual = evaluate(row, large, wrt, one_gradient)
    del large
    for got, want in zip(actual, expected, strict=True):
        if got.shape == want.shape:  # summed over the batch
            assert_rounded(got, want * repeats, repeats * math.sqrt(math.prod(SAMPLE)))
            continue
        copies = got.view(repeats, *want.shape)
        assert_rounded(copies[-1], want, math.sqrt(math.prod(SAMPLE)))
        assert all(torch.equal(part, copies[-1].expand_as(part)) for part in copies.split(4096))
