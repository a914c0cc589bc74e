"""What the translations of detection operators need beyond the public operators."""

import math

import torch
from torch import Tensor

from ..._core.route import needs_gradient
from ...ops._support.boxes import check_boxes, sizes_of
from ...ops._support.dtypes import compute_dtype
from ...ops._support.groups import true_positions
from ...ops.nms import multiclass_nms
from ...ops.yolo_box import yolo_box, yolo_box_reference
from .arithmetic import larger, smaller


def yolo_box_with_gradient(
    x: Tensor,
    img_size: Tensor,
    anchors: list[float],
    class_num: int,
    conf_thresh: float,
    downsample_ratio: int,
    clip_bbox: bool = True,
    scale_x_y: float = 1.0,
    iou_aware: bool = False,
    iou_aware_factor: float = 0.5,
) -> tuple[Tensor, Tensor]:
    """yolo_box has no gradient, but a detector that is cut before its NMS must train."""
    first = (x, img_size, anchors, class_num, conf_thresh, downsample_ratio, clip_bbox)
    last = (scale_x_y, iou_aware, iou_aware_factor)
    decoded = yolo_box(*first, None, *last)  # it checks the arguments, which the reference does not
    return yolo_box_reference(*first, *last) if needs_gradient(x) else decoded


def minus_one_if_empty(detections: Tensor) -> Tensor:
    """The oldest multiclass_nms gives [[-1]] for a batch in which it finds nothing."""
    count = detections.shape[0]
    padded = torch.cat([detections, detections.new_full((1, 6), -1)])
    # The sizes are computed without a branch, since a compiler does not know the count.
    rows = torch.arange(larger(count, 1), device=padded.device)
    columns = torch.arange(1 + 5 * smaller(count, 1), device=padded.device)
    return padded.index_select(0, rows).index_select(1, columns)


def nms_in_order(boxes: Tensor, threshold: float) -> Tensor:
    """The positions of the boxes that greedy NMS keeps, where the boxes come best first."""
    check_boxes("nms", "boxes", boxes)
    width, height = sizes_of(boxes.to(compute_dtype(boxes.dtype)), extra=0).unbind(1)
    # Here an IoU of NaN drops nothing. So a box with no area, or an endless one, takes no part.
    takes_part = (width > 0) & (width * height > 0) & (width * height < math.inf)
    scores = takes_part.to(boxes.dtype)[None, None]  # equal ones are taken in their order
    *_, index = multiclass_nms(boxes[None], scores, 0.5, -1, -1, threshold, return_index=True)
    assert index is not None
    return true_positions((~takes_part).index_fill(0, index[:, 0].long(), True))


def clip_to_image(boxes: Tensor, im_info: Tensor) -> Tensor:
    """`im_info` holds the height and the width of the network's input, and the image's scale."""
    if im_info.shape != (1, 3):
        raise ValueError(
            "box_clip: im_info should have shape (1, 3), since only ragged (LoD) tensors would "
            f"tell the images of a batch apart, but got {tuple(im_info.shape)}"
        )
    # An ONNX model loses that check, but the reshape still fails there.
    info = im_info.reshape(3).to(compute_dtype(im_info.dtype))
    height, width = (info[:2] / info[2] + 0.5).floor().unbind()
    last_pixel = torch.stack([width, height, width, height]) - 1
    clipped = torch.minimum(boxes.unflatten(-1, (-1, 4)), last_pixel).clamp(min=0)
    return clipped.flatten(-2)
