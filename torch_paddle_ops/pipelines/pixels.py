"""Turns a decoded picture of any kind into RGB bytes of shape (height, width, 3).

Each function returns memory of its own, so the caller may reuse theirs at once.
"""

import cv2
import numpy as np
import torch
from PIL import ExifTags, Image
from torch import Tensor

# These open 16-bit grey in Pillow's 32-bit mode. In other formats that mode has no known white.
_FORMATS_OF_16_BITS = ("PNG", "PPM")
# By EXIF's orientation. Pillow's exif_transpose also rewrites the tags, and fails on any odd one.
_MAKING_UPRIGHT: dict[object, Image.Transpose] = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def from_pillow(image: Image.Image) -> np.ndarray:
    is_16_bits = image.mode.startswith("I;16")
    is_16_bits |= image.mode == "I" and image.format in _FORMATS_OF_16_BITS
    if image.mode in ("I", "F") and not is_16_bits:
        raise ValueError(
            f"its mode {image.mode!r} does not say which value is white; convert it to 8 or 16 bits"
        )
    orientation = image.getexif().get(ExifTags.Base.Orientation)
    if orientation in _MAKING_UPRIGHT:
        image = image.transpose(_MAKING_UPRIGHT[orientation])
    if is_16_bits:
        levels = np.asarray(image)
        grey = (levels >> 8).astype(np.uint8)
        if "transparency" in image.info:
            grey[levels == image.info["transparency"]] = 255
        return cv2.cvtColor(grey, cv2.COLOR_GRAY2RGB)
    if image.has_transparency_data:
        image = _on_white(image.convert("RGBA"))
    return np.array(image if image.mode == "RGB" else image.convert("RGB"))


def _on_white(image: Image.Image) -> Image.Image:
    paper = Image.new("RGB", image.size, "white")
    paper.paste(image, mask=image)
    return paper


def from_tensor(tensor: Tensor) -> np.ndarray:
    has_channels = tensor.dim() == 3 and 1 <= len(tensor) <= 4
    if tensor.dtype != torch.uint8 or not (tensor.dim() == 2 or has_channels):
        raise ValueError(
            "a tensor should hold one picture as uint8, with its channels first, but is "
            f"{tensor.dtype} of shape {tuple(tensor.shape)}; pass several as a list"
        )
    channels_last = tensor.permute(1, 2, 0) if has_channels else tensor
    return from_array(channels_last.numpy(force=True), "rgb")


def from_array(array: np.ndarray, color_order: str | None) -> np.ndarray:
    has_channels = array.ndim == 3 and 1 <= array.shape[2] <= 4
    if array.dtype != np.uint8 or not (array.ndim == 2 or has_channels):
        raise ValueError(
            "an array should hold one picture as uint8, with its channels last, but is "
            f"{array.dtype} of shape {array.shape}; pass several as a list"
        )
    refuse_empty(*array.shape[:2])
    channels = array.shape[2] if has_channels else 1
    if channels >= 3 and color_order is None:
        raise ValueError(
            'an array does not say in which order its colours are; pass color_order="bgr" if it '
            'comes from OpenCV, and color_order="rgb" otherwise'
        )
    if channels == 1:
        return cv2.cvtColor(array, cv2.COLOR_GRAY2RGB)
    has_alpha = channels in (2, 4)
    pixels = from_pillow(Image.fromarray(array)) if has_alpha else array
    return cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB) if color_order == "bgr" else pixels.copy()


def refuse_empty(height: int, width: int) -> None:
    if not (height and width):
        raise ValueError(f"it has no pixels, being {width} wide and {height} high")
