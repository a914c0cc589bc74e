"""Finds what a user has done to a model since it was loaded."""

import torch
from torch import Tensor, nn

from .._core.torch_private import holds_its_values
from ..files._slots import unwrapped
from .calls.plain import has_own_forward, is_plain
from .model import Block, Model, Optimized
from .origin import BlockOutline, Outline


def loaded_model_in(module: nn.Module, caller: str) -> Model:
    """The model inside any wrappers of torch.compile and of data parallelism."""
    model = unwrapped(module) if isinstance(module, nn.Module) else module
    if isinstance(model, Optimized):
        raise ValueError(
            f"{caller}: optimize_for_inference has folded this model's layers, such as "
            f"{next(iter(model.folded), 'its first')!r}; pass the model that it was made from"
        )
    if not isinstance(model, Model):
        raise TypeError(
            f"{caller}: model should come from load_model, but is a {type(model).__name__}"
        )
    return model


def layer_at(model: nn.Module, path: str) -> nn.Module | None:
    """None if it has been removed."""
    layer: object = model
    for name in path.split(".") if path else []:
        layer = getattr(layer, name, None)
    return unwrapped(layer) if isinstance(layer, nn.Module) else None


def tensor_at(model: nn.Module, key: str, caller: str) -> Tensor:
    path, _, name = key.rpartition(".")
    tensor = getattr(layer_at(model, path), name, None)
    if not isinstance(tensor, Tensor):
        raise ValueError(f"{caller}: the model no longer has the tensor {key!r}")
    if not holds_its_values(tensor):
        kind = "on the meta device" if tensor.is_meta else f"a {type(tensor).__name__}"
        raise ValueError(f"{caller}: {key!r} should be a plain tensor with values, but is {kind}")
    return tensor


def change_of_block(model: Model, path: str, outline: BlockOutline) -> str | None:
    """How its own forward differs, as the words that follow its name. Its members may too."""
    block = layer_at(model, path)
    if block is None:
        return "has been removed"
    if has_own_forward(block):
        return "has had its forward replaced"
    if isinstance(outline, str):
        is_same = isinstance(block, Block) and block.forward_source == outline
    else:
        is_same = isinstance(block, nn.Sequential) and _is_same_chain(block, outline)
    return (
        None if is_same else f"has been changed or replaced, and is now a {torch.typename(block)}"
    )


def _is_same_chain(chain: nn.Sequential, are_gaps: tuple[bool, ...]) -> bool:
    if type(chain).forward is not nn.Sequential.forward or len(chain) != len(are_gaps):
        return False
    gaps = [layer for layer, is_gap in zip(chain, are_gaps, strict=True) if is_gap]
    return all(type(layer) is nn.Identity and is_plain(layer) for layer in gaps)


def change_of_layer(model: Model, path: str, outline: Outline) -> str | None:
    """How the layer computes something else than it did, as the words that follow its name."""
    layer = layer_at(model, path)
    if layer is None:
        return "has been removed"
    if has_own_forward(layer):
        return "has had its forward replaced"
    now = Outline.of(layer)
    is_synchronised = now.kind is nn.SyncBatchNorm and "running_mean" in outline.shapes
    if now.kind is not outline.kind and not is_synchronised:
        return f"was a {outline.kind.__name__}, and is now a {torch.typename(layer)}"
    if now.shapes != outline.shapes:
        return f"held tensors of the shapes {outline.shapes}, and now holds {now.shapes}"
    for name, value in outline.options.items():
        if not _is_same_option(now.options[name], value):
            return f"had {name}={value}, and now has {now.options[name]}"
    return None


def _is_same_option(now: object, before: object) -> bool:
    """torch's layers take one number for the same size in each dimension."""
    if isinstance(now, int) and isinstance(before, tuple):
        return set(before) == {now}
    return (tuple(now) if isinstance(now, list) else now) == before
