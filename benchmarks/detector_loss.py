"""Times nn.PPYOLOELoss, forward and backward, beside PaddleDetection's own."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

import torch_paddle_ops as ops

from . import measure, paddledet, report
from .__main__ import extra_peak, import_paddle
from .runners import Runner

STRIDES, BINS = (32, 16, 8), 17


class Case(NamedTuple):
    images: int
    side: int
    classes: int
    boxes: int


CASES = [Case(2, 320, 3, 4), Case(8, 416, 20, 10), Case(8, 640, 80, 1), Case(8, 640, 80, 100)]


def random_batch(case: Case) -> tuple[list[Tensor], list[Tensor]]:
    """The maps of the classes and then of the boxes, and the labels, the boxes and their mask."""
    cells = [case.side // stride for stride in STRIDES]
    maps = [torch.randn(case.images, case.classes, n, n) - 3 for n in cells]
    maps += [torch.randn(case.images, 4 * BINS, n, n) for n in cells]
    centres, sides = torch.rand(2, case.images, case.boxes, 2) * case.side
    boxes = torch.cat([centres - sides / 4, centres + sides / 4], -1).clamp(0, case.side)
    labels = torch.randint(case.classes, (case.images, case.boxes, 1))
    return maps, [labels, boxes, torch.ones(labels.shape)]


def our_runner(name: str, loss_of: Any, maps: list[Tensor], truth: list[Tensor]) -> Runner:
    maps = [each.clone().requires_grad_() for each in maps]

    def call() -> list[Tensor]:
        loss = loss_of(maps[:3], maps[3:], *truth)
        return [loss.detach(), *torch.autograd.grad(loss, maps)]

    return Runner(name, call)


def paddle_runner(paddle: Any, maps: list[Tensor], truth: list[Tensor]) -> Runner:
    loss_of = paddledet.Loss(maps[0].shape[1], BINS, STRIDES)
    leaves = [paddle.to_tensor(each.numpy(), stop_gradient=False) for each in maps]
    given = [paddle.to_tensor(each.numpy()) for each in truth]

    def call() -> list[Any]:
        loss = loss_of(leaves[:3], leaves[3:], *given)["loss"]
        return [loss, *paddle.grad(loss, leaves)]

    return Runner("paddle", call)


def time_case(paddle: Any, case: Case, seconds: float) -> report.Row:
    batch = random_batch(case)
    runners = [
        our_runner("ours", ops.nn.PPYOLOELoss(STRIDES), *batch),
        paddle_runner(paddle, *batch),
    ]
    for ours, theirs in zip(*(runner.call() for runner in runners), strict=True):
        np.testing.assert_allclose(ours, theirs.numpy(), rtol=1e-3, atol=1e-5, err_msg=str(case))
    peaks = {runner.peer: extra_peak(runner, paddle, "cpu") for runner in runners}
    times = measure.best_times(runners, measure.cpu_clock, seconds)
    return case._asdict() | {"seconds": times, "peak": {k: int(v) for k, v in peaks.items()}}


def table(rows: Sequence[report.Row]) -> str:
    lines = [["Images", "Side", "Classes", "Boxes", "Ours", "Paddle", "Speedup", "Peak MB"]]
    for row in rows:
        times = [report.duration(row["seconds"][peer]) for peer in ("ours", "paddle")]
        peaks = " against ".join(f"{row['peak'][peer] / 1e6:,.0f}" for peer in ("ours", "paddle"))
        sizes = [str(row[name]) for name in Case._fields]
        lines.append([*sizes, *times, f"**{report.lead(row):.1f}x**", peaks])
    return report.markdown(lines)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.detector_loss", description=__doc__)
    parser.add_argument("--seconds", type=float, default=3, help="to time each case for")
    parser.add_argument("--out", type=Path, default=Path("results/detector-loss.json"))
    args = parser.parse_args()
    paddle = import_paddle()
    torch.manual_seed(0)
    rows = [time_case(paddle, case, args.seconds) for case in CASES]
    report.write_run(args.out, measure.setting() | {"paddle": paddle.__version__}, rows)
    print(table(rows))


if __name__ == "__main__":
    main()
