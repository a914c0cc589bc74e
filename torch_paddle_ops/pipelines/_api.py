"""The public functions for pipelines. They import the extra's libraries only when called."""

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import torch
from torch import nn

from .._core.extra import needing_the_extra

if TYPE_CHECKING:
    from .ocr import OcrPipeline
    from .pipeline import Pipeline

ModelSource = str | os.PathLike[str] | nn.Module


def pipeline(
    model: ModelSource,
    *,
    config: str | os.PathLike[str] | Mapping[str, Any] | None = None,
    device: torch.device | str | int | None = None,
    dtype: torch.dtype | None = None,
    batch_size: int | None = None,
    **options: Any,
) -> "Pipeline":
    """An exported model with its toolkit's steps around it: a picture goes in, an answer comes out.

    Args:
        model: What ``load_model`` opens or has returned, or ``hf://ORG/NAME`` to download one.
        config: A path or a mapping, if the config is not beside the graph.
        device: Where the model runs. The default is the CPU.
        dtype: In which it runs. The default is float32.
        batch_size: The most pictures in one call of the model. The default suits the device.
        options: The steps' own settings, such as ``threshold``, ``top_k`` and ``labels``.

    Raises:
        ValueError: If the config has a step that we lack, or does not fit the model.
        TypeError: If an option is unknown.

    Example:
        >>> detect = pipeline("detector", threshold=0.1)
        >>> result = detect(torch.zeros(3, 48, 64, dtype=torch.uint8))
        >>> result.boxes.shape == (len(result.labels), 4)
        True
    """
    with needing_the_extra():
        from .making import make_pipeline

        return make_pipeline(model, config, device, dtype, batch_size, options)


def ocr_pipeline(
    detector: "ModelSource | Pipeline",
    recognizer: "ModelSource | Pipeline",
    *,
    orientation: "ModelSource | Pipeline | None" = None,
    page_orientation: "ModelSource | Pipeline | None" = None,
    device: torch.device | str | int | None = None,
    dtype: torch.dtype | None = None,
    **options: Any,
) -> "OcrPipeline":
    """Reads the lines of text in a picture, with the settings of PaddleX's OCR pipeline.

    Args:
        detector: The model that finds lines. Each model is given as to ``pipeline``, or is one.
        recognizer: The model that reads a line.
        orientation: A model that tells which lines are upside down.
        page_orientation: A model that tells how a whole page is turned.
        device: Where the models run. The default is the CPU.
        dtype: In which they run. The default is float32.
        options: The steps' own settings. A recogniser without a config needs ``characters``, a
            list or a file with one character a line.

    Example:
        >>> read = ocr_pipeline("text_detector", "text_recognizer", score_thresh=0.5)
        >>> read(torch.full((3, 48, 64), 255, dtype=torch.uint8)).texts
        []
    """
    with needing_the_extra():
        from .making import make_ocr_pipeline

        parts = (detector, recognizer, orientation, page_orientation)
        return make_ocr_pipeline(*parts, device, dtype, options)
