"""PaddlePaddle's operators for PyTorch, as fused C++ and CUDA kernels."""

from . import nn
from ._extension import build_info
from .ops.cross_entropy import cross_entropy
from .ops.elementwise import elementwise_sub
from .ops.label_smooth import label_smooth
from .ops.margin_rank_loss import margin_rank_loss, margin_ranking_loss
from .ops.maxout import maxout
from .ops.modified_huber_loss import modified_huber_loss

__all__ = [
    "build_info",
    "cross_entropy",
    "elementwise_sub",
    "label_smooth",
    "margin_rank_loss",
    "margin_ranking_loss",
    "maxout",
    "modified_huber_loss",
    "nn",
]
