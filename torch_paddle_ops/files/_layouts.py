"""Where Paddle keeps each tensor of torch's layers, and in what layout."""

import math
import re
from typing import NamedTuple

import torch
from torch import Tensor, nn

from ._paddle_state import Mismatch, PaddleState
from ._slots import Layer

_BATCH_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.SyncBatchNorm)
_LAZY_BATCH_NORMS = (nn.LazyBatchNorm1d, nn.LazyBatchNorm2d, nn.LazyBatchNorm3d)
_INSTANCE_NORMS = (nn.InstanceNorm1d, nn.InstanceNorm2d, nn.InstanceNorm3d)
_LAZY_INSTANCE_NORMS = (nn.LazyInstanceNorm1d, nn.LazyInstanceNorm2d, nn.LazyInstanceNorm3d)
_PADDLE_NAMES: list[tuple[tuple[type, ...], dict[str, str]]] = [
    (_BATCH_NORMS + _LAZY_BATCH_NORMS, {"running_mean": "_mean", "running_var": "_variance"}),
    (_INSTANCE_NORMS + _LAZY_INSTANCE_NORMS, {"weight": "scale"}),
    ((nn.PReLU,), {"weight": "_weight"}),
]
_RNN_NAME = re.compile(r"(\w+)_l(\d+)(_reverse)?")


class Layout(NamedTuple):
    """How a Paddle layer stores one of torch's tensors."""

    # The names under which it may be. Each is a tuple of parts, to be joined along dimension 0.
    spellings: list[tuple[str, ...]]
    transposed: bool = False
    other_shape: tuple[int, ...] | None = None  # a shape for the same elements in the same order

    def stored_shape(self, torch_shape: tuple[int, ...]) -> tuple[int, ...]:
        return torch_shape[::-1] if self.transposed else torch_shape


def layout_of(layer: Layer, name: str, shape: tuple[int, ...], state: PaddleState) -> Layout:
    """For the tensor `name` of a layer, whose shape in torch is `shape`."""
    module = layer.module
    is_square_weight = name == "weight" and len(shape) == 2 and shape[0] == shape[1] > 1
    if is_square_weight and layer.may_have_lost_its_type() and not state.is_compat_linear(layer):
        raise Mismatch(
            f"the type of the layer {layer.path!r} is lost, so its square weight may or may not "
            "need transposing; load it before scripting, tracing or exporting the model"
        )
    if layer.is_a(nn.Linear):
        return Layout([(name,)], transposed=name == "weight" and not _is_compat(layer, state))
    if isinstance(module, nn.MultiheadAttention):
        return _attention_layout(layer, name, state)
    if isinstance(module, nn.RNNBase) and (match := _RNN_NAME.fullmatch(name)):
        return _rnn_layout(module, *match.groups())
    if isinstance(module, nn.LayerNorm):
        return Layout([(name,)], other_shape=(math.prod(shape),))
    if isinstance(module, nn.Bilinear) and name == "bias":
        return Layout([(name,)], other_shape=(1, *shape))
    for kinds, names in _PADDLE_NAMES:
        if isinstance(module, kinds) and name in names:
            return Layout([(names[name],)])
    return Layout([(name,)])


def _is_compat(linear: Layer, state: PaddleState) -> bool:
    """Whether Paddle's layer is from paddle.compat, whose weights have torch's layout."""
    parent = linear.parent
    if parent and isinstance(parent.module, nn.MultiheadAttention):
        return _is_compat_attention(parent, state)
    return state.is_compat_linear(linear)


def _is_compat_attention(attention: Layer, state: PaddleState) -> bool:
    """paddle.compat's has torch's names. One of these is always oblong, and so shows the layout."""
    for name in ("in_proj_weight", "k_proj_weight", "v_proj_weight"):
        weight = getattr(attention.module, name)
        key = state.key_of(attention, name)
        if weight is not None and key and weight.shape[0] != weight.shape[1]:
            return getattr(state.values[key], "shape", None) == weight.shape
    return False


def _attention_layout(attention: Layer, name: str, state: PaddleState) -> Layout:
    projection, _, kind = name.partition("_proj_")
    if not kind:
        return Layout([(name,)])
    letters = "qkv" if projection == "in" else projection
    if _is_compat_attention(attention, state):
        return Layout([(name,), tuple(f"{letter}_proj_{kind}" for letter in letters)])
    parts = tuple(f"{letter}_proj.{kind}" for letter in letters)
    return Layout([parts], transposed=kind == "weight")


def _rnn_layout(rnn: nn.RNNBase, weight: str, depth: str, reverse: str | None) -> Layout:
    """Paddle's LSTM has each weight twice: in a cell, and under torch's name."""
    cell = "cell"
    if rnn.bidirectional:
        cell = "cell_bw" if reverse else "cell_fw"
    is_projection = weight == "weight_hr"
    in_cell = f"{cell}.weight_ho" if is_projection else f"{cell}.{weight}"
    spellings: list[tuple[str, ...]] = [(f"{depth}.{in_cell}",)]
    if not is_projection:
        spellings.append((f"{weight}_l{depth}{reverse or ''}",))
    if rnn.num_layers == 1:
        spellings.append((in_cell,))  # paddle.nn.RNN and BiRNN, which wrap cells
    return Layout(spellings, transposed=is_projection)


def take_keys(layer: Layer, spellings: list[tuple[str, ...]], state: PaddleState) -> list[str]:
    """The keys of the first spelling that is complete, or none. The others count as expected."""
    found = [[state.take(layer, part) for part in parts] for parts in spellings]
    complete = next((keys for keys in found if None not in keys), [])
    return [key for key in complete if key is not None]


def read_tensor(
    layer: Layer, keys: list[str], layout: Layout, like: Tensor, state: PaddleState
) -> Tensor:
    """Paddle's values, in the layout and the shape of `like`."""
    shape = tuple(like.shape)
    if len(keys) > 1:
        shape = (shape[0] // len(keys), *shape[1:])
    expected = layout.stored_shape(shape)
    accepted = [expected, layout.other_shape]
    if not shape:
        accepted.append((1,))  # Paddle had no 0-d tensors before 2.5

    problems = []
    for key in keys:
        if (found := state.shape(key)) not in accepted:
            problem = f"{key!r} should have shape {layout.other_shape or expected}, but has {found}"
            if layer.is_a(nn.Linear) and layout.transposed and found == shape:
                problem += (
                    "; if its layer is from paddle.compat, or is stored as in torch, pass "
                    f"compat_linears=[{layer.path!r}], and name the square ones too"
                )
            problems.append(problem)
    if problems:
        raise Mismatch(*problems)
    parts = [state.tensor(key, like) for key in keys]
    parts = [part.T if layout.transposed else part for part in parts]
    return torch.cat(parts) if len(parts) > 1 else parts[0].reshape(like.shape)
