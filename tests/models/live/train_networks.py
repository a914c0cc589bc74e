"""Runs in Paddle: exports three networks, and records a training step of each in dynamic mode.

Usage: train_networks.py FORMAT FOLDER
"""

import sys
from pathlib import Path

import numpy as np
import paddle

sys.path.insert(0, str(Path(__file__).parents[3]))

from benchmarks.paddle_networks import SMALL, paddle_loss


def record(network, folder):
    paddle.seed(0)
    model = network.build()
    # The test finds each tensor by its values, so no two may start equal.
    for vector in (each for each in model.parameters() if each.ndim == 1):
        vector.set_value(vector + 0.2 * paddle.rand(vector.shape))
    trained = network.build()
    trained.set_state_dict(model.state_dict())
    network.export(model, folder)

    x, labels = network.batch()
    tensors = {each.name: each for each in trained.parameters()}
    arrays = {f"weight {name}": each.numpy().copy() for name, each in tensors.items()}
    scores = trained(paddle.to_tensor(x))
    loss = paddle_loss(scores, paddle.to_tensor(labels))
    loss.backward()
    arrays |= {"x": x, "labels": labels, "scores": scores.numpy(), "loss": loss.numpy()}
    for name, each in trained.named_parameters():
        if name.endswith("._mean"):
            arrays[f"mean {each.name}"] = each.numpy()
        elif not each.stop_gradient:
            arrays[f"gradient {each.name}"] = each.grad.numpy()
    np.savez(folder / "expected.npz", **arrays)


if __name__ == "__main__":
    for name, network in SMALL.items():
        record(network, Path(sys.argv[2], name))
