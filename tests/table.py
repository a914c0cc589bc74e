"""The table of operators. A row here gets every shared check."""

from collections.abc import Callable
from dataclasses import dataclass, field

import torch

import torch_paddle_ops as ops


@dataclass(frozen=True)
class Row:
    name: str
    function: Callable
    # From a base shape of any rank to the tensor arguments, in float64 or an integer dtype.
    # The first is the main one, and its dimension 0 is the batch.
    make: Callable
    options: dict = field(default_factory=dict)
    kernel: str = ""  # if it is not the function's name
    grads: tuple = ()  # arguments that the grad kernel serves
    rare_grads: tuple = ()  # arguments that the reference serves
    labels: tuple = ()  # arguments whose dtype does not decide the result's
    shared: tuple = ()  # arguments with no batch dimension
    layer: Callable | None = None  # from the options to a layer that takes the tensors by name
    is_loss: bool = False
    min_rank: int = 1
    keeps_layout: bool = True
    batch_factor: int = 1  # what dimension 0 must be a multiple of
    class_axis: int | None = None  # the dimension that a loss sums over before its reduction

    @property
    def kernel_name(self):
        return self.kernel or self.function.__name__

    def __call__(self, tensors):
        return self.function(**tensors, **self.options)


def normal(shape, scale=1.0):
    return torch.randn(shape, dtype=torch.float64) * scale


def uniform(shape):
    return torch.rand(shape, dtype=torch.float64)


def bits(shape):
    return torch.randint(2, shape).double()


def distribution(shape, axis=-1):
    return normal(shape).softmax(axis)


def with_reductions(name, function, make, options=None, **fields):
    return [
        Row(f"{name}-{r}", function, make, {**(options or {}), "reduction": r}, **fields)
        for r in ("none", "mean", "sum")
    ]


def huber_rows():
    return with_reductions(
        "modified_huber_loss",
        ops.modified_huber_loss,
        lambda s: {"input": normal(s, 1.5), "label": bits(s)},
        grads=("input",),
        labels=("label",),
        layer=ops.nn.ModifiedHuberLoss,
        is_loss=True,
    )


def margin_rows():
    common = {"rare_grads": ("label",), "labels": ("label",), "is_loss": True}
    return [
        *with_reductions(
            "margin_rank_loss",
            ops.margin_rank_loss,
            lambda s: {"left": normal(s), "right": normal(s), "label": 2 * bits(s) - 1},
            {"margin": 0.25},
            grads=("left", "right"),
            layer=ops.nn.MarginRankLoss,
            **common,
        ),
        Row(
            "margin_ranking_loss-broadcast",
            ops.margin_ranking_loss,
            lambda s: {"input": normal(s), "other": normal(s[1:]), "label": 2 * bits(s) - 1},
            {"margin": 0.25, "reduction": "mean"},
            kernel="margin_rank_loss",
            grads=("input", "other"),
            shared=("other",),
            layer=ops.nn.MarginRankingLoss,
            **common,
        ),
    ]


def label_smooth_rows():
    prior = {"rare_grads": ("prior_dist",), "shared": ("prior_dist",)}
    return [
        Row(
            "label_smooth",
            ops.label_smooth,
            lambda s: {"label": uniform(s)},
            {"epsilon": 0.2},
            grads=("label",),
            layer=ops.nn.LabelSmooth,
        ),
        Row(
            "label_smooth-prior",
            ops.label_smooth,
            lambda s: {"label": uniform(s), "prior_dist": distribution(s[-1:])},
            grads=("label",),
            labels=("prior_dist",),
            min_rank=2,
            **prior,
        ),
        Row(
            "label_smooth-indices",
            ops.label_smooth,
            lambda s: {"label": torch.randint(5, s).double()},
            {"num_classes": 5},
            kernel="label_smooth_indices",
            layer=ops.nn.LabelSmooth,
            keeps_layout=False,
        ),
        Row(
            "label_smooth-indices-prior",
            ops.label_smooth,
            lambda s: {"label": torch.randint(8, s).double(), "prior_dist": distribution((1, 8))},
            {"num_classes": 8, "epsilon": 0.3},
            kernel="label_smooth_indices",
            labels=("prior_dist",),
            keeps_layout=False,
            **prior,
        ),
    ]


def elementwise_rows(function, layer, draw_y=normal):
    def row(name, y_shape, axis, min_rank=1, shared=("y",)):
        return Row(
            f"{function.__name__}-{name}",
            function,
            lambda s: {"x": normal(s), "y": draw_y(y_shape(s))},
            {"axis": axis},
            grads=("x", "y"),
            shared=shared,
            layer=layer,
            min_rank=min_rank,
        )

    return [
        row("same", lambda s: s, -1, shared=()),
        row("first", lambda s: s[:1], 0, 2, shared=()),
        row("middle", lambda s: s[1:2], 1, 3),
        row("last", lambda s: s[1:], -1),
        Row(
            f"{function.__name__}-small-x",
            function,
            lambda s: {"y": draw_y(s), "x": normal(s[1:2])},
            {"axis": 1},
            grads=("x", "y"),
            shared=("x",),
            min_rank=2,
        ),
        Row(
            f"{function.__name__}-outer",
            function,
            lambda s: {"x": normal((*s[:-1], 1)), "y": draw_y(s[-1:])},
            grads=("x", "y"),
            shared=("y",),
            min_rank=2,
            keeps_layout=False,
        ),
    ]


def stretched(shape, axis, factor):
    shape = list(shape)
    shape[axis] *= factor
    return shape


def maxout_rows():
    return [
        Row(
            f"maxout-{groups}-axis{axis}",
            ops.maxout,
            lambda s, groups=groups, axis=axis: {"x": normal(stretched(s, axis, groups))},
            {"groups": groups, "axis": axis},
            grads=("x",),
            layer=ops.nn.Maxout,
            min_rank=2,
        )
        for groups, axis in [(2, 1), (3, 1), (4, -1)]
    ]


def cross_entropy_rows():
    def row(name, reduction, soft=False, axis=-1, extras=(), **options):
        def make(shape):
            shape = list(shape)
            classes = shape[axis] = max(shape[axis], 2)
            tensors = {"input": normal(shape, 3)}
            if soft:
                tensors["label"] = distribution(shape, axis)
            else:
                del shape[axis]
                tensors["label"] = torch.randint(classes, shape)
                if "ignore_index" not in options:
                    tensors["label"].view(-1)[1::5] = -100
            choices = {"weight": uniform(classes) + 0.5, "prior_dist": distribution(classes)}
            return tensors | {extra: choices[extra] for extra in extras}

        return Row(
            f"cross_entropy-{name}-{reduction}",
            ops.cross_entropy,
            make,
            {"reduction": reduction, "axis": axis, **options},
            grads=("input",),
            rare_grads=("label",) * soft + extras,
            labels=("label", *extras),
            shared=extras,
            layer=None if extras else ops.nn.CrossEntropyLoss,
            is_loss=True,
            min_rank=2,
            class_axis=axis,
        )

    both = ("weight", "prior_dist")
    return [
        row("indices", "mean"),
        row("smoothed", "none", label_smoothing=0.1, ignore_index=1),
        row("weighted-axis1", "sum", axis=1, extras=("weight",)),
        row("everything", "mean", extras=both, label_smoothing=0.2),
        row("soft-axis1", "mean", soft=True, axis=1),
        row("soft-everything", "none", soft=True, extras=both, label_smoothing=0.2),
    ]


def log_loss_rows():
    return with_reductions(
        "log_loss",
        ops.log_loss,
        lambda s: {"input": 0.02 + 0.96 * uniform(s), "label": bits(s)},
        grads=("input",),
        rare_grads=("label",),
        labels=("label",),
        is_loss=True,
    )


def focal_rows():
    common = {"grads": ("logit",), "is_loss": True}
    return [
        *with_reductions(
            "sigmoid_focal_loss",
            ops.sigmoid_focal_loss,
            lambda s: {"logit": normal(s, 3), "label": bits(s)},
            labels=("label",),
            **common,
        ),
        Row(
            "sigmoid_focal_loss-soft-normalized",
            ops.sigmoid_focal_loss,
            lambda s: {"logit": normal(s, 3), "label": uniform(s), "normalizer": uniform(1) + 2},
            {"alpha": 0.6, "gamma": 1.5, "reduction": "none"},
            rare_grads=("label", "normalizer"),
            labels=("label", "normalizer"),
            shared=("normalizer",),
            **common,
        ),
    ]


def temporal_shift_rows():
    def clips(shape, frames):
        batch, *rest = (*shape, 1, 1, 1)[:4]
        return normal((batch * frames, *rest))

    return [
        Row(
            f"temporal_shift-{data_format}",
            ops.temporal_shift,
            make,
            {"seg_num": frames, "shift_ratio": ratio, "data_format": data_format},
            grads=("x",),
            layer=ops.nn.TemporalShift,
            batch_factor=frames,
        )
        for data_format, frames, ratio, make in [
            ("NCHW", 2, 0.25, lambda s: {"x": clips(s, 2)}),
            ("NHWC", 3, 0.4, lambda s: {"x": clips(s, 3).movedim(1, -1).contiguous()}),
        ]
    ]


def away_from_zero(shape):
    return (uniform(shape) + 0.5) * (2 * bits(shape) - 1)


TABLE = [
    *huber_rows(),
    *margin_rows(),
    *label_smooth_rows(),
    *elementwise_rows(ops.elementwise_sub, ops.nn.ElementwiseSub),
    *elementwise_rows(ops.elementwise_add, ops.nn.ElementwiseAdd)[2::2],
    *elementwise_rows(ops.elementwise_mul, ops.nn.ElementwiseMul),
    *elementwise_rows(ops.elementwise_div, ops.nn.ElementwiseDiv, away_from_zero)[::2],
    *log_loss_rows(),
    *focal_rows(),
    *temporal_shift_rows(),
    Row(
        "hardsigmoid",
        ops.hardsigmoid,
        lambda s: {"x": normal(s, 2)},
        {"slope": 0.25, "offset": 0.375},
        grads=("x",),
        layer=ops.nn.Hardsigmoid,
    ),
    *maxout_rows(),
    *cross_entropy_rows(),
]
