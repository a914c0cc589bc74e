"""Times a training step of three exported networks beside the same step in Paddle's dynamic mode.

A step is the forward, the loss, the backward and an update by SGD with momentum.
"""

import argparse
import copy
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

import torch_paddle_ops as ops

from . import measure, report
from .__main__ import import_paddle
from .runners import Runner

COLUMNS = {"loaded": "As loaded", "channels_last": "With `channels_last`", "paddle": "Paddle"}
RATE = 1e-4


def our_runner(name: str, model: torch.nn.Module, x: np.ndarray, labels: np.ndarray) -> Runner:
    from .paddle_networks import torch_loss

    optimizer = torch.optim.SGD(model.train().parameters(), RATE, momentum=0.9)
    inputs, targets = torch.tensor(x), torch.tensor(labels)

    def step() -> list[float]:
        loss = torch_loss(model(inputs), targets)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return [loss.item()]

    return Runner(name, step)


def paddle_runner(paddle: Any, model: Any, x: np.ndarray, labels: np.ndarray) -> Runner:
    from .paddle_networks import paddle_loss

    optimizer = paddle.optimizer.Momentum(RATE, 0.9, model.parameters())
    inputs, targets = paddle.to_tensor(x), paddle.to_tensor(labels)

    def step() -> list[float]:
        loss = paddle_loss(model(inputs), targets)
        loss.backward()
        optimizer.step()
        optimizer.clear_grad(set_to_zero=False)
        return [loss.item()]

    return Runner("paddle", step)


def time_network(paddle: Any, name: str, network: Any, seconds: float) -> report.Row:
    exported, dynamic = network.build(), network.build()
    dynamic.set_state_dict(exported.state_dict())
    with tempfile.TemporaryDirectory() as folder:
        network.export(exported, Path(folder))
        loaded: Any = ops.load_model(folder)
    channels_last = copy.deepcopy(loaded).to(memory_format=torch.channels_last)
    batch = network.batch()
    runners = [
        our_runner("loaded", loaded, *batch),
        our_runner("channels_last", channels_last, *batch),
        paddle_runner(paddle, dynamic, *batch),
    ]
    for _ in range(2):  # the second loss depends on the gradients
        losses = [runner.call()[0] for runner in runners]
        np.testing.assert_allclose(losses, losses[-1], rtol=1e-3, err_msg=name)
    times = measure.best_times(runners, measure.cpu_clock, seconds)
    return {"network": name, "shape": network.shape, "seconds": times}


def table(rows: Sequence[report.Row]) -> str:
    lines = [["Network", "Batch", *COLUMNS.values()]]
    for row in rows:
        times = [report.duration(row["seconds"][name]) for name in COLUMNS]
        lines.append([row["network"], str(tuple(row["shape"])), *times])
    speedups = [report.speedup(rows, name, "paddle") for name in COLUMNS]
    lines.append(["**Over Paddle**", "", *(f"**{each:.2f}x**" for each in speedups)])
    return report.markdown(lines)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.training", description=__doc__)
    parser.add_argument("--seconds", type=float, default=5, help="to time each network for")
    parser.add_argument("--out", type=Path, default=Path("results/training.json"))
    args = parser.parse_args()
    paddle = import_paddle()
    from .paddle_networks import FULL_SIZE

    rows = [time_network(paddle, name, each, args.seconds) for name, each in FULL_SIZE.items()]
    report.write_run(args.out, measure.setting() | {"paddle": paddle.__version__}, rows)
    print(table(rows))


if __name__ == "__main__":
    main()
