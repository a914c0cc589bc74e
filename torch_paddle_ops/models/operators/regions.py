"""The operators of two-stage detectors: proposing regions, and pooling their features."""

from typing import Any, TypeVar

from torch import Tensor

from ...ops.distribute_fpn_proposals import distribute_fpn_proposals
from ...ops.generate_proposals import generate_proposals
from ...ops.roi_align import roi_align
from ..runtime import regions
from ..translate import Old, Several, UnsupportedError, call, translates

Counts = TypeVar("Counts", Tensor, list[Tensor])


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
    return call(
        roi_align,
        x,
        boxes,
        _dense(boxes_num),
        (pooled_height, pooled_width),
        spatial_scale=spatial_scale,
        sampling_ratio=sampling_ratio,
        aligned=aligned,
    )


@translates(
    "roi_pool", Old("roi_pool", outputs=["Out", "Argmax"], boxes="ROIs", boxes_num="RoisNum")
)
def roi_pool(
    x: Tensor,
    boxes: Tensor,
    boxes_num: Tensor | None,
    *,
    pooled_height: int = 1,
    pooled_width: int = 1,
    spatial_scale: float = 1.0,
) -> tuple[Tensor, Tensor]:
    size = _pooled_size(pooled_height, pooled_width)
    found = call(regions.roi_pool, x, boxes, _dense(boxes_num), size, spatial_scale)
    return found[0], found[1]


# The operand's channels and the pooled size decide the output's channels.
@translates(
    "psroi_pool", Old("psroi_pool", boxes="ROIs", boxes_num="RoisNum"), ignores=["output_channels"]
)
def psroi_pool(
    x: Tensor,
    boxes: Tensor,
    boxes_num: Tensor | None,
    *,
    pooled_height: int = 1,
    pooled_width: int = 1,
    spatial_scale: float = 1.0,
) -> Tensor:
    size = _pooled_size(pooled_height, pooled_width)
    return call(regions.psroi_pool, x, boxes, _dense(boxes_num), size, spatial_scale)


@translates(
    "collect_fpn_proposals",
    Old("collect_fpn_proposals", outputs=["FpnRois", "RoisNum"], post_nms_topn="post_nms_topN"),
)
def collect(
    multi_level_rois: list[Tensor],
    multi_level_scores: list[Tensor],
    multi_level_rois_num: list[Tensor] | None,
    *,
    post_nms_topn: int,
) -> tuple[Tensor, Tensor]:
    if post_nms_topn < 0:
        raise UnsupportedError(f"post_nms_topn={post_nms_topn}")
    levels = (multi_level_rois, multi_level_scores, _dense(multi_level_rois_num))
    found = call(regions.collect_fpn_proposals, *levels, post_nms_topn)
    return found[0], found[1]


def _dense(counts: Counts | None) -> Counts:
    """Without the counts of each image's boxes, Paddle reads those from a LoD."""
    if counts is None:
        raise UnsupportedError("ragged (LoD) boxes")
    return counts


def _pooled_size(height: int, width: int) -> list[int]:
    if min(height, width) <= 0:
        raise UnsupportedError(f"pooled_height={height} and pooled_width={width}")
    return [height, width]
