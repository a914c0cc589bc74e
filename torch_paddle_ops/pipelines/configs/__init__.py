"""Reads a toolkit's config into a Recipe. Nothing outside this folder knows the dialects."""

from ..recipe import Recipe
from . import paddleclas, paddledetection, paddleocr, paddleseg, paddlex1
from .config import Config

# In the order in which they are tried. PaddleOCR's keys are a special case of PaddleClas's.
DIALECTS = (paddleocr, paddleclas, paddledetection, paddleseg, paddlex1)

# Nothing but its name shows that such a model needs other steps than its config lists.
_LACKING_BY_NAME = {
    "UVDoc": "the unwarping of pages",
    "STFPM": "the maps of anomalies",
    "PP-DocLayoutV": "that model's own decoding of layouts",
}


def read_recipe(config: Config) -> Recipe:
    for start, lacking in _LACKING_BY_NAME.items():
        if config.model_name.startswith(start):
            raise ValueError(f"{config.name} is for {start}, and pipelines lack {lacking}")
    for dialect in DIALECTS:
        if dialect.has_written(config.root):
            return dialect.read(config)
    raise ValueError(
        f"{config.name} has none of the keys by which a toolkit lists a model's steps: "
        "PreProcess, Preprocess, Deploy or Transforms"
    )
