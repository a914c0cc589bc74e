"""Draws outlines, masks and captions on a picture."""

import colorsys
import math
import os

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from .._core.warning import warn

Color = tuple[int, int, int]

_LEAST_FONT_SIZE = 11
_TINT_OPACITY = 115  # of 255
_NO_CHARACTER = "\uffff"  # which every font draws as its box for a missing one


def _color_of(number: int) -> Color:
    """Steps of the golden ratio keep the hues of neighbouring classes apart."""
    red, green, blue = colorsys.hsv_to_rgb(number * 0.618 % 1, 0.9, 0.75)
    return int(255 * red), int(255 * green), int(255 * blue)


class Sketch:
    """Captions are drawn last, so that no outline or mask covers one."""

    def __init__(self, pixels: np.ndarray, font: str | os.PathLike[str] | None) -> None:
        self._image = Image.fromarray(pixels)
        self._font_size = max(_LEAST_FONT_SIZE, round(math.hypot(*self._image.size) / 60))
        self._font = load_font(font, self._font_size)
        self._captions: list[tuple[Image.Image, tuple[int, int]]] = []
        self._legend_height = 0
        self._is_in_font = {" ": True}  # by character

    def label(self, label: str, number: int) -> str:
        """The label if the font can draw it, and otherwise the number of its class."""
        return label if self._drawable(label) == label else f"class {number}"

    def tint(self, mask: np.ndarray, number: int) -> None:
        opacity = Image.fromarray(mask * np.uint8(_TINT_OPACITY))
        self._image.paste(_color_of(number), mask=opacity)

    def add_outline(self, points: np.ndarray, number: int = 0, caption: str = "") -> None:
        corners = [(float(x), float(y)) for x, y in (*points, points[0])]
        thickness = round(self._font_size / 7)
        ImageDraw.Draw(self._image).line(corners, _color_of(number), thickness)
        if caption:
            tag = self._tag(caption, number, self._font_size)
            x, y = points[points[:, 1].argmin()]
            left = min(int(x), self._image.width - tag.width)
            self._captions.append((tag, (max(0, left), max(0, int(y) - tag.height))))

    def add_line_of_text(self, corners: np.ndarray, text: str) -> None:
        """The text stands on the top edge, small enough for the gap between two lines."""
        self.add_outline(corners)
        is_column = math.dist(corners[0], corners[3]) > 1.5 * math.dist(corners[0], corners[1])
        if is_column:
            corners = np.roll(corners, -1, axis=0)
        along, line_height = corners[1] - corners[0], math.dist(corners[0], corners[3])
        tag = self._tag(text, 0, max(_LEAST_FONT_SIZE, round(line_height * 0.4)))
        angle = math.atan2(along[1], along[0])
        turned = tag.rotate(-math.degrees(angle), Image.Resampling.BICUBIC, expand=True)
        forwards = np.array([math.cos(angle), math.sin(angle)])
        upwards = np.array([math.sin(angle), -math.cos(angle)])
        center = corners[0] + (forwards * tag.width + upwards * tag.height) / 2
        left, top = (center - np.array(turned.size) / 2).clip(0).round()
        self._captions.append((turned, (int(left), int(top))))

    def add_legend(self, text: str, number: int) -> None:
        tag = self._tag(text, number, self._font_size)
        self._captions.append((tag, (0, self._legend_height)))
        self._legend_height += tag.height

    def add_subtitle(self, text: str) -> None:
        """Below the picture, which is a line of text itself and has no room."""
        width, height = self._image.size
        tag = self._tag(text, 0, max(_LEAST_FONT_SIZE, min(width, height) // 2))
        larger = Image.new("RGB", (max(width, tag.width), height + tag.height), "white")
        larger.paste(self._image)
        self._image = larger
        self._captions.append((tag, (0, height)))

    def add_bars(self, values: np.ndarray) -> None:
        """A bar for each value, over the lowest quarter of the picture."""
        width, height = self._image.size
        axis, reach = height * 7 / 8, height / 8
        pen = ImageDraw.Draw(self._image, "RGBA")
        pen.rectangle((0, axis - reach, width, height), (255, 255, 255, 200))
        ends = axis - reach * values / (np.abs(values).max() or 1)
        edges = np.linspace(0, width, len(values) + 1)
        for left, right, end in zip(edges, edges[1:], ends, strict=False):
            pen.rectangle((left, min(axis, end), right, max(axis, end)), _color_of(1))

    def finish(self) -> Image.Image:
        for tag, place in self._captions:
            self._image.paste(tag, place, mask=tag)
        if not all(self._is_in_font.values()):
            warn(
                "draw: the font lacks some characters of this result, so it shows a class's number "
                "or a ? in their place. Pass a font that has them as font= (--font in the "
                "command), such as NotoSansCJK-Regular.ttc or msyh.ttc for Chinese"
            )
        return self._image

    def _tag(self, text: str, number: int, size: int) -> Image.Image:
        """White text on the colour of a class."""
        text = self._drawable(text)
        font = self._font if size == self._font_size else self._font.font_variant(size=size)
        width, height = math.ceil(font.getlength(text)) + 4, round(size * 1.2)
        tag = Image.new("RGBA", (width, height), _color_of(number))
        ImageDraw.Draw(tag).text((2, height / 2), text, "white", font, anchor="lm")
        return tag

    def _drawable(self, text: str) -> str:
        text = " ".join(text.split())
        for character in set(text) - self._is_in_font.keys():
            self._is_in_font[character] = self._glyph(character) != self._glyph(_NO_CHARACTER)
        return "".join(each if self._is_in_font[each] else "?" for each in text)

    def _glyph(self, character: str) -> bytes:
        return bytes(self._font.getmask(character))


def load_font(path: str | os.PathLike[str] | None, size: int) -> ImageFont.FreeTypeFont:
    if path is None:
        font = ImageFont.load_default(size)
        assert isinstance(font, ImageFont.FreeTypeFont)
        return font
    try:
        return ImageFont.truetype(os.fspath(path), size)
    except OSError as error:
        raise OSError(f"draw: the font {os.fspath(path)!r} could not be opened: {error}") from None
