"""Greedy and matrix NMS in plain torch. csrc/math/nms.h describes both.

The input is one list of boxes, (K, 4), that holds group after group, each best first. A group is
what is searched on its own, such as one class of one image. `ranks`, (K,), gives each box's
position in its group. For greedy NMS, the boxes may be polygons.

A box depends only on earlier ones of its group. So the list is settled from its start, a block at a
time, and no step holds more than one block's IoUs with one group.
"""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from ..._core.torch_private import assume, is_exporting
from .groups import as_size, length_of, longest_group, positions, true_positions
from .onnx_nms import fits_onnx_operator, keep_by_onnx_operator
from .options import Number
from .polygons import bounding_boxes, polygon_iou
from .repeat import State, repeat_while

BLOCK = 128  # A larger one compares more boxes of different groups, and a smaller takes more steps.


def as_scalar(option: Number, dtype: torch.dtype, device: torch.device) -> Tensor:
    """An option as a 0-d tensor, rounded as the kernels round it."""
    return torch.as_tensor(option, dtype=dtype, device=device).clone()  # a loop takes no aliases


class _BoxList(NamedTuple):
    """The boxes, followed by a block of groups of one, so that the last block is whole too."""

    length: Tensor  # without the padding
    group_starts: Tensor
    as_later: Tensor  # rows of x1, y1, x2, y2 and area, for the later box of a pair
    as_earlier: Tensor
    normalized: bool
    polygons: Tensor | None  # if there are any, the boxes are their bounding boxes
    # The ranks of the longest group, under Dynamo only. There every step compares that many boxes,
    # since a strict export cannot be saved if the sizes in an inner loop depend on the data.
    window: Tensor | None

    def block_at(self, start: Tensor) -> Tensor:
        return start + torch.arange(BLOCK, device=start.device)

    def rivals_of(self, block: Tensor, is_kept: Tensor | None = None) -> Tensor:
        """The block, and then the earlier boxes of its first group, or only the kept ones.

        The block's last box stands for no box, since it is earlier than none of the block. It comes
        at least once after the block, which saves a maximum over nothing.
        """
        start, no_box = block[:1], block[-1:]
        group_start = self.group_starts.index_select(0, start)
        if self.window is None:
            count = as_size(start - group_start, least=0)
            before = group_start + torch.arange(count, device=block.device)
            if is_kept is not None:
                before = before.index_select(0, true_positions(is_kept.index_select(0, before)))
        else:
            before = group_start + self.window
            before = torch.where(before < start, before, no_box)
            if is_kept is not None:
                before = torch.where(is_kept.index_select(0, before), before, no_box)
        return torch.cat([block, no_box, before])

    def is_earlier(self, block: Tensor, others: Tensor) -> Tensor:
        """For each box of the block, which of the others come before it in its group."""
        group_starts = self.group_starts.index_select(0, block)
        return (others >= group_starts[:, None]) & (others < block[:, None])

    def iou(self, block: Tensor, others: Tensor) -> Tensor:
        """In the kernels' order of operations, so that an IoU on a threshold falls the same way."""
        x1, y1, x2, y2, area = self.as_later.index_select(1, block)[:, :, None].unbind()
        left, top, right, bottom, other_area = self.as_earlier.index_select(1, others).unbind()
        width = torch.minimum(x2, right) - torch.maximum(x1, left)
        height = torch.minimum(y2, bottom) - torch.maximum(y1, top)
        is_disjoint = (left > x2) | (right < x1) | (top > y2) | (bottom < y1)
        if self.polygons is not None:
            may_overlap = ~is_disjoint & self.is_earlier(block, others)
            return _iou_where(may_overlap, self.polygons[block], self.polygons[others])
        intersection = _area(width, height, self.normalized)
        return torch.where(is_disjoint, 0, intersection / (area + other_area - intersection))


def _iou_where(may_overlap: Tensor, polygons: Tensor, others: Tensor) -> Tensor:
    """The IoU of each polygon with each other one. Only the marked pairs are worked out."""
    assume(others.shape[0] < 2**31)  # ONNX cannot hold the default bound on the number of pairs
    row, column = may_overlap.nonzero().unbind(1)
    iou = polygon_iou(polygons.index_select(0, row), others.index_select(0, column))
    return torch.zeros_like(may_overlap, dtype=iou.dtype).index_put((row, column), iou)


def _list_boxes(boxes: Tensor, ranks: Tensor, normalized: bool) -> _BoxList:
    padded_ranks = torch.cat([ranks, ranks.new_zeros(BLOCK)])
    padded = torch.cat([boxes, boxes.new_zeros(BLOCK, boxes.shape[1])])
    are_polygons = boxes.shape[1] != 4
    x1, y1, x2, y2 = (bounding_boxes(padded) if are_polygons else padded).unbind(1)
    is_inverted = (x2 < x1) | (y2 < y1)
    area = _area(x2 - x1, y2 - y1, normalized).masked_fill(is_inverted, 0)
    # The kernels' intersection ignores a NaN in the earlier box, as it does an endless side.
    low = [side.masked_fill(side.isnan(), -math.inf) for side in (x1, y1)]
    high = [side.masked_fill(side.isnan(), math.inf) for side in (x2, y2)]
    return _BoxList(
        length=length_of(ranks),
        group_starts=positions(padded_ranks) - padded_ranks,
        as_later=torch.stack([x1, y1, x2, y2, area]),
        as_earlier=torch.stack([*low, *high, area]),
        normalized=normalized,
        polygons=padded if are_polygons else None,
        window=_all_ranks(ranks) if is_dynamo_compiling() else None,
    )


def _all_ranks(ranks: Tensor) -> Tensor:
    return torch.arange(longest_group(ranks), device=ranks.device)


def _area(width: Tensor, height: Tensor, normalized: bool) -> Tensor:
    return width * height if normalized else (width + 1) * (height + 1)


class GreedyRule(NamedTuple):
    """When greedy NMS drops a box. greedy_rule makes one."""

    iou_threshold: Tensor
    eta: Tensor | None  # None if the threshold stays as it is
    normalized: bool
    uses_onnx_operator: bool


def greedy_rule(
    iou_threshold: Number, eta: Number, normalized: bool, dtype: torch.dtype, device: torch.device
) -> GreedyRule:
    """The rule for boxes of this dtype and device."""
    are_known = not isinstance(iou_threshold, Tensor) and not isinstance(eta, Tensor)
    is_constant = are_known and (eta >= 1 or iou_threshold <= 0.5)
    onnx_has_rule = (
        is_constant and normalized and dtype == torch.float32 and 0 <= iou_threshold <= 1
    )
    return GreedyRule(
        as_scalar(iou_threshold, dtype, device),
        None if is_constant else as_scalar(eta, dtype, device),
        normalized,
        uses_onnx_operator=onnx_has_rule and is_exporting() and torch.onnx.is_in_onnx_export(),
    )


def keep_greedily(boxes: Tensor, ranks: Tensor, rule: GreedyRule) -> Tensor:
    """Whether greedy NMS keeps each box."""
    if not rule.uses_onnx_operator:
        return _keep_in_blocks(boxes, ranks, rule)
    fits = fits_onnx_operator(boxes, ranks)
    # Whole groups go one way or the other, so their ranks stay right.
    usual, unusual = true_positions(fits), true_positions(~fits)
    is_kept = torch.zeros_like(fits)
    usual_kept = keep_by_onnx_operator(boxes[usual], ranks[usual], rule.iou_threshold)
    unusual_kept = _keep_in_blocks(boxes[unusual], ranks[unusual], rule)
    return is_kept.scatter(0, usual, usual_kept).scatter(0, unusual, unusual_kept)


def _keep_in_blocks(boxes: Tensor, ranks: Tensor, rule: GreedyRule) -> Tensor:
    box_list = _list_boxes(boxes, ranks, rule.normalized)
    # An IoU of NaN always suppresses. So it becomes infinite, and every threshold finite.
    thresholds = _thresholds(rule, ranks).clamp(max=torch.finfo(boxes.dtype).max)
    state = (ranks.new_zeros(()), torch.zeros_like(box_list.group_starts, dtype=torch.bool))
    _, is_kept = repeat_while(_has_block, _keep_block, state, given=(box_list, thresholds))
    return is_kept.index_select(0, positions(ranks))


def _has_block(given: tuple[_BoxList, Any], start: Tensor, *_: Tensor) -> Tensor:
    box_list = given[0]
    return start < box_list.length


def _keep_block(given: tuple[_BoxList, Tensor], start: Tensor, is_kept: Tensor) -> State:
    box_list, thresholds = given
    block = box_list.block_at(start)
    others = box_list.rivals_of(block, is_kept)
    is_earlier = box_list.is_earlier(block, others)
    iou = box_list.iou(block, others)
    iou = iou.nan_to_num(nan=math.inf, posinf=torch.finfo(iou.dtype).max, neginf=-math.inf)
    iou = torch.where(is_earlier, iou, -math.inf)
    overlaps = _Overlaps(
        iou=iou[:, :BLOCK].clone(),
        is_earlier=is_earlier[:, :BLOCK].clone(),
        max_iou_before=iou[:, BLOCK:].amax(1),
        kept_count_before=is_earlier[:, BLOCK:].sum(1),
        thresholds=thresholds,
    )
    # The boxes of a block depend on each other, so a guess is revised until it holds. After n
    # revisions the first n boxes are right, and in practice a few revisions settle them all.
    guess = torch.ones_like(block, dtype=torch.bool)
    guess, _ = repeat_while(_guess_has_changed, _revise_guess, (guess, ~guess), given=overlaps)
    return start + BLOCK, is_kept.scatter(0, block, guess)


class _Overlaps(NamedTuple):
    """How a block's boxes overlap each other, and the kept boxes before the block."""

    iou: Tensor
    is_earlier: Tensor
    max_iou_before: Tensor
    kept_count_before: Tensor
    thresholds: Tensor


def _guess_has_changed(_: _Overlaps, guess: Tensor, last_guess: Tensor) -> Tensor:
    return (guess != last_guess).any()


def _revise_guess(overlaps: _Overlaps, guess: Tensor, _: Tensor) -> State:
    # A minimum hides the dropped boxes several times as fast as a where() of the whole block.
    ceiling = torch.where(guess, math.inf, torch.full_like(overlaps.max_iou_before, -math.inf))
    max_iou = overlaps.iou.minimum(ceiling).amax(1).maximum(overlaps.max_iou_before)
    threshold = overlaps.thresholds
    if threshold.dim() > 0:
        kept_count = overlaps.kept_count_before + (overlaps.is_earlier & guess).sum(1)
        threshold = threshold.index_select(0, kept_count)
    return max_iou <= threshold, guess.clone()


def _thresholds(rule: GreedyRule, ranks: Tensor) -> Tensor:
    """The IoU threshold after 0, 1, 2... kept boxes. If it never changes, it is 0-d."""
    if rule.eta is None:
        return rule.iou_threshold

    def shrinks(given: State, kept: Tensor, threshold: Tensor, _: Tensor) -> Tensor:
        eta, kept_counts = given
        return (kept < kept_counts.amax(0)) & (eta < 1) & (threshold > 0.5)

    # One product at a time, since a power or a cumprod would round differently.
    def shrink(given: State, kept: Tensor, threshold: Tensor, thresholds: Tensor) -> State:
        eta, kept_counts = given
        threshold = threshold * eta
        return kept + 1, threshold, torch.where(kept_counts > kept, threshold, thresholds)

    kept_counts = _all_ranks(ranks)
    unchanged = rule.iou_threshold * torch.ones_like(kept_counts)
    state = (ranks.new_zeros(()), rule.iou_threshold.clone(), unchanged)
    _, _, thresholds = repeat_while(shrinks, shrink, state, given=(rule.eta, kept_counts))
    return thresholds


def decay_factors(boxes: Tensor, ranks: Tensor, normalized: bool, sigma: Tensor | None) -> Tensor:
    """What matrix NMS multiplies each box's score by. A `sigma` selects the gaussian decay."""
    box_list = _list_boxes(boxes, ranks, normalized)
    zeros = torch.zeros_like(box_list.group_starts, dtype=boxes.dtype)
    state = (ranks.new_zeros(()), zeros, zeros.clone())
    _, _, factors = repeat_while(_has_block, _decay_block, state, given=(box_list, sigma))
    return factors.index_select(0, positions(ranks))


def _decay_block(
    given: tuple[_BoxList, Tensor | None], start: Tensor, max_ious: Tensor, factors: Tensor
) -> State:
    box_list, sigma = given
    block = box_list.block_at(start)
    others = box_list.rivals_of(block)
    is_earlier = box_list.is_earlier(block, others)
    iou = box_list.iou(block, others)
    # Each comparison here is false for a NaN, which leaves it out.
    max_ious = max_ious.scatter(0, block, torch.where(is_earlier & (iou > 0), iou, 0).amax(1))
    max_iou = max_ious.index_select(0, others)
    if sigma is None:
        ratios = (1 - iou) / (1 - max_iou)
        factor = torch.where(is_earlier & (ratios < 1), ratios, 1).amin(1)
    else:
        exponents = (max_iou * max_iou - iou * iou) * sigma
        factor = torch.where(is_earlier & (exponents < 0), exponents, 0).amin(1).exp()
    return start + BLOCK, max_ious, factors.scatter(0, block, factor)
