import dataclasses

import numpy as np
import pytest
import torch
from torch import ones

import torch_paddle_ops as ops
from support import layouts
from support.harness import (
    assert_values,
    bad_arguments,
    check_against_reference,
    inputs,
    needs_kernels,
)
from support.table.detection import yolo_row

SIZE = torch.tensor([[20, 60]])


def test_cells_by_anchor_row_and_column(route, device):
    x = torch.zeros(1, 12, 1, 2, device=device)
    x[0, 10, 0, 1] = -1
    boxes, scores = ops.yolo_box(x, SIZE.to(device), [2, 4, 40, 30], 1, 0.5, 10)
    assert_values(boxes[0], [[12, 6, 18, 14], [42, 6, 48, 14], [0, 0, 59, 19], [0, 0, 0, 0]])
    assert_values(scores[0, :, 0], [0.25, 0.25, 0.25, 0])


def test_clipping_leaves_a_box_outside_the_image_inverted(route, device):
    x = torch.tensor([30.0, 0, 0, 0, 0, 0], device=device).view(1, 6, 1, 1)
    boxes = ops.yolo_box(x, SIZE.to(device), [1, 1], 1, 0, 10, scale_x_y=2)[0]
    assert_values(boxes[0], [[87, 9, 59, 11]])


@pytest.mark.parametrize("classes", [16, 35, 81, 300])
@pytest.mark.parametrize("threshold", [0.3, 0.85, 1.0])
@needs_kernels
def test_many_classes_in_all_cells_a_few_and_none(classes, threshold, device):
    row = yolo_row("", [10, 13], classes, conf_thresh=threshold)
    tensors = inputs(row, (1, 9, 31), device=device)
    expected = check_against_reference(row, tensors)
    tensors["x"] = layouts.channels_last(tensors["x"])
    torch.testing.assert_close(check_against_reference(row, tensors), expected, rtol=0, atol=0)


@pytest.mark.parametrize("value", [torch.nan, torch.inf, -torch.inf])
def test_nan_and_infinite_logits(value, device):
    row = yolo_row("", [10, 13], 3, conf_thresh=0.3, iou_aware=True)
    for factor in (0.0, 0.5, 1.0):
        tensors = inputs(row, (1, 9, 4), device=device)
        tensors["x"][0, range(9), range(9)] = value
        options = row.options | {"iou_aware_factor": factor}
        check_against_reference(dataclasses.replace(row, options=options), tensors)


@pytest.mark.parametrize("wrap", [tuple, np.array, torch.tensor, lambda a: [a[:2], a[2:]]])
def test_anchors_as_users_bring_them(wrap):
    x, anchors = torch.randn(1, 12, 2, 2, requires_grad=True), [2, 4, 40, 30]
    actual, expected = (ops.yolo_box(x, SIZE, a, 1, 0.1, 8) for a in (wrap(anchors), anchors))
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)
    assert not actual[0].requires_grad


X = ones(1, 12, 2, 2)
test_bad_arguments = bad_arguments(
    (ops.yolo_box, (X, SIZE, [1, 2, 3], 1, 0.1, 8), {}, ValueError, "but got 3 numbers"),
    (ops.yolo_box, (X, SIZE, [1] * 130, 1, 0.1, 8), {}, ValueError, "1 to 64 anchors"),
    (ops.yolo_box, (X, SIZE, 4, 1, 0.1, 8), {}, TypeError, "list of numbers"),
    (ops.yolo_box, (X, SIZE, [1, 2, 3, -4], 1, 0.1, 8), {}, ValueError, "positive"),
    (ops.yolo_box, (X, SIZE, [1] * 4, 2, 0.1, 8), {}, ValueError, "N, 14, H, W.*2 anchors"),
    (ops.yolo_box, (X, SIZE, [1] * 4, 1, 0.1, 8), {"iou_aware": True}, ValueError, "N, 14, H, W"),
    (ops.yolo_box, (X, SIZE[0], [1] * 4, 1, 0.1, 8), {}, ValueError, "img_size"),
    (ops.yolo_box, (X, SIZE, [1] * 4, 1, 0.1, 0), {}, ValueError, "downsample_ratio"),
)
