"""What is timed: each operator's inputs, and the ways to spell it in torch and in Paddle."""

import importlib.util
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

import torch_paddle_ops as ops

Shape = tuple[int, ...]
Spelling = Callable[..., Any]


@dataclass
class Case:
    operator: str
    variant: str
    shape: Shape
    # Floating tensors are cast to the dtype under test. The first `grads` get gradients.
    make: Callable[[], Sequence[Tensor]]
    grads: int
    ours: Spelling
    eager: Sequence[Spelling]  # all are timed, and the fastest counts
    paddle: Spelling | None  # takes the paddle module first
    # The fewest bytes that forward and backward can move, in sizes of a tensor of `shape`.
    traffic: tuple[float, float]
    compiled: int = 1  # how many of the eager spellings are compiled as well
    compile_ours: bool = False
    extra_peers: dict[str, Spelling] = field(default_factory=dict)

    @property
    def numel(self) -> int:
        return math.prod(self.shape)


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


def maxout(shape: Shape, groups: int, channels_last: bool = False) -> Case:
    def pools(x: Tensor) -> Tensor:
        return x.unflatten(1, (-1, groups))

    def in_paddle(paddle: Any, x: Any) -> Any:
        if x.ndim == 4:
            return paddle.nn.functional.maxout(x, groups)
        return paddle.nn.functional.maxout(x.reshape([*shape, 1, 1]), groups).flatten(1)

    def through_max_pool(x: Tensor) -> Tensor:
        if x.dim() == 2:
            return F.max_pool1d(x.unsqueeze(1), groups).squeeze(1)
        return F.max_pool3d(x.unsqueeze(1), (groups, 1, 1)).squeeze(1)

    layout = torch.channels_last if channels_last else torch.contiguous_format
    return Case(
        "maxout",
        f"of {groups}" + (", channels_last" if channels_last else ""),
        shape,
        lambda: [torch.randn(shape).contiguous(memory_format=layout)],
        1,
        lambda x: ops.maxout(x, groups),
        [lambda x: pools(x).amax(2), lambda x: pools(x).max(2).values, through_max_pool],
        in_paddle,
        (1 + 1 / groups, 1 + 1 / groups),
        compiled=2,
    )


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
    return Case(
        "label_smooth",
        "indices",
        shape,
        lambda: [torch.randint(classes, (rows,))],
        0,
        lambda label: ops.label_smooth(label, num_classes=classes, dtype=dtype),
        [lambda label: F.one_hot(label, classes).to(dtype).mul_(0.9).add_(0.1 / classes)],
        lambda paddle, label: paddle.nn.functional.label_smooth(
            paddle.nn.functional.one_hot(label, classes).astype(str(dtype).removeprefix("torch."))
        ),
        (1, 0),
    )


def elementwise(name: str, shape: Shape, axis: int) -> Case:
    function, combine = getattr(ops, f"elementwise_{name}"), getattr(torch, name)
    view = [shape[axis]] + [1] * (len(shape) - axis - 1)
    in_paddle = {"add": "add", "sub": "subtract", "mul": "multiply", "div": "divide"}[name]
    return Case(
        f"elementwise_{name}",
        f"axis {axis}",
        shape,
        lambda: [torch.randn(shape), torch.rand(shape[axis]) + 0.5],
        2,
        lambda x, y: function(x, y, axis),
        [combine if len(view) == 1 else lambda x, y: combine(x, y.view(view))],
        lambda paddle, x, y: getattr(paddle, in_paddle)(x, y.reshape(view)),
        (2, 1 if name in ("add", "sub") else 3),
    )


def hardsigmoid(shape: Shape) -> Case:
    return Case(
        "hardsigmoid",
        "slope 0.2",
        shape,
        lambda: [torch.randn(shape) * 2],
        1,
        lambda x: ops.hardsigmoid(x, 0.2),
        [lambda x: (x * 0.2).add_(0.5).clamp(0, 1)],
        lambda paddle, x: paddle.nn.functional.hardsigmoid(x, 0.2),
        (2, 3),
        # torch's own kernel, on an input scaled to its fixed slope.
        extra_peers={"rescaled": lambda x: F.hardsigmoid(x * 1.2)},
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


def temporal_shift(shape: Shape, frames: int) -> Case:
    fold = shape[1] // 4

    def by_assignment(x: Tensor) -> Tensor:
        clips = x.unflatten(0, (-1, frames))
        out = torch.zeros_like(clips)
        out[:, 1:, :fold] = clips[:, :-1, :fold]
        out[:, :-1, fold : 2 * fold] = clips[:, 1:, fold : 2 * fold]
        out[:, :, 2 * fold :] = clips[:, :, 2 * fold :]
        return out.flatten(0, 1)

    def by_padding(x: Tensor) -> Tensor:
        first, second, rest = x.unflatten(0, (-1, frames)).split([fold, fold, 2 * fold], 2)
        parts = [F.pad(first, [0] * 6 + [1, -1]), F.pad(second, [0] * 6 + [-1, 1]), rest]
        return torch.cat(parts, 2).flatten(0, 1)

    return Case(
        "temporal_shift",
        f"{frames} frames",
        shape,
        lambda: [torch.randn(shape)],
        1,
        lambda x: ops.temporal_shift(x, frames),
        [by_padding, by_assignment],
        lambda paddle, x: paddle.nn.functional.temporal_shift(x, frames),
        (2, 2),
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

    def toward_prior(x: Tensor, label: Tensor, prior: Tensor) -> Tensor:
        log_p = x.log_softmax(1)
        smoothing = (log_p * prior.view(-1, *[1] * len(rows[1:]))).sum(1).mean()
        return 0.9 * F.nll_loss(log_p, label) - 0.1 * smoothing

    def toward_prior_by_product(x: Tensor, label: Tensor, prior: Tensor) -> Tensor:
        log_p = x.log_softmax(1)
        return 0.9 * F.nll_loss(log_p, label) - 0.1 * (log_p.movedim(1, -1) @ prior).mean()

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
    traffic = (2, 3) if variant == "soft" else (1, 2)
    return Case("cross_entropy", variant, shape, make, 1, ours, eager, in_paddle, traffic)


def with_liger(case: Case) -> Case:
    """Adds Liger's cross entropy as a peer, if it is installed."""
    if importlib.util.find_spec("liger_kernel"):
        loss = importlib.import_module("liger_kernel.transformers").LigerCrossEntropyLoss
        smoothed = loss(label_smoothing=0.1)
        case.extra_peers["liger"] = lambda x, label, prior: smoothed(x, label)
    return case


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
