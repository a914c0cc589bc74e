"""The pointwise losses."""

import math
from collections.abc import Iterator
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

import torch_paddle_ops as ops

from .case import Case, Fit, Shape, recomputed


def reduced(loss: Tensor, reduction: str) -> Tensor:
    return loss if reduction == "none" else getattr(loss, reduction)()


def huber(shape: Shape, reduction: str = "mean") -> Case:
    def piecewise(x: Tensor, label: Tensor) -> Tensor:
        z = x * (2 * label - 1)
        return reduced(torch.where(z < -1, -4 * z, (1 - z).clamp(min=0).square()), reduction)

    def through_huber_loss(x: Tensor, label: Tensor) -> Tensor:
        z = (x * (2 * label - 1)).clamp(max=1)
        return 2 * F.huber_loss(z, z.new_ones(()).expand_as(z), reduction, delta=2.0)

    return Case(
        "modified_huber_loss",
        reduction,
        shape,
        lambda: [torch.randn(shape) * 2, torch.randint(2, shape).float()],
        1,
        lambda x, label: ops.modified_huber_loss(x, label, reduction=reduction),
        [piecewise, through_huber_loss],
        None,
        (2, 3),
    )


def margin(shape: Shape, reduction: str = "mean") -> Case:
    def plain(left: Tensor, right: Tensor, label: Tensor) -> Tensor:
        return reduced((0.1 - label * (left - right)).relu(), reduction)

    def reference(*tensors: Tensor) -> Tensor:
        # Imported here, since benchmarks.compare runs these cases on commits that lack it.
        from torch_paddle_ops.ops._support.loss import reduction_code
        from torch_paddle_ops.ops.margin_rank_loss import margin_rank_loss_reference

        code = reduction_code("margin_rank_loss", reduction)
        left, right, label = tensors
        return margin_rank_loss_reference(left, right, label, 0.1, code, widen=False)

    return Case(
        "margin_rank_loss",
        reduction,
        shape,
        lambda: [torch.randn(shape), torch.randn(shape), torch.randint(2, shape) * 2.0 - 1],
        2,
        lambda left, right, label: ops.margin_rank_loss(label, left, right, reduction=reduction),
        [plain, lambda x, y, label: F.margin_ranking_loss(x, y, label, 0.1, reduction=reduction)],
        lambda paddle, *tensors: paddle.nn.functional.margin_ranking_loss(*tensors, 0.1, reduction),
        (3, 5),
        compile_only=[recomputed(plain), reference],
    )


def log_loss(shape: Shape) -> Case:
    def plain(p: Tensor, label: Tensor) -> Tensor:
        return (label - 1) * (1.0001 - p).log() - label * (p + 1e-4).log()

    def rescaled(p: Tensor, label: Tensor) -> Tensor:
        shrunk = (p + 1e-4) / 1.0002
        loss = F.binary_cross_entropy(shrunk, label.to(p.dtype), reduction="none")
        return loss - math.log(1.0002)

    return Case(
        "log_loss",
        "none",
        shape,
        lambda: [torch.rand(shape) * 0.8 + 0.1, torch.randint(2, shape).float()],
        1,
        ops.log_loss,
        [plain, rescaled],
        lambda paddle, p, label: paddle.nn.functional.log_loss(p, label),
        (3, 4),
    )


def focal(shape: Shape, reduction: str = "sum", gamma: float = 2.0) -> Case:
    def plain(x: Tensor, label: Tensor) -> Tensor:
        bce = F.binary_cross_entropy_with_logits(x, label.to(x.dtype), reduction="none")
        miss = torch.addcmul(label, x.sigmoid(), 1 - 2 * label)
        return reduced((0.75 - 0.5 * label) * miss**gamma * bce, reduction)

    def for_binary_labels(x: Tensor, label: Tensor) -> Tensor:
        z = x * (1 - 2 * label)
        return reduced((0.75 - 0.5 * label) * z.sigmoid() ** gamma * F.softplus(z), reduction)

    return Case(
        "sigmoid_focal_loss",
        reduction if gamma == 2 else f"{reduction}, gamma {gamma}",
        shape,
        lambda: [torch.randn(shape), torch.randint(2, shape).float()],
        1,
        lambda x, label, count=None: ops.sigmoid_focal_loss(
            x, label, count, 0.25, gamma, reduction
        ),
        [plain, for_binary_labels],
        lambda paddle, x, label: paddle.nn.functional.sigmoid_focal_loss(
            x, label, None, 0.25, gamma, reduction
        ),
        (2, 3),
    )


def with_int64_labels(case: Case) -> Case:
    def arrange(*tensors: Tensor) -> list[Tensor]:
        return [*tensors[:-1], tensors[-1].long()]

    return replace(case, variant=f"{case.variant}, int64 labels", arrange=arrange)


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
    for loss in (huber, margin, log_loss):
        yield loss((batch * 4096, 1))
    yield focal((batch * 64, 64))


def sweep_cases(dtype: torch.dtype) -> Iterator[Case]:
    for loss in (huber, margin, log_loss, focal):
        for shape in [(1000, 1), (100_000, 1), (2000, 500)]:
            yield loss(shape)
        yield loss((2000, 100)).transposed()
        yield loss((20_000, 10)).sliced()
        yield with_int64_labels(loss((200_000, 1)))
    for reducible in (huber, margin, focal):
        yield reducible((300, 1), "none")
        yield reducible((300_000, 1), "none")
    for gamma in (0.0, 1.0, 1.5):
        yield focal((4000, 80), gamma=gamma)
    yield focal_with_count((4000, 80))
