"""Decodes a PicoDet whose graph ends at its head, as PaddleDetection's deployment scripts do."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from ...ops.nms import multiclass_nms
from ..steps.sample import Placement
from . import layout

_LEAST_SCORE = 0.4
_MAX_CELLS_IN_LEVEL = 1000
_MAX_CANDIDATES_IN_CLASS, _MAX_BOXES_IN_CLASS = 200, 100


@dataclass(frozen=True)
class PicoDetHead:
    strides: tuple[int, ...]
    nms_threshold: float

    def rows(
        self, levels: Sequence[np.ndarray], placement: Placement, threshold: float
    ) -> np.ndarray:
        """As a whole detector gives them. `levels` holds all the scores, and then all the bins."""
        least_score = min(_LEAST_SCORE, threshold)
        all_scores, all_boxes = [], []
        for level, stride in enumerate(self.strides):
            scores, bins = levels[level], levels[len(self.strides) + level]
            rows, columns = (-(-side // stride) for side in placement.canvas)
            if rows * columns != len(scores):
                raise ValueError(
                    f"the config's stride {stride} gives {rows * columns} cells, "
                    f"but the model's level has {len(scores)}"
                )
            best = scores.max(1)
            cells = np.flatnonzero(best > least_score)
            cells = cells[np.argsort(-best[cells], kind="stable")[:_MAX_CELLS_IN_LEVEL]]
            centers = np.column_stack([cells % columns, cells // columns]) + 0.5
            distances = _expected_distances(bins[cells])
            corners = np.hstack([centers - distances[:, :2], centers + distances[:, 2:]])
            all_scores.append(scores[cells])
            all_boxes.append((corners * stride).astype(np.float32))

        found = self._suppressed(np.vstack(all_boxes), np.vstack(all_scores), least_score)
        found[:, 2:] = layout.clipped(found[:, 2:], placement.content)
        found[:, 2:] /= np.tile(placement.scale[::-1], 2)
        return found

    def _suppressed(self, boxes: np.ndarray, scores: np.ndarray, least_score: float) -> np.ndarray:
        """Rows by class, and best first within each."""
        found = multiclass_nms(
            torch.from_numpy(boxes)[None],
            torch.from_numpy(scores.T)[None],
            score_threshold=least_score,
            nms_top_k=_MAX_CANDIDATES_IN_CLASS,
            keep_top_k=-1,
            nms_threshold=self.nms_threshold,
        )[0].numpy()
        classes = found[:, 0]
        rank_in_class = np.arange(len(found)) - np.searchsorted(classes, classes)
        return found[rank_in_class < _MAX_BOXES_IN_CLASS]


def _expected_distances(logits: np.ndarray) -> np.ndarray:
    """Each of a box's four sides has a distribution over distances of 0, 1, 2, ... cells."""
    logits = logits.reshape(len(logits), 4, logits.shape[1] // 4)
    weights = np.exp(logits - logits.max(2, keepdims=True))
    return weights @ np.arange(logits.shape[2]) / weights.sum(2)
