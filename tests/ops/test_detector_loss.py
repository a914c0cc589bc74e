"""PP-YOLOE's loss and its parts. against_paddle/ compares them with PaddleDetection's."""

import copy
import io
import math

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import torch_paddle_ops as ops
from torch_paddle_ops.ops import task_aligned_assign as assigner

STRIDES = (16, 8)


def batch(device, images=2, count=3, classes=4, side=32, dtype=torch.float32):
    def maps(channels):
        shapes = [(images, channels, side // stride, side // stride) for stride in STRIDES]
        return [torch.randn(each).to(device, dtype).requires_grad_() for each in shapes]

    corners = torch.rand(images, count, 2) * side / 2
    boxes = torch.cat([corners, corners + side / 2], -1).to(device)
    return [maps(classes), maps(4 * 5), torch.randint(classes, (images, count)).to(device), boxes]


def loss_and_gradients(arguments, layer=None):
    loss = (ops.nn.PPYOLOELoss(STRIDES) if layer is None else layer)(*arguments)
    return loss, torch.autograd.grad(loss, [*arguments[0], *arguments[1]])


def test_giou_by_hand(device):
    first = torch.tensor([[0.0, 0, 2, 2]], device=device).expand(3, 4)
    second = torch.tensor([[0, 0, 2, 2], [1, 1, 3, 3], [4, 0, 6, 2]], device=device)
    expected = torch.tensor([0, 1 - 1 / 7 + 2 / 9, 1 + 4 / 12], device=device)
    torch.testing.assert_close(ops.giou_loss(first, second), expected)
    torch.testing.assert_close(ops.giou_loss(first, second, reduction="mean"), expected.mean())


def test_distribution_focal_loss_by_hand(device):
    logits = torch.tensor([0.5, 0.5, 0.0], device=device).log().expand(3, 3)
    loss = ops.distribution_focal_loss(logits, torch.tensor([0.25, 1.0, 2.0], device=device))
    assert loss.tolist() == pytest.approx([math.log(2), math.log(2), math.inf])


def test_the_gradient_of_a_distance(device):
    logits = torch.randn(5, 4, dtype=torch.float64, device=device, requires_grad=True)
    label = (3 * torch.rand(5, dtype=torch.float64, device=device)).requires_grad_()
    assert torch.autograd.gradcheck(ops.distribution_focal_loss, (logits, label))


def test_a_contested_anchor_goes_to_the_box_that_it_overlaps_most(device):
    def tensor(values):
        return torch.tensor(values, device=device)

    points = tensor([[1.0, 1], [3, 1], [9, 9]])
    predicted = tensor([[[0.0, 0, 2, 2], [0, 0, 4, 1], [8, 8, 10, 10]]])
    truth = tensor([[1, 0]]), tensor([[[0.0, 0, 4, 2], [0, 0, 2, 2]]])
    labels, boxes, scores = ops.task_aligned_assign(
        tensor([[[0.5, 0.5]] * 3]), predicted, points, *truth
    )
    assert labels.tolist() == [[0, 1, 2]]
    assert boxes.tolist() == [[[0, 0, 2, 2], [0, 0, 4, 2], [0, 0, 0, 0]]]
    assert scores[0].tolist() == pytest.approx([1, 0.5, 0])


def test_fx_keeps_the_assigner_whole():
    traced = torch.fx.symbolic_trace(lambda a, b, c, d, e: ops.task_aligned_assign(a, b, c, d, e))
    assert ops.task_aligned_assign in [node.target for node in traced.graph.nodes]


def test_the_size_of_a_part_makes_no_difference(device, monkeypatch):
    arguments = batch(device, count=9)
    whole = loss_and_gradients(arguments)
    monkeypatch.setattr(assigner, "_PAIRS_ON_CPU", 100)
    monkeypatch.setattr(assigner, "_PAIRS_ELSEWHERE", 100)
    torch.testing.assert_close(loss_and_gradients(arguments), whole, rtol=0, atol=0)


def test_each_coding_of_padding(device):
    *maps, labels, boxes = batch(device)
    expected = loss_and_gradients([*maps, labels[:, :2], boxes[:, :2]])
    mask = (torch.arange(3, device=device) < 2).expand(2, 3)
    junk = boxes.masked_fill(~mask[..., None], math.nan)
    for truth in [
        (labels.masked_fill(~mask, -100), junk),
        (labels.masked_fill(~mask, 99).int(), junk.double(), mask),
        (labels[..., None].float(), boxes, mask[..., None].float()),
        (labels.byte(), boxes * mask[..., None]),
    ]:
        torch.testing.assert_close(loss_and_gradients([*maps, *truth]), expected)


@pytest.mark.parametrize("count", [0, 3])
def test_images_without_boxes_are_all_background(count, device):
    class_maps, box_maps, labels, boxes = batch(device, count=count)
    loss, gradients = loss_and_gradients([class_maps, box_maps, labels * 0 - 1, boxes])
    background = [ops.varifocal_loss(m, torch.zeros_like(m), use_sigmoid=True) for m in class_maps]
    torch.testing.assert_close(loss, sum(background))
    assert not any(each.any() for each in gradients[2:])


def test_no_images(device):
    assert loss_and_gradients(batch(device, images=0))[0] == 0


def test_the_parts_add_up(device):
    layer = ops.nn.PPYOLOELoss(STRIDES, class_weight=2, iou_weight=3, dfl_weight=torch.tensor(4.0))
    loss, parts = layer(*batch(device), return_parts=True)
    torch.testing.assert_close(
        loss, 2 * parts["loss_cls"] + 3 * parts["loss_iou"] + 4 * parts["loss_dfl"]
    )


def test_half_precision_and_other_strides(device):
    arguments = batch(device, dtype=torch.bfloat16)
    wide = [[each.detach().float().requires_grad_() for each in maps] for maps in arguments[:2]]
    expected, _ = loss_and_gradients([*wide, *arguments[2:]])
    assert loss_and_gradients(arguments)[0] == expected.bfloat16()
    with torch.autocast(device.type, torch.bfloat16):
        torch.testing.assert_close(loss_and_gradients(arguments)[0], expected)
    last = [[each.to(memory_format=torch.channels_last) for each in maps] for maps in wide]
    torch.testing.assert_close(loss_and_gradients([*last, *arguments[2:]])[0], expected)


@pytest.mark.parametrize("place", [0, 1, 3])
def test_nan_reaches_the_loss(place, device):
    arguments = batch(device)
    arguments[3] /= 2  # so that no box holds the last anchor
    tensor = arguments[place] if place == 3 else arguments[place][-1]
    tensor.detach().view(-1)[-1] = math.nan
    assert ops.nn.PPYOLOELoss(STRIDES)(*arguments).isnan()


def test_it_reads_no_value_on_the_host():
    assert loss_and_gradients(batch("meta"))[0].shape == ()


def test_no_tensor_holds_every_pair_of_a_box_and_an_anchor():
    class Largest(TorchDispatchMode):
        numel = 0

        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            result = function(*args, **(kwargs or {}))
            self.numel = max(self.numel, result.numel() if torch.is_tensor(result) else 0)
            return result

    with Largest() as largest:
        loss_and_gradients(batch("cpu", count=100, side=640))
    assert largest.numel < 2 * 100 * 8000 / 4


def test_compiles_whole_for_any_size(device):
    compiled = torch.compile(
        ops.nn.PPYOLOELoss(STRIDES), fullgraph=True, dynamic=True, backend="aot_eager"
    )
    for arguments in (batch(device), batch(device, images=3, count=5, side=64)):
        torch.testing.assert_close(
            loss_and_gradients(arguments, compiled), loss_and_gradients(arguments)
        )


def test_copies_and_pickles(device):
    layer, file, arguments = ops.nn.PPYOLOELoss(STRIDES, topk=2), io.BytesIO(), batch(device)
    torch.save(layer, file)
    for other in (
        copy.deepcopy(layer),
        torch.load(io.BytesIO(file.getvalue()), weights_only=False),
    ):
        assert repr(other) == repr(layer) and other(*arguments) == layer(*arguments)


@pytest.mark.parametrize(
    ("place", "change", "error", "words"),
    [
        (0, lambda maps: maps[0], TypeError, "class_maps should be a list"),
        (1, lambda maps: maps[:1], ValueError, "a map for each of the strides"),
        (1, lambda maps: [each[:, 1:] for each in maps], ValueError, r"\(N, 4 \* R, H, W\)"),
        (2, lambda labels: labels + 4, IndexError, "below the number of classes, but got"),
        (2, lambda labels: labels + 0.5, IndexError, "whole numbers"),
        (2, lambda labels: labels[:, 1:], ValueError, r"gt_labels should have shape \(2, 3\)"),
        (3, lambda boxes: boxes[0], ValueError, "pad_sequence"),
        (3, list, TypeError, "pad_sequence"),
    ],
)
def test_bad_arguments(place, change, error, words):
    arguments = batch("cpu")
    arguments[place] = change(arguments[place])
    with pytest.raises(error, match=words):
        ops.nn.PPYOLOELoss(STRIDES)(*arguments)


def test_strides_in_the_wrong_order():
    with pytest.raises(ValueError, match="in the order of the maps"):
        ops.nn.PPYOLOELoss(STRIDES[::-1])(*batch("cpu"))


def test_a_distance_past_the_last_bin():
    with pytest.raises(ValueError, match=r"last index of pred, but got 2\.5"):
        ops.distribution_focal_loss(torch.zeros(3), torch.tensor(2.5))
