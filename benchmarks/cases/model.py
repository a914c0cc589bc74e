"""Several operators together, under torch.compile."""

import torch
import torch.nn.functional as F
from torch import Tensor

import torch_paddle_ops as ops

from .case import Case


def compiled_model(batch: int) -> Case:
    """A Maxout network and its losses, compiled whole: with our operators, and in plain torch."""
    features, hidden, classes = 64, 1024, 100

    def ours(w1: Tensor, w2: Tensor, x: Tensor, mean: Tensor, digits: Tensor) -> Tensor:
        scores = ops.maxout(ops.elementwise_sub(x, mean, 1) @ w1, 4) @ w2
        target = ops.label_smooth(digits, num_classes=classes, dtype=scores.dtype)
        sign = digits % 2 * 2 - 1
        return (
            F.cross_entropy(scores, target)
            + ops.modified_huber_loss(scores, target > 0.5, reduction="mean")
            + ops.margin_rank_loss(sign, scores[:, 0], scores[:, 1], reduction="mean")
        )

    def plain(w1: Tensor, w2: Tensor, x: Tensor, mean: Tensor, digits: Tensor) -> Tensor:
        scores = ((x - mean) @ w1).unflatten(1, (-1, 4)).max(2).values @ w2
        target = F.one_hot(digits, classes).to(scores.dtype) * 0.9 + 0.1 / classes
        sign, z = digits % 2 * 2 - 1, torch.where(target > 0.5, scores, -scores)
        return (
            F.cross_entropy(scores, target)
            + torch.where(z < -1, -4 * z, (1 - z).relu().square()).mean()
            + (0.1 - sign * (scores[:, 0] - scores[:, 1])).relu().mean()
        )

    def make() -> list[Tensor]:
        weights = [torch.randn(features, hidden) / 8, torch.randn(hidden // 4, classes) / 16]
        data = [torch.randn(batch, features), torch.randn(features)]
        return [*weights, *data, torch.randint(classes, (batch,))]

    shape = (batch, hidden)
    return Case("model", "compiled", shape, make, 2, ours, [plain], None, (2, 2), compile_ours=True)
