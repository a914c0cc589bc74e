"""PaddlePaddle's operators for PyTorch, as fused C++ and CUDA kernels."""

from . import nn
from ._core.extension import build_info
from ._core.frozen import export_kernels
from ._self_check.run_check import run_check
from .files._load import load
from .files._placeholder import Placeholder
from .files._state_dict import set_state_dict
from .models._api import load_model, optimize_for_inference, save_model
from .ops.allowed_transitions import allowed_transitions
from .ops.box_coder import box_coder
from .ops.crf_loss import crf_loss
from .ops.crf_marginals import crf_marginals
from .ops.cross_entropy import cross_entropy
from .ops.deform_conv2d import deform_conv2d
from .ops.distribute_fpn_proposals import distribute_fpn_proposals
from .ops.distribution_focal_loss import distribution_focal_loss
from .ops.elementwise import elementwise_add, elementwise_div, elementwise_mul, elementwise_sub
from .ops.generate_proposals import generate_proposals
from .ops.giou_loss import giou_loss
from .ops.hardsigmoid import hardsigmoid
from .ops.label_smooth import label_smooth
from .ops.log_loss import log_loss
from .ops.margin_rank_loss import margin_rank_loss, margin_ranking_loss
from .ops.maxout import maxout
from .ops.modified_huber_loss import modified_huber_loss
from .ops.nms import matrix_nms, multiclass_nms
from .ops.parallel_cross_entropy import parallel_cross_entropy
from .ops.prior_box import prior_box
from .ops.roi_align import roi_align
from .ops.sigmoid_focal_loss import sigmoid_focal_loss
from .ops.softmax_with_cross_entropy import softmax_with_cross_entropy
from .ops.task_aligned_assign import task_aligned_assign
from .ops.temporal_shift import temporal_shift
from .ops.varifocal_loss import varifocal_loss
from .ops.viterbi_decode import viterbi_decode
from .ops.yolo_box import yolo_box
from .pipelines._api import ocr_pipeline, pipeline

__all__ = [
    "Placeholder",
    "allowed_transitions",
    "box_coder",
    "build_info",
    "crf_loss",
    "crf_marginals",
    "cross_entropy",
    "deform_conv2d",
    "distribute_fpn_proposals",
    "distribution_focal_loss",
    "elementwise_add",
    "elementwise_div",
    "elementwise_mul",
    "elementwise_sub",
    "export_kernels",
    "generate_proposals",
    "giou_loss",
    "hardsigmoid",
    "label_smooth",
    "load",
    "load_model",
    "log_loss",
    "margin_rank_loss",
    "margin_ranking_loss",
    "matrix_nms",
    "maxout",
    "modified_huber_loss",
    "multiclass_nms",
    "nn",
    "ocr_pipeline",
    "optimize_for_inference",
    "parallel_cross_entropy",
    "pipeline",
    "prior_box",
    "roi_align",
    "run_check",
    "save_model",
    "set_state_dict",
    "sigmoid_focal_loss",
    "softmax_with_cross_entropy",
    "task_aligned_assign",
    "temporal_shift",
    "varifocal_loss",
    "viterbi_decode",
    "yolo_box",
]
