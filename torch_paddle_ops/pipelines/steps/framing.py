"""Steps that crop or pad a picture."""

from dataclasses import dataclass

import cv2
import numpy as np

from .. import checks
from ..options import option
from .sample import Sample, Size, Step


@dataclass(frozen=True)
class CenterCrop(Step):
    """Takes the middle of the picture."""

    size: Size

    def __call__(self, sample: Sample) -> Sample:
        top = (sample.size.height - self.size.height) // 2
        left = (sample.size.width - self.size.width) // 2
        if top < 0 or left < 0:
            raise ValueError(f"the config crops to {self.size}, but the picture is {sample.size}")
        pixels = sample.pixels[top : top + self.size.height, left : left + self.size.width]
        return Sample(pixels, sample.original, self.size, sample.scale)


@dataclass(frozen=True)
class Pad(Step):
    """Fills at the right and the bottom, up to a least size."""

    size: Size
    fill: tuple[float, ...] = (0.0, 0.0, 0.0)

    def __call__(self, sample: Sample) -> Sample:
        below = max(0, self.size.height - sample.size.height)
        beside = max(0, self.size.width - sample.size.width)
        if not (below or beside):
            return sample
        Size(sample.size.height + below, sample.size.width + beside).check_limit()
        fits_bytes = all(value in range(256) for value in self.fill)
        pixels = sample.pixels if fits_bytes else sample.pixels.astype(np.float32, copy=False)
        border = cv2.BORDER_CONSTANT
        padded = cv2.copyMakeBorder(pixels, 0, below, 0, beside, border, value=self.fill)
        return sample.with_pixels(padded)


@dataclass(frozen=True)
class PadLine(Step):
    """Adds zeros at the right of a line of text, up to a least width."""

    min_width: int = option(checks.side)

    def __call__(self, sample: Sample) -> Sample:
        return Pad(Size(sample.size.height, self.min_width))(sample)


@dataclass(frozen=True)
class PadToMultiple(Step):
    """Adds zeros at the right and the bottom, until both sides are multiples of a stride."""

    stride: int

    def __call__(self, sample: Sample) -> Sample:
        return Pad(sample.size.rounded_up(self.stride))(sample)
