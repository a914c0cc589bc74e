"""The emulation really runs the kernels, and rejects what hardware rejects."""

import ctypes
import os

import pytest
import torch

import torch_paddle_ops as ops
from support import harness


@harness.rows_with_kernel
def test_every_row_launches_a_grid(row, library):
    before = library.emulated_launches()
    row(harness.inputs(row))
    assert library.emulated_launches() > before


def test_nothing_is_launched_for_an_empty_tensor(library):
    before = library.emulated_launches()
    for row in harness.TABLE:
        if not row.shapes:
            harness.evaluate(row, harness.inputs(row, (0, 2, 3)), row.grads)
    assert library.emulated_launches() == before


@pytest.mark.parametrize("shape", [(2**20, 3), (3, 2**20), (2, 3 * 2**19), (3 * 2**19, 2)], ids=str)
@pytest.mark.parametrize("axis", [0, 1])
def test_sum_to_shape_spreads_over_the_gpu(shape, axis, library):
    x, y = torch.zeros(shape), torch.zeros(shape[axis], requires_grad=True)
    out = ops.elementwise_sub(x, y, axis)
    before = library.emulated_blocks()
    out.backward(torch.ones(shape))
    assert library.emulated_blocks() - before >= 2 * 132  # an H100 has 132 multiprocessors
    assert (y.grad == -shape[1 - axis]).all()


@pytest.mark.parametrize(
    ("fault", "blocks", "threads", "message"),
    [
        (b"none", 0, 32, b"invalid configuration"),
        (b"none", 2**31, 32, b"invalid configuration"),
        (b"none", 1, 0, b"invalid configuration"),
        (b"none", 1, 1025, b"invalid configuration"),
        (b"barrier", 1, 64, b"skipped the barrier"),
        (b"shuffle", 1, 64, b"skipped the shuffle"),
        (b"ballot", 1, 64, b"skipped the shuffle"),
    ],
)
def test_bad_launch_is_an_error(fault, blocks, threads, message, library):
    assert library.run_fault(b"none", 2, 1024) is None
    assert message in library.run_fault(fault, ctypes.c_uint(blocks), threads)


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize(
    ("fault", "message"), [(b"misaligned", "misaligned address"), (b"overrun", "buffer-overflow")]
)
def test_bad_access_ends_the_process(fault, message, library, tmp_path):
    with (tmp_path / "report").open("w") as report:
        if (child := os.fork()) == 0:
            os.dup2(report.fileno(), 2)
            library.run_fault(fault, 1, 1)
            os._exit(0)
    assert os.waitpid(child, 0)[1] != 0
    assert message in (tmp_path / "report").read_text()
