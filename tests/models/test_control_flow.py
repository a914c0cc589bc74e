"""Loops and branches in a loaded model. cases/control_flow.py compares more of them with Paddle."""

import signal

import numpy as np
import pytest
import torch
from torch._dynamo.testing import CompileCounter
from torch.utils._python_dispatch import TorchDispatchMode

import torch_paddle_ops as ops
from models.compare import compare_gradients
from models.graphs import each_version, recorded


@each_version
def test_gradients_are_those_of_paddles_dynamic_mode(version, device):
    model = ops.load_model(version / "decoder").to(device)
    inputs, _ = recorded(version / "decoder", device)
    output = model(inputs["x"].requires_grad_())
    saved = np.load(version / "decoder/expected.npz")
    compare_gradients(model, inputs, [output], saved, tolerance=1e-5)
    assert all(each.grad.any() for each in model.parameters())


class Reads(TorchDispatchMode):
    """Counts the values that go to the host, each of which would wait for a GPU."""

    count = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self.count += func is torch.ops.aten._local_scalar_dense.default
        return func(*args, **(kwargs or {}))


@each_version
def test_only_the_condition_that_depends_on_data_is_read(version, device):
    model = ops.load_model(version / "decoder").to(device)
    with Reads() as reads:
        assert model(torch.randn(2, 9, 4, device=device)).shape == (2, 9, 4)
    assert reads.count == 9


@pytest.mark.host
@each_version
def test_interrupt_stops_a_loop(version):
    model, endless = ops.load_model(version / "decoder"), torch.ones(1, 1, 4).expand(1, 10**7, 4)
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.05)
        with pytest.raises(KeyboardInterrupt), torch.no_grad():
            model(endless)
    finally:
        signal.signal(signal.SIGALRM, previous)


@each_version
def test_the_body_of_a_loop_is_compiled(version, device):
    torch.compiler.reset()
    model, (inputs, (expected,)) = (
        ops.load_model(version / "decoder").to(device),
        recorded(version / "decoder", device),
    )
    counter = CompileCounter()
    compiled = torch.compile(model, backend=counter, dynamic=True)
    torch.testing.assert_close(compiled(**inputs), expected)
    frames = counter.frame_count
    longer = torch.randn(3, 30, 4, device=device)
    torch.testing.assert_close(compiled(longer), model(longer))
    assert counter.op_count >= 6 and counter.frame_count < frames + 5
