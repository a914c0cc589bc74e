"""The file of results, with a line of JSON for each page. Several ranks may share it."""

import contextlib
import json
import mmap
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

import filelock

_LINE_START = b'{"file": '


class Entry(NamedTuple):
    """What a line is about."""

    file: str
    page: int | None  # None if the whole file failed
    has_failed: bool


def line_of(record: dict[str, Any]) -> bytes:
    # A file name that is not UTF-8 holds lone surrogates, which become JSON's own escapes.
    text = json.dumps(record, ensure_ascii=False, allow_nan=False)
    return text.encode(errors="backslashreplace") + b"\n"


class ResultFile:
    """With no path, lines go to standard output."""

    def __init__(self, path: Path | None, is_shared: bool) -> None:
        self._path = path if path is None or path.is_file() or not path.exists() else None
        self._stream = path  # a pipe or a device, which can only be written
        self._lock: contextlib.AbstractContextManager[Any] = contextlib.nullcontext()
        if self._path is not None and is_shared:
            self._lock = filelock.FileLock(self._path.with_name(f".{self._path.name}.lock"))

    def read(self) -> tuple[list[Entry], bool]:
        """The whole lines, and whether half of one follows. It refuses a file of another kind."""
        if self._path is None or not self._path.exists():
            return [], False
        entries: list[Entry] = []
        with self._lock, open(self._path, "rb") as file:
            for number, line in enumerate(file, start=1):
                was_cut_short = not line.endswith(b"\n")
                if was_cut_short and _LINE_START.startswith(line[: len(_LINE_START)]):
                    return entries, True
                entries.append(self._entry_of(line, number))
        return entries, False

    def _entry_of(self, line: bytes, number: int) -> Entry:
        try:
            record = json.loads(line) if line.startswith(_LINE_START) else {}
            return Entry(os.fspath(record["file"]), record["page"], "error" in record)
        except (ValueError, KeyError, TypeError):
            raise ValueError(
                f"line {number} of {self._path} is no result of this command; pass another --out"
            ) from None

    @contextlib.contextmanager
    def appending(self) -> Iterator[Any]:
        """Gives a function that writes one line at once, so that a kill loses no other."""
        if self._path is not None:
            self._path.parent.mkdir(parents=True, exist_ok=True)
        with contextlib.ExitStack() as stack:
            file = sys.stdout.buffer
            if self._stream is not None:
                file = stack.enter_context(open(self._stream, "a+b" if self._path else "wb"))

            def append(line: bytes) -> None:
                with self._lock:
                    if self._path is not None:
                        _drop_unfinished_line(file)
                    file.write(line)
                    file.flush()

            append(b"")
            yield append


def _drop_unfinished_line(file: IO[bytes]) -> None:
    """A process that was killed, perhaps another rank, may have left half a line."""
    size = os.fstat(file.fileno()).st_size
    if size:
        with mmap.mmap(file.fileno(), size, access=mmap.ACCESS_READ) as contents:
            end = contents.rfind(b"\n") + 1
        if end < size:
            file.truncate(end)
