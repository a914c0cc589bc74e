"""Pooling over the whole cells of regions, and picking the best regions of a feature pyramid.

Bins have different numbers of cells. So a loop takes one cell of every bin at each step, and a step
needs no more memory than the result.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from ..._core.route import needs_gradient
from ...ops._support import checks as check
from ...ops._support.boxes import check_boxes
from ...ops._support.dtypes import compute_dtype
from ...ops._support.groups import group_sizes, groups_of_sizes, stable_order
from ...ops._support.repeat import State, repeat_in_graph, repeat_while
from ...ops._support.values import require
from .arithmetic import round_ties_away, smaller

_SMALLEST_SIDE = 0.1  # of a box in psroi_pool, in cells


class _Bins(NamedTuple):
    """The bins of all boxes, one after another. Their cells are rows of `cells`."""

    cells: Tensor  # (maps * H * W, C)
    map_width: Tensor  # 0-d, since a graph's loop takes only tensors
    first: Tensor  # (bins, 1), as are the next two: the row of the top left cell
    width: Tensor  # at least 1
    area: Tensor

    def row_of(self, number: Tensor) -> Tensor:
        """Of each bin's cell that has this number, in reading order. It is 0 past the last."""
        row = self.first + number // self.width * self.map_width + number % self.width
        return torch.where(number < self.area, row, 0)

    def values_of(self, number: Tensor) -> Tensor:
        return self.cells.index_select(0, self.row_of(number)[:, 0])


def roi_pool(
    x: Tensor, boxes: Tensor, boxes_num: Tensor, size: list[int], spatial_scale: float
) -> tuple[Tensor, Tensor]:
    """Each bin's maximum and its position in the map, or 0 and -1 for a bin outside the map."""
    images = _images_of("roi_pool", boxes, boxes_num, x.shape[0])
    corners = round_ties_away(boxes.detach().to(compute_dtype(boxes.dtype)) * spatial_scale)
    origin = corners[:, :2].float()  # Paddle finds these bins in float32, whatever the dtype
    extent = (corners[:, 2:].float() - origin + 1).clamp(min=1)
    across, down = _edges(extent, size)
    columns = _spans(across, origin[:, :1], x.shape[3])
    rows = _spans(down, origin[:, 1:], x.shape[2])
    cells = x.permute(0, 2, 3, 1).reshape(-1, x.shape[1])
    bins = _bins(cells.detach(), x, images[:, None, None], rows, columns)

    firsts = bins.values_of(bins.area.new_zeros(()))
    _, numbers = _over_cells(_keep_larger, bins, firsts, torch.zeros_like(firsts, dtype=torch.long))
    best = bins.row_of(numbers)
    maxima = cells.gather(0, best).masked_fill(bins.area == 0, 0)
    positions = (best % (bins.map_width * x.shape[2])).masked_fill(bins.area == 0, -1)
    return _as_maps(maxima, size), _as_maps(positions, size)


def psroi_pool(
    x: Tensor, boxes: Tensor, boxes_num: Tensor, size: list[int], spatial_scale: float
) -> Tensor:
    """Each bin's mean, over channels of its own: x is (N, C * bins, H, W)."""
    images = _images_of("psroi_pool", boxes, boxes_num, x.shape[0])
    corners = round_ties_away(boxes.detach().to(compute_dtype(boxes.dtype)))
    origin = corners[:, :2] * spatial_scale
    extent = ((corners[:, 2:] + 1) * spatial_scale - origin).clamp(min=_SMALLEST_SIDE)
    across, down = _edges(extent, size)
    columns = _spans(across + origin[:, :1], 0, x.shape[3])
    rows = _spans(down + origin[:, 1:], 0, x.shape[2])

    count = size[0] * size[1]
    maps = images[:, None, None] * count + torch.arange(count, device=x.device).view(size)
    cells = x.unflatten(1, (-1, count)).movedim(1, -1).flatten(0, 3).to(compute_dtype(x.dtype))
    bins = _bins(cells, x, maps, rows, columns)
    # The first cell is added here, so that x has a gradient even if the loop takes no step.
    (sums,) = _over_cells(_add, bins, *_add(bins, bins.area.new_zeros(()), cells.new_zeros(())))
    return _as_maps(sums / bins.area.clamp(min=1), size).to(x.dtype)


def collect_fpn_proposals(
    boxes: list[Tensor], scores: list[Tensor], counts: list[Tensor], limit: int
) -> tuple[Tensor, Tensor]:
    """The best `limit` boxes of the whole batch, by image and then by score, and their counts."""
    batch = counts[0].shape[0]
    levels = zip(boxes, counts, strict=True)
    images = torch.cat([_images_of("collect_fpn_proposals", *level, batch) for level in levels])
    order = stable_order(-torch.cat([each.flatten() for each in scores]))
    # With a slice, an export would keep only the side of the limit that its example is on.
    best = order.index_select(0, torch.arange(smaller(order.shape[0], limit), device=order.device))
    images = images.index_select(0, best)
    best = best.index_select(0, stable_order(images))
    return torch.cat(boxes).index_select(0, best), group_sizes(images, batch).int()


def _images_of(op: str, boxes: Tensor, boxes_num: Tensor, batch: int) -> Tensor:
    check_boxes(op, "boxes", boxes)
    check.counts(op, "boxes_num", boxes_num, batch)
    counts = boxes_num.to(boxes.device, torch.int64)
    rule = f"{op}: boxes_num should hold counts that add up to the number of boxes"
    is_valid = (counts >= 0).all() & (counts.sum() == boxes.shape[0])
    require(is_valid, ValueError, rule, lambda: f", {boxes.shape[0]}, but got {counts.tolist()}")
    return groups_of_sizes(counts, boxes.shape[0])


def _edges(extent: Tensor, size: list[int]) -> tuple[Tensor, Tensor]:
    """The edges of the bins within each box, in x and in y, each as (boxes, bins + 1)."""

    def along(side: Tensor, bins: int) -> Tensor:
        # CUDA would multiply by the reciprocal of a Python number, which rounds differently.
        bin_size = side / torch.full_like(side, bins)
        return bin_size * torch.arange(bins + 1, device=side.device)

    return along(extent[:, :1], size[1]), along(extent[:, 1:], size[0])


def _spans(edges: Tensor, shift: Tensor | int, cells: int) -> tuple[Tensor, Tensor]:
    """The first cell and the number of cells of each bin, within the map.

    The edges are rounded and then shifted, which in floats is not the same as the other way round.
    """
    start = (edges[:, :-1].floor() + shift).long().clamp(0, cells)
    end = (edges[:, 1:].ceil() + shift).long().clamp(0, cells)
    return start, (end - start).clamp(min=0)


def _bins(
    cells: Tensor,
    x: Tensor,
    maps: Tensor,
    rows: tuple[Tensor, Tensor],
    columns: tuple[Tensor, Tensor],
) -> _Bins:
    """`maps` says which of the maps in `cells` each bin reads."""
    top, height = (each[:, :, None] for each in rows)
    left, width = (each[:, None, :] for each in columns)
    first = (maps * x.shape[2] + top) * x.shape[3] + left
    return _Bins(
        cells,
        map_width=first.new_full((), x.shape[3]),
        first=first.reshape(-1, 1),
        width=width.expand_as(first).clamp(min=1).reshape(-1, 1),
        area=(height * width).reshape(-1, 1),
    )


def _over_cells(update: Callable[..., State], bins: _Bins, *state: Tensor) -> State:
    """Updates the state, which is that of each bin's first cell, with each of its other cells."""

    def has_more(bins: _Bins, number: Tensor, *_: Tensor) -> Tensor:
        return (bins.area > number).sum() > 0  # in ONNX, any() is true of an empty tensor

    def step(bins: _Bins, number: Tensor, *state: Tensor) -> State:
        return number + 1, *update(bins, number, *state)

    # Inductor doubles this gradient through a graph's loop, so a training step breaks its graph.
    is_in_graph = torch.compiler.is_dynamo_compiling() and not needs_gradient(bins.cells)
    repeat = repeat_in_graph if is_in_graph else repeat_while
    return repeat(has_more, step, (bins.area.new_ones(()), *state), bins)[1:]


def _keep_larger(bins: _Bins, number: Tensor, maxima: Tensor, numbers: Tensor) -> State:
    values = bins.values_of(number)
    is_larger = ((values > maxima) | values.isnan()) & (number < bins.area)
    return torch.where(is_larger, values, maxima), torch.where(is_larger, number, numbers)


def _add(bins: _Bins, number: Tensor, sums: Tensor) -> State:
    return (sums + bins.values_of(number).masked_fill(number >= bins.area, 0),)


def _as_maps(pooled: Tensor, size: list[int]) -> Tensor:
    """From (bins, C) to (boxes, C, height, width)."""
    return pooled.unflatten(0, (-1, *size)).permute(0, 3, 1, 2).contiguous()
