"""The two kinds of NMS, and yolo_box."""

import math

import torch

import torch_paddle_ops as ops
from support import plain_nms

from .row import EVERY_FEATURE, Row, normal, uniform


def random_boxes(*shape):
    """On a coarse grid that every dtype holds, so that an IoU is often exactly 0.5."""
    corners = torch.randint(12, (*shape, 2)).double()
    return torch.cat([corners, corners + torch.randint(1, 9, (*shape, 2))], -1)


def boxes_and_scores(shape):
    images, _, boxes = shape
    return {"bboxes": random_boxes(images, boxes), "scores": uniform(shape)}


def two_stage_scene(shape):
    images, classes, each = shape
    boxes = images * each
    return {
        "bboxes": random_boxes(boxes, classes),
        "scores": uniform((boxes, classes)),
        "rois_num": torch.full((images,), each),
    }


def nms_rows():
    common = {
        "features": frozenset({"autocast", "subclass"}),
        "shapes": ((2, 3, 50), (1, 1, 1), (3, 2, 300), (1, 20, 7)),
        "keeps_layout": False,
        "widens": True,
        "syncs": True,
    }
    limits = {"score_threshold": 0.25, "nms_top_k": 60, "keep_top_k": 20, "return_index": True}
    greedy = limits | {"nms_threshold": 0.5}
    return [
        Row(
            "multiclass_nms",
            ops.multiclass_nms,
            boxes_and_scores,
            greedy,
            oracle=plain_nms.multiclass,
            **common,
        ),
        Row(
            "multiclass_nms-two-stage",
            ops.multiclass_nms,
            two_stage_scene,
            greedy,
            oracle=plain_nms.multiclass,
            on_host=("rois_num",),
            **common,
        ),
        Row(
            "matrix_nms",
            ops.matrix_nms,
            boxes_and_scores,
            limits | {"post_threshold": 0.125, "use_gaussian": True, "background_label": 1},
            oracle=plain_nms.matrix,
            **common,
        ),
    ]


def yolo_row(name, anchors, classes, **options):
    channels = len(anchors) // 2 * (5 + classes + options.get("iou_aware", False))

    def make(shape):
        images, height, *rest = (*shape, 1)
        # On a grid, which keeps every confidence away from the threshold.
        x = (normal((images, channels, height, math.prod(rest))) * 8).round() / 8
        return {"x": x, "img_size": torch.randint(2, 5, (images, 2))}

    return Row(
        name,
        ops.yolo_box,
        make,
        {"anchors": anchors, "class_num": classes, "downsample_ratio": 8, **options},
        features=EVERY_FEATURE - {"dtensor"},
        terms=lambda *_, **options: {"output": 1.0},  # an edge is a centre, less half a size
        labels=("img_size",),
        on_host=("img_size",),
        keeps_layout=False,
        widens=True,
    )


ROWS = [
    *nms_rows(),
    yolo_row("yolo_box", [10, 13], 3, conf_thresh=0.3),
    yolo_row(
        "yolo_box-iou-aware",
        [10, 13, 33, 23],
        1,
        conf_thresh=0.4,
        clip_bbox=False,
        scale_x_y=1.05,
        iou_aware=True,
        iou_aware_factor=0.4,
    ),
]
