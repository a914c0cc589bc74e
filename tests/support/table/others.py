"""label_smooth, hardsigmoid, temporal_shift and maxout."""

import torch

import torch_paddle_ops as ops

from .row import EVERY_FEATURE, Row, distribution, normal, uniform


def prior_terms(tensors, upstream, epsilon=0.1, **_):
    return {"prior_dist": epsilon * upstream.sum_to_size(tensors["prior_dist"].shape)}


def label_smooth_rows():
    prior = {"rare_grads": ("prior_dist",), "shared": ("prior_dist",), "terms": prior_terms}
    return [
        Row(
            "label_smooth",
            ops.label_smooth,
            lambda s: {"label": uniform(s)},
            {"epsilon": 0.2},
            grads=("label",),
            layer=ops.nn.LabelSmooth,
            features=EVERY_FEATURE,
        ),
        Row(
            "label_smooth-prior",
            ops.label_smooth,
            lambda s: {"label": uniform(s), "prior_dist": distribution(s[-1:])},
            grads=("label",),
            labels=("prior_dist",),
            min_rank=2,
            **prior,
            features=EVERY_FEATURE,
        ),
        Row(
            "label_smooth-indices",
            ops.label_smooth,
            lambda s: {"label": torch.randint(5, s).double()},
            {"num_classes": 5},
            kernel="label_smooth_indices",
            layer=ops.nn.LabelSmooth,
            keeps_layout=False,
            features=EVERY_FEATURE,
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
            features=EVERY_FEATURE,
        ),
    ]


def hardsigmoid_row():
    def terms(tensors, upstream, slope, offset):
        return {"output": (slope * tensors["x"]).abs() + abs(offset)}

    return Row(
        "hardsigmoid",
        ops.hardsigmoid,
        lambda s: {"x": normal(s, 2)},
        {"slope": 0.25, "offset": 0.375},
        grads=("x",),
        layer=ops.nn.Hardsigmoid,
        terms=terms,
        features=EVERY_FEATURE,
    )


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
            features=EVERY_FEATURE,
            compiles_to_kernel_from=2**18,
        )
        for data_format, frames, ratio, make in [
            ("NCHW", 2, 0.25, lambda s: {"x": clips(s, 2)}),
            ("NHWC", 3, 0.4, lambda s: {"x": clips(s, 3).movedim(1, -1).contiguous()}),
        ]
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
            features=EVERY_FEATURE,
            compiles_to_kernel_from=2**18,
        )
        for groups, axis in [(2, 1), (3, 1), (4, -1)]
    ]


def maxout_winners_row():
    """Both outputs of the kernel, of which the public function gives one, against NumPy."""

    def maxout(x, groups):
        return ops.maxout(x, groups), torch.ops.torch_paddle_ops.maxout(x, groups, 1, True)[1]

    def in_numpy(x, groups):
        pools = x.numpy().reshape(len(x), -1, groups, *x.shape[2:])
        return torch.from_numpy(pools.max(2)), torch.from_numpy(pools.argmax(2))

    return Row(
        "maxout-winners",
        maxout,
        lambda s: {"x": normal(s, 2).round()},
        {"groups": 6},
        features=frozenset({"autocast", "subclass"}),
        shapes=((4, 12, 3), (3, 600), (2, 18, 8, 8), (1, 6)),
        oracle=in_numpy,
        keeps_layout=False,
    )


ROWS = [
    *label_smooth_rows(),
    hardsigmoid_row(),
    *temporal_shift_rows(),
    *maxout_rows(),
    *([maxout_winners_row()] if ops.build_info()["kernels"] else []),
]
