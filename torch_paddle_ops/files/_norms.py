"""Weight norm and spectral norm, which store a weight in parts and work along one `dim`.

The file does not record Paddle's `dim`, so it is found from the parts' shapes. In this module a
`dim` counts the dimensions of torch's weight, which for a Linear is the transpose of Paddle's.
"""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.utils.spectral_norm import SpectralNorm
from torch.nn.utils.weight_norm import WeightNorm

from .._core.torch_private import (
    SpectralNormParametrization,
    WeightNormParametrization,
    forward_pre_hooks,
)
from ._layouts import Layout, layout_of, read_tensor, take_keys
from ._paddle_state import Mismatch, PaddleState
from ._slots import Layer, Slot

WHOLE_TENSOR = -1  # what both libraries make of dim=None
_TRANSPOSED_CONVOLUTIONS = (nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d)


class Norm(NamedTuple):
    """A norm on a torch layer, as an older hook or as a parametrization."""

    layer: Layer
    weight: str  # the name of the tensor that it computes
    dim: int
    # From the suffix that Paddle gives each part to torch's name for it.
    names: dict[str, str]

    @property
    def is_spectral(self) -> bool:
        return "_orig" in self.names


def find_norms(layer: Layer) -> Iterator[Norm]:
    for hook in forward_pre_hooks(layer.module):
        if isinstance(hook, WeightNorm | SpectralNorm):
            suffixes = ("_g", "_v") if isinstance(hook, WeightNorm) else ("_orig", "_u", "_v")
            yield Norm(layer, hook.name, hook.dim, {each: hook.name + each for each in suffixes})
    if not nn.utils.parametrize.is_parametrized(layer.module):
        return
    for weight, steps in layer.module.parametrizations.items():  # type: ignore[union-attr, operator]
        prefix = f"parametrizations.{weight}."
        match list(steps):
            case [WeightNormParametrization() as step]:
                names = {"_g": "original0", "_v": "original1"}
            case [SpectralNormParametrization() as step] if steps.original.dim() > 1:
                names = {"_orig": "original", "_u": "0._u", "_v": "0._v"}
            case _:
                continue
        yield Norm(layer, weight, step.dim, {each: prefix + name for each, name in names.items()})


def read_norm(norm: Norm, slots: dict[str, Slot], state: PaddleState) -> dict[str, Tensor]:
    """The values of those parts that the state has. Both dicts are by suffix."""
    layer = norm.layer
    main = "_orig" if norm.is_spectral else "_v"
    like = slots[main].current
    layout = layout_of(layer, norm.weight, tuple(like.shape), state)
    keys = {}
    for suffix, name in norm.names.items():
        spellings = [(parts[0] + suffix,) for parts in layout.spellings if len(parts) == 1]
        if found := take_keys(layer, [*spellings, (name,)], state):
            keys[suffix] = found[0]

    if len(keys) == len(norm.names):
        if norm.is_spectral:
            return _read_spectral_norm(norm, keys, layout, like, state)
        return _read_weight_norm(norm, keys, layout, slots, state)
    # Without the other parts, there is nothing to convert.
    return {
        suffix: read_tensor(
            layer, [key], layout if suffix == main else Layout([]), slots[suffix].current, state
        )
        for suffix, key in keys.items()
    }


def _read_weight_norm(
    norm: Norm, keys: dict[str, str], layout: Layout, slots: dict[str, Slot], state: PaddleState
) -> dict[str, Tensor]:
    """weight = g * v / |v|, with one norm for each index along `dim`."""
    like_g, like_v = slots["_g"].current, slots["_v"].current
    g = state.tensor(keys["_g"], like_g)
    if g.dim() > 1:  # as Paddle never stores it, so the caller has converted both parts already
        return {
            suffix: read_tensor(norm.layer, [key], Layout([]), slots[suffix].current, state)
            for suffix, key in keys.items()
        }
    v = read_tensor(norm.layer, [keys["_v"]], layout, like_v, state)
    torch_dim = norm.dim if norm.dim == WHOLE_TENSOR else norm.dim % v.dim()
    dim = WHOLE_TENSOR
    if g.numel() > 1:
        paddle_default = 1 if layout.transposed else 0
        dim = _find_dim(norm, keys["_g"], v.shape, layout, state, paddle_default, torch_default=0)
        g = g.reshape([-1 if each == dim else 1 for each in range(v.dim())])

    if dim != torch_dim:
        # The same weight, split along torch's dim.
        v = _unit_vectors(v.double(), dim) * g.double()
        g = torch.norm_except_dim(v, 2, torch_dim)
    # Where v is all 0, Paddle's weight is 0, and torch would divide 0 by 0.
    is_zero = torch.norm_except_dim(v.double(), 2, torch_dim) == 0
    g = torch.where(is_zero, 0.0, g)
    return {"_g": g.reshape(like_g.shape), "_v": torch.where(is_zero, 1.0, v)}


def _unit_vectors(v: Tensor, dim: int) -> Tensor:
    return v / torch.norm_except_dim(v, 2, dim).clamp(min=1e-12)  # Paddle's epsilon


def _read_spectral_norm(
    norm: Norm, keys: dict[str, str], layout: Layout, like: Tensor, state: PaddleState
) -> dict[str, Tensor]:
    """weight = orig / (u @ matrix @ v), where the matrix has a row for each index along `dim`."""
    orig = read_tensor(norm.layer, [keys["_orig"]], layout, like, state)
    u, v = state.tensor(keys["_u"], like), state.tensor(keys["_v"], like)
    if u.dim() != 1 or v.dim() != 1 or len(u) * len(v) != orig.numel():
        raise Mismatch(
            f"{keys['_u']!r} and {keys['_v']!r} should be vectors that span a weight of shape "
            f"{tuple(orig.shape)}, but have shapes {tuple(u.shape)} and {tuple(v.shape)}"
        )
    # Both libraries default to the dimension of the outputs.
    default = 1 if isinstance(norm.layer.module, _TRANSPOSED_CONVOLUTIONS) else 0
    dim = _find_dim(norm, keys["_u"], orig.shape, layout, state, default, torch_default=default)
    if dim == norm.dim % orig.dim():
        return {"_orig": orig, "_u": u, "_v": v}
    if orig.dim() == 2:  # then torch's matrix is the transpose of Paddle's
        return {"_orig": orig, "_u": v, "_v": u}
    raise Mismatch(f"{keys['_u']!r} is for dimension {dim}; give torch's spectral_norm dim={dim}")


def _find_dim(
    norm: Norm,
    key: str,
    shape: torch.Size,
    layout: Layout,
    state: PaddleState,
    paddle_default: int,
    torch_default: int,
) -> int:
    """Paddle's `dim`. The vector at `key` has an element for each index along it."""
    (size,) = state.shape(key)
    fitting = [dim for dim, each in enumerate(shape) if each == size]
    stated = state.norm_dim(norm.layer)
    if stated is not None:
        dims = list(range(len(shape)))
        dims_in_paddle_order = dims[::-1] if layout.transposed else dims
        if -len(shape) <= stated < len(shape) and dims_in_paddle_order[stated] in fitting:
            return dims_in_paddle_order[stated]
        raise Mismatch(f"{key!r} has {size} elements, so it cannot be for the stated dim={stated}")
    if not fitting:
        raise Mismatch(f"{key!r} has {size} elements, which fit no dimension of {tuple(shape)}")
    if len(fitting) == 1:
        return fitting[0]

    # Any other dim on torch's layer suggests that Paddle's layer did not use its default either.
    torch_dim = norm.dim % len(shape) if norm.is_spectral else norm.dim
    if paddle_default in fitting and torch_dim in (paddle_default, torch_default):
        return paddle_default
    raise Mismatch(
        f"{key!r} fits several dimensions of its weight; pass the dim of Paddle's layer, as in "
        f"norm_dims={{{norm.layer.path!r}: dim}}"
    )
