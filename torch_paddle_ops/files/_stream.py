"""Reading a file whose contents cannot be trusted, and saying what is wrong with it."""

import contextlib
import io
from collections.abc import Iterator
from typing import Any

_CHUNK = 1 << 20


class BadFileError(Exception):
    """What is wrong with a file, as the end of a sentence that starts with its name."""

    file_name: str | None = None


def damaged(detail: object) -> BadFileError:
    return BadFileError(f"is damaged ({detail!s:.200}); copy or download it again")


def cut_short() -> BadFileError:
    return BadFileError("is cut short; copy or download it again")


@contextlib.contextmanager
def blaming(file_name: str) -> Iterator[None]:
    """Names the file in an error, unless a file inside it has been named already."""
    try:
        yield
    except BadFileError as error:
        error.file_name = error.file_name or file_name
        raise


class Stream:
    """A binary file, read forwards only, so that it may be a pipe or a download.

    A length that the file states is never allocated in advance. Memory grows only as bytes arrive.
    """

    def __init__(self, file: Any) -> None:
        self.file = file
        self.position = 0
        self._peeked = b""

    def peek(self, size: int) -> bytes:
        """The next bytes, which stay to be read. There are fewer only at the end of the file."""
        while len(self._peeked) < size and (more := self.file.read(size - len(self._peeked))):
            self._peeked += more
        return self._peeked[:size]

    def read(self, size: int) -> bytes:
        """Exactly `size` bytes."""
        data = self._read_some(size)
        if len(data) < size:
            data = self._read_on(data, size)
        if len(data) < size:
            raise cut_short()
        return data

    def read_to_end(self, limit: int) -> bytes:
        """The rest of the file, or its next `limit` bytes."""
        return self._read_on(b"", limit)

    def readline(self) -> bytes:
        """A whole line, with its newline."""
        line, newline, self._peeked = self._peeked.partition(b"\n")
        line += newline or self.file.readline()
        if not line.endswith(b"\n"):
            raise cut_short()
        self.position += len(line)
        return line

    def _read_some(self, size: int) -> bytes:
        if self._peeked:
            data, self._peeked = self._peeked[:size], self._peeked[size:]
        else:
            data = self.file.read(min(size, _CHUNK))
        self.position += len(data)
        return data

    def _read_on(self, start: bytes, size: int) -> bytes:
        # A BytesIO grows in place, and gives its buffer away without a copy.
        buffer = io.BytesIO()
        buffer.write(start)
        while buffer.tell() < size and (chunk := self._read_some(size - buffer.tell())):
            buffer.write(chunk)
        return buffer.getvalue()
