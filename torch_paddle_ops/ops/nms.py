"""Non-maximum suppression (NMS): the greedy kind, and matrix NMS."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._core.frozen import FrozenRoute
from .._core.overrides import overridable
from .._core.route import can_read_values
from .._core.torch_private import is_exporting
from ._support import checks as check
from ._support import options as option
from ._support.detections import DROPPED, Batch, detect
from ._support.dtypes import compute_dtype
from ._support.groups import stable_order
from ._support.options import Number
from ._support.polygons import POLYGON_SIZES
from ._support.sizes import has_shape, provably
from ._support.suppression import GreedyRule, as_scalar, decay_factors, greedy_rule, keep_greedily

Detections = tuple[Tensor, Tensor | None, Tensor | None]


@overridable
def multiclass_nms(
    bboxes: Tensor,
    scores: Tensor,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    nms_threshold: float = 0.3,
    normalized: bool = True,
    nms_eta: float = 1.0,
    background_label: int = -1,
    return_index: bool = False,
    return_rois_num: bool = True,
    rois_num: Tensor | None = None,
    name: str | None = None,
) -> Detections:
    """Greedy non-maximum suppression in each class of each image. It has no gradient.

    Args:
        bboxes: (N, B, 4) as ``x1, y1, x2, y2``, or polygons of 8, 16, 24 or 32 coordinates. In the
            two-stage form, (B, C, 4).
        scores: (N, C, B). In the two-stage form, (B, C).
        score_threshold: Only scores above it are candidates.
        nms_top_k: The most candidates in a class, or -1 for no limit.
        keep_top_k: The most rows for an image, or -1 for no limit.
        nms_threshold: A candidate is dropped if its IoU with a kept box is above it.
        normalized: If false, coordinates count pixels, and a side is ``x2 - x1 + 1`` long.
        nms_eta: Below 1, each kept box multiplies the threshold by it, while that is above 0.5.
        background_label: A class to leave out, or -1.
        return_index: Whether to return ``index``.
        return_rois_num: Whether to return ``rois_num``.
        rois_num: For the two-stage form, each image's share of B, in shape (N,).
        name: Ignored.

    Returns:
        ``(out, rois_num, index)``. ``out`` is (M, 6), with rows of ``class, score, x1, y1, x2, y2``
        by image, class and falling score. ``rois_num`` counts each image's rows, and ``index``
        gives each one's row in the flattened boxes. Either is ``None`` unless it is asked for.
        A row for a polygon ends with all its coordinates.

    Example:
        >>> boxes = torch.tensor([[[0.0, 0, 4, 4], [0, 0, 4, 3], [5, 5, 6, 6]]])
        >>> out, counts, _ = multiclass_nms(boxes, torch.tensor([[[0.5, 0.75, 0.25]]]), 0.1, -1, -1)
        >>> out.tolist(), counts.tolist()
        ([[0.0, 0.75, 0.0, 0.0, 4.0, 3.0], [0.0, 0.25, 5.0, 5.0, 6.0, 6.0]], [2])
    """
    op = "multiclass_nms"
    if name is not None:
        option.unused_name(op, name)
    _check_boxes_and_scores(op, bboxes, scores, rois_num)
    option.flag(op, "normalized", normalized)
    score_threshold = option.number(op, "score_threshold", score_threshold)
    top_k = (_top_k(op, "nms_top_k", nms_top_k), _top_k(op, "keep_top_k", keep_top_k))
    nms_threshold = option.number(op, "nms_threshold", nms_threshold)
    eta = option.number(op, "nms_eta", nms_eta)
    background = option.int64(op, "background_label", background_label)
    tensors = (bboxes.detach(), scores.detach())
    if bboxes.shape[2] == 4:
        rule = (nms_threshold, bool(normalized), eta)
        detections = _multiclass_route(
            *tensors, rois_num, score_threshold, *top_k, *rule, background
        )
    else:  # as in Paddle, a polygon's area does not depend on `normalized`
        floats = option.as_vector(
            [score_threshold, nms_threshold, eta], torch.float64, torch.device("cpu")
        )
        detections = _polygon_route(*tensors, floats, *top_k, background)
    return _select_outputs(op, detections, return_index, return_rois_num)


@overridable
def matrix_nms(
    bboxes: Tensor,
    scores: Tensor,
    score_threshold: float,
    post_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    use_gaussian: bool = False,
    gaussian_sigma: float = 2.0,
    background_label: int = 0,
    normalized: bool = True,
    return_index: bool = False,
    return_rois_num: bool = True,
    name: str | None = None,
) -> Detections:
    """Lowers each candidate's score by its overlap with better ones. It has no gradient.

    With ``u`` a candidate's IoU with a better one of its class, and ``m`` that one's own largest
    such IoU, the score is multiplied by the least of 1 and each ``(1 - u) / (1 - m)``.

    Args:
        bboxes: (N, B, 4) as ``x1, y1, x2, y2``.
        scores: (N, C, B).
        score_threshold: Only scores above it are candidates.
        post_threshold: Only decayed scores above it stay.
        nms_top_k: The most candidates in a class, or -1 for no limit.
        keep_top_k: The most rows for an image, or -1 for no limit.
        use_gaussian: Decay by ``exp((m^2 - u^2) * gaussian_sigma)`` instead.
        gaussian_sigma: A factor, so a larger one decays more.
        background_label: A class to leave out, or -1. **By default class 0 is left out.**
        normalized: If false, coordinates count pixels, and a side is ``x2 - x1 + 1`` long.
        return_index: Whether to return ``index``.
        return_rois_num: Whether to return ``rois_num``.
        name: Ignored.

    Returns:
        ``(out, rois_num, index)``, as from ``multiclass_nms``, but with each image's rows by
        falling decayed score.

    Example:
        >>> boxes, scores = torch.tensor([[[0.0, 0, 4, 4], [0, 0, 4, 3]]]), torch.ones(1, 1, 2)
        >>> matrix_nms(boxes, scores, 0.1, 0.1, -1, -1, background_label=-1)[0][:, 1]
        tensor([1.0000, 0.2500])
    """
    op = "matrix_nms"
    if name is not None:
        option.unused_name(op, name)
    _check_boxes_and_scores(op, bboxes, scores, rois_num=None)
    option.flag(op, "use_gaussian", use_gaussian)
    option.flag(op, "normalized", normalized)
    detections = _matrix_route(
        bboxes.detach(),
        scores.detach(),
        option.number(op, "score_threshold", score_threshold),
        option.number(op, "post_threshold", post_threshold),
        _top_k(op, "nms_top_k", nms_top_k),
        _top_k(op, "keep_top_k", keep_top_k),
        bool(use_gaussian),
        option.number(op, "gaussian_sigma", gaussian_sigma),
        option.int64(op, "background_label", background_label),
        bool(normalized),
    )
    return _select_outputs(op, detections, return_index, return_rois_num)


def _check_boxes_and_scores(
    op: str, bboxes: Tensor, scores: Tensor, rois_num: Tensor | None
) -> None:
    check.floating(op, "bboxes", bboxes)
    check.floating(op, "scores", scores)
    takes_polygons = op == "multiclass_nms" and rois_num is None
    sizes = (4, *POLYGON_SIZES) if takes_polygons else (4,)
    if bboxes.dim() != 3 or not any(provably(bboxes.shape[2] == size) for size in sizes):
        polygons = f"; polygons may have {POLYGON_SIZES} coordinates"
        if not takes_polygons:
            polygons = "; only multiclass_nms without rois_num takes polygons"
        advice = polygons if bboxes.dim() == 3 and bboxes.shape[2] > 4 else ""
        raise ValueError(
            f"{op}: bboxes should have three dimensions, the last of size 4, but got shape "
            f"{tuple(bboxes.shape)}{advice}"
        )
    if rois_num is not None:
        check.counts(op, "rois_num", rois_num)
        if not has_shape(scores, bboxes.shape[:2]):
            raise ValueError(
                f"{op}: with rois_num, bboxes should be (B, C, 4) and scores (B, C), but got "
                f"{tuple(bboxes.shape)} and {tuple(scores.shape)}"
            )
        return
    images, boxes, _ = bboxes.shape
    if scores.dim() != 3 or not has_shape(scores, (images, scores.shape[1], boxes)):
        advice = ""
        if scores.dim() == 2 and op == "multiclass_nms":
            advice = "; the two-stage form needs rois_num"
        elif scores.dim() == 3 and scores.shape[:2] == (images, boxes):
            advice = "; pass scores.mT"
        raise ValueError(
            f"{op}: scores should have shape ({images}, classes, {boxes}) to match bboxes, but got "
            f"{tuple(scores.shape)}{advice}"
        )


def _top_k(op: str, name: str, value: int) -> int:
    value = option.int64(op, name, value)
    if value < -1:
        raise ValueError(f"{op}: {name} should be 0 or more, or -1 for no limit, but got {value}")
    return value


def _select_outputs(
    op: str, detections: Detections, return_index: bool, return_rois_num: bool
) -> Detections:
    option.flag(op, "return_index", return_index)
    option.flag(op, "return_rois_num", return_rois_num)
    out, rois_num, index = detections
    return out, rois_num if return_rois_num else None, index if return_index else None


class _Greedy(NamedTuple):
    rule: GreedyRule

    def scores_may_rise(self) -> Tensor:
        return torch.zeros_like(self.rule.iou_threshold, dtype=torch.bool)

    def rescore(self, boxes: Tensor, scores: Tensor, ranks: Tensor) -> Tensor:
        return torch.where(keep_greedily(boxes, ranks, self.rule), scores, DROPPED)


def multiclass_nms_reference(
    bboxes: Tensor,
    scores: Tensor,
    rois_num: Tensor | None,
    score_threshold: Number,
    nms_top_k: int,
    keep_top_k: int,
    nms_threshold: Number,
    normalized: bool,
    eta: Number,
    background: int,
) -> tuple[Tensor, Tensor, Tensor]:
    dtype, device = _result_dtype(bboxes, scores), scores.device
    method = _Greedy(greedy_rule(nms_threshold, eta, normalized, dtype, device))
    batch = Batch(bboxes, scores, rois_num, dtype)
    candidates = batch.candidates(as_scalar(score_threshold, dtype, device), background)
    detections = detect(batch, candidates, method, nms_top_k, keep_top_k)
    if rois_num is not None:
        detections = detections.take(stable_order(detections.box_row))
    return batch.results(detections.take(stable_order(batch.groups_of(detections))))


def _polygon_route(polygons: Tensor, scores: Tensor, *options: Any) -> Detections:
    """Polygons have no kernel. It takes the arguments of _polygon_nms."""
    if can_read_values(scores):
        _check_devices_and_sizes("multiclass_nms", polygons, scores, rois_num=None)
    elif not is_exporting():
        return _polygon_operator(polygons, scores, *options)
    return _polygon_nms(polygons, scores, *options)


def _polygon_nms(
    polygons: Tensor,
    scores: Tensor,
    floats: Tensor,
    nms_top_k: int,
    keep_top_k: int,
    background: int,
) -> tuple[Tensor, Tensor, Tensor]:
    score_threshold, nms_threshold, eta = floats.unbind()
    return multiclass_nms_reference(
        polygons,
        scores,
        rois_num=None,
        score_threshold=score_threshold,
        nms_top_k=nms_top_k,
        keep_top_k=keep_top_k,
        nms_threshold=nms_threshold,
        normalized=True,
        eta=eta,
        background=background,
    )


class _Matrix(NamedTuple):
    score_threshold: Tensor
    post_threshold: Tensor
    sigma: Tensor | None  # None for the linear decay
    normalized: bool

    def scores_may_rise(self) -> Tensor:
        return self.score_threshold < 0  # decay moves a negative score up, towards 0

    def lowest_score(self) -> Tensor:
        """A score that cannot rise must start above post_threshold too."""
        higher = torch.maximum(self.score_threshold, self.post_threshold)
        return torch.where(self.scores_may_rise(), self.score_threshold, higher)

    def rescore(self, boxes: Tensor, scores: Tensor, ranks: Tensor) -> Tensor:
        decayed = scores * decay_factors(boxes, ranks, self.normalized, self.sigma)
        return torch.where(decayed > self.post_threshold, decayed, DROPPED)


def matrix_nms_reference(
    bboxes: Tensor,
    scores: Tensor,
    score_threshold: Number,
    post_threshold: Number,
    nms_top_k: int,
    keep_top_k: int,
    gaussian: bool,
    sigma: Number,
    background: int,
    normalized: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    dtype, device = _result_dtype(bboxes, scores), scores.device
    method = _Matrix(
        as_scalar(score_threshold, dtype, device),
        as_scalar(post_threshold, dtype, device),
        as_scalar(sigma, dtype, device) if gaussian else None,
        normalized,
    )
    batch = Batch(bboxes, scores, None, dtype)
    candidates = batch.candidates(method.lowest_score(), background)
    return batch.results(detect(batch, candidates, method, nms_top_k, keep_top_k))


def _result_dtype(bboxes: Tensor, scores: Tensor) -> torch.dtype:
    return compute_dtype(torch.promote_types(bboxes.dtype, scores.dtype))


def _check_multiclass_values(
    bboxes: Tensor, scores: Tensor, rois_num: Tensor | None, *_: Any
) -> None:
    op = "multiclass_nms"
    _check_devices_and_sizes(op, bboxes, scores, rois_num)
    if rois_num is None:
        return
    boxes, counts = scores.shape[0], rois_num.long().tolist()
    for count in counts:
        if not 0 <= count <= boxes:
            raise ValueError(
                f"{op}: rois_num should hold counts from 0 to {boxes}, but got {count}"
            )
    if sum(counts) != boxes:
        raise ValueError(
            f"{op}: rois_num should add up to the {boxes} boxes, but adds up to {sum(counts)}"
        )


def _check_matrix_values(bboxes: Tensor, scores: Tensor, *_: Any) -> None:
    _check_devices_and_sizes("matrix_nms", bboxes, scores, rois_num=None)


def _check_devices_and_sizes(
    op: str, bboxes: Tensor, scores: Tensor, rois_num: Tensor | None
) -> None:
    beside_scores = [bboxes] if rois_num is None or rois_num.is_cpu else [bboxes, rois_num]
    for tensor in beside_scores:
        if tensor.device != scores.device:
            raise RuntimeError(
                f"{op}: Expected all tensors to be on the same device, but found at least two "
                f"devices, {scores.device} and {tensor.device}"
            )
    classes, boxes = scores.shape[1], scores.shape[2 if rois_num is None else 0]
    if bboxes.shape[0] * bboxes.shape[1] >= 2**31 or classes * boxes >= 2**31:
        raise ValueError(
            f"{op}: the boxes, and the scores of an image, should each number under 2^31 to have "
            f"an int32 index, but scores has shape {list(scores.shape)}"
        )
    if classes > 2**24:
        raise ValueError(f"{op}: float32 holds at most 2^24 classes, but got {classes}")


def _fake_multiclass(
    bboxes: Tensor, scores: Tensor, rois_num: Tensor | None, *_: Any
) -> Detections:
    rows = torch.library.get_ctx().new_dynamic_size()
    images = scores.shape[0] if rois_num is None else rois_num.shape[0]
    return (
        scores.new_empty((rows, 2 + bboxes.shape[2]), dtype=_result_dtype(bboxes, scores)),
        scores.new_empty((images,), dtype=torch.int32),
        scores.new_empty((rows, 1), dtype=torch.int32),
    )


def _fake_one_stage(bboxes: Tensor, scores: Tensor, *_: Any) -> Detections:
    return _fake_multiclass(bboxes, scores, rois_num=None)


_multiclass_route = FrozenRoute(
    "multiclass_nms(Tensor bboxes, Tensor scores, Tensor? rois_num, float score_threshold, "
    "int nms_top_k, int keep_top_k, float nms_threshold, bool normalized, float eta, "
    "int background) -> (Tensor, Tensor, Tensor)",
    _fake_multiclass,
    multiclass_nms_reference,
    check_values=_check_multiclass_values,
)
# torch.compile cannot trace the reference's loops, so it calls this.
_polygon_operator = torch.library.custom_op(
    "torch_paddle_ops::polygon_nms", _polygon_nms, mutates_args=()
)
_polygon_operator.register_fake(_fake_one_stage)
_matrix_route = FrozenRoute(
    "matrix_nms(Tensor bboxes, Tensor scores, float score_threshold, float post_threshold, "
    "int nms_top_k, int keep_top_k, bool gaussian, float sigma, int background, "
    "bool normalized) -> (Tensor, Tensor, Tensor)",
    _fake_one_stage,
    matrix_nms_reference,
    check_values=_check_matrix_values,
)
