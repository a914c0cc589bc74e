"""Writes a model as torch source that a person can read and edit, beside its weights."""

from collections.abc import Sequence
from pathlib import Path

import safetensors.torch
import torch

from ...files._stream import BadFileError
from ..assemble.loading import load
from ..write.folder import new_folder
from .file import ModelFile

_CONFIG_SUFFIXES = (".yml", ".yaml", ".txt")  # the last for lists of labels


def write_source(
    path: Path, out: Path, outputs: Sequence[str] | None = None, is_nested: bool = False
) -> None:
    with new_folder(out, "convert") as folder:
        try:
            model, plan = load(path, outputs, is_nested)
        except BadFileError as error:
            raise ValueError(f"convert: {error.file_name} {error}") from None
        file = ModelFile(model, plan)
        (folder / "model.py").write_text(file.source(), encoding="ascii")
        weights = _without_sharing(model.state_dict() | file.large_constants())
        for key, tensor in weights.items():
            if tensor.dtype == torch.complex128:
                raise ValueError(f"convert: {key!r} is complex128, which safetensors cannot hold")
        safetensors.torch.save_file(weights, folder / "model.safetensors", {"format": "pt"})
        for name, data in model.origin.files.items():
            if name.endswith(_CONFIG_SUFFIXES) and "/" not in name:
                (folder / name).write_bytes(data)


def _without_sharing(weights: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """load_state_dict wants a tied weight under each of its names, which safetensors refuses."""
    seen, separate = set(), {}
    for key, tensor in weights.items():
        separate[key] = tensor.clone() if tensor.data_ptr() in seen else tensor
        seen.add(tensor.data_ptr())
    return separate
