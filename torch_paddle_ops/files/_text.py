"""Text files that people edit: configs, and lists of labels or characters."""

import codecs
import os

Labels = tuple[str, ...]

MAX_TEXT_BYTES = 16 << 20


def read_text_file(path: str | os.PathLike[str]) -> bytes:
    with open(path, "rb") as file:
        return file.read(MAX_TEXT_BYTES + 1)  # which `decode` refuses if there is more


def decode(data: bytes, name: str) -> str:
    """Windows' editors may put a byte order mark first, and may save as UTF-16."""
    if len(data) > MAX_TEXT_BYTES:
        raise ValueError(f"{name} is larger than {MAX_TEXT_BYTES >> 20} MiB, which is the limit")
    is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return data.decode("utf-16" if is_utf16 else "utf-8-sig")
    except UnicodeDecodeError as error:
        raise ValueError(
            f"{name} is not UTF-8 (see byte {error.start}); save it again in that encoding"
        ) from None


def lines_of(data: bytes, name: str) -> Labels:
    # strip and splitlines would take some of a recogniser's characters for white space.
    text = decode(data, name).replace("\r\n", "\n").replace("\r", "\n")
    return tuple(text.rstrip("\n").split("\n"))


def parse_labels(data: bytes, name: str, delimiter: str = " ") -> Labels:
    """One label a line. PaddleClas starts each line with the number of its class."""
    lines = lines_of(data, name)
    parts = [line.partition(delimiter) for line in lines]
    by_number = {number: label for number, found, label in parts if found}
    numbers = [str(number) for number in range(len(lines))]
    is_numbered = by_number.keys() == set(numbers)
    return tuple(by_number[number] for number in numbers) if is_numbered else lines
