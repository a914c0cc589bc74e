"""The operators that Paddle has no public function for, from those that it has."""

import paddle
import paddle.nn.functional as F


def multiclass_nms(
    bboxes,
    scores,
    score_threshold,
    nms_top_k,
    keep_top_k,
    nms_threshold=0.3,
    normalized=True,
    nms_eta=1.0,
    background_label=-1,
    return_index=True,
    rois_num=None,
):
    limits = (score_threshold, nms_top_k, keep_top_k, nms_threshold, normalized, nms_eta)
    out, index, counts = paddle._C_ops.multiclass_nms3(
        bboxes, scores, rois_num, *limits, background_label
    )
    return out, counts, index


def varifocal_loss(input, target, label=None, alpha=0.75, gamma=2.0, *, use_sigmoid):
    label = (target > 0).astype(input.dtype) if label is None else label
    p = F.sigmoid(input) if use_sigmoid else input
    bce = F.binary_cross_entropy_with_logits if use_sigmoid else F.binary_cross_entropy
    weight = alpha * p.pow(gamma) * (1 - label) + target * label
    return bce(input, target, weight=weight, reduction="sum")
