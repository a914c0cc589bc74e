"""The operators as layers. Each takes the options of its function, and checks them when built.

A pickle names a class by its module, so each layer is defined here or takes this module's name.
"""

import copy
from collections.abc import Callable
from typing import Any, ClassVar

from torch import Tensor

from ..ops._support import checks as check
from ..ops._support import options as option
from ..ops._support.loss import REDUCTIONS, reduction_code
from ..ops._support.sequences import check_tags
from ..ops.cross_entropy import check_options as check_cross_entropy_options
from ..ops.cross_entropy import cross_entropy
from ..ops.elementwise import (
    ACTIVATIONS,
    Operand,
    elementwise_add,
    elementwise_div,
    elementwise_mul,
    elementwise_sub,
)
from ..ops.hardsigmoid import hardsigmoid
from ..ops.label_smooth import label_smooth
from ..ops.margin_rank_loss import margin_rank_loss, margin_ranking_loss
from ..ops.maxout import maxout
from ..ops.modified_huber_loss import modified_huber_loss
from ..ops.parallel_cross_entropy import check_group, parallel_cross_entropy
from ..ops.roi_align import read_output_size, roi_align
from ..ops.temporal_shift import DATA_FORMATS, temporal_shift
from ..ops.temporal_shift import check_options as check_shift_options
from ..ops.viterbi_decode import viterbi_decode
from ._crf import LinearChainCrf
from ._deform_conv import DeformConv2D
from ._layer import Layer
from ._nms import MatrixNMS, MultiClassNMS
from ._ppyoloe_loss import PPYOLOELoss

__all__ = [
    "CrossEntropyLoss",
    "DeformConv2D",
    "ElementwiseAdd",
    "ElementwiseDiv",
    "ElementwiseMul",
    "ElementwiseSub",
    "Hardsigmoid",
    "LabelSmooth",
    "LinearChainCrf",
    "MarginRankLoss",
    "MarginRankingLoss",
    "MatrixNMS",
    "Maxout",
    "ModifiedHuberLoss",
    "MultiClassNMS",
    "PPYOLOELoss",
    "ParallelCrossEntropy",
    "RoIAlign",
    "TemporalShift",
    "ViterbiDecoder",
]

DeformConv2D.__module__ = LinearChainCrf.__module__ = __name__
MatrixNMS.__module__ = MultiClassNMS.__module__ = PPYOLOELoss.__module__ = __name__


class _Loss(Layer):
    def __init__(self, reduction: str) -> None:
        super().__init__()
        reduction_code(type(self).__name__, reduction)
        self.reduction = reduction


class ModifiedHuberLoss(_Loss):
    """``modified_huber_loss(input, label)``, averaged by default."""

    _options = ("reduction",)

    def __init__(self, reduction: str = "mean") -> None:
        super().__init__(reduction)

    def forward(self, input: Tensor, label: Tensor) -> Tensor:
        return modified_huber_loss(input, label, reduction=self.reduction)


class MarginRankLoss(_Loss):
    """``margin_rank_loss(label, left, right)``, averaged by default."""

    _options = ("margin", "reduction")
    margin: float

    def __init__(self, margin: float = 0.1, reduction: str = "mean") -> None:
        super().__init__(reduction)
        self._set_number("margin", margin, option.number("MarginRankLoss", "margin", margin))

    def forward(self, label: Tensor, left: Tensor, right: Tensor) -> Tensor:
        return margin_rank_loss(label, left, right, self.margin, reduction=self.reduction)


class MarginRankingLoss(_Loss):
    """``margin_ranking_loss(input, other, label)``."""

    _options = ("margin", "reduction")
    margin: float

    def __init__(
        self, margin: float = 0.0, reduction: str = "mean", name: str | None = None
    ) -> None:
        super().__init__(reduction)
        if name is not None:
            option.unused_name("MarginRankingLoss", name, "reduction", REDUCTIONS)
        self._set_number("margin", margin, option.number("MarginRankingLoss", "margin", margin))

    def forward(self, input: Tensor, other: Tensor, label: Tensor) -> Tensor:
        return margin_ranking_loss(input, other, label, self.margin, self.reduction)


class CrossEntropyLoss(_Loss):
    """``cross_entropy(input, label)``. The classes are on the last axis by default."""

    _options = (
        "weight",
        "ignore_index",
        "reduction",
        "soft_label",
        "axis",
        "use_softmax",
        "label_smoothing",
        "prior_dist",
    )
    _tensor_options = ("weight", "prior_dist")
    weight: Tensor | None
    prior_dist: Tensor | None

    def __init__(
        self,
        weight: Tensor | None = None,
        ignore_index: int = -100,
        reduction: str = "mean",
        soft_label: bool = False,
        axis: int = -1,
        use_softmax: bool = True,
        label_smoothing: float = 0.0,
        name: str | None = None,
        *,
        prior_dist: Tensor | None = None,
    ) -> None:
        super().__init__(reduction)
        layer = "CrossEntropyLoss"
        if name is not None:
            option.unused_name(layer, name, "reduction", REDUCTIONS)
        self.ignore_index, _, smoothing = check_cross_entropy_options(
            layer, ignore_index, reduction, soft_label, use_softmax, label_smoothing, prior_dist
        )
        self._set_number("label_smoothing", label_smoothing, smoothing)
        self.soft_label, self.use_softmax = bool(soft_label), bool(use_softmax)
        self.axis = option.integer(layer, "axis", axis)
        self._set_per_class("weight", weight)
        classes = None if weight is None else weight.numel()
        self._set_per_class("prior_dist", prior_dist, classes)

    def forward(
        self, input: Tensor, label: Tensor | None = None, *, target: Tensor | None = None
    ) -> Tensor:
        return cross_entropy(input, label, target=target, **self._option_values())


class ParallelCrossEntropy(_Loss):
    """``parallel_cross_entropy(input, label)``, over the ranks of ``mp_group``."""

    _options = ("ignore_index", "reduction", "label_smoothing")
    label_smoothing: float

    def __init__(
        self,
        mp_group: Any = None,
        name: str | None = None,
        ignore_index: int = -100,
        *,
        reduction: str = "none",
        label_smoothing: float = 0.0,
    ) -> None:
        super().__init__(reduction)
        layer = "ParallelCrossEntropy"
        if name is not None:
            option.unused_name(layer, name, "reduction", REDUCTIONS)
        check_group(layer, "mp_group", mp_group)
        self.mp_group = mp_group
        self.ignore_index = option.int64(layer, "ignore_index", ignore_index)
        smoothing = option.number(layer, "label_smoothing", label_smoothing, low=0, high=1)
        self._set_number("label_smoothing", label_smoothing, smoothing)

    def __deepcopy__(self, memo: dict[int, Any]) -> "ParallelCrossEntropy":
        """A copy shares the group, which cannot be copied."""
        memo[id(self.mp_group)] = self.mp_group
        duplicate = type(self).__new__(type(self))
        memo[id(self)] = duplicate
        duplicate.__setstate__(copy.deepcopy(self.__dict__, memo))
        return duplicate

    def forward(self, input: Tensor, label: Tensor) -> Tensor:
        return parallel_cross_entropy(input, label, self.mp_group, **self._option_values())


class LabelSmooth(Layer):
    """``label_smooth(label)``. With ``num_classes``, the label holds class indices."""

    _options = ("epsilon", "prior_dist", "num_classes")
    _tensor_options = ("prior_dist",)
    epsilon: float
    prior_dist: Tensor | None

    def __init__(
        self,
        epsilon: float = 0.1,
        prior_dist: Tensor | None = None,
        num_classes: int | None = None,
    ) -> None:
        super().__init__()
        self._set_number(
            "epsilon", epsilon, option.number("LabelSmooth", "epsilon", epsilon, low=0, high=1)
        )
        if num_classes is not None:
            num_classes = option.positive_integer("LabelSmooth", "num_classes", num_classes)
        self.num_classes = num_classes
        self._set_per_class("prior_dist", prior_dist, num_classes)

    def forward(self, label: Tensor) -> Tensor:
        return label_smooth(label, self.prior_dist, self.epsilon, num_classes=self.num_classes)


class _Elementwise(Layer):
    _options = ("axis", "act")
    _function: ClassVar[Callable[..., Tensor]]

    def __init__(self, axis: int = -1, act: str | None = None) -> None:
        super().__init__()
        layer = type(self).__name__
        self.axis = option.integer(layer, "axis", axis)
        self.act = act
        if self.axis < -1:
            raise ValueError(f"{layer}: axis should be -1 or more, but got {axis}")
        if act is not None:
            option.choice(layer, "act", act, ACTIVATIONS)

    def forward(self, x: Operand, y: Operand) -> Tensor:
        return self._function(x, y, self.axis, self.act)


class ElementwiseAdd(_Elementwise):
    """``elementwise_add(x, y)``."""

    _function = staticmethod(elementwise_add)


class ElementwiseSub(_Elementwise):
    """``elementwise_sub(x, y)``."""

    _function = staticmethod(elementwise_sub)


class ElementwiseMul(_Elementwise):
    """``elementwise_mul(x, y)``."""

    _function = staticmethod(elementwise_mul)


class ElementwiseDiv(_Elementwise):
    """``elementwise_div(x, y)``."""

    _function = staticmethod(elementwise_div)


class Maxout(Layer):
    """``maxout(x)``: the maximum of each ``groups`` consecutive channels."""

    _options = ("groups", "axis")

    def __init__(self, groups: int, axis: int = 1, name: str | None = None) -> None:
        super().__init__()
        if name is not None:
            option.unused_name("Maxout", name)
        self.groups = option.positive_integer("Maxout", "groups", groups)
        self.axis = option.integer("Maxout", "axis", axis)

    def forward(self, x: Tensor) -> Tensor:
        return maxout(x, self.groups, self.axis)


class Hardsigmoid(Layer):
    """``hardsigmoid(x)``."""

    _options = ("slope", "offset")
    slope: float
    offset: float

    def __init__(
        self, name: str | None = None, *, slope: float = 0.1666667, offset: float = 0.5
    ) -> None:
        super().__init__()
        # Hardsigmoid(0.2) would otherwise take the slope for a name, and ignore it.
        if name is not None and not isinstance(name, str):
            raise TypeError(f"Hardsigmoid: name should be a string, but got {name!r}; pass slope=")
        self._set_number("slope", slope, option.number("Hardsigmoid", "slope", slope))
        self._set_number("offset", offset, option.number("Hardsigmoid", "offset", offset))

    def forward(self, x: Tensor) -> Tensor:
        return hardsigmoid(x, self.slope, self.offset)


class TemporalShift(Layer):
    """``temporal_shift(x)``."""

    _options = ("seg_num", "shift_ratio", "data_format")
    shift_ratio: float

    def __init__(
        self,
        seg_num: int,
        shift_ratio: float = 0.25,
        name: str | None = None,
        data_format: str = "NCHW",
    ) -> None:
        super().__init__()
        if name is not None:
            option.unused_name("TemporalShift", name, "data_format", DATA_FORMATS)
        self.seg_num, ratio, _ = check_shift_options(
            "TemporalShift", seg_num, shift_ratio, data_format
        )
        self._set_number("shift_ratio", shift_ratio, ratio)
        self.data_format = data_format

    def forward(self, x: Tensor) -> Tensor:
        return temporal_shift(x, self.seg_num, self.shift_ratio, data_format=self.data_format)


class RoIAlign(Layer):
    """``roi_align(x, boxes, boxes_num)``. As in Paddle, ``aligned`` belongs to the call."""

    _options = ("output_size", "spatial_scale")
    spatial_scale: float

    def __init__(
        self, output_size: int | tuple[int, int] | list[int], spatial_scale: float = 1.0
    ) -> None:
        super().__init__()
        self.output_size = read_output_size("RoIAlign", output_size)
        scale = option.number("RoIAlign", "spatial_scale", spatial_scale)
        self._set_number("spatial_scale", spatial_scale, scale)

    def forward(self, x: Tensor, boxes: Tensor, boxes_num: Tensor, aligned: bool = True) -> Tensor:
        return roi_align(x, boxes, boxes_num, self.output_size, self.spatial_scale, aligned=aligned)


class ViterbiDecoder(Layer):
    """``viterbi_decode(potentials, transitions, lengths)``, with the transitions that it holds."""

    _options = ("transitions", "include_bos_eos_tag")
    _tensor_options = ("transitions",)
    transitions: Tensor

    def __init__(
        self, transitions: Tensor, include_bos_eos_tag: bool = True, name: str | None = None
    ) -> None:
        super().__init__()
        layer = "ViterbiDecoder"
        if name is not None:
            option.unused_name(layer, name)
        check.floating(layer, "transitions", transitions)
        if transitions.dim() != 2 or transitions.shape[0] != transitions.shape[1]:
            raise ValueError(
                f"{layer}: transitions should be square, but got shape {tuple(transitions.shape)}"
            )
        check_tags(layer, len(transitions), include_bos_eos_tag)
        self._set_tensor("transitions", transitions)
        self.include_bos_eos_tag = bool(include_bos_eos_tag)

    def forward(
        self,
        potentials: Tensor,
        lengths: Tensor | None,
        *,
        mask: Tensor | None = None,
        padding_value: int = 0,
    ) -> tuple[Tensor, Tensor]:
        return viterbi_decode(
            potentials,
            self.transitions,
            lengths,
            self.include_bos_eos_tag,
            mask=mask,
            padding_value=padding_value,
        )
