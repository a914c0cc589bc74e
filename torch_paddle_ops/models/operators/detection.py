"""Decoding a detector's boxes, and non-maximum suppression."""

from collections.abc import Sequence
from typing import Any, Literal

from torch import Tensor

from ...nn import MatrixNMS, MultiClassNMS
from ...ops.box_coder import box_coder
from ...ops.nms import matrix_nms, multiclass_nms
from ...ops.prior_box import prior_box
from ..runtime.anchors import anchor_boxes, density_prior_boxes, variances_like
from ..runtime.detection import (
    clip_to_image,
    minus_one_if_empty,
    nms_in_order,
    yolo_box_with_gradient,
)
from ..translate import Old, UnsupportedError, call, translates
from ..translate.layer_calls import LayerCall, rule_for


@translates("yolo_box", Old("yolo_box", outputs=["Boxes", "Scores"]))
def decode_yolo_head(
    x: Tensor,
    img_size: Tensor,
    *,
    anchors: list[int],
    class_num: int,
    conf_thresh: float = 0.01,
    downsample_ratio: int = 32,
    clip_bbox: bool = True,
    scale_x_y: float = 1.0,
    iou_aware: bool = False,
    iou_aware_factor: float = 0.5,
) -> tuple[Tensor, Tensor]:
    options: dict[str, Any] = {"clip_bbox": clip_bbox, "scale_x_y": scale_x_y}
    if iou_aware:
        if not 0 <= iou_aware_factor <= 1:
            raise UnsupportedError(f"iou_aware_factor={iou_aware_factor}")
        options |= {"iou_aware": True, "iou_aware_factor": iou_aware_factor}
    head = (list(map(float, anchors)), class_num, conf_thresh, downsample_ratio)
    decoded = call(yolo_box_with_gradient, x, img_size, *head, **options)
    return decoded[0], decoded[1]


@translates("prior_box", Old("prior_box", outputs=["Boxes", "Variances"]))
def priors(
    input: Tensor,
    image: Tensor,
    *,
    min_sizes: list[float],
    max_sizes: list[float] | None = None,
    aspect_ratios: list[float] | None = None,
    variances: list[float],
    flip: bool = True,
    clip: bool = True,
    step_w: float = 0.0,
    step_h: float = 0.0,
    offset: float = 0.5,
    min_max_aspect_ratios_order: bool = False,
) -> tuple[Tensor, Tensor]:
    results = call(
        prior_box,
        input,
        image,
        min_sizes=min_sizes,
        max_sizes=max_sizes or None,
        aspect_ratios=aspect_ratios or [],
        variance=variances,
        flip=flip,
        clip=clip,
        steps=[step_w, step_h],
        offset=offset,
        min_max_aspect_ratios_order=min_max_aspect_ratios_order,
    )
    return results[0], results[1]


@translates(Old("density_prior_box", outputs=["Boxes", "Variances"]))
def density_priors(
    input: Tensor,
    image: Tensor,
    *,
    fixed_sizes: list[float],
    fixed_ratios: list[float],
    densities: list[int],
    variances: list[float],
    clip: bool = True,
    flatten_to_2d: bool = False,
    step_w: float = 0.0,
    step_h: float = 0.0,
    offset: float = 0.5,
) -> tuple[Tensor, Tensor]:
    _check_positive(fixed_sizes=fixed_sizes, fixed_ratios=fixed_ratios)
    _check_positive(len(fixed_sizes), densities=densities)
    _check_positive(4, variances=variances)
    layout = (fixed_sizes, densities, fixed_ratios, [step_w, step_h], offset)
    boxes = call(density_prior_boxes, input, image, *layout)
    if clip:
        boxes = boxes.clamp(0, 1)
    if flatten_to_2d:
        boxes = boxes.flatten(0, 2)
    return boxes, call(variances_like, boxes, variances)


@translates("anchor_generator", Old("anchor_generator", outputs=["Anchors", "Variances"]))
def generate_anchors(
    input: Tensor,
    *,
    anchor_sizes: list[float],
    aspect_ratios: list[float],
    variances: list[float],
    stride: list[float],
    offset: float = 0.5,
) -> tuple[Tensor, Tensor]:
    _check_positive(anchor_sizes=anchor_sizes, aspect_ratios=aspect_ratios)
    _check_positive(2, stride=stride)
    _check_positive(4, variances=variances)
    boxes = call(anchor_boxes, input, anchor_sizes, aspect_ratios, stride, offset)
    return boxes, call(variances_like, boxes, variances)


def _check_positive(count: int | None = None, **lists: Sequence[float]) -> None:
    """Each list must have `count` numbers, or else at least one."""
    for name, values in lists.items():
        has_count = len(values) == count if count else len(values) > 0
        if not (has_count and all(value > 0 for value in values)):
            raise UnsupportedError(f"{name}={values!r:.60}")


@translates("box_coder", Old("box_coder", outputs=["OutputBox"]))
def code_boxes(
    prior_box: Tensor,
    prior_box_var: Tensor | None,
    target_box: Tensor,
    *,
    code_type: Literal["encode_center_size", "decode_center_size"] = "encode_center_size",
    box_normalized: bool = True,
    axis: Literal[0, 1] = 0,
    variance: list[float] | None = None,
) -> Tensor:
    variances = (variance or None) if prior_box_var is None else prior_box_var
    options: dict[str, Any] = {"box_normalized": box_normalized, "axis": axis}
    return call(box_coder, prior_box, variances, target_box, code_type, **options)


@translates("box_clip", Old("box_clip", outputs=["Output"]))
def clip_boxes(input: Tensor, im_info: Tensor) -> Tensor:
    return call(clip_to_image, input, im_info)


@translates("nms", Old("nms", outputs=["KeepBoxesIdxs"], x="Boxes", threshold="iou_threshold"))
def suppress_in_order(x: Tensor, *, threshold: float = 1.0) -> Tensor:
    if not threshold >= 0:
        raise UnsupportedError(f"threshold={threshold}")
    return call(nms_in_order, x, threshold)


@translates(
    "multiclass_nms3",
    Old("multiclass_nms3", outputs=["Out", "Index", "NmsRoisNum"]),
    Old("multiclass_nms2", outputs=["Out", "Index"]),
)
def suppress_greedily(
    bboxes: Tensor,
    scores: Tensor,
    rois_num: Tensor | None,
    *,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    nms_threshold: float = 0.3,
    normalized: bool = True,
    nms_eta: float = 1.0,
    background_label: int = 0,
) -> tuple[Tensor, Tensor, Tensor]:
    is_two_stage = scores.ndim == 2
    if is_two_stage and rois_num is None:
        raise UnsupportedError("ragged (LoD) boxes")
    results: Any = call(
        multiclass_nms,
        bboxes,
        scores,
        score_threshold=score_threshold,
        nms_top_k=max(nms_top_k, -1),
        keep_top_k=max(keep_top_k, -1),
        nms_threshold=nms_threshold,
        normalized=normalized,
        nms_eta=nms_eta,
        background_label=background_label,
        return_index=True,
        rois_num=rois_num if is_two_stage else None,
    )
    return results[0], results[2], results[1]


@rule_for(multiclass_nms)
def _greedy_layer(bboxes: Any, scores: Any, rois_num: Any, **options: Any) -> LayerCall:
    inputs = (bboxes, scores) if rois_num is None else (bboxes, scores, rois_num)
    return LayerCall(MultiClassNMS, options, inputs, {})


@translates(Old("multiclass_nms"))
def suppress_into_one_table(
    bboxes: Tensor,
    scores: Tensor,
    *,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    nms_threshold: float = 0.3,
    normalized: bool = True,
    nms_eta: float = 1.0,
    background_label: int = 0,
) -> Tensor:
    detections, *_ = suppress_greedily(
        bboxes,
        scores,
        None,
        score_threshold=score_threshold,
        nms_top_k=nms_top_k,
        keep_top_k=keep_top_k,
        nms_threshold=nms_threshold,
        normalized=normalized,
        nms_eta=nms_eta,
        background_label=background_label,
    )
    return call(minus_one_if_empty, detections)


@translates("matrix_nms", Old("matrix_nms", outputs=["Out", "Index", "RoisNum"]))
def suppress_by_decay(
    bboxes: Tensor,
    scores: Tensor,
    *,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    post_threshold: float = 0.0,
    use_gaussian: bool = False,
    gaussian_sigma: float = 2.0,
    background_label: int = 0,
    normalized: bool = True,
) -> tuple[Tensor, Tensor, Tensor]:
    results: Any = call(
        matrix_nms,
        bboxes,
        scores,
        score_threshold=score_threshold,
        post_threshold=post_threshold,
        nms_top_k=max(nms_top_k, -1),
        keep_top_k=max(keep_top_k, -1),
        use_gaussian=use_gaussian,
        gaussian_sigma=gaussian_sigma,
        background_label=background_label,
        normalized=normalized,
        return_index=True,
    )
    return results[0], results[2], results[1]


@rule_for(matrix_nms)
def _decaying_layer(bboxes: Any, scores: Any, **options: Any) -> LayerCall:
    return LayerCall(MatrixNMS, options, (bboxes, scores), {})
