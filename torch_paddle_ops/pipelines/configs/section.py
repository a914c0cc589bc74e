"""A mapping in a config, which notes the keys that have been read."""

from collections.abc import Mapping
from typing import Any, TypeVar

from .. import checks
from ..checks import Check

T = TypeVar("T")
D = TypeVar("D")


class Section:
    def __init__(self, values: Any, file_name: str, path: str = "") -> None:
        self._file_name = file_name
        self._path = path
        self._values: Mapping[Any, Any] = checks.checked(
            self.place(), {} if values is None else values, checks.mapping
        )
        self._read: set[Any] = set()

    def __contains__(self, key: str) -> bool:
        return key in self._values

    def names(self) -> list[Any]:
        return list(self._values)

    def place(self, key: str = "") -> str:
        """For messages."""
        path = self._path_of(key)
        return f"{path} in {self._file_name}" if path else self._file_name

    def get(self, key: str, check: Check[T], default: D) -> T | D:
        """A key whose value is null counts as absent."""
        self._read.add(key)
        value = self._values.get(key)
        return default if value is None else checks.checked(self.place(key), value, check)

    def require(self, key: str, check: Check[T]) -> T:
        if self._values.get(key) is None:
            raise ValueError(f"{self.place(key)} is missing")
        self._read.add(key)
        return checks.checked(self.place(key), self._values[key], check)

    def section(self, key: str) -> "Section":
        """An empty one if the key is absent."""
        self._read.add(key)
        return Section(self._values.get(key), self._file_name, self._path_of(key))

    def sections(self, key: str) -> list["Section"]:
        items = self.require(key, checks.list_of(checks.mapping))
        path = self._path_of(key)
        return [Section(item, self._file_name, f"{path}[{i}]") for i, item in enumerate(items)]

    def ignore(self, *keys: str) -> None:
        """These do not change the result."""
        self._read.update(keys)

    def refuse_the_rest(self) -> None:
        for key in self._values:
            if key not in self._read:
                raise ValueError(f"{self.place()} has the key {key!r:.80}, which pipelines lack")

    def _path_of(self, key: str) -> str:
        return ".".join(part for part in (self._path, str(key)[:80]) if part)
