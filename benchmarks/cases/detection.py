"""NMS on the output of a made-up detector, yolo_box and varifocal loss."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

import torch_paddle_ops as ops

from .case import Case, Fit, Shape

# Objects in an image, then score_threshold, nms_top_k, keep_top_k and nms_threshold.
SETTINGS = {
    "deployment": (20, 0.25, 1000, 100, 0.5),
    "evaluation": (20, 0.01, 1000, 300, 0.7),
    "crowded": (300, 0.01, 1000, 300, 0.5),
    "tied": (20, 0.01, 100, 100, 0.5),
    "identical": (20, 0.01, 100, 100, 0.5),
}
USUAL_SETTINGS = ("deployment", "evaluation", "crowded")
ANCHORS = [10, 13, 16, 30, 33, 23]


def boxes_and_scores(shape: Shape, objects: int) -> list[Tensor]:
    """Half of the boxes lie near an object, and 3% of the other scores are above 0.01.

    The objects of a crowd are all of one class.
    """
    images, classes, count = shape
    chosen = torch.randint(objects, (images, count, 1))

    def of_objects(values: Tensor) -> Tensor:
        return values.take_along_dim(chosen, 1)

    centres = of_objects(torch.rand(images, objects, 2)) * 640
    sizes = (of_objects(torch.rand(images, objects, 2)) + 0.3) * 500 / objects**0.5
    miss = torch.rand(images, count, 1) ** 0.5 * (1 + 9 * (torch.rand(images, count, 1) < 0.5))
    boxes = torch.cat([centres - sizes / 2, centres + sizes / 2], -1)
    boxes += 0.2 * miss * sizes.repeat(1, 1, 2) * (2 * torch.rand(images, count, 4) - 1)
    labels = of_objects(torch.randint(classes if objects < 100 else 1, (images, objects, 1)))
    scores = (1.3 * torch.randn(images, count, classes) - 7).sigmoid()
    return [boxes, scores.scatter(2, labels, (3 - 8 * miss).sigmoid()).mT.contiguous()]


def multiclass_nms(shape: Shape, setting: str) -> Case:
    objects, *limits = SETTINGS[setting]
    options: list[Any] = [*limits, True, 1.0, -1]

    def make() -> list[Tensor]:
        boxes, scores = boxes_and_scores(shape, objects)
        if setting in ("tied", "identical"):
            scores = (0.5 + 1e-4 * torch.randn(shape)).bfloat16().float()
        if setting == "identical":
            boxes = boxes[:, :1].expand_as(boxes).contiguous()
        return [boxes, scores]

    return Case(
        "multiclass_nms",
        setting,
        shape,
        make,
        0,
        lambda boxes, scores: ops.multiclass_nms(boxes, scores, *options)[0],
        [],
        lambda paddle, *tensors: paddle._C_ops.multiclass_nms3(*tensors, None, *options)[0],
        (1, 0),
    )


def matrix_nms(shape: Shape, setting: str) -> Case:
    _, threshold, nms_top_k, keep_top_k, _ = SETTINGS[setting]
    options: list[Any] = [threshold, threshold, nms_top_k, keep_top_k, False, 2.0, -1]
    # Only the scores are compared, since Paddle leaves the order of ties open.
    return replace(
        multiclass_nms(shape, setting),
        operator="matrix_nms",
        ours=lambda *tensors: ops.matrix_nms(*tensors, *options)[0][:, 1],
        paddle=lambda paddle, *tensors: paddle.vision.ops.matrix_nms(*tensors, *options)[0][:, 1],
    )


def yolo_box(shape: Shape, sparse: bool) -> Case:
    """A trained model is confident in few cells: with `sparse`, in 2% of them."""
    images, channels, height, width = shape
    classes = channels // 3 - 5

    def make() -> list[Tensor]:
        x = torch.randn(images, 3, 5 + classes, height, width)
        x[:, :, 4] = (x[:, :, 4] * 8).round() / 8 - 6.625 * sparse  # never on the threshold
        return [x.view(shape), torch.full((images, 2), 640, dtype=torch.int32)]

    def plain(x: Tensor, sizes: Tensor) -> tuple[Tensor, Tensor]:
        heads = x.float().unflatten(1, (3, -1)).movedim(2, -1)
        pixels, cells = sizes.flip(1)[:, None, None, None], heads.new_tensor([width, height])
        grid = [torch.arange(count, device=x.device) for count in (width, height)]
        centres = torch.stack(torch.meshgrid(grid, indexing="xy"), -1) + heads[..., :2].sigmoid()
        half = heads[..., 2:4].exp() * heads.new_tensor(ANCHORS).view(3, 1, 1, 2) / 16
        low, high = ((centres + sign * half) * (pixels / cells) for sign in (-1, 1))
        confidence = heads[..., 4:5].sigmoid()
        stays = confidence >= 0.01
        boxes = torch.cat([low.clamp(min=0), high.minimum(pixels - 1)], -1) * stays
        return boxes.flatten(1, 3), (heads[..., 5:].sigmoid() * (confidence * stays)).flatten(1, 3)

    def by_channels(x: Tensor, sizes: Tensor) -> tuple[Tensor, Tensor]:
        # Imported here, since benchmarks.compare runs these cases on commits that lack it.
        from torch_paddle_ops.ops.yolo_box import yolo_box_reference

        anchors = [float(size) for size in ANCHORS]
        return yolo_box_reference(x, sizes, anchors, classes, 0.01, 8, True, 1.0, False, 0.5)

    return Case(
        "yolo_box",
        "2% of cells" if sparse else "every cell",
        shape,
        make,
        0,
        lambda x, sizes: ops.yolo_box(x, sizes, ANCHORS, classes, 0.01, 8),
        [plain, by_channels],
        lambda paddle, *tensors: paddle.vision.ops.yolo_box(*tensors, ANCHORS, classes, 0.01, 8),
        (1 if sparse else 2, 0),
    )


def varifocal_loss(shape: Shape, logits: bool) -> Case:
    bce = F.binary_cross_entropy_with_logits if logits else F.binary_cross_entropy

    def weight(x: Tensor, target: Tensor) -> Tensor:
        return torch.where(target > 0, target, 0.75 * (x.sigmoid() if logits else x).square())

    def plain(x: Tensor, target: Tensor) -> Tensor:
        return (weight(x, target) * bce(x, target, reduction="none")).sum()

    def written_out(x: Tensor, target: Tensor) -> Tensor:
        if logits:
            return (weight(x, target) * (F.softplus(x) - x * target)).sum()
        logs = (1 - x).log().clamp(min=-100), x.log().clamp(min=-100)
        return -(weight(x, target) * torch.lerp(*logs, target)).sum()

    def in_paddle(paddle: Any, x: Any, target: Any) -> Any:
        functions = paddle.nn.functional
        p = functions.sigmoid(x) if logits else x
        weight = paddle.where(target > 0, target, 0.75 * p.square())
        return getattr(functions, bce.__name__)(x, target, weight=weight, reduction="sum")

    def make() -> list[Tensor]:
        x, target = torch.randn(shape) - 2, torch.rand(shape) * (torch.rand(shape) < 0.001)
        return [x if logits else x.sigmoid(), target]

    return Case(
        "varifocal_loss",
        "logits" if logits else "probabilities",
        shape,
        make,
        1,
        lambda x, target: ops.varifocal_loss(x, target, use_sigmoid=logits),
        [plain, written_out],
        in_paddle,
        (2, 3),
    )


def cpu_cases(dtype: torch.dtype) -> Iterator[Case]:
    for nms in (multiclass_nms, matrix_nms) if dtype == torch.float32 else ():
        yield from (nms((1, 80, 8400), setting) for setting in SETTINGS)
        yield from (nms((8, 80, 8400), setting) for setting in USUAL_SETTINGS)
        yield nms((8, 80, 8400), "deployment").transposed()
    for shape in [(8, 255, 80, 80), (1, 255, 20, 20)]:
        yield from (yolo_box(shape, sparse) for sparse in (False, True))
    yield from (varifocal_loss((8, 8400, 80), logits) for logits in (True, False))


def cuda_cases(dtype: torch.dtype, fit: Fit) -> Iterator[Case]:
    for nms in (multiclass_nms, matrix_nms):
        yield from (nms(fit(8, 80, 8400), setting) for setting in USUAL_SETTINGS)
    yield yolo_box(fit(64, 255, 80, 80), False)
    yield from (varifocal_loss(fit(2**20, 80), logits) for logits in (True, False))


def scaled_cases(batch: int) -> Iterator[Case]:
    side = math.isqrt(batch)  # a head is large by its map, more than by its batch
    yield yolo_box((1, 75, 6 * side, 9 * side), False)
    yield yolo_box((1, 255, 4 * side, 4 * side), False)
    yield varifocal_loss((batch * 64, 64), True)


def sweep_cases(dtype: torch.dtype) -> Iterator[Case]:
    for shape in [(1, 18, 13, 13), (2, 75, 26, 26), (1, 255, 52, 52)]:
        yield yolo_box(shape, False)
    yield yolo_box((1, 255, 52, 52), True).channels_last()
    for logits in (True, False):
        yield from (varifocal_loss(shape, logits) for shape in [(100, 10), (2, 2100, 80)])
        yield varifocal_loss((2, 2100, 80), logits).transposed()
