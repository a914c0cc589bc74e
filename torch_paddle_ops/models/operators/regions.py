"""The operators of two-stage detectors: proposing regions, and pooling their features."""

from typing import Any

from torch import Tensor

from ...ops.distribute_fpn_proposals import distribute_fpn_proposals
from ...ops.generate_proposals import generate_proposals
from ...ops.roi_align import roi_align
from ..translate import Old, Several, UnsupportedError, call, translates


@translates(
    "generate_proposals",
    Old(
        "generate_proposals_v2",
        outputs=["RpnRois", "RpnRoiProbs", "RpnRoisNum"],
        pre_nms_top_n="pre_nms_topN",
        post_nms_top_n="post_nms_topN",
    ),
)
def propose(
    scores: Tensor,
    bbox_deltas: Tensor,
    im_shape: Tensor,
    anchors: Tensor,
    variances: Tensor,
    *,
    pre_nms_top_n: int,
    post_nms_top_n: int,
    nms_thresh: float,
    min_size: float,
    eta: float,
    pixel_offset: bool = True,
) -> tuple[Tensor, Tensor, Tensor]:
    results: Any = call(
        generate_proposals,
        scores,
        bbox_deltas,
        im_shape,
        anchors,
        variances,
        pre_nms_top_n=pre_nms_top_n,
        post_nms_top_n=post_nms_top_n,
        nms_thresh=nms_thresh,
        min_size=min_size,
        eta=eta,
        pixel_offset=pixel_offset,
        return_rois_num=True,
    )
    return results[0], results[1], results[2]


@translates(
    "distribute_fpn_proposals",
    Old("distribute_fpn_proposals", outputs=["MultiFpnRois", "MultiLevelRoIsNum", "RestoreIndex"]),
)
def distribute(
    fpn_rois: Tensor,
    rois_num: Tensor | None,
    *,
    min_level: int,
    max_level: int,
    refer_level: int,
    refer_scale: int,
    pixel_offset: bool = True,
) -> tuple[Several, Several | None, Tensor]:
    results = call(
        distribute_fpn_proposals,
        fpn_rois,
        min_level=min_level,
        max_level=max_level,
        refer_level=refer_level,
        refer_scale=refer_scale,
        pixel_offset=pixel_offset,
        rois_num=rois_num,
    )
    return Several(results[0]), None if rois_num is None else Several(results[2]), results[1]


@translates("roi_align", Old("roi_align", boxes="ROIs", boxes_num="RoisNum"))
def pool_regions(
    x: Tensor,
    boxes: Tensor,
    boxes_num: Tensor | None,
    *,
    pooled_height: int = 1,
    pooled_width: int = 1,
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = False,
) -> Tensor:
    if boxes_num is None:
        raise UnsupportedError("ragged (LoD) boxes")
    return call(
        roi_align,
        x,
        boxes,
        boxes_num,
        (pooled_height, pooled_width),
        spatial_scale=spatial_scale,
        sampling_ratio=sampling_ratio,
        aligned=aligned,
    )
