"""Gives a graph and its weights another set of classes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ...files._stream import BadFileError
from ..graph import Graph, Stored
from ..write.editing import AttributeEdit, SizeEdit, edited_graph
from .finding import Classes, find_classes
from .follower import Change

# As focal losses need: a fresh class starts with this score, and so with few false detections.
_PRIOR_PROBABILITY = 0.01
_STD_BEFORE_SIGMOID, _STD = 0.001, 0.01


def classes_to_change(graph: Graph) -> Classes:
    classes = find_classes(graph)
    if classes is None:
        raise BadFileError("ends in no layer of classes that can be found, so it cannot get others")
    if problems := classes.follower.problems:
        raise BadFileError(f"cannot get other classes, since {problems[0]}")
    return classes


@dataclass(frozen=True)
class Resizing:
    classes: Classes
    old_classes: Sequence[int | None]  # for each new class, the old one that it keeps, or None

    def __post_init__(self) -> None:
        if len(self.old_classes) < (least := self.classes.follower.least_classes):
            raise BadFileError(f"needs at least {least} classes for its topk")

    @property
    def added(self) -> int:
        return len(self.old_classes) - self.classes.count

    def graph(self, data: bytes) -> bytes:
        follower = self.classes.follower
        sizes = [
            SizeEdit(value.place, dim, layout.size + self.added * layout.growth)
            for value, (dim, layout) in follower.axes.items()
            if value.place and value.shape and value.shape[dim] is not None and layout.size
        ]
        return edited_graph(data, list(map(self._edit_for, follower.changes.values())), sizes)

    def _edit_for(self, change: Change) -> AttributeEdit:
        literal = change.literal
        place = literal.holder.attribute_places[literal.parameter]
        edit = AttributeEdit(place, literal.value + self.added * change.growth, literal.index)
        if literal.holder is change.reader:
            return edit
        return replace(edit, repeated_at=(change.reader.place, change.parameter, change.index))

    def stored(self) -> list[Stored]:
        return list(self.classes.follower.stored())

    def tensor(self, stored: Stored, old: Tensor) -> Tensor:
        """Both are in the file's layout."""
        dim, layout = self.classes.follower.axes[stored]
        entries = layout.old_entries(self.old_classes)
        new = old.index_select(dim, torch.tensor([each or 0 for each in entries], device="cpu"))
        is_fresh = torch.tensor([each is None for each in entries], device="cpu")
        rows = new.movedim(dim, 0)
        rows[is_fresh] = self._fresh(stored, rows[is_fresh], old.movedim(dim, 0))
        return new

    def _fresh(self, stored: Stored, like: Tensor, old_rows: Tensor) -> Tensor:
        has_prior = stored in self.classes.with_prior
        if stored in self.classes.follower.weights:
            return torch.randn_like(like) * (_STD_BEFORE_SIGMOID if has_prior else _STD)
        if stored in self.classes.follower.factors:
            return old_rows.mean(0).expand_as(like)
        prior_logit = math.log(_PRIOR_PROBABILITY / (1 - _PRIOR_PROBABILITY))
        return torch.full_like(like, prior_logit if has_prior else 0)
