"""What pipelines return. Tensors are on the CPU, and places are in the original picture's pixels.

Users' pickles name this file and its classes.
"""

import os
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np
from PIL import Image
from torch import Tensor

from .drawing import Sketch
from .pictures import Source

# The columns of x1, y1, x2, y2 that give its four corners, clockwise from the top left.
CORNERS_OF_BOX = [0, 1, 2, 1, 2, 3, 0, 3]


@dataclass(eq=False)
class Result:
    """`source.name` and `source.page` say which picture it is about."""

    source: Source = field(default=Source("the picture"), kw_only=True, repr=False)

    def to_dict(self) -> dict[str, Any]:
        """The fields that are set, as lists, numbers and strings."""
        values = {each.name: getattr(self, each.name) for each in fields(self) if each.repr}
        return {name: self._plain(name, each) for name, each in values.items() if each is not None}

    def draw(self, font: str | os.PathLike[str] | None = None) -> Image.Image:
        """The picture with the answer on it. `font` is a TrueType or OpenType file."""
        sketch = Sketch(self.source.read_again(), font)
        self._draw_on(sketch)
        return sketch.finish()

    def _plain(self, name: str, value: Any) -> Any:
        if isinstance(value, list):
            return [self._plain(name, item) for item in value]
        return value.tolist() if isinstance(value, Tensor) else value

    def _draw_on(self, sketch: Sketch) -> None:
        raise NotImplementedError


@dataclass(eq=False)
class Classification(Result):
    """The best class comes first."""

    labels: list[str]
    classes: Tensor
    scores: Tensor

    def _draw_on(self, sketch: Sketch) -> None:
        rows = zip(self.labels, self.classes.tolist(), self.scores.tolist(), strict=True)
        for label, number, score in rows:
            sketch.add_legend(f"{sketch.label(label, number)} {score:.2f}", number)


@dataclass(eq=False)
class Embedding(Result):
    features: Tensor

    def _draw_on(self, sketch: Sketch) -> None:
        sketch.add_bars(self.features.flatten().numpy())


@dataclass(eq=False)
class Detection(Result):
    labels: list[str]
    classes: Tensor
    scores: Tensor
    boxes: Tensor  # (N, 4), as x1, y1, x2, y2
    masks: Tensor | None = None  # (N, height, width), of bool
    polygons: Tensor | None = None  # (N, 4, 2), for rotated boxes, which `boxes` then enclose

    def _plain(self, name: str, value: Any) -> Any:
        if name == "masks":
            return [_run_lengths(mask) for mask in value.numpy()]
        return super()._plain(name, value)

    def _draw_on(self, sketch: Sketch) -> None:
        upright = self.boxes[:, CORNERS_OF_BOX].reshape(-1, 4, 2)
        outlines = upright if self.polygons is None else self.polygons
        for row, number in enumerate(self.classes.tolist()):
            if self.masks is not None:
                sketch.tint(self.masks[row].numpy(), number)
            caption = f"{sketch.label(self.labels[row], number)} {self.scores[row]:.2f}"
            sketch.add_outline(outlines[row].numpy(), number, caption)


def _run_lengths(mask: np.ndarray) -> dict[str, Any]:
    """COCO's uncompressed form: column by column, starting with a run of zeros."""
    changes = np.flatnonzero(np.diff(mask.ravel(order="F"), prepend=False))
    counts = np.diff(changes, prepend=0, append=mask.size)
    return {"size": list(mask.shape), "counts": counts.tolist()}


@dataclass(eq=False)
class Segmentation(Result):
    mask: Tensor  # (height, width), each pixel's class
    labels: list[str] | None = None  # of all the model's classes, if they have any

    def _draw_on(self, sketch: Sketch) -> None:
        for number in self.mask.unique().tolist():
            sketch.tint((self.mask == number).numpy(), number)
            label = self.labels[number] if self.labels else str(number)
            sketch.add_legend(sketch.label(label, number), number)


@dataclass(eq=False)
class TextDetection(Result):
    polygons: Tensor | list[Tensor]  # (N, 4, 2), or a list of (K, 2) for curved text
    scores: Tensor

    def _draw_on(self, sketch: Sketch) -> None:
        for polygon in self.polygons:
            sketch.add_outline(polygon.numpy())


@dataclass(eq=False)
class TextRecognition(Result):
    text: str
    score: float

    def _draw_on(self, sketch: Sketch) -> None:
        sketch.add_subtitle(self.text)


@dataclass(eq=False)
class TableStructure(Result):
    html: str  # whose cells are empty
    cells: Tensor  # (N, 4, 2), in the order of the html
    score: float

    def _draw_on(self, sketch: Sketch) -> None:
        for number, cell in enumerate(self.cells):
            sketch.add_outline(cell.numpy(), number)


@dataclass(eq=False)
class OcrPage(Result):
    """The lines are in reading order."""

    texts: list[str]
    scores: Tensor
    polygons: Tensor  # (N, 4, 2), clockwise from the top left of the upright page

    def _draw_on(self, sketch: Sketch) -> None:
        for text, polygon in zip(self.texts, self.polygons, strict=True):
            sketch.add_line_of_text(polygon.numpy(), text)
