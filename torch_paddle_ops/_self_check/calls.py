"""The calls that run_check() makes."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

import torch_paddle_ops as ops

from ..ops._support.broadcast import Shape
from ..ops.parallel_cross_entropy import across


class Call(NamedTuple):
    function: Callable[..., Any]
    options: dict[str, Any]
    inputs: dict[str, Tensor]  # which get gradients
    others: dict[str, Tensor]
    known: list[Tensor] | None = None  # the results, for an operator without a reference


# Whole vectors and packs over several blocks, and odd sizes that end in a tail.
_SHAPES: list[Shape] = [(4, 24, 16, 16), (6, 12, 5, 7)]
_LOGIT_SHAPES: list[Shape] = [(1500, 10), (70, 1000), (3, 50257), (2, 19, 24, 24)]


def calls(dtype: torch.dtype) -> Iterator[Call]:
    yield from (Call(*parts) for parts in _general(dtype))
    yield from _detection(dtype)
    yield from _sequences(dtype)


def _general(dtype: torch.dtype) -> Iterator[tuple[Any, ...]]:
    generator = torch.Generator().manual_seed(0)
    below = partial(torch.randint, generator=generator)

    def uniform(shape: Sequence[int], low: float = -3, high: float = 3) -> Tensor:
        return (torch.rand(shape, generator=generator) * (high - low) + low).to(dtype)

    for shape in _SHAPES:
        x, label = uniform(shape), below(2, shape).to(dtype)
        for reduction in ("none", "mean"):
            options: dict[str, object] = {"reduction": reduction}
            yield ops.modified_huber_loss, options, {"input": x}, {"label": label.bool()}
            yield ops.log_loss, options, {"input": uniform(shape, 0.1, 0.9)}, {"label": label}
            counted = {"label": label.float(), "normalizer": torch.tensor(3)}
            yield ops.sigmoid_focal_loss, options, {"logit": x}, counted
            other, sign = uniform(shape), {"label": 2 * label - 1}
            yield ops.margin_rank_loss, options, {"left": x, "right": other}, sign
            yield ops.margin_ranking_loss, options, {"input": x, "other": other}, sign
            scored = {"target": uniform(shape, 0, 1) * label}
            for is_logit, input in ((True, x), (False, uniform(shape, 0.1, 0.9))):
                chosen = {**options, "use_sigmoid": is_logit}
                yield ops.varifocal_loss, chosen, {"input": input}, scored
        for layout in (torch.contiguous_format, torch.channels_last):
            images = {"x": x.contiguous(memory_format=layout)}
            for function in (
                ops.elementwise_add,
                ops.elementwise_sub,
                ops.elementwise_mul,
                ops.elementwise_div,
            ):
                yield function, {"axis": 0}, {**images, "y": uniform(shape[:2], 1, 2)}, {}
            for groups in (2, 3):
                yield ops.maxout, {"groups": groups}, images, {}
            yield ops.temporal_shift, {"seg_num": 2}, images, {}
        yield ops.hardsigmoid, {"slope": 0.25}, {"x": x}, {}

    for shape in _LOGIT_SHAPES:
        classes, indices = shape[1], below(shape[1], (shape[0], *shape[2:]))
        logits, prior = {"input": uniform(shape)}, uniform([classes]).float().softmax(0)
        options = {"axis": 1, "label_smoothing": 0.1, "reduction": "sum"}
        yield ops.cross_entropy, options, logits, {"label": indices}
        yield ops.cross_entropy, options, logits, {"label": indices, "prior_dist": prior}
        yield ops.cross_entropy, options, logits, {"label": uniform(shape).softmax(1)}
        yield ops.cross_entropy, options, {**logits, "label": uniform(shape).softmax(1)}, {}
        probabilities = {"input": uniform(shape, 0.1, 0.9)}
        for label in (indices, uniform(shape).softmax(1)):
            yield (
                ops.cross_entropy,
                {**options, "use_softmax": False},
                probabilities,
                {"label": label},
            )
        yield (
            ops.softmax_with_cross_entropy,
            {"axis": 1},
            {"logits": uniform(shape)},
            {"label": indices},
        )
        classes_last = {"input": uniform(shape).movedim(1, -1)}
        yield _one_run_of_classes, {"label_smoothing": 0.1}, classes_last, {"label": indices}
        yield ops.label_smooth, {}, {"label": uniform(shape, 0, 1)}, {}
        yield ops.label_smooth, {"num_classes": classes, "dtype": dtype}, {}, {"label": indices}


def _one_run_of_classes(**arguments: Any) -> Tensor:
    """parallel_cross_entropy without collectives, which other ranks would have to join."""
    return across((), **arguments)


def _detection(dtype: torch.dtype) -> Iterator[Call]:
    generator = torch.Generator().manual_seed(0)
    options = {"anchors": [10, 13, 16, 30], "class_num": 19, "downsample_ratio": 8}
    x = (torch.randint(-24, 25, (2, 48, 17, 19), generator=generator) / 8).to(dtype)
    tensors = {"x": x, "img_size": torch.tensor([[136, 152], [100, 300]])}
    for threshold in (0.3, 0.94):
        yield Call(ops.yolo_box, {**options, "conf_thresh": threshold}, {}, tensors)

    # Each square has a copy that scores half as much, so the best squares are what must stay.
    corners = 2.0 * torch.cartesian_prod(torch.arange(15), torch.arange(10))
    squares = torch.cat([corners, corners + 1], 1)
    places = torch.randperm(150, generator=generator)
    scores = torch.empty(150).index_put_((places,), torch.arange(255.0, 105, -1) / 256)
    scene = {
        "bboxes": squares.repeat(1, 2, 1),
        "scores": torch.cat([scores, scores / 2])[None, None],
    }
    scene = {name: tensor.to(dtype) for name, tensor in scene.items()}
    best = places[:140, None]
    rows = torch.cat([0 * best, scores[best], squares[best[:, 0]]], 1)
    known = [rows, torch.tensor([140]), best]
    limits = {"score_threshold": 0.1, "nms_top_k": 290, "keep_top_k": 140, "background_label": -1}
    limits["return_index"] = True
    yield Call(ops.multiclass_nms, limits, {}, scene, known)
    yield Call(ops.matrix_nms, {**limits, "post_threshold": 0.1}, {}, scene, known)


def _sequences(dtype: torch.dtype) -> Iterator[Call]:
    generator = torch.Generator().manual_seed(0)
    lengths = torch.tensor([3, 0, 5, 1])
    for tags in (5, 70):
        potentials, transitions = (
            (torch.randint(-8, 9, shape, generator=generator) / 8).to(dtype)
            for shape in [(4, 5, tags), (tags, tags)]
        )
        label, scores = torch.randint(tags, (4, 5), generator=generator), {"potentials": potentials}
        scores |= {
            "transition_params": transitions,
            "start": transitions[0],
            "stop": -transitions[1],
        }
        options = {"include_bos_eos_tag": False}
        yield Call(ops.crf_loss, options, scores, {"lengths": lengths, "label": label})

        # Potentials that outweigh any two transitions make `label` the best path.
        peaked = 8 * torch.nn.functional.one_hot(label, tags).to(dtype)
        inside = torch.arange(5) < lengths[:, None]
        moves = transitions.double()[label[:, :-1], label[:, 1:]] * inside[:, 1:]
        given = {"potentials": peaked, "transition_params": transitions, "lengths": lengths}
        known = [8 * lengths + moves.sum(1), label * inside]
        yield Call(ops.viterbi_decode, options, {}, given, known)
