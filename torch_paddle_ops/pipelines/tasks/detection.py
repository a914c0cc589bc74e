"""The decoder of boxes, and of the masks that may come with them."""

import enum
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor

from .. import checks
from ..labels import Labels, by_class, check_count, labels_for, labels_or_file, values_for
from ..options import option
from ..results import Detection
from ..steps.sample import Placement, Size
from . import layout
from .decoder import Arrays, Decoder, by_picture, refuse_outputs, to_numpy
from .picodet import PicoDetHead

# A row is a class and a score, and then a box, a box with its reading order, or four corners.
_PLAIN_COLUMNS, _ROTATED_COLUMNS = 6, 10
_COLUMNS = (_PLAIN_COLUMNS, 7, 8, _ROTATED_COLUMNS)
_DEFAULT_THRESHOLD = 0.5

merge_modes = by_class(checks.one_of("union", "large", "small"))
unclip_ratios = by_class(checks.one_or(2, checks.number_in(0, 100)))


class _Form(enum.Enum):
    """What a detector's graph gives."""

    COUNTED_ROWS = enum.auto()  # and the number for each picture
    ROWS = enum.auto()  # of one picture, as from Paddle 1, and perhaps a mask for each
    MASKS = enum.auto()  # SOLOv2's count, classes, scores and masks
    HEAD = enum.auto()  # a PicoDet's scores and bins, before decoding


class Found(NamedTuple):
    """One picture's share of a detector's outputs."""

    rows: np.ndarray | None = None
    masks: np.ndarray | None = None
    levels: Arrays = ()  # of a head, which has no rows yet


@dataclass(frozen=True)
class Boxes(Decoder):
    """Filters a detector's rows, applies the rules for layouts, and clips to the picture."""

    labels: Labels | None = option(labels_or_file, None)
    threshold: float | Mapping[Any, float] = option(by_class(checks.number), _DEFAULT_THRESHOLD)
    layout_nms: bool = option(checks.flag, False)
    layout_merge_bboxes_mode: Any = option(merge_modes, None)
    layout_unclip_ratio: Any = option(unclip_ratios, None)
    classes: int | None = None  # how many the graph has, if it shows that
    are_fractions: bool = False  # of the picture, as the boxes of Paddle 1's SSD are
    head: PicoDetHead | None = None  # for a graph that may end before decoding

    def takes_batches(self, outputs: Sequence[Tensor]) -> bool:
        """Old graphs do not count each picture's rows, and masks have one size in a batch."""
        return self._form_of(outputs) in (_Form.COUNTED_ROWS, _Form.HEAD)

    def _form_of(self, outputs: Sequence[Tensor]) -> _Form:
        ranks = [each.dim() for each in outputs]
        if self.head is not None and ranks == [3] * 2 * len(self.head.strides):
            return _Form.HEAD
        if ranks == [1, 1, 1, 3]:
            return _Form.MASKS
        return _Form.COUNTED_ROWS if sorted(ranks) == [1, 2] else _Form.ROWS

    def split(self, outputs: Sequence[Tensor], count: int) -> list[Any]:
        form = self._form_of(outputs)
        if form is _Form.HEAD:
            check_count(self.labels, outputs[0].shape[2])
            return [Found(levels=levels) for levels in by_picture(*outputs)]
        check_count(self.labels, self.classes)
        if count > 1 and form is not _Form.COUNTED_ROWS:
            raise ValueError("this model's outputs can be decoded for only one picture at a time")
        if form is _Form.MASKS:
            return [_rows_from_masks(*map(to_numpy, outputs[1:]))]

        tables = [each for each in outputs if each.dim() == 2 and each.is_floating_point()]
        counts = [each for each in outputs if each.dim() == 1]
        masks = [each.bool() for each in outputs if each.dim() == 3]
        if tables and tables[0].numel() <= 1:  # as Paddle 1 says that it found nothing
            tables = [tables[0].new_empty(0, _PLAIN_COLUMNS)]
        if len(tables) != 1 or tables[0].shape[1] not in _COLUMNS or len(masks) > 1:
            refuse_outputs(outputs, "rows of a class, a score and a box")
        ends = counts[0].cumsum(0).tolist() if counts else [len(tables[0])]
        shares = [np.split(to_numpy(each), ends)[:count] for each in (*tables, *masks)]
        return [Found(*share) for share in zip(*shares, strict=True)]

    def decode(self, arrays: Any, placement: Placement) -> Detection:
        rows, masks = self._rows_of(arrays, placement), arrays.masks
        page = placement.original
        kept = self._above_threshold(rows)
        polygons = None
        if rows.shape[1] == _ROTATED_COLUMNS:
            if self.layout_nms or self.layout_merge_bboxes_mode or self.layout_unclip_ratio:
                raise ValueError("the options for layouts do not apply to rotated boxes")
            polygons = layout.clipped(rows[kept, 2:], page).reshape(-1, 4, 2)
            boxes = np.hstack([polygons.min(1), polygons.max(1)])
        else:
            kept = _in_reading_order(rows, self._without_duplicates(rows, kept, page))
            boxes = layout.clipped(self._unclipped(rows[kept]), page)
            has_area = (boxes[:, 2:] > boxes[:, :2]).all(1)
            kept, boxes = kept[has_area], boxes[has_area]

        classes = rows[kept, 0].astype(np.int64)
        return Detection(
            labels_for(classes.tolist(), self.labels),
            torch.from_numpy(classes),
            torch.from_numpy(rows[kept, 1]),
            torch.from_numpy(boxes.astype(np.float32)),
            None if masks is None else torch.from_numpy(_fitted(masks[kept], page)),
            None if polygons is None else torch.from_numpy(polygons),
        )

    def _rows_of(self, found: Found, placement: Placement) -> np.ndarray:
        if found.rows is None:
            assert self.head is not None
            classes = range(found.levels[0].shape[1])
            lowest = min(values_for(classes, self.threshold, self.labels, _DEFAULT_THRESHOLD))
            return self.head.rows(found.levels, placement, lowest)
        if self.are_fractions:
            height, width = placement.original
            return found.rows * np.array([1, 1, width, height, width, height], np.float32)
        return found.rows

    def _each_row(self, rows: np.ndarray, setting: Any, default: Any) -> np.ndarray:
        return np.array(values_for(rows[:, 0].astype(int).tolist(), setting, self.labels, default))

    def _is_labelled(self, rows: np.ndarray, label: str) -> np.ndarray:
        return np.isin(rows[:, 0], [i for i, each in enumerate(self.labels or ()) if each == label])

    def _above_threshold(self, rows: np.ndarray) -> np.ndarray:
        limits = self._each_row(rows, self.threshold, _DEFAULT_THRESHOLD).astype(np.float32)
        kept = np.flatnonzero((rows[:, 1] > limits) & (rows[:, 0] > -1))
        if isinstance(self.threshold, Mapping):  # PaddleX then lists the boxes by class
            kept = kept[np.argsort(rows[kept, 0], kind="stable")]
        return kept

    def _without_duplicates(self, rows: np.ndarray, kept: np.ndarray, page: Size) -> np.ndarray:
        boxes = rows[:, 2:6]
        if self.layout_nms:
            kept = kept[layout.survivors(boxes[kept], rows[kept, 1], rows[kept, 0])]
        # A photograph of a page is itself found as an image.
        is_page = self._is_labelled(rows[kept], "image") & layout.covers_page(boxes[kept], page)
        if not is_page.all():
            kept = kept[~is_page]
        if self.layout_merge_bboxes_mode is not None:
            modes = self._each_row(rows[kept], self.layout_merge_bboxes_mode, "union").astype(str)
            is_formula = self._is_labelled(rows[kept], "formula")
            is_by_class = isinstance(self.layout_merge_bboxes_mode, Mapping)
            groups = rows[kept, 0] if is_by_class else np.zeros(len(kept))
            kept = kept[~layout.is_merged_away(boxes[kept], groups, modes, is_formula)]
        return kept

    def _unclipped(self, rows: np.ndarray) -> np.ndarray:
        if self.layout_unclip_ratio is None:
            return rows[:, 2:6]
        ratios = self._each_row(rows, self.layout_unclip_ratio, (1.0, 1.0))
        return layout.scaled_about_centers(rows[:, 2:6], ratios.reshape(-1, 2))


def _in_reading_order(rows: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """By the seventh column, and then by the eighth from high to low, where there are such."""
    if rows.shape[1] > 7:
        kept = kept[np.argsort(-rows[kept, 7], kind="stable")]
    if rows.shape[1] > 6:
        kept = kept[np.argsort(rows[kept, 6], kind="stable")]
    return kept


def _rows_from_masks(classes: np.ndarray, scores: np.ndarray, masks: np.ndarray) -> Found:
    """SOLOv2 gives no boxes, so each mask gets the one that encloses it."""
    masks = masks.astype(bool)
    boxes = np.array([cv2.boundingRect(mask.view(np.uint8)) for mask in masks]).reshape(-1, 4)
    boxes[:, 2:] += boxes[:, :2]
    return Found(np.column_stack([classes, scores, boxes]).astype(np.float32), masks)


def _fitted(masks: np.ndarray, size: Size) -> np.ndarray:
    """A graph works out the original size from a rounded scale, and can be off by a pixel."""
    masks = masks[:, : size.height, : size.width]
    missing = [(0, 0), (0, size.height - masks.shape[1]), (0, size.width - masks.shape[2])]
    return np.pad(masks, missing)
