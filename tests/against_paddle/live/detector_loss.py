"""Run by test_live_paddle.py: PP-YOLOE's loss and its parts, beside PaddleDetection 2.6's."""

import random
import sys
from pathlib import Path

import paddle
import torch

sys.path.insert(0, str(Path(__file__).parents[3]))

import torch_paddle_ops as ops
from benchmarks import paddledet


def to_paddle(tensor):
    return paddle.to_tensor(tensor.detach().numpy(), stop_gradient=not tensor.requires_grad)


def assert_same(ours, theirs):
    expected = torch.tensor(theirs.numpy()).reshape(ours.shape).to(ours.dtype)
    torch.testing.assert_close(ours, expected, rtol=2e-4, atol=2e-6)


def assert_same_gradients(ours, our_leaves, theirs, their_leaves):
    their_grads = paddle.grad(theirs.sum(), their_leaves)
    for pair in zip(torch.autograd.grad(ours.sum(), our_leaves), their_grads, strict=True):
        assert_same(*pair)


def boxes(*shape, extent):
    corners = (torch.rand(*shape, 2) - 0.1) * extent
    return torch.cat([corners, corners + (0.05 + torch.rand(*shape, 2) ** 2) * extent], -1)


def truth(images, classes, extent):
    """Padded as Paddle does it. Some images have no box, and sometimes all."""
    count = random.choice([1, 3, 20])  # Paddle's loss raises for 0
    mask = (torch.arange(count) < torch.randint(count + 1, (images, 1)))[..., None]
    labels = torch.randint(classes, (images, count, 1))
    return labels * mask, boxes(images, count, extent=extent) * mask, mask.float()


def assigner_options():
    return random.choice([{}, {"topk": 4, "alpha": 0.5, "beta": 2.0}])


def ppyoloe_loss():
    images, classes, bins = random.randint(1, 3), random.choice([1, 4, 7]), random.choice([5, 17])
    strides, size = (32, 16, 8), [32 * random.randint(1, 4) for _ in range(2)]
    maps = [
        (2 * torch.randn(images, channels, size[0] // stride, size[1] // stride)).requires_grad_()
        for channels in (classes, 4 * bins)
        for stride in strides
    ]
    given, options = truth(images, classes, max(size)), assigner_options()
    layer = ops.nn.PPYOLOELoss(strides, **options)
    loss, parts = layer(maps[:3], maps[3:], *given, return_parts=True)
    leaves = list(map(to_paddle, maps))
    their_loss = paddledet.Loss(classes, bins, strides, **options)
    theirs = their_loss(leaves[:3], leaves[3:], *map(to_paddle, given))
    for name, ours in (parts | {"loss": loss}).items():
        assert_same(ours, theirs[name])
    assert_same_gradients(loss, maps, theirs["loss"], leaves)


def task_aligned_assign():
    images, classes, points = 2, 3, torch.rand(60, 2) * 50
    reach = 1 + 20 * torch.rand(images, 60, 4)
    predicted = torch.cat([points - reach[..., :2], points + reach[..., 2:]], -1)
    given = (torch.rand(images, 60, classes), predicted, points, *truth(images, classes, 50))
    options = assigner_options()
    labels, own_boxes, scores = ops.task_aligned_assign(*given, **options)
    assigner = paddledet.module("assigners.task_aligned_assigner").TaskAlignedAssigner(**options)
    converted = list(map(to_paddle, given))
    theirs = assigner(*converted[:3], [60], *converted[3:], bg_index=classes)
    assert_same(labels, theirs[0])
    assert_same(own_boxes, theirs[1] * (theirs[0] != classes).astype("float32").unsqueeze(-1))
    assert_same(scores, theirs[2].sum(-1))


def giou_loss():
    leaves = [boxes(9, extent=10).requires_grad_() for _ in range(2)]
    converted = list(map(to_paddle, leaves))
    ours, theirs = ops.giou_loss(*leaves), paddledet.module("losses").GIoULoss()(*converted)
    assert_same(ours, theirs)
    assert_same_gradients(ours, leaves, theirs, converted)


def distribution_focal_loss():
    logits, label = torch.randn(9, 8, requires_grad=True), torch.rand(9) * 7
    converted = to_paddle(logits)
    function = paddledet.module("losses.gfocal_loss").distribution_focal_loss
    ours = ops.distribution_focal_loss(logits, label)
    theirs = function(converted, to_paddle(label[:, None]))
    assert_same(ours, theirs)
    assert_same_gradients(ours, [logits], theirs, [converted])


for call in (ppyoloe_loss, task_aligned_assign, giou_loss, distribution_focal_loss):
    for seed in range(40):
        random.seed(seed)
        torch.manual_seed(seed)
        try:
            call()
        except AssertionError as error:
            raise SystemExit(f"{call.__name__}, seed {seed}: {error}") from None
    print(call.__name__)
