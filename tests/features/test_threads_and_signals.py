"""The CPU kernels in a server: on small stacks, and stopped by Ctrl-C."""

import signal
import sys
import time
from pathlib import Path

import pytest
import torch

import torch_paddle_ops as ops
from support.harness import kernels_run, needs_kernels
from support.suites import run_python

pytestmark = [pytest.mark.host, needs_kernels]


def test_every_operator_on_a_128_kb_stack():
    """In a process of its own, since an overflow is a segfault."""
    worker = Path(__file__).with_name("small_stack_worker.py")
    environment = {"OMP_STACKSIZE": "128K", "PYTHONPATH": ":".join(sys.path)}
    assert "all ran" in run_python(str(worker), environment=environment).stdout


def apart(count):
    corners = torch.rand(1, count, 2)
    return torch.cat([corners, corners + 1e-6], -1), torch.rand(1, 1, count)


def repeated(*shape):
    return torch.rand(shape[-1]).expand(shape)


def sequences(tags, steps):
    return repeated(2, steps, tags), torch.rand(tags, tags), torch.full((2,), steps)


VAST = (2**15, 2**15, 2**10)
# Each would take from ten seconds to hours, in little memory.
LONG_CALLS = {
    "multiclass_nms": lambda: (*apart(10**6), 0.0, -1, -1),
    "matrix_nms": lambda: (*apart(10**6), 0.0, 0.0, -1, -1, False, 2.0, -1),
    "sigmoid_focal_loss": lambda: (repeated(*VAST), repeated(*VAST)),
    "cross_entropy": lambda: (repeated(2**18, 2**20), torch.zeros(2**18, dtype=torch.int64)),
    "viterbi_decode": lambda: sequences(4000, 4000),
    "crf_loss": lambda: (*sequences(4000, 4000), torch.zeros(2, 4000, dtype=torch.int64)),
    "roi_align": lambda: (
        torch.rand(1, 16, 500, 500),
        torch.tensor([0.0, 0, 500, 500]).expand(10**6, 4),
        torch.tensor([10**6]),
        1,
    ),
}


@pytest.mark.parametrize("name", LONG_CALLS)
def test_ctrl_c_stops_a_long_call(name):
    arguments = LONG_CALLS[name]()
    # Raises KeyboardInterrupt once the process has computed for half a second.
    previous = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        began = time.process_time()
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.5)
        with kernels_run(name), pytest.raises(KeyboardInterrupt):
            getattr(ops, name)(*arguments)
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)
    # Processor time, which a busy machine does not stretch.
    assert time.process_time() - began < 0.5 + torch.get_num_threads()
