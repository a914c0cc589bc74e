"""Run by test_live_paddle.py: seeded calls beside Paddle. It names those that passed."""

import paddle
import torch

import torch_paddle_ops as ops
from against_paddle.recordings import in_paddle
from support.nms_calls import random_call, random_polygons


def assert_same(ours, theirs, tensors, options, arrange=lambda *results: results, **tolerance):
    actual = ours(**tensors, **options)
    expected = theirs(**{n: paddle.to_tensor(t.numpy()) for n, t in tensors.items()}, **options)
    expected = [
        torch.tensor(e.numpy()).view(a.shape) for a, e in zip(actual, expected, strict=True)
    ]
    torch.testing.assert_close(arrange(*actual), arrange(*expected), **tolerance)


def with_ties_in_any_order(out, counts, index):
    order = (index[:, 0] * 100 + out[:, 0].int()).argsort()
    return out[:, 1], out[order], counts, index[order]


def multiclass_nms(seed):
    tensors, options = random_call(seed, matrix=False)
    options["return_index"] = True
    assert_same(ops.multiclass_nms, in_paddle.multiclass_nms, tensors, options, rtol=0, atol=0)


def polygon_nms(seed):
    tensors, options = random_call(seed, matrix=False)
    images, count, dtype = 2, 5 + seed % 30, tensors["scores"].dtype
    tensors = {
        "bboxes": random_polygons(images, count, corners=4 * (1 + seed % 4)).to(dtype),
        "scores": torch.rand(images, 3, count, dtype=dtype),
    }
    options["return_index"] = True
    assert_same(ops.multiclass_nms, in_paddle.multiclass_nms, tensors, options, rtol=0, atol=0)


def matrix_nms(seed):
    tensors, options = random_call(seed, matrix=True)
    # Paddle leaves the order of ties open, and duplicates decay to a tie at 0.
    tensors["scores"] = torch.rand_like(tensors["scores"])
    options |= {"return_index": True, "use_gaussian": seed % 2 == 1}
    options["post_threshold"] = abs(options["post_threshold"])
    assert_same(
        ops.matrix_nms, paddle.vision.ops.matrix_nms, tensors, options, with_ties_in_any_order
    )


def yolo_box(seed):
    torch.manual_seed(seed)
    aware, (height, width) = seed % 2 == 1, torch.randint(1, 20, (2,)).tolist()
    x = torch.randn(2, 3 * (25 + aware), height, width)
    tensors = {"x": x, "img_size": torch.randint(100, 700, (2, 2), dtype=torch.int32)}
    options = {"anchors": [10, 13, 16, 30, 33, 23], "class_num": 20, "conf_thresh": 0.3}
    options |= {"downsample_ratio": 32, "iou_aware": aware, "clip_bbox": seed % 3 > 0}
    assert_same(ops.yolo_box, paddle.vision.ops.yolo_box, tensors, options, rtol=1e-5, atol=2e-4)


def viterbi_decode(seed):
    torch.manual_seed(seed)
    batch, steps, tags = torch.randint(3, 40, (3,)).tolist()
    tensors = {
        "potentials": torch.randn(batch, steps, tags),
        "transition_params": torch.randn(tags, tags),
    }
    tensors = {name: t.round() if seed % 3 == 0 else t for name, t in tensors.items()}
    tensors["lengths"] = torch.randint(1, steps + 1, (batch,))
    options = {"include_bos_eos_tag": seed % 2 == 0}
    assert_same(ops.viterbi_decode, paddle.text.viterbi_decode, tensors, options, rtol=0, atol=0)


def roi_align(seed):
    torch.manual_seed(seed)
    channels, height, width, rows, columns = torch.randint(1, 20, (5,)).tolist()
    boxes_num = torch.randint(5, (3,), dtype=torch.int32) + torch.tensor([0, 0, 1]).int()
    scale, has_small_boxes = (1.0, 0.25, 0.3)[seed % 3], seed % 5 == 0
    corners = torch.rand(boxes_num.sum(), 2) * 24 - 4
    sizes = torch.rand_like(corners) ** 3 * 50 + (0.01 if has_small_boxes else 1.01)
    boxes = torch.cat([corners, corners + sizes], 1) / scale
    options = ((rows, columns), scale, (-1, -1, 1, 2)[seed % 4], seed % 7 > 1)

    x = torch.randn(3, channels, height, width, requires_grad=True)
    out = ops.roi_align(x, boxes, boxes_num, *options)
    their_x, *others = (paddle.to_tensor(t.detach().numpy()) for t in (x, boxes, boxes_num))
    their_x.stop_gradient = False
    theirs = paddle.vision.ops.roi_align(their_x, *others, *options)
    torch.testing.assert_close(out, torch.tensor(theirs.numpy()))
    if has_small_boxes:  # for which Paddle's gradient is wrong
        return
    upstream = torch.randn_like(out)
    (grad,) = torch.autograd.grad(out, x, upstream)
    (their_grad,) = paddle.grad(theirs, their_x, paddle.to_tensor(upstream.numpy()))
    torch.testing.assert_close(grad, torch.tensor(their_grad.numpy()), rtol=1e-4, atol=1e-4)


for compare in (multiclass_nms, polygon_nms, matrix_nms, yolo_box, viterbi_decode, roi_align):
    for seed in range(200):
        try:
            compare(seed)
        except AssertionError as error:
            raise SystemExit(f"{compare.__name__}, seed {seed}: {error}") from None
    print(compare.__name__)
