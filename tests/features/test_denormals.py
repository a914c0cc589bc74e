"""The CPU kernels meet no denormal number on confident inputs, and leave the caller's mode alone.

Only some processors are slow on denormals, so these tests read x86's flag, and not a clock.
"""

import ctypes
import platform

import pytest
import torch

import torch_paddle_ops as ops
from support.fused_calls import convolution
from support.harness import evaluate, inputs, kernels_run, needs_kernels, over
from support.table import TABLE
from torch_paddle_ops.models.runtime.fused import FusedLSTM

pytestmark = [
    pytest.mark.host,
    pytest.mark.skipif(platform.machine() != "x86_64", reason="it reads x86's MXCSR register"),
    needs_kernels,
]

MXCSR = 7  # its word in glibc's fenv_t
FLAGS, DENORMAL_FLAG = 0x3F, 0x02
TINY = 1e-40


def status_register(clear_flags=False):
    libm, environment = ctypes.CDLL("libm.so.6"), (ctypes.c_uint32 * 8)()
    libm.fegetenv(environment)
    if clear_flags:
        environment[MXCSR] &= ~FLAGS
        libm.fesetenv(environment)
    return environment[MXCSR]


def meets_a_denormal(call):
    """On one thread, since each has its own flag."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        mode = status_register(clear_flags=True)
        call()
        assert status_register() & ~FLAGS == mode
        return bool(status_register() & DENORMAL_FLAG)
    finally:
        torch.set_num_threads(threads)


def test_the_flag_shows_denormal_arithmetic():
    x = torch.full((100,), -95.0)
    assert meets_a_denormal(lambda: x.exp() * 3)
    assert not meets_a_denormal(lambda: x * 3)


def spread(x, dtype):
    """Scores whose exponentials, and their powers, cover the range where they underflow."""
    furthest = 800 if dtype == torch.float64 else 120
    return (torch.rand(x.shape) * x.sign() * furthest).to(dtype)


def takes_any_scores(row):
    is_torchs_softmax = row.options.get("return_softmax")
    takes_indices = row.kernel_name == "label_smooth_indices"
    return (
        row.has_kernel and row.bounds == (None, None) and not (is_torchs_softmax or takes_indices)
    )


@over(list(filter(takes_any_scores, TABLE)))
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16], ids=str)
def test_confident_scores(row, dtype):
    for shape in row.shapes[:3] or [(8, 70, 9), (40, 6, 130)]:
        tensors = inputs(row, shape, dtype)
        main = next(iter(tensors))
        if tensors[main].is_floating_point():
            tensors[main] = spread(tensors[main], dtype)
        with kernels_run(row.kernel_name):
            assert not meets_a_denormal(lambda t=tensors: evaluate(row, t, row.grads))


@pytest.mark.parametrize("shape", [(40, 30, 9), (3, 30, 40), (8, 5, 300)], ids=str)
@pytest.mark.parametrize("forbidden", [-100, -10_000, -torch.inf])
def test_forbidden_transitions(shape, forbidden):
    batch, steps, tags = shape
    is_forbidden = (torch.rand(tags, tags) < 0.5).fill_diagonal_(False)
    tensors = {
        "x": torch.randn(shape) * 20,
        "moves": torch.randn(tags, tags).masked_fill(is_forbidden, forbidden),
    }
    lengths, label = torch.full((batch,), steps), torch.zeros(batch, steps, dtype=torch.int64)

    def loss(t):
        return ops.crf_loss(t["x"], t["moves"], lengths, label, include_bos_eos_tag=False)

    with kernels_run("crf_loss", "crf_loss_backward"):
        assert not meets_a_denormal(lambda: evaluate(loss, tensors, ["x", "moves"]))


@pytest.mark.parametrize("use_sigmoid", [True, False])
def test_varifocal_loss_of_tiny_probabilities(use_sigmoid):
    logit, target = -torch.linspace(0, 85, 1000), torch.zeros(1000)
    tensors = {"x": logit if use_sigmoid else logit.double().sigmoid().float()}

    def loss(t):
        return ops.varifocal_loss(t["x"], target, use_sigmoid=use_sigmoid)

    with kernels_run("varifocal_loss", "varifocal_loss_backward"):
        assert not meets_a_denormal(lambda: evaluate(loss, tensors, "x"))


@torch.no_grad()
def test_saturated_layers():
    x = torch.randn(2, 8, 9, 9) * 60
    for activation in ("sigmoid", "silu", "gelu"):
        layer, _ = convolution(8, 20, 1, activation=activation)
        with kernels_run("fused_conv2d"):
            assert not meets_a_denormal(lambda layer=layer: layer(x, None))
    lstm, steps = FusedLSTM(torch.nn.LSTM(5, 20)), torch.randn(30, 4, 5) * 200
    with kernels_run("fused_lstm"):
        assert not meets_a_denormal(lambda: lstm(steps, tuple(torch.zeros(2, 1, 4, 20))))


def test_denormal_inputs_give_what_torch_gives():
    x, y = torch.rand(4, 100, 2) * TINY, torch.rand(100) + 0.5
    with kernels_run("elementwise_mul", "maxout", "hardsigmoid", "cross_entropy"):
        assert torch.equal(ops.elementwise_mul(x, y, axis=1), x * y[:, None])
        assert torch.equal(ops.maxout(x, 2), x.view(4, 50, 2, 2).amax(2))
        assert torch.equal(ops.hardsigmoid(x, 0.5, 0.0), x * 0.5)
        label = torch.zeros(4, 2, dtype=torch.int64)
        loss = ops.cross_entropy(x, label, axis=1, use_softmax=False, reduction="none")
    torch.testing.assert_close(loss, -x[:, 0].log())


@over([row for row in TABLE if row.has_kernel])
@pytest.mark.parametrize("flushes", [False, True])
def test_every_thread_keeps_its_mode(row, flushes):
    small = torch.full((10**5,), 1e-20)  # enough for every thread to take a part
    torch.set_flush_denormal(flushes)
    try:
        before = (small * small).view(torch.int32)
        with kernels_run(row.kernel_name):
            evaluate(row, inputs(row, (16, 9, 500)), row.grads)
        assert torch.equal((small * small).view(torch.int32), before)
    finally:
        torch.set_flush_denormal(False)
