"""The parts of PP-YOLOE's loss."""

import functools

import torch

import torch_paddle_ops as ops

from .composed import FIXED_SIZES, sums_of
from .row import Row, normal, uniform


def boxes(*shape):
    """No side of one is near that of another, where the gradient would jump."""
    corners = 4 * uniform((*shape, 2))
    return torch.cat([corners, corners + 2 + 2 * uniform((*shape, 2))], -1)


def predictions_and_truth(shape):
    images, count, classes = shape
    points = torch.cartesian_prod(torch.arange(1.0, 7, 2), torch.arange(1.0, 7, 2)).double()
    reach = 1 + uniform((images, len(points), 4))
    return {
        "pred_scores": 0.1 + 0.8 * uniform((images, len(points), classes)),
        "pred_bboxes": torch.cat([points - reach[..., :2], points + reach[..., 2:]], -1),
        "anchor_points": points,
        "gt_labels": torch.randint(-1, classes, (images, count)),
        "gt_bboxes": boxes(images, count),
    }


@functools.wraps(ops.task_aligned_assign)
def assignment_as_one_tensor(*args, **kwargs):
    labels, boxes, scores = ops.task_aligned_assign(*args, **kwargs)
    return torch.cat([boxes, scores[..., None], labels[..., None]], -1)


ROWS = [
    Row(
        "giou_loss",
        ops.giou_loss,
        lambda shape: {"pbox": boxes(*shape[:2]), "gbox": boxes(*shape[:2])},
        {"eps": 1e-7, "reduction": "sum"},
        grads=("pbox", "gbox"),
        is_loss=True,
        terms=sums_of("pbox", "gbox"),
        **FIXED_SIZES,
    ),
    Row(
        "dfl",
        ops.distribution_focal_loss,
        lambda shape: {"pred": normal((*shape[:2], 6)), "label": 0.1 + 4.8 * uniform(shape[:2])},
        {"reduction": "none"},
        grads=("pred",),
        labels=("label",),
        is_loss=True,
        terms=sums_of("pred"),
        kernel="cross_entropy",
        compiles_to_kernel_from=0,
        **FIXED_SIZES | {"has_kernel": True},
    ),
    Row(
        "task_aligned_assign",
        assignment_as_one_tensor,
        predictions_and_truth,
        {"topk": 3, "beta": 2.0},
        labels=("anchor_points", "gt_labels", "gt_bboxes"),
        shared=("anchor_points",),
        terms=sums_of(),
        widens=True,
        # test_detector_loss.py traces the function itself, and not the one above.
        **FIXED_SIZES | {"features": FIXED_SIZES["features"] - {"fx"}},
    ),
]
