"""The calls that run_check() makes. Together they reach every kernel."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

import torch_paddle_ops as ops

from ..ops.parallel_cross_entropy import cross_entropy_over_groups

# The first fills whole SIMD vectors and several CUDA blocks. The second leaves a remainder.
_SHAPES = [(4, 24, 16, 16), (6, 12, 5, 7)]
# Short rows, long rows, very long rows, and classes that are not the last dimension.
_LOGIT_SHAPES = [(1500, 10), (70, 1000), (3, 50257), (2, 19, 24, 24)]


@dataclass
class Call:
    """An operator and its arguments, by name."""

    function: Callable[..., Any]
    inputs: dict[str, Tensor] = field(default_factory=dict)  # the tensors that get gradients
    constants: dict[str, Tensor] = field(default_factory=dict)  # the other tensors
    options: dict[str, Any] = field(default_factory=dict)
    expected: list[Tensor] | None = None  # the results, for an operator without a reference


class _Random:
    """Seeded tensors, drawn without touching the user's random state."""

    def __init__(self, dtype: torch.dtype) -> None:
        self.dtype = dtype
        self.generator = torch.Generator().manual_seed(0)

    def uniform(self, shape: Sequence[int], low: float = -3, high: float = 3) -> Tensor:
        return (torch.rand(shape, generator=self.generator) * (high - low) + low).to(self.dtype)

    def integers(self, shape: Sequence[int], end: int) -> Tensor:
        return torch.randint(end, shape, generator=self.generator)

    def eighths(self, shape: Sequence[int], bound: int) -> Tensor:
        """Multiples of 1/8 from -bound to bound, which every dtype holds exactly."""
        eighths = torch.randint(-8 * bound, 8 * bound + 1, shape, generator=self.generator)
        return (eighths / 8).to(self.dtype)


def calls(dtype: torch.dtype) -> Iterator[Call]:
    random = _Random(dtype)
    for shape in _SHAPES:
        yield from _pointwise_losses(random, shape)
        yield from _layers(random, shape)
    for logit_shape in _LOGIT_SHAPES:
        yield from _class_losses(random, logit_shape)
    yield from _yolo_box(random)
    yield from _nms(random)
    yield from _roi_align(random)
    yield from _deform_conv2d(random)
    yield from _priors(random)
    yield from _proposals(random)
    yield from _detector_losses(random)
    for tags in (5, 70):
        yield from _sequences(random, tags)
    if dtype == torch.float32:
        yield from _fused_layers(random)


def _pointwise_losses(random: _Random, shape: Sequence[int]) -> Iterator[Call]:
    x, other = random.uniform(shape), random.uniform(shape)
    probability = random.uniform(shape, 0.1, 0.9)
    label = random.integers(shape, 2).to(random.dtype)
    sign = {"label": 2 * label - 1}
    target = {"target": random.uniform(shape, 0, 1) * label}
    for reduction in ("none", "mean"):
        options = {"reduction": reduction}
        yield Call(ops.modified_huber_loss, {"input": x}, {"label": label.bool()}, options)
        yield Call(ops.log_loss, {"input": probability}, {"label": label}, options)
        normalized = {"label": label.float(), "normalizer": torch.tensor(3)}
        yield Call(ops.sigmoid_focal_loss, {"logit": x}, normalized, options)
        yield Call(ops.margin_rank_loss, {"left": x, "right": other}, sign, options)
        yield Call(ops.margin_ranking_loss, {"input": x, "other": other}, sign, options)
        for input, use_sigmoid in ((x, True), (probability, False)):
            varifocal_options = {**options, "use_sigmoid": use_sigmoid}
            yield Call(ops.varifocal_loss, {"input": input}, target, varifocal_options)


def _layers(random: _Random, shape: Sequence[int]) -> Iterator[Call]:
    elementwise = (
        ops.elementwise_add,
        ops.elementwise_sub,
        ops.elementwise_mul,
        ops.elementwise_div,
    )
    y = random.uniform(shape[:2], 1, 2)
    for layout in (torch.contiguous_format, torch.channels_last):
        x = random.uniform(shape).contiguous(memory_format=layout)
        for function in elementwise:
            yield Call(function, {"x": x, "y": y}, options={"axis": 0})
        for groups in (2, 3):
            yield Call(ops.maxout, {"x": x}, options={"groups": groups})
        yield Call(ops.temporal_shift, {"x": x}, options={"seg_num": 2})
    yield Call(ops.hardsigmoid, {"x": random.uniform(shape)}, options={"slope": 0.25})


def _class_losses(random: _Random, shape: Sequence[int]) -> Iterator[Call]:
    classes = shape[1]
    logits = random.uniform(shape)
    indices = {"label": random.integers((shape[0], *shape[2:]), classes)}
    soft_label = {"label": random.uniform(shape).softmax(1)}
    prior = {"prior_dist": random.uniform([classes]).float().softmax(0)}

    options = {"axis": 1, "label_smoothing": 0.1, "reduction": "sum"}
    for constants in (indices, indices | prior, soft_label):
        yield Call(ops.cross_entropy, {"input": logits}, constants, options)
    yield Call(ops.cross_entropy, {"input": logits, **soft_label}, options=options)
    probabilities = {"input": random.uniform(shape, 0.1, 0.9)}
    for label in (indices, soft_label):
        yield Call(ops.cross_entropy, probabilities, label, {**options, "use_softmax": False})
    yield Call(ops.softmax_with_cross_entropy, {"logits": logits}, indices, {"axis": 1})
    classes_last = {"input": logits.movedim(1, -1)}
    yield Call(_cross_entropy_of_one_shard, classes_last, indices, {"label_smoothing": 0.1})

    yield Call(ops.label_smooth, {"label": random.uniform(shape, 0, 1)})
    from_indices = {"num_classes": classes, "dtype": random.dtype}
    yield Call(ops.label_smooth, constants=indices, options=from_indices)


def _cross_entropy_of_one_shard(**arguments: Any) -> Tensor:
    """parallel_cross_entropy without collectives, which other ranks would have to join."""
    return cross_entropy_over_groups(groups=(), **arguments)


def _yolo_box(random: _Random) -> Iterator[Call]:
    tensors = {
        "x": random.eighths((2, 48, 17, 19), bound=3),
        "img_size": torch.tensor([[136, 152], [100, 300]]),
    }
    options = {"anchors": [10, 13, 16, 30], "class_num": 19, "downsample_ratio": 8}
    for threshold in (0.3, 0.94):  # most cells are confident, and then few
        yield Call(ops.yolo_box, constants=tensors, options={**options, "conf_thresh": threshold})


def _nms(random: _Random) -> Iterator[Call]:
    """150 separate squares, each with a copy that scores half as much. The best 140 must stay."""
    corners = 2.0 * torch.cartesian_prod(torch.arange(15), torch.arange(10))
    squares = torch.cat([corners, corners + 1], 1)
    ranking = torch.randperm(150, generator=random.generator)
    scores = torch.empty(150)
    scores[ranking] = torch.arange(255.0, 105, -1) / 256
    tensors = {
        "bboxes": squares.repeat(1, 2, 1).to(random.dtype),
        "scores": torch.cat([scores, scores / 2])[None, None].to(random.dtype),
    }

    kept = ranking[:140]
    rows = torch.cat([torch.zeros(140, 1), scores[kept, None], squares[kept]], 1)
    expected = [rows, torch.tensor([140]), kept[:, None]]
    options = {
        "score_threshold": 0.1,
        "nms_top_k": 290,
        "keep_top_k": 140,
        "background_label": -1,
        "return_index": True,
    }
    yield Call(ops.multiclass_nms, constants=tensors, options=options, expected=expected)
    options = {**options, "post_threshold": 0.1}
    yield Call(ops.matrix_nms, constants=tensors, options=options, expected=expected)


def _roi_align(random: _Random) -> Iterator[Call]:
    corners = random.eighths((9, 2), bound=4) + 3
    boxes = torch.cat([corners, corners + 2 ** random.integers((9, 2), 4)], 1)
    constants = {"boxes": boxes, "boxes_num": torch.tensor([5, 0, 4])}
    for layout in (torch.contiguous_format, torch.channels_last):
        x = random.uniform((3, 40, 11, 13)).contiguous(memory_format=layout)
        yield Call(ops.roi_align, {"x": x}, constants, {"output_size": (2, 4)})


def _deform_conv2d(random: _Random) -> Iterator[Call]:
    inputs = {
        "x": random.eighths((2, 6, 5, 7), bound=1),
        "offset": random.eighths((2, 18, 5, 7), bound=2),
        "weight": random.eighths((4, 6, 3, 3), bound=1),
        "mask": random.eighths((2, 9, 5, 7), bound=1),
    }
    yield Call(ops.deform_conv2d, inputs, options={"padding": 1})


def _priors(random: _Random) -> Iterator[Call]:
    maps = {"input": random.uniform((1, 1, 3, 5)), "image": random.uniform((1, 1, 24, 40))}
    yield Call(ops.prior_box, constants=maps, options={"min_sizes": [6], "aspect_ratios": [2]})
    corners = random.eighths((5, 2), bound=2)
    priors = {"prior_box": torch.cat([corners, corners + 2], 1)}
    offsets = {"target_box": random.eighths((3, 5, 4), bound=1)}
    options = {"prior_box_var": [1, 1, 0.5, 0.5], "code_type": "decode_center_size"}
    yield Call(ops.box_coder, offsets, priors, options)


def _proposals(random: _Random) -> Iterator[Call]:
    """Three anchors that stay where they are. The second suppresses the first."""
    anchors = torch.tensor([[0.0, 0, 8, 6], [0, 0, 8, 8], [9, 9, 11, 11]])
    tensors = {
        "scores": torch.tensor([2.0, 3, 1]).view(1, 3, 1, 1),
        "bbox_deltas": torch.zeros(1, 12, 1, 1),
        "img_size": torch.tensor([[16.0, 16]]),
        "anchors": anchors,
        "variances": torch.ones(3, 4),
    }
    yield Call(
        ops.generate_proposals,
        constants={name: tensor.to(random.dtype) for name, tensor in tensors.items()},
        options={"return_rois_num": True},
        expected=[anchors[1:], torch.tensor([[3], [1]]), torch.tensor([2])],
    )
    restore_index, counts = torch.tensor([[1], [2], [0]]), torch.tensor([[1], [2]])
    yield Call(
        ops.distribute_fpn_proposals,
        constants={"fpn_rois": anchors.to(random.dtype), "rois_num": torch.tensor([3])},
        options={"min_level": 2, "max_level": 3, "refer_level": 3, "refer_scale": 4},
        expected=[anchors[2:], anchors[:2], restore_index, *counts],
    )


def _detector_losses(random: _Random) -> Iterator[Call]:
    corners = random.eighths((5, 2), bound=2)
    boxes = torch.cat([corners, corners + 2], 1)
    yield Call(ops.giou_loss, {"pbox": boxes}, {"gbox": 2 * boxes.flip(0)})
    distances = {"label": random.eighths([5], bound=2) + 2}
    yield Call(ops.distribution_focal_loss, {"pred": random.uniform((5, 6))}, distances)

    # The first anchor predicts half of the true box, and the second lies outside it.
    tensors = {
        "pred_scores": torch.full((1, 2, 3), 0.5, dtype=random.dtype),
        "pred_bboxes": torch.tensor([[[0, 0, 4, 2], [8, 8, 10, 10]]], dtype=random.dtype),
        "anchor_points": torch.tensor([[1, 1], [9, 9]]),
        "gt_labels": torch.tensor([[1]]),
        "gt_bboxes": torch.tensor([[[0, 0, 4, 4]]]),
    }
    own_boxes = torch.tensor([[[0, 0, 4, 4], [0, 0, 0, 0]]])
    iou = torch.tensor([[8 / (16 + 1e-9), 0]], dtype=torch.float64)
    expected = [torch.tensor([[1, 3]]), own_boxes, iou]
    yield Call(ops.task_aligned_assign, constants=tensors, options={"eps": 0}, expected=expected)


def _sequences(random: _Random, tags: int) -> Iterator[Call]:
    lengths = torch.tensor([3, 0, 5, 1] * 4)  # enough for the CPU to give each lane a sequence
    label = random.integers((16, 5), tags)
    transitions = random.eighths((tags, tags), bound=1)
    options = {"include_bos_eos_tag": False}
    scores = {
        "potentials": random.eighths((16, 5, tags), bound=1),
        "transition_params": transitions,
        "start": transitions[0],
        "stop": -transitions[1],
    }
    yield Call(ops.crf_loss, scores, {"lengths": lengths, "label": label}, options)
    masked = scores | {"mask": random.integers((16, 5), 3) > 0}
    yield Call(ops.crf_marginals, constants=masked, options=options | {"lengths": None})

    # Potentials that outweigh any two transitions make `label` the best path.
    potentials = 8 * torch.nn.functional.one_hot(label, tags).to(random.dtype)
    in_sequence = torch.arange(5) < lengths[:, None]
    transition_scores = transitions.double()[label[:, :-1], label[:, 1:]] * in_sequence[:, 1:]
    yield Call(
        ops.viterbi_decode,
        constants={"potentials": potentials, "transition_params": transitions, "lengths": lengths},
        options=options,
        expected=[8 * lengths + transition_scores.sum(1), label * in_sequence],
    )


def _fused_layers(random: _Random) -> Iterator[Call]:
    """Those of optimize_for_inference, whose kernels are for the CPU alone."""
    from ..models.runtime.fused import Finish, FusedConv2d, FusedLinear, FusedLSTM

    def fused_conv2d(x: Tensor, weight: Tensor) -> Tensor:
        is_depthwise = weight.shape[1] == 1
        layer = FusedConv2d(weight.cpu(), bias, Finish(), padding=(1, 1), is_depthwise=is_depthwise)
        return layer(x.cpu())

    def fused_linear(x: Tensor, weight: Tensor) -> Tensor:
        return FusedLinear(weight.cpu(), bias, Finish())(x.cpu())

    x, bias = random.eighths((1, 20, 15, 20), bound=1), random.eighths([20], bound=1)
    for shape in [(20, 20, 2, 2), (20, 20, 3, 3), (20, 1, 3, 3)]:
        weight = random.eighths(shape, bound=1)
        exact = (x.double(), weight.double(), bias.double())
        expected = torch.nn.functional.conv2d(*exact, padding=1, groups=20 // shape[1])
        yield Call(fused_conv2d, constants={"x": x, "weight": weight}, expected=[expected])
    weight = random.eighths((20, 20), bound=1)
    expected = x.double() @ weight.double().T + bias
    yield Call(fused_linear, constants={"x": x, "weight": weight}, expected=[expected])

    lstm = torch.nn.LSTM(20, 19, bidirectional=True, device="meta").to_empty(device="cpu").float()
    lstm.load_state_dict({k: random.eighths(v.shape, 1) / 4 for k, v in lstm.state_dict().items()})
    state = random.eighths((2, 15, 19), bound=1)

    def fused_lstm(x: Tensor) -> Tensor:
        return FusedLSTM(lstm)(x.cpu(), (state, state))[0]

    yield Call(fused_lstm, constants={"x": x[0]}, expected=[lstm(x[0], (state, state))[0].detach()])
