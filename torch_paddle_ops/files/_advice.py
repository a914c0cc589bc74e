"""What to do about a key that is missing or unexpected, where the layer shows the cause."""

from collections.abc import Mapping
from typing import Any

from torch import nn

from ._paddle_state import PaddleState
from ._slots import Layer, Slot


def for_missing_key(slot: Slot, state: PaddleState) -> str:
    layer = slot.layer
    if layer is None:
        return ""
    if slot.name.startswith("parametrizations."):
        plain_name = slot.name.split(".")[1]
    else:
        plain_name = slot.name.rpartition("_")[0]  # as in weight_g, weight_orig and weight_mask
    if plain_name and state.key_of(layer, plain_name):
        return (
            f"; the state has a plain {plain_name}, so load it before adding a norm, pruning or "
            "a parametrization"
        )

    ancestor = layer.parent
    while ancestor and not isinstance(ancestor.module, nn.AdaptiveLogSoftmaxWithLoss):
        ancestor = ancestor.parent
    if ancestor:
        return (
            "; Paddle leaves tail_weights out of its state dict, so save those yourself, and "
            "rename them and head_weight to torch's keys"
        )
    return ""


def for_unexpected_key(key: Any, value: Any, layers: Mapping[str, Layer]) -> str:
    """`layers` is by Paddle's prefix."""
    if isinstance(value, Mapping):
        return f"; if the weights are in it, pass state[{key!r}]"
    name = str(key).rpartition(".")[2]
    layer = layers.get(str(key).removesuffix(name))
    if layer is None:
        return ""
    module = layer.module
    if name in ("_mean", "_variance") and getattr(module, "track_running_stats", None) is False:
        return "; build its layer with track_running_stats=True"
    if getattr(module, "affine", None) is False:
        return "; build its layer with affine=True"
    if name.endswith("_g"):
        return "; wrap its layer in torch.nn.utils.parametrizations.weight_norm"
    if name.endswith("_orig"):
        return "; wrap its layer in torch.nn.utils.parametrizations.spectral_norm"
    if name == "weight_ho" and isinstance(module, nn.LSTMCell):
        return "; torch's cell has no projection, so use an LSTM with proj_size"
    return ""
