"""Finds a model's config, and the files that the config names."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...files import _yaml
from ...files._folders import name_inside
from ...files._text import read_text_file
from ...models.model import Input
from ...models.origin import Origin
from ...models.read.side_files import PADDLEX_CONFIG, TOOLKITS_CONFIGS, config_name
from .. import checks
from .section import Section

ConfigSource = str | os.PathLike[str] | Mapping[str, Any]


@dataclass(frozen=True)
class Config:
    name: str
    root: Section
    read_file: Callable[[str], bytes | None]  # by a name inside the config's folder
    image_input: Input  # of the graph
    has_other_labels: bool  # from the user, so that a file of labels need not be read

    @property
    def model_name(self) -> str:
        return self.root.section("Global").get("model_name", checks.text, "")

    @property
    def is_for_paddlex(self) -> bool:
        """PaddleX reads the other toolkits' dialects, with defaults of its own."""
        file_name = Path(self.name).name
        if file_name in TOOLKITS_CONFIGS:
            return False
        return file_name == PADDLEX_CONFIG or bool(self.model_name)

    def file_inside(self, name: str) -> bytes | None:
        """None if it is missing, or lies outside the config's folder."""
        plain_name = name_inside(name)
        return None if plain_name is None else self.read_file(plain_name.replace("\\", "/"))


def open_config(
    origin: Origin,
    given: ConfigSource | None,
    fallback: Mapping[str, Any] | None,
    image_input: Input,
    has_other_labels: bool,
) -> Config:
    """`fallback` stands in for a config if the model has none."""
    read_file: Callable[[str], bytes | None] = origin.files.get
    if isinstance(given, Mapping):
        name, values = "the config", given
    elif isinstance(given, str | os.PathLike):
        name = os.fsdecode(given)
        values = _yaml.parse(read_text_file(given), name)
        read_file = _reader_of(Path(name).parent)
    elif given is not None:
        raise TypeError(f"config should be a path or a mapping, but got {type(given).__name__}")
    elif own_name := config_name(origin.files):
        name, values = own_name, _yaml.parse(origin.files[own_name], own_name)
    elif fallback is not None:
        name, values = "the default config", fallback
    else:
        raise ValueError(
            f"the model has no config beside its graph, or several but no {PADDLEX_CONFIG}; "
            "pass config= (--config in the command), or use ocr_pipeline for PaddleOCR's older "
            "models"
        )
    return Config(name, Section(values, name), read_file, image_input, has_other_labels)


def _reader_of(folder: Path) -> Callable[[str], bytes | None]:
    return lambda name: read_text_file(folder / name) if (folder / name).is_file() else None
