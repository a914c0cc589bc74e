"""Run by test_threads_and_signals.py: every operator, forward and backward, on a small stack."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import torch

import torch_paddle_ops as ops
from support import layouts
from support.fused_calls import check_convolution, check_lstm
from support.harness import DTYPES, evaluate, inputs, kernels_run
from support.prepared_calls import check_every_job
from support.table import TABLE


def run_row(row, dtype):
    for shape in row.shapes[:3] or [(4, 3, 2), (8, 70, 67)]:
        tensors = inputs(row, shape, dtype)
        strided = {name: layouts.padded_rows(t) if t.dim() else t for name, t in tensors.items()}
        for each in (tensors, strided):
            evaluate(row, each, row.grads)


def run_all():
    for row, dtype in itertools.product(TABLE, DTYPES):
        run_row(row, dtype)
    for dtype, groups in itertools.product(DTYPES, (3, 12, 300)):
        for inner in (1, 5):
            x = torch.randn(9, 2 * groups, inner, dtype=dtype, requires_grad=True)
            ops.maxout(x, groups).sum().backward()
    check_convolution((1, 17, 12, 15), outputs=19, taps=3, padding=1)
    check_convolution((1, 83, 3, 9), outputs=None, taps=3, padding=1)
    check_lstm(steps=3, sequences=7, width=19, layers=1, bidirectional=True)
    check_every_job()


if __name__ == "__main__":
    with kernels_run("maxout"):  # imports what a dispatch mode needs, which takes a deep stack
        ops.maxout(torch.ones(1, 2), 2)
    run_row(TABLE[0], torch.float32)
    threading.stack_size(128 * 1024)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(run_all).result()
    print("all ran")
