"""generate_proposals and distribute_fpn_proposals."""

import pytest
import torch
from torch import inf, nan, ones, zeros

import torch_paddle_ops as ops
from support.harness import assert_values, bad_arguments

# The second has an IoU of 0.75 with the first, and the third is 2 wide.
ANCHORS = [[0, 0, 8, 8], [0, 0, 8, 6], [10, 10, 12, 30]]
FIRST, SECOND, CLIPPED = ANCHORS[0], ANCHORS[1], [10, 10, 12, 20]
HOSTILE = [[nan] * 4, [0, 0, nan, 4], [-inf, -inf, inf, inf], [9, 9, 1, 1], [1e30, 0, 2e30, 1e30]]


def propose(device, anchors=ANCHORS, scores=((3, 2, 1),), sizes=((20, 20),), delta=0, **options):
    anchors, scores = (torch.tensor(each, device=device).float() for each in (anchors, scores))
    deltas = torch.full((len(scores), 4 * len(anchors), 1, 1), float(delta), device=device)
    tensors = (scores[..., None, None], deltas, torch.tensor(sizes), anchors)
    return ops.generate_proposals(*tensors, torch.ones_like(anchors), **options)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [FIRST, CLIPPED]),
        ({"nms_thresh": 0.75}, [FIRST, SECOND, CLIPPED]),
        ({"nms_thresh": 0.75, "eta": 0.9}, [FIRST, CLIPPED]),
        ({"pre_nms_top_n": 2}, [FIRST]),
        ({"post_nms_top_n": 1}, [FIRST]),
        ({"pre_nms_top_n": 0, "post_nms_top_n": -5}, [FIRST, CLIPPED]),
        ({"min_size": 3}, [FIRST]),
        ({"min_size": 3, "pixel_offset": True}, [FIRST, [10, 10, 12, 19]]),
        ({"scores": [[nan, -2, -1]]}, [CLIPPED, SECOND]),
    ],
    ids=str,
)
def test_proposals(options, expected, route, device):
    rois, scores, counts = propose(device, **options)
    assert_values(rois, expected)
    assert scores.shape == (len(expected), 1) and counts is None


def test_without_nms_the_second_limit_does_not_apply(device):
    rois, _, _ = propose(device, nms_thresh=0, post_nms_top_n=1)
    assert_values(rois, [FIRST, SECOND, CLIPPED])


@pytest.mark.parametrize("nms_thresh", [0, 0.9])
def test_an_image_with_nothing_left_gets_a_box_of_zeros(nms_thresh, device):
    batch = {"scores": [[3, 2, 1]] * 2, "sizes": [[0.5, 0.5], [9, 9]], "return_rois_num": True}
    rois, scores, counts = propose(device, **batch, nms_thresh=nms_thresh)
    assert_values(rois, [[0, 0, 0, 0], FIRST, SECOND])
    assert_values(scores, [[0], [3], [2]])
    assert counts.tolist() == [1, 2] and counts.dtype == torch.int32


def test_a_box_grows_by_at_most_1000_over_16(route, device):
    rois, _, _ = propose(device, [[0, 0, 2, 2]], [[1]], [[999, 999]], delta=50)
    assert_values(rois, [[38.5, 38.5, 163.5, 163.5]])


@pytest.mark.parametrize("delta", [0, nan, inf, -inf, 1e38])
def test_hostile_anchors_and_deltas_are_dropped(delta, route, device):
    rois, _, _ = propose(device, [*HOSTILE, FIRST], [[6, 5, 4, 3, 2, 1]], delta=delta)
    assert_values(rois, [FIRST if delta == 0 else [0, 0, 0, 0]])


def squares(sides, device):
    return torch.tensor([[0.0, 0, side, side] for side in sides], device=device).view(-1, 4)


def test_levels_order_and_counts(device):
    rois = squares([224, 1000, 111, 10, 223, 448], device)
    levels, restore_index, counts = ops.distribute_fpn_proposals(
        rois, 2, 5, 4, 224, rois_num=torch.tensor([4, 0, 2])
    )
    assert [level[:, 2].tolist() for level in levels] == [[111, 10], [223], [224], [1000, 448]]
    assert torch.equal(torch.cat(levels)[restore_index[:, 0]], rois)
    assert [each.tolist() for each in counts] == [[2, 0, 0], [0, 0, 1], [1, 0, 0], [1, 0, 1]]
    assert restore_index.dtype == counts[0].dtype == torch.int32


def test_pixel_offset_and_an_empty_level(device):
    levels, _, counts = ops.distribute_fpn_proposals(squares([223], device), 3, 4, 4, 224, True)
    assert [level.shape for level in levels] == [(0, 4), (1, 4)] and counts is None


def test_hostile_boxes_go_to_the_first_or_the_last_level(device):
    rois = torch.tensor(HOSTILE, device=device)
    levels, restore_index, _ = ops.distribute_fpn_proposals(rois, 2, 4, 3, 8)
    assert [len(level) for level in levels] == [3, 0, 2]
    assert_values(torch.cat(levels)[restore_index[:, 0]], HOSTILE)


def test_a_level_passes_its_gradient_to_its_boxes(device):
    rois = squares([4, 20, 9], device).double().requires_grad_()
    assert torch.autograd.gradcheck(
        lambda boxes: tuple(ops.distribute_fpn_proposals(boxes, 2, 3, 3, 8)[0]), [rois]
    )


HEAD = (ones(1, 2, 3, 3), ones(1, 8, 3, 3), ones(1, 2), ones(3, 3, 2, 4), ones(18, 4))
BOXES, g, d = (zeros(3, 4), 2, 5, 4, 224), ops.generate_proposals, ops.distribute_fpn_proposals
test_bad_arguments = bad_arguments(
    (g, (HEAD[0][0], *HEAD[1:]), {}, ValueError, "scores should have shape"),
    (g, (HEAD[0], HEAD[0], *HEAD[2:]), {}, ValueError, "bbox_deltas should have shape"),
    (g, (*HEAD[:2], ones(1, 3), *HEAD[3:]), {}, ValueError, r"img_size .* \(1, 2\)"),
    (g, (*HEAD[:3], ones(2, 3, 3, 4), HEAD[4]), {}, ValueError, r"anchors .* \(3, 3, 2, 4\)"),
    (g, (*HEAD[:4], ones(4)), {}, ValueError, "variances should have shape"),
    (g, HEAD, {"pre_nms_top_n": 1.5}, TypeError, "pre_nms_top_n"),
    (g, HEAD, {"nms_thresh": nan}, ValueError, "nms_thresh"),
    (d, (zeros(3, 5), *BOXES[1:]), {}, ValueError, "fpn_rois should have shape"),
    (d, (BOXES[0], 5, 2, 4, 224), {}, ValueError, "should span 1 to 99 levels"),
    (d, (BOXES[0], 2, 2**40, 4, 224), {}, ValueError, "max_level should be in"),
    (d, (*BOXES[:4], 0), {}, ValueError, "refer_scale should be positive"),
    (d, BOXES, {"rois_num": torch.tensor([1, 1])}, ValueError, "add up to the boxes"),
    (d, BOXES, {"rois_num": torch.tensor([4, -1])}, ValueError, "add up to the boxes"),
    (d, BOXES, {"rois_num": ones(3)}, TypeError, "rois_num"),
)
