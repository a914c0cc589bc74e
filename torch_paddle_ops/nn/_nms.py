"""Non-maximum suppression as layers, whose settings can change and so are checked in each call."""

from torch import Tensor

from ..ops.nms import Detections, matrix_nms, multiclass_nms
from ._layer import Layer


class MultiClassNMS(Layer):
    """See :func:`~torch_paddle_ops.multiclass_nms`."""

    __constants__ = _options = (
        "score_threshold",
        "nms_top_k",
        "keep_top_k",
        "nms_threshold",
        "normalized",
        "nms_eta",
        "background_label",
        "return_index",
    )

    def __init__(
        self,
        score_threshold: float,
        nms_top_k: int,
        keep_top_k: int,
        nms_threshold: float = 0.3,
        normalized: bool = True,
        nms_eta: float = 1.0,
        background_label: int = -1,
        return_index: bool = False,
    ) -> None:
        super().__init__()
        self.score_threshold = score_threshold
        self.nms_top_k = nms_top_k
        self.keep_top_k = keep_top_k
        self.nms_threshold = nms_threshold
        self.normalized = normalized
        self.nms_eta = nms_eta
        self.background_label = background_label
        self.return_index = return_index

    def forward(self, bboxes: Tensor, scores: Tensor, rois_num: Tensor | None = None) -> Detections:
        return multiclass_nms(bboxes, scores, rois_num=rois_num, **self._option_values())


class MatrixNMS(Layer):
    """See :func:`~torch_paddle_ops.matrix_nms`."""

    __constants__ = _options = (
        "score_threshold",
        "post_threshold",
        "nms_top_k",
        "keep_top_k",
        "use_gaussian",
        "gaussian_sigma",
        "background_label",
        "normalized",
        "return_index",
    )

    def __init__(
        self,
        score_threshold: float,
        post_threshold: float,
        nms_top_k: int,
        keep_top_k: int,
        use_gaussian: bool = False,
        gaussian_sigma: float = 2.0,
        background_label: int = 0,
        normalized: bool = True,
        return_index: bool = False,
    ) -> None:
        super().__init__()
        self.score_threshold = score_threshold
        self.post_threshold = post_threshold
        self.nms_top_k = nms_top_k
        self.keep_top_k = keep_top_k
        self.use_gaussian = use_gaussian
        self.gaussian_sigma = gaussian_sigma
        self.background_label = background_label
        self.normalized = normalized
        self.return_index = return_index

    def forward(self, bboxes: Tensor, scores: Tensor) -> Detections:
        return matrix_nms(bboxes, scores, **self._option_values())
