"""Fills a torch module from a Paddle state dict, converting by the type of each submodule."""

import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ..nn._layer import Layer

Rename = Mapping[str, str | None] | Callable[[str], str | None]

_BATCH_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.SyncBatchNorm)
_INSTANCE_NORMS = (nn.InstanceNorm1d, nn.InstanceNorm2d, nn.InstanceNorm3d)
_RENAMED: list[tuple[Any, dict[str, str]]] = [
    (_BATCH_NORMS, {"running_mean": "_mean", "running_var": "_variance"}),
    (_INSTANCE_NORMS, {"weight": "scale"}),
    (nn.PReLU, {"weight": "_weight"}),
]


class _Source(NamedTuple):
    """Where a torch tensor is in Paddle's layer: in `parts`, to be joined along dimension 0."""

    parts: tuple[str, ...]
    transposed: bool = False
    twin: str | None = None  # another key with the same values


def set_state_dict(
    module: nn.Module,
    state: Mapping[str, Any],
    *,
    rename: Rename | None = None,
    strict: bool = True,
) -> Any:
    """Copies a Paddle model's weights into a torch module with the same attribute names.

    It converts for linear, normalisation, PReLU, recurrent and attention layers, by their type and
    never by a shape. If anything is wrong, all of it is reported, and nothing has been changed.

    Args:
        module: The torch model.
        state: What ``load`` gave for the Paddle model's ``state_dict()``.
        rename: A dict or a function from a Paddle key to the key that a Paddle layer would have at
            that place in ``module``, or to ``None`` to drop it.
        strict: Whether missing and unexpected keys are errors. Wrong shapes always are.

    Returns:
        The ``missing_keys`` and ``unexpected_keys``, as from ``load_state_dict``.

    Example:
        >>> linear = torch.nn.Linear(2, 2, bias=False)
        >>> set_state_dict(linear, {"weight": torch.tensor([[1.0, 2], [3, 4]])})
        <All keys matched successfully>
        >>> linear(torch.tensor([1.0, 0])).tolist()
        [1.0, 2.0]
    """
    if not isinstance(module, nn.Module) or not isinstance(state, Mapping):
        raise TypeError(
            "set_state_dict: the arguments should be a torch module and a dict, such as "
            f"load(path), but got {type(module).__name__} and {type(state).__name__}"
        )
    given, problems = _renamed(state, rename)
    own, used, missing = module.state_dict(), set(), []
    layers = _layers_by_path(module)
    for key, current in own.items():
        path, _, name = key.rpartition(".")
        layer, prefix = layers.get(path), key.removesuffix(name)
        if layer is None:
            problems.append(f"{key!r} names no submodule, so its layout in Paddle is unknown")
        source = _source_of(layer, name)
        keys = [prefix + part for part in source.parts]
        if source.twin:
            used.add(prefix + source.twin)
            keys = keys if keys[0] in given else [prefix + source.twin]
        if keys[0] not in given and key in given:
            keys = [key]  # as `rename` may give it
        used.update(keys)
        if any(part not in given for part in keys):
            missing += [] if _may_be_absent(layer, name) else [key]
        elif wrong := _wrong_values(given, keys, current, source.transposed):
            problems += wrong
        else:
            parts = [torch.as_tensor(given[part]) for part in keys]
            parts = [part.T for part in parts] if source.transposed else parts
            own[key] = torch.cat(parts) if len(parts) > 1 else parts[0].reshape(current.shape)

    unexpected = [key for key in given if key not in used]
    if strict:
        problems += [f"{key!r} is missing" for key in missing]
        problems += [f"{key!r} is unexpected{_advice(layers, key)}" for key in unexpected]
    if problems:
        raise RuntimeError("\n  ".join(["set_state_dict: nothing was loaded, because", *problems]))
    result = module.load_state_dict(own)
    return result._replace(missing_keys=missing, unexpected_keys=unexpected)


def _renamed(state: Mapping[str, Any], rename: Rename | None) -> tuple[dict[str, Any], list[str]]:
    given, problems = {}, []
    for key, value in state.items():
        new = rename(key) if callable(rename) else (rename or {}).get(key, key)
        if new in given:
            problems.append(f"more than one key is renamed to {new!r}")
        if new is not None:
            given[new] = value
    return given, problems


def _layers_by_path(module: nn.Module) -> dict[str, nn.Module]:
    """The wrappers of checkpointing and FSDP leave their own step out of a state dict's keys."""
    return {
        re.sub(r"\.?_(checkpoint|fsdp)_wrapped_module", "", path).lstrip("."): layer
        for path, layer in module.named_modules(remove_duplicate=False)
    }


def _source_of(layer: nn.Module | None, name: str) -> _Source:
    if isinstance(layer, nn.Linear):
        return _Source((name,), name in ("weight", "weight_orig"))  # as spectral_norm calls it
    if isinstance(layer, nn.MultiheadAttention):
        projection, _, kind = name.partition("_proj_")
        if kind:
            letters = "qkv" if projection == "in" else projection
            return _Source(tuple(f"{letter}_proj.{kind}" for letter in letters), kind == "weight")
    if isinstance(layer, nn.RNNBase) and (match := re.fullmatch(r"(\w+)_l(\d+)(_reverse)?", name)):
        weight, depth, reverse = match.groups()
        cell = ("cell_bw" if reverse else "cell_fw") if layer.bidirectional else "cell"
        if weight == "weight_hr":
            return _Source((f"{depth}.{cell}.weight_ho",), True)
        return _Source((f"{depth}.{cell}.{weight}",), twin=name)
    for kinds, names in _RENAMED:
        if isinstance(layer, kinds):
            return _Source((names.get(name, name),))
    return _Source((name,))


def _may_be_absent(layer: nn.Module | None, name: str) -> bool:
    return name == "num_batches_tracked" or (
        isinstance(layer, Layer) and name in layer.optional_buffers()
    )


def _wrong_values(
    given: dict[str, Any], keys: list[str], current: Any, transposed: bool
) -> list[str]:
    if not isinstance(current, Tensor) or nn.parameter.is_lazy(current) or current.is_meta:
        return [f"{keys[0]!r} has no tensor to fill; run a lazy module once, or call to_empty()"]
    shape = tuple(current.shape)
    if len(keys) > 1:
        shape = (shape[0] // len(keys), *shape[1:])
    shape = shape[::-1] if transposed else shape
    problems = []
    for key in keys:
        found = getattr(given[key], "shape", None)
        if found is None:
            problems.append(f"{key!r} should be a tensor, but is a {type(given[key]).__name__}")
        elif tuple(found) != shape and (tuple(found), shape) != ((1,), ()):  # Paddle's old scalars
            problems.append(f"{key!r} should have shape {shape}, but has {tuple(found)}")
        elif current.is_floating_point() and not torch.as_tensor(given[key]).is_floating_point():
            # Quantised weights, or the bits of a bfloat16 as Paddle's own numpy() gives them.
            problems.append(f"{key!r} should be floating, but is {given[key].dtype}")
    return problems


def _advice(layers: dict[str, nn.Module], key: str) -> str:
    layer = layers.get(str(key).rpartition(".")[0])
    return "; build its layer with affine=True" if getattr(layer, "affine", None) is False else ""
