"""Finds the pictures that the command reads, and names those that it draws."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from ..drawing import load_font
from ..results import Result

_DRAWN_SUFFIX = ".drawn.png"
# Pillow lacks a phone's HEIC, which is listed so that it gets an error and is not passed over.
_SUFFIXES = {".jpg", ".jpeg", ".jfif", ".png", ".webp", ".avif", ".bmp", ".gif", ".tif", ".tiff"}
_SUFFIXES |= {".jp2", ".pbm", ".pgm", ".ppm", ".pnm", ".pdf", ".heic", ".heif"}


def find_pictures(paths: Sequence[Path]) -> list[Path]:
    """Each file once, in an order that is the same for every rank."""
    found: dict[str, Path] = {}
    for path in paths:
        files = list(_pictures_under(path)) if path.is_dir() else [path]
        if not files:
            raise ValueError(f"the folder {path} holds no pictures")
        for file in files:
            found.setdefault(os.path.abspath(file), file)
    return list(found.values())


def _pictures_under(folder: Path) -> Iterator[Path]:
    for entry in sorted(folder.iterdir()):
        name = entry.name.lower()
        if name.startswith(".") or name.endswith(_DRAWN_SUFFIX):
            continue
        if entry.is_dir() and not entry.is_symlink():
            yield from _pictures_under(entry)
        elif entry.suffix.lower() in _SUFFIXES and not entry.is_dir():
            yield entry


class Drawings:
    """They lie in folders as their pictures do, so two pictures never share a drawing."""

    def __init__(self, folder: Path, pictures: Sequence[Path], font: str | None) -> None:
        load_font(font, size=10)  # so that a wrong one fails before the work
        folder.mkdir(parents=True, exist_ok=True)
        self._folder = folder
        self._font = font
        self._root = os.path.commonpath([Path(os.path.abspath(each)).parent for each in pictures])

    def path_for(self, picture: str | Path, page: int | None = None) -> Path:
        name = os.path.relpath(picture, self._root)
        return self._folder / (name + (f".page-{page}" if page else "") + _DRAWN_SUFFIX)

    def refuse_earlier(self, pictures: Sequence[Path]) -> None:
        for path in (self.path_for(picture, page) for picture in pictures for page in (None, 1)):
            if path.exists():
                raise FileExistsError(f"{path} exists; pass --resume, or another folder as --draw")

    def save(self, result: Result) -> None:
        """One that exists is whole, and is from a run that was killed before it wrote the line."""
        source = result.source
        path = self.path_for(source.name, source.page if source.is_in_document else None)
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            unfinished = path.with_name(f".{path.name}.unfinished")
            result.draw(self._font).save(unfinished, "PNG", compress_level=1)
            unfinished.rename(path)
