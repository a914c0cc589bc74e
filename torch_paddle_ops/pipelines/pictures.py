"""Finds the pages of whatever a user passes as a picture, and decodes them."""

import contextlib
import functools
import io
import itertools
import math
import os
import threading
from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass, replace
from typing import IO, Any, NamedTuple

import numpy as np
import pypdfium2
from PIL import Image, UnidentifiedImageError
from torch import Tensor

from . import checks, pixels
from .options import option

Picture = str | os.PathLike[str] | bytes | IO[bytes] | Image.Image | Tensor | np.ndarray

MAX_PIXELS = 80_000_000

_POINTS_PER_INCH = 72
_PDF_HEADER_BYTES = 1024  # readers allow this much before the signature
_SUBFILE_TYPE, _IS_PREVIEW = 254, 1  # a TIFF's tag, and its bit for a smaller copy of a page
_pdfium_lock = threading.RLock()  # PDFium is not safe in two threads, even on two documents


class FileOnDisk(NamedTuple):
    path: str
    size_and_time: tuple[int, int]  # by which a later reader knows that it is the same

    @staticmethod
    def at(path: str | os.PathLike[str]) -> "FileOnDisk":
        status = os.stat(path)
        return FileOnDisk(os.path.abspath(path), (status.st_size, status.st_mtime_ns))


@dataclass(frozen=True)
class Source:
    """Where a picture came from. A result keeps this, and not a file's decoded pixels."""

    name: str
    content: FileOnDisk | bytes | np.ndarray | None = None  # a file, or RGB pixels
    page: int = 1
    is_in_document: bool = False
    frame: int | None = None  # of a TIFF, whose previews are no pages
    dpi: float = 0  # of a PDF

    def __str__(self) -> str:
        return f"{self.name}, page {self.page}" if self.is_in_document else self.name

    def read_again(self) -> np.ndarray:
        content = self.content
        if content is None:
            raise ValueError("draw: the result has no picture, since it came with drawable=False")
        if isinstance(content, np.ndarray):
            return content
        if isinstance(content, FileOnDisk) and FileOnDisk.at(content.path) != content:
            raise ValueError(f"draw: {self.name} has changed since it was read")
        with (
            io.BytesIO(content) if isinstance(content, bytes) else open(content.path, "rb") as file
        ):
            if self.frame is not None:
                return _decode(_open(file), self.frame)
            return next(_pages_of_file(self, file, skipped=range(1, self.page))).load()


class Page(NamedTuple):
    source: Source
    load: Callable[[], np.ndarray]  # which any thread may call, and which raises if the page is bad


def is_picture(value: Any) -> bool:
    kinds = (str, os.PathLike, bytes, bytearray, memoryview, Image.Image, Tensor, np.ndarray)
    return isinstance(value, kinds) or hasattr(value, "read")


def name_of(picture: Any, position: int | None = None) -> str:
    if isinstance(picture, str | os.PathLike):
        return os.fsdecode(picture)
    file_name = getattr(picture, "filename", None) or getattr(picture, "name", None)
    if isinstance(file_name, str):
        return file_name
    return "the picture" if position is None else f"the picture at index {position}"


@dataclass(frozen=True)
class Reader:
    """Decodes a file or takes an array, and gives RGB bytes."""

    color_order: str | None = option(checks.one_of("rgb", "bgr"), None)
    dpi: float = option(checks.number_in(1, 2400), 144)  # as PaddleX renders a PDF
    drawable: bool = option(checks.flag, True)  # whether a result keeps its picture

    def pages(
        self, picture: Picture, name: str = "", skipped: Container[int] = ()
    ) -> Iterator[Page]:
        """A page holds nothing of the caller's, who may refill a buffer or close a file next."""
        source = Source(name, dpi=self.dpi)
        if isinstance(picture, np.ndarray):
            yield _page_of(source, pixels.from_array(picture, self.color_order))
        elif isinstance(picture, Tensor):
            yield _page_of(source, pixels.from_tensor(picture))
        elif isinstance(picture, Image.Image):
            yield from _pages_of_image(source, picture)
        elif isinstance(picture, str | os.PathLike):
            with open(picture, "rb") as file:
                if file.seekable():
                    source = replace(source, content=FileOnDisk.at(picture))
                    yield from _pages_of_file(source, file, skipped)
                else:
                    yield from self.pages(file.read(), name, skipped)
        else:
            data = _bytes_of(picture)
            yield from _pages_of_file(replace(source, content=data), io.BytesIO(data), skipped)


def _bytes_of(picture: Any) -> bytes:
    if isinstance(picture, bytes | bytearray | memoryview):
        return bytes(picture)
    if isinstance(picture, io.TextIOBase):
        raise TypeError('a picture\'s file should be opened with "rb", but is open as text')
    if not hasattr(picture, "read"):
        raise TypeError(
            "a picture should be a path, bytes, an open file, a PIL image, a tensor or an array, "
            f"but got {type(picture).__name__}"
        )
    # As Pillow does, so that a buffer can be passed right after it was written.
    with contextlib.suppress(AttributeError, OSError):
        picture.seek(0)
    return picture.read()


def _page_of(source: Source, rgb: np.ndarray) -> Page:
    return Page(replace(source, content=rgb) if source.content is None else source, lambda: rgb)


def _page_from(source: Source, decode: Callable[[], np.ndarray]) -> Page:
    """Decodes now, while the document is open. One bad page does not end its document."""
    try:
        return _page_of(source, decode())
    except ValueError as error:
        return failed_page(source, error)


def failed_page(source: Source, error: Exception) -> Page:
    def load() -> np.ndarray:
        raise error

    return Page(source, load)


def _pages_of_image(source: Source, image: Image.Image) -> Iterator[Page]:
    with _decoding():
        frames = _frames_with_pages(image)
    if len(frames) == 1:
        yield _page_of(source, _decode(image))
        return
    if image.tell() != 0:
        raise ValueError("it is a TIFF that has been moved to a later page; pass image.copy()")
    try:
        yield from _pages_of_tiff(source, image, frames, skipped=())
    finally:
        image.seek(0)


def _pages_of_file(source: Source, file: IO[bytes], skipped: Container[int]) -> Iterator[Page]:
    start = file.read(_PDF_HEADER_BYTES)
    try:
        image = _open(file)
    except ValueError:
        if b"%PDF-" not in start:
            raise
        yield from _pages_of_pdf(source, file, skipped)
        return
    with _decoding():
        frames = _frames_with_pages(image)
    if len(frames) > 1:
        yield from _pages_of_tiff(source, image, frames, skipped)
    elif 1 not in skipped:
        _check_size(*image.size)
        file.seek(0)
        data = source.content if isinstance(source.content, bytes) else file.read()
        yield Page(source, lambda: _decode(_open(io.BytesIO(data))))


@functools.cache
def _safe_formats() -> list[str]:
    """Pillow would hand PostScript to Ghostscript, which runs it."""
    Image.init()
    return [name for name in Image.ID if name != "EPS"]


def _open(file: IO[bytes]) -> Image.Image:
    with _decoding():
        return Image.open(file, formats=_safe_formats())


@contextlib.contextmanager
def _decoding() -> Iterator[None]:
    """Pillow's readers raise errors of many kinds for a damaged file."""
    try:
        yield
    except UnidentifiedImageError:
        raise ValueError("it is damaged, or no picture of a format that Pillow reads") from None
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        raise ValueError(f"it has more than {MAX_PIXELS:,} pixels, which is the limit") from None
    except MemoryError:
        raise
    except Exception as error:
        raise ValueError(f"it is damaged ({error!s:.200})") from None


def _check_size(width: int, height: int) -> None:
    pixels.refuse_empty(height, width)
    if width * height > MAX_PIXELS:
        raise ValueError(f"it has {width} x {height} pixels, and the limit is {MAX_PIXELS:,}")


def _decode(image: Image.Image, frame: int | None = None) -> np.ndarray:
    if frame is not None:
        with _decoding():
            image.seek(frame)
    _check_size(*image.size)
    with _decoding():
        image.load()
        image.getexif()
    return pixels.from_pillow(image)


def _frames_with_pages(image: Any) -> list[int]:
    """The further frames of other formats are previews, depth maps or an animation."""
    if image.format != "TIFF" or not image.is_animated:
        return [0]
    position, frames = image.tell(), [0]
    for frame in itertools.count(1):
        try:
            image.seek(frame)
        except EOFError:
            break
        except Exception:  # the pages before it are still good, and this one gets its error later
            frames.append(frame)
            break
        if not image.tag_v2.get(_SUBFILE_TYPE, 0) & _IS_PREVIEW:
            frames.append(frame)
    image.seek(position)
    return frames


def _pages_of_tiff(
    source: Source, image: Image.Image, frames: list[int], skipped: Container[int]
) -> Iterator[Page]:
    for number, frame in enumerate(frames, start=1):
        if number not in skipped:
            page = replace(source, page=number, is_in_document=True, frame=frame)
            yield _page_from(page, functools.partial(_decode, image, frame))


def _pages_of_pdf(source: Source, file: IO[bytes], skipped: Container[int]) -> Iterator[Page]:
    with _using_pdfium():
        document = pypdfium2.PdfDocument(file)
        document.init_forms()  # without which the fields of a form are blank
        page_count = len(document)
    try:
        for number in range(1, page_count + 1):
            if number not in skipped:
                page = replace(source, page=number, is_in_document=True)
                yield _page_from(page, functools.partial(_render, document, number, source.dpi))
    finally:
        with _using_pdfium():
            document.close()


def _render(document: pypdfium2.PdfDocument, number: int, dpi: float) -> np.ndarray:
    scale = dpi / _POINTS_PER_INCH
    with _using_pdfium(), contextlib.closing(document[number - 1]) as page:
        _check_size(*(math.ceil(side * scale) for side in page.get_size()))
        with contextlib.closing(page.render(scale=scale)) as bitmap:
            return pixels.from_array(bitmap.to_numpy(), "bgr")


@contextlib.contextmanager
def _using_pdfium() -> Iterator[None]:
    try:
        with _pdfium_lock:
            yield
    except pypdfium2.PdfiumError as error:
        raise ValueError(f"it is a PDF that is damaged or locked ({error})") from None
