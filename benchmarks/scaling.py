"""Time and peak memory at ten times the benchmark's largest size, as a multiple of those at it."""

import os
from collections.abc import Callable

from . import cases, measure
from .runners import torch_runner

BY_BATCH: list[Callable[[int], cases.Case]] = [
    lambda n: cases.huber((n * 2**18, 1)),
    lambda n: cases.margin((n * 2**18, 1)),
    lambda n: cases.log_loss((n * 2**18, 1)),
    lambda n: cases.focal((n * 3280, 80)),
    lambda n: cases.maxout((n, 256, 32, 32), 4),
    lambda n: cases.hardsigmoid((n, 256, 32, 32)),
    lambda n: cases.temporal_shift((n, 256, 32, 32), 8),
    lambda n: cases.elementwise("sub", (n, 256, 32, 32), 1),
    lambda n: cases.elementwise("mul", (n, 256, 32, 32), 1),
    lambda n: cases.smooth((n * 64, 4096)),
    lambda n: cases.cross_entropy((n * 64, 4096), "indices"),
]


def cost(case: cases.Case) -> tuple[float, int]:
    tensors = case.make()
    runner = torch_runner("ours", case.ours, tensors, case.grads, case.ours(*tensors))
    (seconds,) = measure.interleave([runner], measure.cpu_clock, 0.3)
    return seconds, measure.peak_bytes(runner.call, "cpu")


def main() -> None:
    os.environ["KINETO_LOG_LEVEL"] = "6"
    for case_of in BY_BATCH:
        (seconds, size), (more_seconds, more_size) = cost(case_of(64)), cost(case_of(640))
        name = case_of(8).operator
        print(f"{name:20} time x{more_seconds / seconds:.1f}  memory x{more_size / size:.1f}")


if __name__ == "__main__":
    main()
