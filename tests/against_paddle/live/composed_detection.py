"""Run by test_live_paddle.py: seeded calls of the composed detection operators, beside Paddle."""

import random

import paddle
import torch
from paddle.vision import ops as vision

import torch_paddle_ops as ops
from support.harness import each


def to_paddle(value):
    if not torch.is_tensor(value):
        return value
    return paddle.to_tensor(value.detach().numpy(), stop_gradient=not value.requires_grad)


def assert_same(ours, theirs, tolerance):
    for actual, expected in zip(each(ours), each(theirs), strict=True):
        expected = torch.tensor(expected.numpy())
        torch.testing.assert_close(actual, expected, rtol=tolerance, atol=tolerance)


def compare(name, arguments, tolerance):
    """The results, and the gradient of each argument that requires one."""
    converted = {key: to_paddle(value) for key, value in arguments.items()}
    ours, theirs = getattr(ops, name)(**arguments), getattr(vision, name)(**converted)
    assert_same(ours, theirs, tolerance)
    if wrt := [key for key, value in arguments.items() if getattr(value, "requires_grad", False)]:
        upstream = torch.randn_like(ours)
        our_grads = torch.autograd.grad(ours, [arguments[key] for key in wrt], upstream)
        their_grads = paddle.grad(theirs, [converted[key] for key in wrt], to_paddle(upstream))
        assert_same(our_grads, their_grads, tolerance)


def sizes(count, least, most):
    return [random.randint(least, most) for _ in range(count)]


def coin():
    return random.random() < 0.5


def boxes(*shape, extent):
    corners = torch.rand(*shape, 2) * extent
    return torch.cat([corners, corners + (0.02 + torch.rand(*shape, 2) ** 2) * extent], -1)


def deform_conv2d():
    images, groups, runs, channels, outputs = sizes(5, 1, 2)
    kernel = sizes(2, 1, 3)
    window = {"stride": sizes(2, 1, 2), "padding": sizes(2, 0, 2), "dilation": sizes(2, 1, 2)}
    x = torch.randn(images, groups * runs * channels, *sizes(2, 5, 8))
    weight = torch.randn(groups * runs * outputs, runs * channels, *kernel)
    positions = torch.conv2d(x, weight, groups=groups, **window).shape[2:]
    mask = torch.rand(images, runs * kernel[0] * kernel[1], *positions)
    offset = 2 * torch.randn(images, 2 * mask.shape[1], *positions)
    tensors = {"x": x, "weight": weight}
    # Training starts from offsets of 0, where each tap lies on a corner of the interpolation.
    tensors["offset"] = offset.round() if coin() else offset
    tensors |= {"mask": mask} if coin() else {}
    tensors |= {"bias": torch.randn(len(weight))} if coin() else {}
    arguments = {name: tensor.double().requires_grad_() for name, tensor in tensors.items()}
    arguments |= window | {"groups": groups, "deformable_groups": runs}
    compare("deform_conv2d", arguments, 1e-10)


def generate_proposals():
    images, anchors = sizes(2, 1, 3)
    height, width = sizes(2, 1, 9)
    count = images * anchors * height * width
    arguments = {
        # No two are equal, since the order of ties is open.
        "scores": (torch.randperm(count) / count - 0.3).view(images, anchors, height, width),
        "bbox_deltas": torch.randn(images, 4 * anchors, height, width) * random.choice([0.3, 5]),
        "img_size": torch.randint(1, 90, (images, 2)).float(),
        "anchors": boxes(height, width, anchors, extent=50),
        "variances": torch.rand(height, width, anchors, 4),
        "pre_nms_top_n": random.choice([-1, 0, 20, 6000]),
        "post_nms_top_n": random.choice([-1, 0, 5, 1000]),
        "nms_thresh": random.choice([0.0, 0.3, 0.7, 0.9]),
        "min_size": random.choice([0.0, 4.0, 30.0]),
        "eta": random.choice([1.0, 0.9]),
        "pixel_offset": coin(),
        "return_rois_num": True,
    }
    if arguments["nms_thresh"] == 0:  # with a limit, Paddle would leave the boxes in any order
        arguments["pre_nms_top_n"] = -1
    compare("generate_proposals", arguments, 1e-3)


def distribute_fpn_proposals():
    counts = torch.tensor([*sizes(2, 0, 9), 1], dtype=torch.int32)
    rois = boxes(int(counts.sum()), extent=500)
    rois[::4] = torch.tensor([0.0, 0, 1, 1]) * random.choice([-1, 0, 55, 56, 112, 223, 224])
    arguments = {"fpn_rois": rois, "rois_num": counts, "pixel_offset": coin()}
    arguments |= {"min_level": random.randint(1, 3), "max_level": random.randint(4, 6)}
    arguments |= {"refer_level": 4, "refer_scale": random.choice([56, 224])}
    compare("distribute_fpn_proposals", arguments, 0)


def box_coder():
    (priors, others), axis = sizes(2, 1, 6), random.randint(0, 1)
    variances = [[0.1, 0.125, 0.2, 0.25], torch.rand(priors, 4) + 0.1]
    arguments = {"prior_box": boxes(priors, extent=9), "prior_box_var": random.choice(variances)}
    arguments["box_normalized"] = coin()
    if coin():
        arguments["target_box"] = boxes(others, extent=9)
    else:
        shape = (priors, others) if axis else (others, priors)
        arguments |= {"target_box": torch.randn(*shape, 4), "code_type": "decode_center_size"}
        arguments["axis"] = axis
    compare("box_coder", arguments, 1e-4)


def prior_box():
    min_sizes = [random.uniform(2, 30) for _ in range(random.randint(1, 3))]
    arguments = {
        "input": torch.zeros(1, 2, *sizes(2, 1, 6)),
        "image": torch.zeros(1, 3, *sizes(2, 20, 90)),
        "min_sizes": min_sizes,
        "max_sizes": [1.5 * size for size in min_sizes] if coin() else None,
        "aspect_ratios": random.choices([1.0, 2.0, 0.5, 3.0], k=random.randint(1, 4)),
        "steps": random.choice([[0.0, 0.0], [8.0, 0.0], [8.0, 6.0]]),
        "offset": random.choice([0.5, 0.25]),
        "flip": coin(),
        "clip": coin(),
        "min_max_aspect_ratios_order": coin(),
    }
    compare("prior_box", arguments, 1e-6)


for call in (deform_conv2d, generate_proposals, distribute_fpn_proposals, box_coder, prior_box):
    for seed in range(100):
        random.seed(seed)
        torch.manual_seed(seed)
        try:
            call()
        except AssertionError as error:
            raise SystemExit(f"{call.__name__}, seed {seed}: {error}") from None
    print(call.__name__)
