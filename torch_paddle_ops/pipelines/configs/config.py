"""Finds a model's config, and the files that the config names."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...files._checkpoints import listed
from ...files._folders import name_inside
from ...models.model import Input
from ...models.origin import Origin
from .. import checks
from ..labels import read_text_file
from . import safe_yaml
from .section import Section

ConfigSource = str | os.PathLike[str] | Mapping[str, Any]

_PADDLEX_NAME = "inference.yml"
_TOOLKITS_NAMES = ("infer_cfg.yml", "deploy.yaml", "model.yml")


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
        if file_name in _TOOLKITS_NAMES:
            return False
        return file_name == _PADDLEX_NAME or bool(self.model_name)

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
        values = safe_yaml.parse(read_text_file(given), name)
        read_file = _reader_of(Path(name).parent)
    elif given is not None:
        raise TypeError(f"config should be a path or a mapping, but got {type(given).__name__}")
    elif own_name := _own_config(origin):
        name, values = own_name, safe_yaml.parse(origin.files[own_name], own_name)
    elif fallback is not None:
        name, values = "the default config", fallback
    else:
        raise ValueError(
            f"the model has no config beside its graph, such as {_PADDLEX_NAME}; pass config= "
            "(--config in the command), or use ocr_pipeline for PaddleOCR's older models"
        )
    return Config(name, Section(values, name), read_file, image_input, has_other_labels)


def _own_config(origin: Origin) -> str | None:
    for name in (_PADDLEX_NAME, *_TOOLKITS_NAMES):
        if name in origin.files:
            return name
    others = [name for name in origin.files if name.endswith((".yml", ".yaml")) and "/" not in name]
    if len(others) > 1:
        raise ValueError(f"the model has several configs; pass one as config=: {listed(others)}")
    return others[0] if others else None


def _reader_of(folder: Path) -> Callable[[str], bytes | None]:
    return lambda name: read_text_file(folder / name) if (folder / name).is_file() else None
