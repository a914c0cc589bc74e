"""Operators on the scores and labels of classes."""

from typing import Any

from torch import Tensor

from ...ops.label_smooth import label_smooth
from ...ops.softmax_with_cross_entropy import softmax_with_cross_entropy
from ...ops.viterbi_decode import viterbi_decode
from ..runtime import exportable
from ..translate import Old, call, translates
from ._complex import widened


@translates("label_smooth", Old("label_smooth", label="X"))
def smoothed_labels(label: Tensor, prior_dist: Tensor | None, *, epsilon: float = 0.0) -> Tensor:
    return call(label_smooth, label, prior_dist, epsilon)


@translates(
    "viterbi_decode",
    Old(
        "viterbi_decode",
        outputs=["Scores", "Path"],
        potentials="Input",
        transition_params="Transition",
        lengths="Length",
    ),
)
def best_paths(
    potentials: Tensor,
    transition_params: Tensor,
    lengths: Tensor,
    *,
    include_bos_eos_tag: bool = True,
) -> tuple[Tensor, Tensor]:
    found: Any = call(viterbi_decode, potentials, transition_params, lengths, include_bos_eos_tag)
    return found[0], found[1]


@translates(
    "cross_entropy_with_softmax",
    Old("softmax_with_cross_entropy", outputs=["Softmax", "Loss"], input="Logits"),
    ignores=["numeric_stable_mode"],
)
def cross_entropy_with_softmax(
    input: Tensor,
    label: Tensor,
    *,
    soft_label: bool = False,
    use_softmax: bool = True,
    ignore_index: int = -100,
    axis: int = -1,
) -> tuple[Tensor, Tensor]:
    if use_softmax:
        loss = call(softmax_with_cross_entropy, input, label, soft_label, ignore_index, axis=axis)
        return input.softmax(axis), loss
    if soft_label:
        return input, -label.xlogy(input).sum(axis, keepdim=True)
    classes = label.long() if label.ndim == input.ndim else label.long().unsqueeze(axis)
    is_ignored = classes == ignore_index
    chosen = input.gather(axis, classes.masked_fill(is_ignored, 0))
    return input, -chosen.masked_fill(is_ignored, 1).log()


@translates("sigmoid_cross_entropy_with_logits", Old("sigmoid_cross_entropy_with_logits"))
def sigmoid_cross_entropy(
    x: Tensor,
    label: Tensor,
    pos_weight: Tensor | None,
    *,
    normalize: bool = False,
    ignore_index: int = -100,
) -> Tensor:
    """Paddle has already blended `pos_weight` with 1 by the label, with other operators."""
    logits = widened(x)
    log_probability = call(exportable.logsigmoid, logits)
    if pos_weight is not None:
        log_probability = log_probability * pos_weight
    loss = (1 - label) * logits - log_probability
    loss = loss.masked_fill(label.trunc() == ignore_index, 0)
    if normalize:
        loss = loss / (label != ignore_index).sum().clamp(min=1)
    return loss.type_as(x)
