"""Run by test_live_paddle.py: seeded calls beside Paddle. It names those that passed."""

import paddle
import torch

import torch_paddle_ops as ops
from against_paddle.recordings import in_paddle
from support.nms_calls import random_call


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


for compare in (multiclass_nms, matrix_nms, yolo_box, viterbi_decode):
    for seed in range(200):
        try:
            compare(seed)
        except AssertionError as error:
            raise SystemExit(f"{compare.__name__}, seed {seed}: {error}") from None
    print(compare.__name__)
