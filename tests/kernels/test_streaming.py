"""From 32 MB on, loops stream and prefetch, and must still write what small calls do."""

import pytest
import torch

import torch_paddle_ops as ops
from support.harness import evaluate, kernels_run, needs_kernels

pytestmark = [pytest.mark.host, needs_kernels]

PARTS = 4
BYTES = 32 << 20


def per_sample_loss(x):
    label = torch.arange(x[0, 0].numel()).view(x.shape[2:]) % x.shape[1]
    return ops.cross_entropy(x, label.expand(len(x), -1, -1), axis=1, reduction="none")


# A kernel, a call, and the shape of a sample. An odd width leaves most rows unaligned.
CALLS = [
    ("hardsigmoid", ops.hardsigmoid, (1031,)),
    ("elementwise_mul", lambda x: ops.elementwise_mul(x, x.new_full((3,), 3), 1), (3, 2048)),
    ("elementwise_div", lambda x: ops.elementwise_div(x, x.new_full((3,), 3), 1), (3, 2051)),
    ("margin_rank_loss", lambda x: ops.margin_rank_loss(x.detach().sign(), x, x * x), (1024,)),
    ("temporal_shift", lambda x: ops.temporal_shift(x, 2), (8, 33, 35)),
    ("maxout", lambda x: ops.maxout(x, 4), (8, 32, 32)),
    ("maxout", lambda x: ops.maxout(x, 2), (8, 33, 35)),
    ("maxout", lambda x: ops.maxout(x, 3), (6, 50, 51)),
    ("cross_entropy", per_sample_loss, (19, 32, 32)),
    ("cross_entropy", per_sample_loss, (5001, 1, 1)),
]


@pytest.mark.parametrize(("kernel", "call", "sample"), CALLS, ids=[call[0] for call in CALLS])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_large_call_equals_its_parts(kernel, call, sample, dtype):
    samples_in_part = 2 * (BYTES // (2 * PARTS * dtype.itemsize * torch.Size(sample).numel()) + 1)
    part = torch.randn(samples_in_part, *sample).to(dtype)

    def step(x):
        with kernels_run(kernel):
            return evaluate(lambda t: call(t["x"]), {"x": x}, "x", torch.ones_like)

    for whole, expected in zip(step(torch.cat([part] * PARTS)), step(part), strict=True):
        assert all(torch.equal(chunk, expected) for chunk in whole.chunk(PARTS))
