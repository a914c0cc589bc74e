"""A folder of files, on disk or in a tar. Names are relative to it, with / between their parts."""

import contextlib
import lzma
import os
import tarfile
import zlib
from collections.abc import Iterator
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import IO, Any, Protocol

from ._stream import BadFileError, blaming, cut_short, damaged

MAX_FILES = 100_000
# An archive may expand to 1 GiB plus 1,100 times its size, which is more than gzip can reach.
_FREE_EXPANSION = 1 << 30
_MAX_EXPANSION_RATIO = 1100
_MAX_LONG_HEADER_BYTES = 16_384
_MAX_GLOBAL_FIELDS = 32

_COMPRESSION_SIGNATURES = (b"\x1f\x8b", b"BZh", b"\xfd7zXZ\x00")
_TOO_MANY_FILES = f"holds more than {MAX_FILES:,} files, which is the limit"


class Folder(Protocol):
    def names(self) -> list[str]:
        """Every file that is not hidden, in the order in which they are fastest to read."""

    def has(self, name: str) -> bool: ...

    def size(self, name: str) -> int: ...

    def open(self, name: str) -> contextlib.AbstractContextManager[IO[bytes]]: ...

    def path(self, name: str) -> Path | None:
        """Where the file is on disk, if it is."""

    def in_reading_order(self, names: list[str]) -> list[str]: ...


def name_inside(name: str) -> str | None:
    """`name` in its plain form, or None if it would leave its folder on any system."""
    as_windows = PureWindowsPath(name)  # which splits at either kind of slash
    if as_windows.anchor or ".." in as_windows.parts or "\0" in name:
        return None
    return str(PurePosixPath(name))


def _is_hidden(name: str) -> bool:
    """Such as .git, a hub's .cache, and the ._ files that macOS adds to a tar."""
    return any(part.startswith(".") for part in name.split("/"))


class DiskFolder:
    """A link to a file is followed wherever it leads, since a hub's cache is all links."""

    def __init__(self, root: Path) -> None:
        self._root = root

    def names(self) -> list[str]:
        names = []
        for parent, subfolders, files in os.walk(self._root):
            subfolders[:] = [name for name in subfolders if not _is_hidden(name)]
            names += [Path(parent, name).relative_to(self._root).as_posix() for name in files]
            if len(names) > MAX_FILES:
                raise BadFileError(_TOO_MANY_FILES)
        return sorted(name for name in names if not _is_hidden(name) and self.has(name))

    def has(self, name: str) -> bool:
        return os.path.isfile(self._root / name)

    def size(self, name: str) -> int:
        return os.path.getsize(self._root / name)

    @contextlib.contextmanager
    def open(self, name: str) -> Iterator[IO[bytes]]:
        with blaming(str(self._root / name)), open(self._root / name, "rb") as file:
            yield file

    def path(self, name: str) -> Path:
        return self._root / name

    def in_reading_order(self, names: list[str]) -> list[str]:
        return names


def is_tar(start: bytes) -> bool:
    """From the first 512 bytes. Any compressed file is taken for one."""
    if start.startswith(_COMPRESSION_SIGNATURES):
        return True
    try:
        tarfile.TarInfo.frombuf(start, "utf-8", "surrogateescape")
    except (tarfile.HeaderError, ValueError):
        return False
    return True


class _CheckedHeader(tarfile.TarInfo):
    """tarfile reads and parses a long header whole, before it shows the file that has it."""

    def _proc_member(self, archive: tarfile.TarFile) -> Any:
        # tarfile names this method as the one for a subclass to override.
        is_long_header = self.type in (b"L", b"K", b"x", b"X", b"g")
        if self.size < 0 or (is_long_header and self.size > _MAX_LONG_HEADER_BYTES):
            raise damaged(f"a header states a size of {self.size} bytes")
        if len(archive.pax_headers) > _MAX_GLOBAL_FIELDS:  # which are copied for every file
            raise damaged("its global header has too many fields")
        return super()._proc_member(archive)  # type: ignore[misc]


class TarFolder:
    """Nothing is unpacked to disk. Only regular files count, so no link is ever followed."""

    def __init__(self, file: IO[bytes], name: str) -> None:
        self._name = name
        start = file.tell()
        size_limit = _FREE_EXPANSION + _MAX_EXPANSION_RATIO * (file.seek(0, os.SEEK_END) - start)
        file.seek(start)
        with _archive_errors():
            try:
                self._archive = tarfile.open(fileobj=file, tarinfo=_CheckedHeader)  # noqa: SIM115
            except tarfile.ReadError:
                raise BadFileError(
                    "is cut short or damaged, or is compressed and holds no tar; "
                    "decompress it first"
                ) from None
            self._members = self._list_members(size_limit)
            self._check_end(size_limit)

    def _list_members(self, size_limit: int) -> dict[str, tarfile.TarInfo]:
        members = {}
        for count, member in enumerate(self._archive):
            if count >= MAX_FILES:
                raise BadFileError(_TOO_MANY_FILES)
            if member.offset_data + member.size > size_limit:
                raise BadFileError(f"would expand to over {size_limit:,} bytes, which is its limit")
            if member.issparse():
                raise BadFileError("holds a sparse file; unpack it first")
            name = name_inside(member.name.lstrip("/"))
            if name and member.isfile():
                members[name] = member
        return members

    def _check_end(self, size_limit: int) -> None:
        """tarfile takes a damaged header for the end, and never reaches a checksum that follows."""
        stream: Any = self._archive.fileobj
        stream.seek(self._archive.offset)
        end_marker = stream.read(tarfile.BLOCKSIZE)
        if len(end_marker) < tarfile.BLOCKSIZE:
            raise cut_short()
        if any(end_marker):
            raise damaged(f"the header at byte {self._archive.offset} cannot be read")
        while stream.tell() < size_limit and stream.read(1 << 20):
            pass

    def names(self) -> list[str]:
        return [name for name in self._members if not _is_hidden(name)]

    def has(self, name: str) -> bool:
        return name in self._members

    def size(self, name: str) -> int:
        return self._members[name].size

    @contextlib.contextmanager
    def open(self, name: str) -> Iterator[IO[bytes]]:
        with blaming(f"{name!r} in {self._name}"), _archive_errors():
            file = self._archive.extractfile(self._members[name])
            assert file is not None  # as for any regular file
            yield file

    def path(self, name: str) -> None:
        return None

    def in_reading_order(self, names: list[str]) -> list[str]:
        """Each step backwards in a compressed tar decompresses it again from the start."""
        return sorted(names, key=lambda name: self._members[name].offset)


@contextlib.contextmanager
def _archive_errors() -> Iterator[None]:
    try:
        yield
    except EOFError:
        raise cut_short() from None
    except OSError as error:
        if error.errno is not None:  # from the system, where gzip's and bz2's have no number
            raise
        raise damaged(error) from None
    except (
        tarfile.TarError,
        zlib.error,
        lzma.LZMAError,
        ValueError,
        IndexError,
        RecursionError,
    ) as error:
        if "unexpected end of data" in str(error):
            raise cut_short() from None
        raise damaged(error) from None
