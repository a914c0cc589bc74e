"""label_smooth and cross_entropy."""

import importlib.util
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

import torch_paddle_ops as ops

from .case import Case, Fit, Shape


def smooth(shape: Shape) -> Case:
    share = torch.tensor(0.1 / shape[-1])
    return Case(
        "label_smooth",
        "rows",
        shape,
        lambda: [torch.rand(shape)],
        1,
        ops.label_smooth,
        [
            lambda label: (label * 0.9).add_(0.1 / shape[-1]),
            lambda label: torch.add(share, label, alpha=0.9),
        ],
        lambda paddle, label: paddle.nn.functional.label_smooth(label),
        (2, 2),
    )


def smooth_indices(shape: Shape, dtype: torch.dtype) -> Case:
    rows, classes = shape
    share = 0.1 / classes

    def scattered(label: Tensor) -> Tensor:
        rest = torch.full(shape, share, dtype=dtype, device=label.device)
        return rest.scatter_(1, label[:, None], 0.9 + share)

    def compared(label: Tensor) -> Tensor:
        hot = label[:, None] == torch.arange(classes, device=label.device)
        return torch.where(hot, 0.9 + share, share).to(dtype)

    return Case(
        "label_smooth",
        "indices",
        shape,
        lambda: [torch.randint(classes, (rows,))],
        0,
        lambda label: ops.label_smooth(label, num_classes=classes, dtype=dtype),
        [scattered, compared],
        lambda paddle, label: paddle.nn.functional.label_smooth(
            paddle.nn.functional.one_hot(label, classes).astype(str(dtype).removeprefix("torch."))
        ),
        (1, 0),
    )


def cross_entropy(shape: Shape, variant: str) -> Case:
    """Classes are on axis 1, and the smoothing is 0.1. The variant says what the label is."""
    classes, rows = shape[1], (shape[0], *shape[2:])

    def make() -> list[Tensor]:
        label = torch.randn(shape).softmax(1) if variant == "soft" else torch.randint(classes, rows)
        return [torch.randn(shape) * 2, label, torch.randn(classes).softmax(0)]

    def ours(x: Tensor, label: Tensor, prior: Tensor) -> Tensor:
        prior_dist = prior if variant == "prior" else None
        return ops.cross_entropy(x, label, axis=1, label_smoothing=0.1, prior_dist=prior_dist)

    def built_in(x: Tensor, label: Tensor, prior: Tensor) -> Tensor:
        return F.cross_entropy(x, label, label_smoothing=0.1)

    def along_classes(prior: Tensor) -> Tensor:
        return prior.view(-1, *[1] * len(rows[1:]))

    def toward_prior(x: Tensor, label: Tensor, prior: Tensor) -> Tensor:
        log_p = x.log_softmax(1)
        smoothing = (log_p * along_classes(prior)).sum(1).mean()
        return 0.9 * F.nll_loss(log_p, label) - 0.1 * smoothing

    def toward_prior_by_product(x: Tensor, label: Tensor, prior: Tensor) -> Tensor:
        log_p = x.log_softmax(1)
        return 0.9 * F.nll_loss(log_p, label) - 0.1 * (log_p.movedim(1, -1) @ prior).mean()

    def by_logsumexp(x: Tensor, label: Tensor, prior: Tensor) -> Tensor:
        x = x.to(torch.promote_types(x.dtype, torch.float32))
        own = (x * label).sum(1) if variant == "soft" else x.gather(1, label[:, None])[:, 0]
        under = (x * along_classes(prior)).sum(1) if variant == "prior" else x.mean(1)
        # A soft label sums to 1.
        return (x.logsumexp(1) - 0.9 * own - 0.1 * under).mean().to(prior.dtype)

    def in_paddle(paddle: Any, x: Any, label: Any, prior: Any) -> Any:
        functional = paddle.nn.functional
        if len(shape) > 2:  # its smoothing knows only the last axis
            x = x.moveaxis(1, -1)
            label = label.moveaxis(1, -1) if variant == "soft" else label
        if variant != "soft":
            label = functional.one_hot(label, classes).astype(x.dtype)
        label = functional.label_smooth(label, prior if variant == "prior" else None, 0.1)
        return functional.cross_entropy(x, label, soft_label=True)

    eager = [toward_prior, toward_prior_by_product] if variant == "prior" else [built_in]
    eager.append(by_logsumexp)
    traffic = (2, 3) if variant == "soft" else (1, 2)
    return Case("cross_entropy", variant, shape, make, 1, ours, eager, in_paddle, traffic)


def unsmoothed(shape: Shape, variant: str, reduction: str = "mean") -> Case:
    """Beside torch's own function. The variant is indices, weights, soft or teacher."""
    case = cross_entropy(shape, "soft" if variant in ("soft", "teacher") else "indices")

    def ours(x: Tensor, label: Tensor, weight: Tensor) -> Tensor:
        weights = weight if variant == "weights" else None
        return ops.cross_entropy(x, label, weights, reduction=reduction, axis=1)

    def built_in(x: Tensor, label: Tensor, weight: Tensor) -> Tensor:
        weights = weight if variant == "weights" else None
        return F.cross_entropy(x, label, weights, reduction=reduction)

    name, grads = f"{variant}, unsmoothed, {reduction}", 2 if variant == "teacher" else 1
    return replace(case, variant=name, grads=grads, ours=ours, eager=[built_in], paddle=None)


def from_probabilities(shape: Shape, variant: str) -> Case:
    """The variant is indices, smoothed or soft."""
    case = cross_entropy(shape, variant)
    epsilon = 0.1 * (variant == "smoothed")

    def ours(p: Tensor, label: Tensor) -> Tensor:
        return ops.cross_entropy(p, label, axis=1, use_softmax=False, label_smoothing=epsilon)

    def plain(p: Tensor, label: Tensor) -> Tensor:
        log_p = p.log()
        if variant == "soft":
            return -(log_p * label).sum(1).mean()
        loss = F.nll_loss(log_p, label)
        return (1 - epsilon) * loss - epsilon * log_p.mean() if epsilon else loss

    def make() -> list[Tensor]:
        return [torch.rand(shape).softmax(1), case.make()[1]]

    name = f"probabilities, {variant}"
    return replace(case, variant=name, make=make, ours=ours, eager=[plain], paddle=None)


def with_liger(case: Case) -> Case:
    """Adds Liger's cross entropy as a peer, if it is installed."""
    if importlib.util.find_spec("liger_kernel"):
        loss = importlib.import_module("liger_kernel.transformers").LigerCrossEntropyLoss
        smoothed = loss(label_smoothing=0.1)
        case.extra_peers["liger"] = lambda x, label, prior: smoothed(x, label)
    return case


def cpu_cases(dtype: torch.dtype) -> Iterator[Case]:
    for matrix in [(16, 16), (1024, 1024), (4096, 10000)]:
        yield smooth(matrix)
        yield smooth_indices(matrix, dtype)
    yield cross_entropy((16, 16), "indices")
    for logits in [(1024, 1000), (4096, 10000), (512, 50257), (8, 19, 256, 256)]:
        for variant in ("indices", "prior", "soft"):
            yield cross_entropy(logits, variant)


def cuda_cases(dtype: torch.dtype, fit: Fit) -> Iterator[Case]:
    yield smooth(fit(8192, 10000))
    yield smooth_indices(fit(8192, 10000), dtype)
    yield with_liger(cross_entropy(fit(8192, 131072), "indices"))
    yield with_liger(cross_entropy(fit(4096, 50257), "indices"))
    yield cross_entropy(fit(4096, 50257), "prior")
    yield cross_entropy(fit(4096, 50257), "soft")
    yield cross_entropy(fit(64, 19, 256, 256), "indices")
    for logits in [fit(2**22, 10), fit(2**19, 100), fit(65536, 1000)]:
        yield cross_entropy(logits, "indices")
    padded = cross_entropy(fit(4096, 50257), "padded")
    yield replace(padded, arrange=lambda x, *rest: [F.pad(x, (0, 47))[:, :50257], *rest])


def scaled_cases(batch: int) -> Iterator[Case]:
    yield smooth((batch * 16, 256))
    yield cross_entropy((batch * 16, 256), "indices")


def sweep_cases(dtype: torch.dtype) -> Iterator[Case]:
    for matrix in [(32, 10), (50_000, 10), (1000, 1000), (8, 50_000)]:
        yield smooth(matrix)
        yield smooth_indices(matrix, dtype)
    for classes in (2, 3, 10, 16, 24, 33, 47, 48, 64, 100, 1000, 500_000):
        for variant in ("indices", "soft"):
            yield unsmoothed((500_000 // classes, classes), variant)
    for shape in [(32, 10), (64, 1000), (5000, 30), (4, 21, 64, 64), (200, 1000)]:
        yield cross_entropy(shape, "indices")
        yield cross_entropy(shape, "prior")
        yield unsmoothed(shape, "weights")
        yield unsmoothed(shape, "indices", "none")
        yield unsmoothed(shape, "teacher")
    maps = [(256, 1000, 2), (64, 1000, 7), (16, 1000, 7, 7), (2000, 10, 20), (8, 2, 128, 128)]
    for shape in [*maps, (4, 150, 32, 32)]:
        yield unsmoothed(shape, "indices")
    yield unsmoothed(maps[0], "soft")
    for classes in (2, 19, 40, 150):
        yield unsmoothed((2, classes, 128, 128 * 10 // (classes + 8)), "indices").channels_last()
    yield unsmoothed((500, 1000), "indices").transposed()
    yield unsmoothed((20_000, 20), "indices").sliced()
    for shape in [(32, 10), (50_000, 10), (1000, 1000), (4, 21, 64, 64)]:
        for variant in ("indices", "smoothed", "soft"):
            yield from_probabilities(shape, variant)
