"""The pointwise losses."""

from collections.abc import Iterator
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

import torch_paddle_ops as ops

from .case import Case, Fit, Shape


def huber(shape: Shape) -> Case:
    def piecewise(x: Tensor, label: Tensor) -> Tensor:
        z = x * (2 * label - 1)
        return torch.where(z < -1, -4 * z, (1 - z).clamp(min=0).square()).mean()

    def through_huber_loss(x: Tensor, label: Tensor) -> Tensor:
        z = (x * (2 * label - 1)).clamp(max=1)
        return 2 * F.huber_loss(z, z.new_ones(()).expand_as(z), delta=2.0)

    return Case(
        "modified_huber_loss",
        "mean",
        shape,
        lambda: [torch.randn(shape) * 2, torch.randint(2, shape).float()],
        1,
        lambda x, label: ops.modified_huber_loss(x, label, reduction="mean"),
        [piecewise, through_huber_loss],
        None,
        (2, 3),
    )


def margin(shape: Shape) -> Case:
    return Case(
        "margin_rank_loss",
        "mean",
        shape,
        lambda: [torch.randn(shape), torch.randn(shape), torch.randint(2, shape) * 2.0 - 1],
        2,
        lambda left, right, label: ops.margin_rank_loss(label, left, right, reduction="mean"),
        [
            lambda left, right, label: (0.1 - label * (left - right)).relu().mean(),
            lambda left, right, label: F.margin_ranking_loss(left, right, label, 0.1),
        ],
        lambda paddle, *tensors: paddle.nn.functional.margin_ranking_loss(*tensors, 0.1),
        (3, 5),
    )


def log_loss(shape: Shape) -> Case:
    def plain(p: Tensor, label: Tensor) -> Tensor:
        return (label - 1) * (1.0001 - p).log() - label * (p + 1e-4).log()

    return Case(
        "log_loss",
        "none",
        shape,
        lambda: [torch.rand(shape) * 0.8 + 0.1, torch.randint(2, shape).float()],
        1,
        ops.log_loss,
        [plain],
        lambda paddle, p, label: paddle.nn.functional.log_loss(p, label),
        (3, 4),
    )


def focal(shape: Shape) -> Case:
    def plain(x: Tensor, label: Tensor) -> Tensor:
        bce = F.binary_cross_entropy_with_logits(x, label, reduction="none")
        p = x.sigmoid()
        miss = torch.addcmul(label, p, 1 - 2 * label)
        return ((0.75 - 0.5 * label) * miss.square() * bce).sum()

    return Case(
        "sigmoid_focal_loss",
        "sum",
        shape,
        lambda: [torch.randn(shape), torch.randint(2, shape).float()],
        1,
        ops.sigmoid_focal_loss,
        [plain],
        lambda paddle, x, label: paddle.nn.functional.sigmoid_focal_loss(x, label),
        (2, 3),
    )


def focal_with_count(shape: Shape) -> Case:
    case = focal(shape)
    return replace(
        case,
        variant="int64 normalizer",
        make=lambda: [*case.make(), torch.tensor(1000)],
        eager=[lambda x, label, count: case.eager[0](x, label) / count],
        paddle=None,
    )


def log_loss_under_autocast(shape: Shape) -> Case:
    case = log_loss(shape)

    def ours(p: Tensor, label: Tensor) -> Tensor:
        with torch.autocast(p.device.type):
            return ops.log_loss(p, label)

    return replace(
        case,
        variant="none, autocast",
        ours=ours,
        eager=[lambda p, label: case.eager[0](p.float(), label)],
        paddle=None,
        traffic=(5, 6),
        arrange=lambda p, label: [p, label.float()],
    )


def cpu_cases(dtype: torch.dtype) -> Iterator[Case]:
    for rows in (256, 2**20, 2**24):
        yield huber((rows, 1))
        yield margin((rows, 1))
        yield log_loss((rows, 1))
    for anchors in [(16, 16), (13000, 80), (210000, 80)]:
        yield focal(anchors)


def cuda_cases(dtype: torch.dtype, fit: Fit) -> Iterator[Case]:
    yield huber(fit(2**27, 1))
    yield margin(fit(2**27, 1))
    yield log_loss(fit(2**27, 1))
    yield focal(fit(2**20, 80))
    yield focal_with_count(fit(2**20, 80))
    if dtype == torch.bfloat16:
        yield log_loss_under_autocast(fit(2**26, 1))


def scaled_cases(batch: int) -> Iterator[Case]:
    yield huber((batch * 2**18, 1))
    yield margin((batch * 2**18, 1))
    yield log_loss((batch * 2**18, 1))
    yield focal((batch * 3280, 80))
