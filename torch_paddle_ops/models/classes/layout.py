"""Where the classes lie along one axis of a tensor."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ..graph import Shape


class UndecidedError(Exception):
    """Why the classes cannot be followed, as the words after an operator's name."""


@dataclass(frozen=True)
class Layout:
    """The axis has `lead` entries, and then is (outer, before + classes + after, inner), flattened.

    YOLO's head has an outer entry for each anchor, and a box and a confidence before the classes.
    A background lies before or after them, and R-CNN's boxes have four inner entries.
    """

    classes: int
    lead: int = 0
    outer: int | None = 1  # None if it is an open size
    before: int = 0
    after: int = 0
    inner: int = 1

    @property
    def group(self) -> int:
        return self.before + self.classes + self.after

    @property
    def size(self) -> int | None:
        return None if self.outer is None else self.lead + self.outer * self.group * self.inner

    @property
    def growth(self) -> int:
        """Of the axis, for each class that is added."""
        if self.outer is None:
            raise UndecidedError("has merged the classes with an open size")
        return self.outer * self.inner

    @property
    def span(self) -> tuple[int, int]:
        """The entries between which no slice may start or end."""
        if self.outer != 1:
            return self.lead, self.lead + self.growth * self.group
        start = self.lead + self.before * self.inner
        return start, start + self.classes * self.inner

    def with_margins(self, front: int, back: int) -> "Layout":
        """With entries added at the two ends, or taken away if the numbers are negative."""
        if self.outer == self.inner == 1 and not self.lead:
            return replace(self, before=self.before + front, after=self.after + back)
        if back or self.lead + front < 0:
            raise UndecidedError("cuts or joins the classes in a way that cannot be followed")
        return replace(self, lead=self.lead + front)

    def old_entries(self, old_classes: Sequence[int | None]) -> list[int | None]:
        """For each entry of the new axis, the old one that it keeps. A fresh class has None."""
        start_of_after = self.before + self.classes
        in_group = [
            *range(self.before),
            *(None if each is None else self.before + each for each in old_classes),
            *range(start_of_after, self.group),
        ]
        entries: list[int | None] = list(range(self.lead))
        for outer in range(self.outer or 0):
            for place in in_group:
                start = self.lead + (outer * self.group + (place or 0)) * self.inner
                entries += (
                    [None] * self.inner if place is None else range(start, start + self.inner)
                )
        return entries


def regrouped(shape: Shape, dim: int, layout: Layout, other: Shape) -> tuple[int, Layout]:
    """The axis and the layout of the classes when the same elements have the other shape."""
    if (new_dim := _place_of_whole_axis(shape, dim, other)) is not None:
        return new_dim, layout
    if not layout.lead:
        if found := _counted_from_the_end(shape[dim + 1 :], layout.inner, layout.group, other):
            new_dim, inner, outer = found
            return new_dim, replace(layout, inner=inner, outer=outer)
        # The same from the front, where an open batch is taken to stay the batch.
        skips = int(dim > 0 and shape[0] is None and other[0] is None)
        front, rest = shape[skips:dim][::-1], other[skips:][::-1]
        found = _counted_from_the_end(front, layout.outer, layout.group, rest)
        if found and (inner_if_known := found[2]):
            return len(other) - 1 - found[0], replace(layout, outer=found[1], inner=inner_if_known)
    raise UndecidedError("gives the classes a place that the declared shapes do not settle")


def _place_of_whole_axis(shape: Shape, dim: int, other: Shape) -> int | None:
    """Where the axis is if it stays as it is: it has its size, and as much lies before it."""
    if shape[dim] is None or None in shape[1:dim]:
        return None
    if other[: dim + 1] == shape[: dim + 1]:
        return dim
    if shape[dim] == 1 or None in shape[:dim]:  # an axis of size 1 could be any of several
        return None
    for new_dim, size in enumerate(other):
        if size == shape[dim] and _product(other[:new_dim]) == _product(shape[:dim]):
            return new_dim
    return None


def _product(sizes: Shape) -> int | None:
    return None if None in sizes else math.prod(size or 0 for size in sizes)


def _counted_from_the_end(
    following: Shape, inner: int | None, group: int, other: Shape
) -> tuple[int, int, int | None] | None:
    """The axis of `other` that holds the group, and how many entries are inside and outside it."""
    if inner is None or None in following:
        return None
    stride = inner * math.prod(size or 1 for size in following)
    for dim in reversed(range(len(other))):
        size = other[dim]
        if size is None:
            return (dim, 1, None) if stride == 1 else None
        if size % (stride * group) == 0:
            return dim, stride, size // (stride * group)
        if not size or stride % size:
            return None
        stride //= size
    return None
