"""The detection operators that are composed of torch's operators, and of a few of our kernels."""

import torch

import torch_paddle_ops as ops

from .detection import random_boxes
from .row import EVERY_FEATURE, Row, normal, uniform

# torch's operators need no test of their vectors' tails, so only the size of the batch varies.
FIXED_SIZES = {
    "features": EVERY_FEATURE - {"dtensor"},
    "shapes": tuple((batch, 3, 2) for batch in (4, 0, 2, 5, 7, 9, 13)),
    "has_kernel": False,
    "keeps_layout": False,
}
SIZES_FROM_DATA = {
    "features": frozenset({"autocast", "subclass"}),
    "shapes": ((2, 4, 5), (1, 1, 1), (3, 9, 7), (0, 2, 2), (2, 0, 3)),
    "keeps_layout": False,
    "syncs": True,
}


def sums_of(*names):
    """Each of these results adds up terms that can cancel."""
    return lambda *_, **options: dict.fromkeys(("output", *names), 8.0)


def deformed(shape):
    images, height, width, run = (*shape, 2)[:4]  # the last is a deformable group's channels
    positions = (height // 2 + 1, width)
    return {
        "x": normal((images, 2 * run, height, width), 0.5),
        "offset": normal((images, 8, *positions), 0.5),
        "mask": uniform((images, 4, *positions)),
        "weight": normal((2, run, 2, 1), 1 / run),
        "bias": normal((2,)),
    }


def boxes_and_priors(shape):
    return {
        "target_box": random_boxes(shape[0]) / 16,
        "prior_box": (random_boxes(shape[1]) + 1) / 16,
    }


def offsets_and_priors(shape):
    return {
        "target_box": normal((*shape[:2], 4), 0.5),
        "prior_box": random_boxes(shape[1]) / 32,
        "prior_box_var": uniform((shape[1], 4)),
    }


def proposal_head(shape):
    images, height, width = shape
    return {
        "scores": uniform((images, 2, height, width)),
        "bbox_deltas": normal((images, 8, height, width), 0.5),
        "img_size": torch.randint(2, 5, (images, 2)),
        "anchors": random_boxes(height, width, 2) / 4,
        "variances": uniform((height, width, 2, 4)),
    }


def proposals(shape):
    images, each = shape[0], shape[1] * shape[2]
    return {"fpn_rois": random_boxes(images * each), "rois_num": torch.full((images,), each)}


DEFORMED = ("x", "offset", "mask", "weight", "bias")
ROWS = [
    Row(
        "deform_conv2d",
        ops.deform_conv2d,
        deformed,
        {"stride": (2, 1), "padding": (1, 0), "deformable_groups": 2, "groups": 2},
        kernel="deformed_taps",
        grads=DEFORMED,
        torchs_grads=("weight", "bias"),
        shared=("weight", "bias"),
        terms=sums_of(*DEFORMED),
        **FIXED_SIZES | {"has_kernel": True},
    ),
    Row(
        "box_coder-encode",
        ops.box_coder,
        boxes_and_priors,
        {"prior_box_var": [0.5, 0.5, 2, 1], "box_normalized": False},
        grads=("target_box", "prior_box"),
        shared=("prior_box",),
        terms=sums_of("target_box", "prior_box"),
        **FIXED_SIZES,
    ),
    Row(
        "box_coder-decode",
        ops.box_coder,
        offsets_and_priors,
        {"code_type": "decode_center_size"},
        grads=("target_box", "prior_box", "prior_box_var"),
        shared=("prior_box", "prior_box_var"),
        terms=sums_of("target_box", "prior_box", "prior_box_var"),
        **FIXED_SIZES,
    ),
    Row(
        "prior_box",
        ops.prior_box,
        lambda shape: {
            "input": normal((shape[0], 2, *shape[1:])),
            "image": normal((shape[0], 3, 12, 8)),
        },
        {"min_sizes": [3], "max_sizes": [5], "aspect_ratios": [2], "flip": True, "clip": True},
        terms=sums_of(),
        on_host=("image",),
        widens=True,
        **FIXED_SIZES,
    ),
    Row(
        "generate_proposals",
        ops.generate_proposals,
        proposal_head,
        {"pre_nms_top_n": 30, "post_nms_top_n": 5, "return_rois_num": True},
        kernel="multiclass_nms",
        terms=sums_of(),
        labels=("img_size",),
        on_host=("img_size",),
        widens=True,
        **SIZES_FROM_DATA,
    ),
    Row(
        "distribute_fpn_proposals",
        ops.distribute_fpn_proposals,
        proposals,
        {"min_level": 2, "max_level": 4, "refer_level": 3, "refer_scale": 3},
        has_kernel=False,
        on_host=("rois_num",),
        **SIZES_FROM_DATA,
    ),
]
