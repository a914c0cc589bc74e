"""A Paddle state dict, as set_state_dict reads it, with what the caller has said about it."""

import fnmatch
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ._slots import Layer

Rename = Mapping[str, str | None] | Callable[[str], str | None]


class Mismatch(Exception):
    """Each argument is a sentence about a value that cannot be loaded."""


class PaddleState:
    """It remembers which keys have been asked for, so that the others can be reported."""

    def __init__(
        self,
        state: Mapping[str, Any],
        rename: Rename | None,
        compat_linears: Collection[str],
        norm_dims: Mapping[str, int],
    ) -> None:
        self.values: dict[str, Any] = {}
        self.problems: list[str] = []
        for key, value in state.items():
            new_key = rename(key) if callable(rename) else (rename or {}).get(key, key)
            if new_key in self.values:
                self.problems.append(f"more than one key is renamed to {new_key!r}")
            if new_key is not None:
                self.values[new_key] = value
        self._used: set[str] = set()
        self._compat_linears = compat_linears
        self._norm_dims = norm_dims

    def key_of(self, layer: Layer, name: str) -> str | None:
        """The key of one of a layer's tensors. `rename` may also have given it torch's prefix."""
        keys = (layer.paddle_prefix + name, layer.torch_prefix + name)
        return next((key for key in keys if key in self.values), None)

    def take(self, layer: Layer, name: str) -> str | None:
        """As key_of, and the key then counts as expected."""
        key = self.key_of(layer, name)
        if key is not None:
            self._used.add(key)
        return key

    def unexpected_keys(self) -> list[str]:
        return [key for key in self.values if key not in self._used]

    def shape(self, key: str) -> tuple[int, ...]:
        value = self.values[key]
        if getattr(value, "shape", None) is None:
            raise Mismatch(f"{key!r} should be a tensor, but is a {type(value).__name__}")
        return tuple(value.shape)

    def tensor(self, key: str, like: Tensor) -> Tensor:
        """The value of a key, if it can fill a tensor of the dtype of `like`."""
        self.shape(key)
        value = self.values[key]
        if isinstance(value, np.ndarray) and value.dtype.kind not in "biufc":
            raise Mismatch(f"{key!r} should hold numbers, but is {value.dtype}")
        tensor = torch.as_tensor(value).detach()
        if like.is_floating_point() and not tensor.is_floating_point():
            # Quantised weights, or the bits of a bfloat16 as Paddle's own numpy() gives them.
            raise Mismatch(f"{key!r} should be floating, but is {value.dtype}")
        return tensor

    def is_compat_linear(self, layer: Layer) -> bool:
        return any(_matches(layer, pattern) for pattern in self._compat_linears)

    def norm_dim(self, layer: Layer) -> int | None:
        """A layer's own path wins over wildcards."""
        if layer.path in self._norm_dims:
            return self._norm_dims[layer.path]
        dims = {dim for pattern, dim in self._norm_dims.items() if _matches(layer, pattern)}
        if len(dims) > 1:
            raise Mismatch(f"norm_dims gives the layer {layer.path!r} the dims {sorted(dims)}")
        return next(iter(dims), None)

    def unmatched_paths(self, linears: list[Layer], with_norms: list[Layer]) -> list[str]:
        """A problem for each path that has no effect, and so is probably a mistake."""
        problems = []
        for patterns, layers, kind in (
            (self._compat_linears, linears, "Linear"),
            (self._norm_dims, with_norms, "layer with a weight norm or a spectral norm"),
        ):
            for pattern in patterns:
                if not any(_matches(layer, pattern) for layer in layers):
                    problems.append(f"the path {pattern!r} matches no {kind}")
        return problems


def _matches(layer: Layer, pattern: str) -> bool:
    return fnmatch.fnmatchcase(layer.path, pattern)
