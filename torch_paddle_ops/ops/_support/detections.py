"""What the references of both kinds of NMS share: from a batch's scores to its rows of results."""

import math
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from ..._core.torch_private import assert_on_device, is_exporting
from .groups import (
    group_sizes,
    groups_of_sizes,
    positions,
    ranks_in_groups,
    stable_order,
    true_positions,
)
from .repeat import State, repeat_while

DROPPED = -math.inf  # the score of a candidate that does not survive, which no threshold is below
ROUND_GROWTH = 4
NO_LIMIT = 2**31  # more than an image has scores


class Method(Protocol):
    """A kind of NMS with its options. It is a named tuple, so that a loop can be given it."""

    def scores_may_rise(self) -> Tensor: ...

    def rescore(self, boxes: Tensor, scores: Tensor, ranks: Tensor) -> Tensor:
        """The new scores of a list of boxes, as suppression.py describes one."""


class Candidates(NamedTuple):
    """A list of boxes, each with its score for one class."""

    image: Tensor
    label: Tensor
    box_row: Tensor  # in the flattened boxes
    score: Tensor

    def take(self, chosen: Tensor) -> "Candidates":
        return Candidates(*[field.index_select(0, chosen) for field in self])

    def best_first(self) -> "Candidates":
        """By image and falling score. Ties stay in their order."""
        by_score = stable_order(-self.score)
        by_image = stable_order(self.image.index_select(0, by_score))
        return self.take(by_score.index_select(0, by_image))


class Batch:
    """The inputs of one call, in the one-stage form or, with `rois_num`, the two-stage form."""

    def __init__(
        self, bboxes: Tensor, scores: Tensor, rois_num: Tensor | None, dtype: torch.dtype
    ) -> None:
        self.boxes = bboxes.flatten(0, 1)
        self.scores = scores.to(dtype)
        self.rois_num = None if rois_num is None else rois_num.to(scores.device, torch.int64)
        self.images = scores.shape[0] if rois_num is None else rois_num.shape[0]
        self.classes = scores.shape[1]

    def candidates(self, threshold: Tensor, background: int) -> Candidates:
        """By image, falling score, class and box."""
        is_above = self.scores > threshold
        if self.rois_num is None:
            image, label, box = is_above.nonzero().unbind(1)
            box_row = image * self.scores.shape[2] + box
            found = Candidates(image, label, box_row, self.scores[image, label, box])
        else:
            label, box = is_above.T.nonzero().unbind(1)
            image = self._image_of_each_box(self.rois_num).index_select(0, box)
            found = Candidates(image, label, box * self.classes + label, self.scores[box, label])
        if background >= 0:
            found = found.take(true_positions(found.label != background))
        return found.best_first()

    def _image_of_each_box(self, rois_num: Tensor) -> Tensor:
        boxes = self.scores.shape[0]
        if is_exporting():  # an eager call has been checked already
            is_valid = (rois_num >= 0).all() & (rois_num.sum() == boxes)
            message = "multiclass_nms: rois_num should hold counts that add up to the boxes"
            assert_on_device(is_valid, message)
        return groups_of_sizes(rois_num, boxes)

    def boxes_of(self, candidates: Candidates) -> Tensor:
        return self.boxes.index_select(0, candidates.box_row).to(self.scores.dtype)

    def groups_of(self, candidates: Candidates) -> Tensor:
        """A number for each class of each image."""
        return candidates.image * self.classes + candidates.label

    def results(self, detections: Candidates) -> tuple[Tensor, Tensor, Tensor]:
        label = detections.label.to(self.scores.dtype)
        out = torch.cat([label[:, None], detections.score[:, None], self.boxes_of(detections)], 1)
        counts = group_sizes(detections.image, self.images)
        return out, counts.int(), detections.box_row[:, None].int()


def detect(
    batch: Batch, candidates: Candidates, method: Method, nms_top_k: int, keep_top_k: int
) -> Candidates:
    """Each image's best `keep_top_k` survivors, by falling new score, class and rank in the class.

    Most candidates cannot reach the result. So a round searches only each image's best ones, and
    another round follows, with more of them, for the images whose result could still change.
    """
    image, score = candidates.image, candidates.score
    search = _Search(
        method,
        boxes=batch.boxes_of(candidates),
        score=score,
        group=batch.groups_of(candidates),
        rank_in_image=ranks_in_groups(image),
        nms_top_k=_limit(nms_top_k),
        keep_top_k=_limit(keep_top_k),
    )
    first_size = torch.where(method.scores_may_rise(), NO_LIMIT, ROUND_GROWTH * search.keep_top_k)
    state = (first_size, torch.ones_like(image, dtype=torch.bool), torch.full_like(score, DROPPED))
    _, _, new_score = repeat_while(_has_open_image, _search_round, state, given=search)

    rescored = Candidates(image, candidates.label, candidates.box_row, new_score)
    survivors = rescored.take(true_positions(new_score > DROPPED))
    survivors = survivors.take(stable_order(survivors.label)).best_first()
    is_best = ranks_in_groups(survivors.image) < search.keep_top_k
    return survivors.take(true_positions(is_best))


class _Search(NamedTuple):
    """What every round reads. Each tensor has an entry for each candidate."""

    method: Method
    boxes: Tensor
    score: Tensor
    group: Tensor
    rank_in_image: Tensor
    nms_top_k: int
    keep_top_k: int


def _has_open_image(_: _Search, round_size: Tensor, is_open: Tensor, new_score: Tensor) -> Tensor:
    return is_open.sum() > 0


def _search_round(search: _Search, round_size: Tensor, is_open: Tensor, new_score: Tensor) -> State:
    """`is_open` tells, for each candidate, whether its image's result could still change."""
    chosen = true_positions(is_open & (search.rank_in_image < round_size))
    chosen = chosen[stable_order(search.group[chosen])]
    ranks = ranks_in_groups(search.group[chosen])
    in_top_k = true_positions(ranks < search.nms_top_k)
    chosen, ranks = chosen[in_top_k], ranks[in_top_k]
    rescored = search.method.rescore(search.boxes[chosen], search.score[chosen], ranks)

    # An image is settled once enough survivors beat the best candidate that the round left out.
    # Its figures are kept at the position of its first candidate.
    image_start = positions(search.score) - search.rank_in_image
    best_left = true_positions(is_open & (search.rank_in_image == round_size))
    bound = torch.full_like(new_score, DROPPED)
    bound = bound.scatter(0, image_start[best_left], search.score[best_left])
    is_safe = rescored > bound[image_start[chosen]]
    safe_count = torch.zeros_like(image_start).scatter_add(0, image_start[chosen], is_safe.long())
    stays_open = (bound > DROPPED) & (safe_count < search.keep_top_k)
    is_open = stays_open.index_select(0, image_start)
    return round_size * ROUND_GROWTH, is_open, new_score.scatter(0, chosen, rescored)


def _limit(top_k: int) -> int:
    return NO_LIMIT if top_k < 0 else min(top_k, NO_LIMIT)
