"""Time and peak memory at ten times the benchmark's largest size, as a multiple of those at it."""

import os

from . import cases, measure
from .runners import torch_runner, upstream_for


def cost(case: cases.Case) -> tuple[float, int]:
    tensors = case.make()
    runner = torch_runner("ours", case.ours, tensors, case.grads, upstream_for(case, tensors))
    (seconds,) = measure.interleave([runner], measure.cpu_clock, 0.3)
    return seconds, measure.peak_bytes(runner.call, "cpu")


def main() -> None:
    os.environ["KINETO_LOG_LEVEL"] = "6"
    for case, larger in zip(cases.scaled_cases(4096), cases.scaled_cases(40960), strict=True):
        (seconds, size), (more_seconds, more_size) = cost(case), cost(larger)
        name = case.operator
        print(f"{name:20} time x{more_seconds / seconds:.1f}  memory x{more_size / size:.1f}")


if __name__ == "__main__":
    main()
