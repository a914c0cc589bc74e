"""Records values and gradients from the installed Paddle, for tests/against_paddle/test_paddle.py.

`make recordings` runs it under Paddle 2.6.2 and 3.3.1. It needs neither torch nor this package.
"""

import json
from pathlib import Path

import numpy as np
import paddle
import paddle.nn.functional as F
from in_paddle import multiclass_nms, varifocal_loss

rng = np.random.default_rng(0)


def eighths(*shape, limit=16):
    """Values on a coarse grid, so that ties and kinks are hit exactly."""
    return rng.integers(-limit, limit + 1, shape) / 8


def noise(*shape):
    return rng.standard_normal(shape).round(3)


def record(function, oracle, tensors, wrt, options=None, dtype="float32"):
    options = options or {}
    arrays = {n: a.astype(dtype) if a.dtype.kind == "f" else a for n, a in tensors.items()}
    values = {n: paddle.to_tensor(a, stop_gradient=n not in wrt) for n, a in arrays.items()}
    output = oracle(**values, **options)
    upstream = (eighths(*output.shape) + np.array(0.0625)).astype(dtype)
    grads = paddle.grad(output, [values[n] for n in wrt], paddle.to_tensor(upstream))
    return {
        "function": function,
        "dtype": dtype,
        "tensors": {name: array.tolist() for name, array in tensors.items()},
        "options": options,
        "upstream": upstream.tolist(),
        "output": output.numpy().tolist(),
        "grads": {name: grad.numpy().tolist() for name, grad in zip(wrt, grads, strict=True)},
    }


def flat(outputs):
    if not isinstance(outputs, tuple | list):
        return [outputs]
    return [tensor for part in outputs for tensor in flat(part)]


def record_outputs(function, oracle, tensors, options):
    """For an operator with several outputs and no gradient."""
    narrow = {"f": "float32", "i": "int64" if function == "viterbi_decode" else "int32"}
    values = {n: paddle.to_tensor(a.astype(narrow[a.dtype.kind])) for n, a in tensors.items()}
    return {
        "function": function,
        "dtype": "float32",
        "tensors": {name: array.tolist() for name, array in tensors.items()},
        "options": options,
        "outputs": [output.numpy().tolist() for output in flat(oracle(**values, **options))],
        "grads": {},
    }


def legacy_elementwise(name):
    def oracle(x, y, axis):
        return getattr(paddle._legacy_C_ops, name)(x, y, "axis", axis)

    for x, y, axis in [
        ((2, 3, 2, 2), (3, 2), 1),
        ((2, 3, 4), (2,), 0),
        ((2, 3, 4), (2, 1), 0),
        ((2, 3, 4), (4,), -1),
        ((3, 2), (2, 3, 2, 2), 1),
        ((2, 1, 4), (3,), 1),
        ((3, 1), (1, 3), -1),
        ((3, 3), (3,), 0),
    ]:
        tensors = {"x": noise(*x), "y": np.abs(noise(*y)) + 0.5}
        yield record(name, oracle, tensors, ["x", "y"], {"axis": axis})


def paddle_2():
    def huber(input, label):
        return paddle._legacy_C_ops.modified_huber_loss(input, label)[1]

    scores = np.concatenate([np.tile([-2, -1, 0, 1, 2], 2), noise(20) * 2])[:, None]
    labels = np.concatenate([np.repeat([1.0, 0.0], 5), rng.integers(0, 2, 20)])[:, None]
    yield record("modified_huber_loss", huber, {"input": scores, "label": labels}, ["input"])
    for name in ("sub", "add", "mul", "div"):
        yield from legacy_elementwise(f"elementwise_{name}")


def current(name, *args, **kwargs):
    return record(name, getattr(F, name), *args, **kwargs)


def paddle_3():
    for reduction in ("none", "mean", "sum"):
        for other in [(12, 2), (2,)]:
            tensors = {"input": eighths(12, 2, limit=3), "other": eighths(*other, limit=3)}
            tensors["label"] = rng.choice([-1.0, 1.0], (12, 2))
            options = {"margin": 0.125, "reduction": reduction}
            yield current("margin_ranking_loss", tensors, ["input", "other"], options)

    def rank(label, left, right, margin):
        return F.margin_ranking_loss(left, right, label, margin, "none")

    tensors = {"left": eighths(24, 1, limit=2), "right": eighths(24, 1, limit=2)}
    tensors["label"] = rng.choice([-1.0, 1.0], (24, 1))
    yield record("margin_rank_loss", rank, tensors, ["left", "right"], {"margin": 0.125})

    # Paddle rounds epsilon and epsilon / K to float32, so float64 gets values that it holds.
    for dtype, epsilon, k in [("float32", 0.1, 5), ("float64", 0.25, 4)]:
        label, prior = np.eye(k)[rng.integers(0, k, (2, 3))], np.abs(noise(1, k))
        for tensors in [{"label": label}, {"label": label, "prior_dist": prior}]:
            yield current("label_smooth", tensors, ["label"], {"epsilon": epsilon}, dtype)

    for shape, groups, axis in [((2, 6, 2, 2), 2, 1), ((1, 6, 2, 3), 3, 1), ((2, 1, 3, 8), 4, -1)]:
        options = {"groups": groups, "axis": axis}
        yield current("maxout", {"x": eighths(*shape, limit=2)}, ["x"], options)

    yield from cross_entropies()
    yield from porting_set()
    yield from softmax_with_cross_entropies()
    yield from suppressions()
    yield from detection_heads()
    yield from decodings()
    yield from pooled_boxes()
    yield from deformed_convolutions()
    yield from proposals()
    yield from priors()


def porting_set():
    x = np.concatenate([[-3, -2.5, -2, 2, 2.5, 3], noise(12) * 3])
    for options in [{}, {"slope": 0.2}, {"slope": 0.25, "offset": 0.5}]:
        yield current("hardsigmoid", {"x": x}, ["x"], options)

    p = np.concatenate([[0, 0, 1, 1], rng.random(8).round(3)])[:, None]
    label = np.concatenate([[0, 1, 0, 1], np.abs(eighths(8, limit=8))])[:, None]
    for options in [{}, {"epsilon": 0.01}]:
        yield current("log_loss", {"input": p, "label": label}, ["input"], options)

    # Paddle's gradient is wrong at a logit of exactly 0.
    logit = np.concatenate([[1e-9, -1e-9, 20, -20], noise(8) * 2]).reshape(4, 3)
    label = np.array([0, 1, 1, 1, 0, 1, 0, -100, 0.25, 0.5, 1, 0]).reshape(4, 3)
    for tensors, options in [
        ({}, {}),
        ({"normalizer": np.array([3.0])}, {"reduction": "mean", "alpha": 0.5}),
        ({"label": np.abs(label).clip(0, 1)}, {"reduction": "none", "gamma": 1.5}),
    ]:
        tensors = {"logit": logit, "label": label, **tensors}
        yield current("sigmoid_focal_loss", tensors, ["logit"], options, "float64")

    for shape, options in [
        ((6, 5, 1, 2), {"seg_num": 3}),
        ((4, 2, 1, 8), {"seg_num": 2, "shift_ratio": 0.125, "data_format": "NHWC"}),
        ((2, 100, 1, 1), {"seg_num": 2, "shift_ratio": 0.29}),
    ]:
        yield current("temporal_shift", {"x": eighths(*shape)}, ["x"], options)


def cross_entropies():
    """Only calls on which Paddle is right; test_cross_entropy.py covers the others."""
    logits, weight = noise(6, 4) * 2, np.abs(noise(4)) + 0.5
    indices, soft = np.array([0, 3, 1, 1, 2, 3]), rng.multinomial(16, [0.25] * 4, 6) / 16
    for reduction in ("none", "mean", "sum"):
        for tensors, options in [
            ({"label": indices}, {}),
            ({"label": indices[:, None]}, {"ignore_index": 1}),
            ({"label": np.where(indices == 1, -100, indices), "weight": weight}, {}),
            ({"label": soft}, {"soft_label": True}),
            ({"label": soft, "weight": weight}, {"soft_label": True}),
            ({"label": soft}, {"soft_label": True, "label_smoothing": 0.25}),
        ]:
            options = {**options, "reduction": reduction}
            yield current("cross_entropy", {"input": logits, **tensors}, ["input"], options)
    for tensors in [{"label": indices}, {"label": indices, "weight": weight}]:
        options = {"label_smoothing": 0.25}
        yield current("cross_entropy", {"input": logits, **tensors}, ["input"], options, "float64")
    tensors = {"input": noise(2, 4, 3), "label": indices.reshape(2, 3)}
    yield current("cross_entropy", tensors, ["input"], {"axis": 1, "reduction": "none"})
    tensors = {"input": (soft + 0.25) / 2, "label": indices}
    yield current("cross_entropy", tensors, ["input"], {"use_softmax": False})

    def with_prior(input, label, prior_dist, label_smoothing):
        smoothed = F.label_smooth(F.one_hot(label, 4), prior_dist, label_smoothing)
        return F.cross_entropy(input, smoothed, soft_label=True)

    tensors = {"input": logits, "label": indices, "prior_dist": soft[:1]}
    yield record("cross_entropy", with_prior, tensors, ["input"], {"label_smoothing": 0.25})


def softmax_with_cross_entropies():
    soft = rng.multinomial(16, [0.25] * 4, 3) / 16
    for logits, label, options in [
        (noise(3, 4), np.array([[0], [3], [1]]), {"ignore_index": 3}),
        (noise(3, 4), soft, {"soft_label": True}),
        (noise(2, 4, 3), rng.integers(0, 4, (2, 1, 3)), {"axis": 1}),
    ]:
        tensors = {"logits": logits, "label": label}
        yield current("softmax_with_cross_entropy", tensors, ["logits"], options)


def suppressions():
    """With an IoU of exactly 0.5, duplicates, two points that touch, and an inverted box."""
    odd = [[0, 0, 4, 4], [0, 0, 4, 2], [0, 0, 4, 4], [5, 5, 5, 5], [5, 5, 5, 5], [3, 3, 1, 1]]
    corners = rng.integers(0, 5, (2, 10, 2))
    plain = np.concatenate([corners, corners + rng.integers(2, 7, (2, 10, 2))], -1)
    bboxes = np.concatenate([[odd, odd[::-1]], plain], 1).astype(float)
    tied = {"bboxes": bboxes, "scores": np.abs(eighths(2, 3, 16, limit=6))}
    two_stage = {"bboxes": bboxes.swapaxes(0, 1), "scores": np.abs(eighths(16, 2, limit=6))}
    two_stage["rois_num"] = np.array([9, 0, 7])
    limits = {"score_threshold": 0.125, "nms_top_k": -1, "keep_top_k": -1, "return_index": True}
    for tensors, options in [
        (tied, {"nms_threshold": 0.5}),
        (tied, {"nms_top_k": 5, "keep_top_k": 6, "normalized": False, "background_label": 1}),
        (tied, {"nms_threshold": 0.9, "nms_eta": 0.8}),
        (two_stage, {"nms_threshold": 0.5}),
        (two_stage, {"keep_top_k": 4, "normalized": False}),
    ]:
        yield record_outputs("multiclass_nms", multiclass_nms, tensors, limits | options)

    # Paddle leaves the order of equal scores open here.
    distinct = {"bboxes": bboxes, "scores": rng.permutation(96).reshape(2, 3, 16) / 97}
    for options in [
        {},
        {"use_gaussian": True, "gaussian_sigma": 1.5, "keep_top_k": 8, "background_label": -1},
        {"normalized": False, "nms_top_k": 6},
    ]:
        options = limits | {"post_threshold": 0.2} | options
        yield record_outputs("matrix_nms", paddle.vision.ops.matrix_nms, distinct, options)


def detection_heads():
    head = {"anchors": [10, 13, 33, 23], "class_num": 2, "conf_thresh": 0.4, "downsample_ratio": 16}
    for channels, options in [
        (14, {}),
        (16, {"clip_bbox": False, "scale_x_y": 1.05, "iou_aware": True, "iou_aware_factor": 0.4}),
    ]:
        tensors = {"x": noise(2, channels, 2, 3), "img_size": np.array([[3, 4], [5, 2]])}
        yield record_outputs("yolo_box", paddle.vision.ops.yolo_box, tensors, head | options)

    target = np.array([0, 0.5, 0, 0.75, 0, 0, 1, 0.25, 0, 0])
    p = np.concatenate([[0, 0, 1, 1], rng.random(6).round(3)])
    for tensors, options in [
        ({"input": noise(10) * 3}, {"use_sigmoid": True}),
        ({"input": noise(10), "label": 1 - target}, {"use_sigmoid": True, "gamma": 1.5}),
        ({"input": p}, {"use_sigmoid": False, "alpha": 0.5}),
    ]:
        tensors["target"] = target
        yield record("varifocal_loss", varifocal_loss, tensors, ["input"], options)


def decodings():
    """With ties."""
    for with_ends in (True, False):
        tensors = {
            "potentials": eighths(4, 6, 5, limit=2),
            "transition_params": eighths(5, 5, limit=2),
        }
        tensors["lengths"] = np.array([5, 1, 2, 4])
        options = {"include_bos_eos_tag": with_ends}
        yield record_outputs("viterbi_decode", paddle.text.viterbi_decode, tensors, options)


def pooled_boxes():
    """Boxes inside the map, across its border and outside it. None is smaller than a cell."""
    boxes = np.array([[1, 0.5, 8.5, 7], [-5, -3, 6, 4], [4, 3, 19, 14], [30, 0, 36, 4]])
    tensors = {"x": noise(3, 2, 4, 5), "boxes": boxes, "boxes_num": np.array([3, 0, 1], "int32")}
    for options in [{}, {"aligned": False}, {"sampling_ratio": 2}]:
        options = {"output_size": (2, 3), "spatial_scale": 0.5, **options}
        yield record("roi_align", paddle.vision.ops.roi_align, tensors, ["x"], options)


def deformed_convolutions():
    """Some taps lie exactly on a pixel, and some outside the image."""
    tensors = {"x": noise(2, 2, 3, 3), "offset": eighths(2, 8, 2, 3), "weight": noise(2, 1, 2, 1)}
    options = {"deformable_groups": 2, "groups": 2}
    for others in [{}, {"mask": noise(2, 4, 2, 3), "bias": noise(2)}]:
        oracle, arguments = paddle.vision.ops.deform_conv2d, tensors | others
        yield record("deform_conv2d", oracle, arguments, list(arguments), options, "float64")


def random_boxes(*shape):
    corners = np.abs(eighths(*shape, 2, limit=64))
    return np.concatenate([corners, corners + np.abs(eighths(*shape, 2, limit=64)) + 1], -1)


def proposals():
    """The second image is too small for any box."""
    tensors = {
        "scores": rng.permutation(24).reshape(2, 2, 2, 3) / 32,
        "bbox_deltas": eighths(2, 8, 2, 3, limit=4),
        "img_size": np.array([[10.0, 12], [0.5, 0.5]]),
        "anchors": random_boxes(2, 3, 2),
        "variances": np.abs(eighths(2, 3, 2, 4, limit=8)),
    }
    for options in [{"post_nms_top_n": 5}, {"pixel_offset": True, "min_size": 3.0}]:
        options = {"nms_thresh": 0.3, "return_rois_num": True, **options}
        oracle = paddle.vision.ops.generate_proposals
        yield record_outputs("generate_proposals", oracle, tensors, options)

    tensors = {"fpn_rois": random_boxes(9), "rois_num": np.array([5, 0, 4])}
    options = {"min_level": 2, "max_level": 3, "refer_level": 3, "refer_scale": 5}
    oracle = paddle.vision.ops.distribute_fpn_proposals
    yield record_outputs("distribute_fpn_proposals", oracle, tensors, options)


def priors():
    tensors = {"input": np.zeros((1, 1, 2, 1)), "image": np.zeros((1, 1, 6, 5))}
    options = {"min_sizes": [2.0], "max_sizes": [4.0], "aspect_ratios": [2.0], "flip": True}
    yield record_outputs("prior_box", paddle.vision.ops.prior_box, tensors, options)

    for target, options in [
        (random_boxes(3), {"box_normalized": False}),
        (eighths(2, 3, 4), {"code_type": "decode_center_size", "axis": 1}),
    ]:
        tensors = {"prior_box": random_boxes(2), "target_box": target}
        options["prior_box_var"] = [0.5, 0.5, 0.25, 0.25]
        yield record_outputs("box_coder", paddle.vision.ops.box_coder, tensors, options)


if __name__ == "__main__":
    cases = {"2.6.2": paddle_2, "3.3.1": paddle_3}[paddle.__version__]()
    lines = (json.dumps(case, separators=(",", ":")) + "\n" for case in cases)
    Path(__file__).with_name(f"paddle-{paddle.__version__}.jsonl").write_text("".join(lines))
