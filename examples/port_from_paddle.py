"""One small video model, written in Paddle and ported to PyTorch, and trained in both.

The clips are scikit-learn's handwritten digits, each cut into four strips that act as frames.
With the same weights and batches, in float64, the two losses agree at every step.
"""

import argparse
import tempfile
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import paddle
import paddle.nn.functional as PF
import torch
from sklearn.datasets import load_digits
from torch import Tensor

import torch_paddle_ops as ops

FRAMES, CHANNELS, CLASSES, BATCH = 4, 16, 10, 32
FEATURES = FRAMES * CHANNELS * 2 * 8
RATE, MOMENTUM, TOLERANCE = 0.03125, 0.875, 1e-5  # Paddle keeps the first two in float32


class PaddleNet(paddle.nn.Layer):
    def __init__(self) -> None:
        super().__init__()
        self.stem = paddle.nn.Conv2D(1, 2 * CHANNELS, 3, padding=1)
        self.mix = paddle.nn.Conv2D(CHANNELS, 2 * CHANNELS, 3, padding=1)
        self.squeeze = paddle.nn.Linear(CHANNELS, 4)
        self.excite = paddle.nn.Linear(4, CHANNELS)
        self.head = paddle.nn.Linear(FEATURES, CLASSES)

    def forward(self, frames: Any, digits: Any) -> Any:
        x = PF.maxout(self.stem(frames), 2)
        x = PF.maxout(self.mix(PF.temporal_shift(x, FRAMES, 0.25)), 2)
        gate = PF.hardsigmoid(self.excite(PF.relu(self.squeeze(x.mean([2, 3])))), slope=0.2)
        x = x * gate.unsqueeze([2, 3])  # in fluid: elementwise_mul(x, gate, axis=0)
        return PF.cross_entropy(self.head(x.reshape([-1, FEATURES])), digits, label_smoothing=0.1)


class TorchNet(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stem = torch.nn.Conv2d(1, 2 * CHANNELS, 3, padding=1)
        self.mix = torch.nn.Conv2d(CHANNELS, 2 * CHANNELS, 3, padding=1)
        self.squeeze = torch.nn.Linear(CHANNELS, 4)
        self.excite = torch.nn.Linear(4, CHANNELS)
        self.head = torch.nn.Linear(FEATURES, CLASSES)

    def forward(self, frames: Tensor, digits: Tensor) -> Tensor:
        x = ops.maxout(self.stem(frames), 2)
        x = ops.maxout(self.mix(ops.temporal_shift(x, FRAMES, 0.25)), 2)
        gate = ops.hardsigmoid(self.excite(self.squeeze(x.mean([2, 3])).relu()), slope=0.2)
        x = ops.elementwise_mul(x, gate, axis=0)
        return ops.cross_entropy(self.head(x.reshape(-1, FEATURES)), digits, label_smoothing=0.1)


def copy_weights(source: PaddleNet, target: TorchNet) -> None:
    with tempfile.TemporaryDirectory() as folder:
        paddle.save(source.state_dict(), path := f"{folder}/model.pdparams")
        ops.set_state_dict(target, ops.load(path))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--picture", type=Path, default=Path("results/port.png"))
    args = parser.parse_args()

    paddle.seed(0)
    paddle.set_default_dtype("float64")
    original, port = PaddleNet(), TorchNet().double()
    copy_weights(original, port)
    paddle_sgd = paddle.optimizer.Momentum(RATE, MOMENTUM, original.parameters())
    torch_sgd = torch.optim.SGD(port.parameters(), RATE, MOMENTUM)

    data, rng = load_digits(), np.random.default_rng(0)
    paddle_losses, torch_losses = [], []
    for _ in range(100):
        chosen = rng.choice(len(data.images), BATCH, replace=False)
        batch = data.images[chosen].reshape(-1, 1, 2, 8) / 16 - 0.3, data.target[chosen]

        loss = original(*map(paddle.to_tensor, batch))
        loss.backward()
        paddle_sgd.step()
        paddle_sgd.clear_grad()
        paddle_losses.append(loss.item())

        loss = port(*map(torch.from_numpy, batch))
        loss.backward()
        torch_sgd.step()
        torch_sgd.zero_grad()
        torch_losses.append(loss.item())

    gaps = np.abs(np.subtract(paddle_losses, torch_losses))
    figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3.5), layout="constrained")
    left.plot(paddle_losses, linewidth=4, label=f"Paddle {paddle.__version__}")
    left.plot(torch_losses, label="PyTorch with torch_paddle_ops")
    left.set(xlabel="step", ylabel="loss")
    left.legend()
    right.semilogy(gaps)
    right.set(xlabel="step", ylabel="difference")
    args.picture.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(args.picture)

    print(f"The loss fell from {torch_losses[0]:.3f} to {torch_losses[-1]:.3f} in 100 steps.")
    print(f"The losses differ by at most {gaps.max():.1e}\nCurves: {args.picture}")
    if not gaps.max() < TOLERANCE:
        raise SystemExit(f"That is more than {TOLERANCE}.")


if __name__ == "__main__":
    main()
