"""Decoders of one vector for each picture. The graph has applied any softmax or sigmoid."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .. import checks
from ..labels import Labels, by_class, check_count, labels_for, labels_or_file, values_for
from ..options import option
from ..results import Classification, Embedding
from ..steps.sample import Placement
from .decoder import Arrays, Decoder, by_picture, refuse_outputs


def thresholds(value: Any) -> Any:
    """PaddleX also takes a list, with a threshold for each class."""
    is_list = isinstance(value, list | tuple)
    return (checks.list_of if is_list else by_class)(checks.number)(value)


def _vectors(outputs: Sequence[Tensor], count: int) -> list[Arrays]:
    first = outputs[0]
    if first.dim() < 2 or first.shape[:2].numel() != first.numel() or len(first) != count:
        refuse_outputs(outputs, "a vector for each picture")
    return by_picture(first.flatten(1))


def _best_first(scores: np.ndarray) -> np.ndarray:
    return np.argsort(-scores, kind="stable")


@dataclass(frozen=True)
class _Classifier(Decoder):
    labels: Labels | None = option(labels_or_file, None)

    def split(self, outputs: Sequence[Tensor], count: int) -> list[Arrays]:
        vectors = _vectors(outputs, count)
        check_count(self.labels, outputs[0].shape[1])
        return vectors

    def decode(self, arrays: Arrays, placement: Placement) -> Classification:
        (scores,) = arrays
        classes = self.choose(scores)
        labels = labels_for(classes.tolist(), self.labels)
        return Classification(labels, torch.tensor(classes), torch.tensor(scores[classes]))

    def choose(self, scores: np.ndarray) -> np.ndarray:
        raise NotImplementedError


@dataclass(frozen=True)
class TopClasses(_Classifier):
    """Gives the best few classes."""

    top_k: int = option(checks.count, 1)

    def choose(self, scores: np.ndarray) -> np.ndarray:
        return _best_first(scores)[: self.top_k]


@dataclass(frozen=True)
class ClassesAbove(_Classifier):
    """Gives every class whose score is above a threshold."""

    threshold: Any = option(thresholds, 0.5)
    is_inclusive: bool = False

    def choose(self, scores: np.ndarray) -> np.ndarray:
        classes = _best_first(scores)
        limits = np.array(self._thresholds(len(scores)), np.float32)[classes]
        passes = np.greater_equal if self.is_inclusive else np.greater
        return classes[passes(scores[classes], limits)]

    def _thresholds(self, classes: int) -> Sequence[float]:
        if not isinstance(self.threshold, tuple):
            return values_for(range(classes), self.threshold, self.labels, default=0.5)
        if len(self.threshold) != classes:
            raise ValueError(f"there are {len(self.threshold)} thresholds for {classes} classes")
        return self.threshold


@dataclass(frozen=True)
class ClassOrDefault(_Classifier):
    """Gives one class if its score passes a threshold, and otherwise a default class."""

    threshold: float = option(checks.number, 0.0)
    default_class: int = 0

    def choose(self, scores: np.ndarray) -> np.ndarray:
        if len(scores) == 2:
            return np.array([int(scores[1] >= self.threshold)])
        if self.default_class >= len(scores):
            raise ValueError(f"the config's default class is not among the model's {len(scores)}")
        return np.array([scores.argmax() if scores.max() > self.threshold else self.default_class])


@dataclass(frozen=True)
class Features(Decoder):
    """Gives the model's vector, scaled to a length of 1."""

    normalize: bool = option(checks.flag, True)

    def split(self, outputs: Sequence[Tensor], count: int) -> list[Arrays]:
        return _vectors(outputs, count)

    def decode(self, arrays: Arrays, placement: Placement) -> Embedding:
        (features,) = arrays
        length = np.linalg.norm(features) if self.normalize else 1
        return Embedding(torch.tensor(features / (length or 1)))
