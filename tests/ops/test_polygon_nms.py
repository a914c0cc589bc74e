"""multiclass_nms of polygons. test_live_paddle.py compares random ones with Paddle."""

import pytest
import torch

import torch_paddle_ops as ops
from support.harness import assert_values
from torch_paddle_ops.ops._support.polygons import polygon_iou

SQUARE = [0, 0, 2, 0, 2, 2, 0, 2]
U_SHAPE = [0, 0, 3, 0, 3, 3, 2, 3, 2, 1, 1, 1, 1, 3, 0, 3]


def twice(corners):
    """The same outline with twice as many corners."""
    return torch.tensor(corners).view(-1, 2).repeat_interleave(2, 0).flatten().tolist()


@pytest.mark.parametrize(
    ("first", "second", "iou"),
    [
        (SQUARE, SQUARE, 1),
        (SQUARE, [0, 2, 2, 2, 2, 0, 0, 0], 1),  # the other way round
        (SQUARE, [1, 1, 3, 1, 3, 3, 1, 3], 1 / 7),
        (SQUARE, [1, 0, 2, 1, 1, 2, 0, 1], 1 / 2),
        (SQUARE, [2, 0, 4, 0, 4, 2, 2, 2], 0),  # they share an edge
        (SQUARE, [0, 0, 1, 1, 2, 2, 1, 1], 0),  # it has no area
        ([1] * 8, [1] * 8, 0),
        (U_SHAPE, twice([1, 1, 2, 1, 2, 3, 1, 3]), 0),  # it fills the hollow
        (U_SHAPE, twice([0, 2, 3, 2, 3, 3, 0, 3]), 2 / 8),  # they meet in two pieces
    ],
)
@pytest.mark.parametrize("shift", [0, 10**6])
def test_iou(first, second, iou, shift, device):
    pair = torch.tensor([first, second], dtype=torch.float32, device=device) + shift
    assert_values(polygon_iou(pair, pair.flip(0)), [iou, iou])


def test_rows_hold_the_whole_polygon(device):
    """The bounding boxes of the first two are the same, but they only touch."""
    polygons = [[0, 0, 4, 0, 0, 4, 0, 0], [4, 4, 0, 4, 4, 0, 4, 4], [0, 0, 3, 0, 0, 4, 0, 0]]
    bboxes = torch.tensor([polygons], dtype=torch.float32, device=device)
    scores = torch.tensor([[[0.75, 0.5, 0.25]]], device=device)
    out, counts, index = ops.multiclass_nms(bboxes, scores, 0.1, -1, -1, 0.0, return_index=True)
    assert out.tolist() == [[0, 0.75, *polygons[0]], [0, 0.5, *polygons[1]]]
    assert (counts.tolist(), index.tolist()) == ([2], [[0], [1]])
    assert ops.multiclass_nms(bboxes, scores, 0.9, -1, -1)[0].shape == (0, 10)


def test_rectangles_as_polygons_give_the_rows_of_boxes(device):
    corners = torch.randint(40, (2, 300, 2), device=device).float()
    boxes = torch.cat([corners, corners + torch.randint_like(corners, 1, 9)], -1)
    options = (torch.rand(2, 3, 300, device=device), 0.1, 200, 150, 0.26)
    polygons = boxes[..., [0, 1, 2, 1, 2, 3, 0, 3]]
    torch.testing.assert_close(
        ops.multiclass_nms(polygons, *options, return_index=True)[1:],
        ops.multiclass_nms(boxes, *options, return_index=True)[1:],
    )
