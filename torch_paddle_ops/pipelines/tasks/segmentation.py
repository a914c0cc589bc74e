"""The decoder of a map of classes, or of each class's scores."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
import torch
from torch import Tensor

from ..labels import Labels, check_count, labels_for, labels_or_file
from ..options import option
from ..results import Segmentation
from ..steps.sample import Placement, Size
from .decoder import Arrays, Decoder, by_picture, refuse_outputs


@dataclass(frozen=True)
class ClassMap(Decoder):
    """Gives each pixel's class, at the size of the original picture."""

    labels: Labels | None = option(labels_or_file, None)
    classes: int | None = None  # how many the graph has, if it shows that

    def split(self, outputs: Sequence[Tensor], count: int) -> list[Arrays]:
        maps = [_without_channel(each) for each in outputs if not each.is_floating_point()]
        maps = [each for each in maps if each.dim() == 3]
        scores = [each for each in outputs if each.is_floating_point() and each.dim() == 4]
        scores = [each for each in scores if each.shape[1] > 1]
        if not (maps or scores):
            refuse_outputs(outputs, "a map of classes, or maps of scores for two classes or more")
        check_count(self.labels, scores[0].shape[1] if scores else self.classes)
        return by_picture(maps[0].int() if maps else scores[0])

    def decode(self, arrays: Arrays, placement: Placement) -> Segmentation:
        content = _without_padding(arrays[0], placement)
        if content.ndim == 2:
            mask = cv2.resize(content, placement.original[::-1], interpolation=cv2.INTER_NEAREST)
        else:
            mask = _best_class_at(placement.original, content)
        labels_for([int(mask.max())], self.labels)  # which refuses a class without a label
        labels = None if self.labels is None else list(self.labels)
        return Segmentation(torch.from_numpy(mask.astype(np.int64)), labels)


def _without_channel(classes: Tensor) -> Tensor:
    """Some exports keep a channel of size 1 in front, and PaddleX 1 keeps it last."""
    if classes.dim() != 4:
        return classes
    return classes.squeeze(1 if classes.shape[1] == 1 else 3)


def _without_padding(maps: np.ndarray, placement: Placement) -> np.ndarray:
    """The maps may be smaller than the model's input."""
    sides = zip(maps.shape[-2:], placement.content, placement.canvas, strict=True)
    height, width = (max(1, round(side * content / canvas)) for side, content, canvas in sides)
    return maps[..., :height, :width]


def _best_class_at(size: Size, scores: np.ndarray) -> np.ndarray:
    """PaddleSeg resizes the scores and then chooses. One class at a time bounds the memory."""
    best_scores = cv2.resize(scores[0], size[::-1])
    best_classes = np.zeros(size, np.int32)
    for number in range(1, len(scores)):
        class_scores = cv2.resize(scores[number], size[::-1])
        np.putmask(best_classes, class_scores > best_scores, number)
        np.maximum(best_scores, class_scores, out=best_scores)
    return best_classes
