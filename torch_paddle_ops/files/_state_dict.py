"""Fills a torch module from a Paddle state dict, converting by the type of each submodule."""

import contextlib
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from torch import Tensor, nn

from ..nn._layer import Layer as PackageLayer
from . import _advice as advice
from ._layouts import Layout, layout_of, read_tensor, take_keys
from ._norms import Norm, find_norms, read_norm
from ._paddle_state import Mismatch, PaddleState, Rename
from ._sharing import (
    agreed_value,
    check_padding_row_under_norm,
    group_by_tensor,
    is_embedding,
    with_padding_row_zeroed,
)
from ._slots import Layer, Slot, find_layers, find_slots


def set_state_dict(
    module: nn.Module,
    state: Mapping[str, Any],
    *,
    rename: Rename | None = None,
    strict: bool = True,
    compat_linears: Collection[str] = (),
    norm_dims: Mapping[str, int] | None = None,
) -> Any:
    """Copies a Paddle model's weights into a torch module with the same attribute names.

    It converts each tensor by the type of its layer, and sees through the wrappers of
    ``torch.compile``, ``DataParallel`` and DDP. If anything is wrong, all of it is reported, and
    nothing has been changed.

    Args:
        module: The torch model.
        state: What ``load`` gave for the Paddle model's ``state_dict()``.
        rename: A dict or a function from a Paddle key to the key that a Paddle layer would have at
            that place in ``module``, or to ``None`` to drop it.
        strict: Whether missing and unexpected keys are errors. Wrong shapes always are.
        compat_linears: The paths of the layers that are ``paddle.compat.nn.Linear``, whose weight
            is not transposed. A path may hold wildcards, as in ``"blocks.*.fc"``.
        norm_dims: From such paths to the ``dim`` of Paddle's ``weight_norm`` or ``spectral_norm``.
            It is needed where ``dim`` is not the default, and the weight's shape does not show it.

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
    if isinstance(compat_linears, str):
        compat_linears = [compat_linears]
    _check_keywords(compat_linears, norm_dims)
    paddle_state = PaddleState(state, rename, compat_linears, norm_dims or {})
    torch_state = module.state_dict(keep_vars=True)
    layers = find_layers(module)
    conversion = _Conversion(layers, find_slots(torch_state, layers), paddle_state)

    problems = paddle_state.problems + conversion.problems
    problems += paddle_state.unmatched_paths(
        linears=[each for each in layers if each.is_a(nn.Linear) or each.may_have_lost_its_type()],
        with_norms=[each for each in layers if any(find_norms(each))],
    )
    unexpected = paddle_state.unexpected_keys()
    if strict:
        by_prefix = {layer.paddle_prefix: layer for layer in layers}
        for slot in conversion.missing:
            problems.append(f"{slot.key!r} is missing{advice.for_missing_key(slot, paddle_state)}")
        for key in unexpected:
            hint = advice.for_unexpected_key(key, paddle_state.values[key], by_prefix)
            problems.append(f"{key!r} is unexpected{hint}")
    if problems:
        raise RuntimeError("\n  ".join(["set_state_dict: nothing was loaded, because", *problems]))

    torch_state.update({slot.key: value for slot, value in conversion.values.items()})
    result = module.load_state_dict(torch_state)
    missing = [slot.key for slot in conversion.missing]
    return result._replace(missing_keys=missing, unexpected_keys=unexpected)


def _check_keywords(compat_linears: Any, norm_dims: Any) -> None:
    is_paths = isinstance(compat_linears, Collection)
    if not (is_paths and all(isinstance(path, str) for path in compat_linears)):
        raise TypeError(
            'set_state_dict: compat_linears should be a list of paths, or "*" for all, but got '
            f"{compat_linears!r:.80}"
        )
    if norm_dims is None:
        return
    is_dict = isinstance(norm_dims, Mapping)
    if not (is_dict and all(isinstance(k, str) and type(v) is int for k, v in norm_dims.items())):
        raise TypeError(
            'set_state_dict: norm_dims should be a dict from paths to ints, as in {"*": 1}, but '
            f"got {norm_dims!r:.80}"
        )


class _Conversion:
    """Finds the value of every slot, and changes nothing."""

    def __init__(self, layers: list[Layer], slots: list[Slot], state: PaddleState) -> None:
        self.values: dict[Slot, Tensor] = {}
        self.missing: list[Slot] = []
        self.problems: list[str] = []
        self._state = state

        # The parts of a norm are converted together, before the rest.
        self._norm_parts: dict[Slot, Tensor | None] = {}
        self._in_failed_norm: set[Slot] = set()
        by_key = {slot.key: slot for slot in slots}
        for layer in layers:
            for norm in find_norms(layer):
                keys = {suffix: layer.torch_prefix + name for suffix, name in norm.names.items()}
                if all(key in by_key for key in keys.values()):
                    self._convert_norm(norm, {suffix: by_key[key] for suffix, key in keys.items()})
        for group in group_by_tensor(slots):
            if self._in_failed_norm.isdisjoint(group):
                with self._noting_problems():
                    self._convert_tensor(group)

    @contextlib.contextmanager
    def _noting_problems(self) -> Iterator[None]:
        try:
            yield
        except Mismatch as mismatch:
            self.problems += mismatch.args

    def _convert_norm(self, norm: Norm, slots: dict[str, Slot]) -> None:
        try:
            for slot in slots.values():
                _check_has_memory(slot, slot.key)
            parts = read_norm(norm, slots, self._state)
            if len(parts) == len(slots):
                weight = parts["_orig"] if norm.is_spectral else parts["_g"] * parts["_v"]
                check_padding_row_under_norm(slots["_v"], weight)
        except Mismatch as mismatch:
            self.problems += mismatch.args
            self._in_failed_norm.update(slots.values())
        else:
            self._norm_parts.update({slot: parts.get(suffix) for suffix, slot in slots.items()})

    def _convert_tensor(self, group: list[Slot]) -> None:
        """`group` holds the slots of one tensor. It is enough if the state has one of them."""
        is_tied_to_embedding = any(map(is_embedding, group))
        problems_before = len(self.problems)
        readings = {}
        for slot in group:
            with self._noting_problems():
                if found := self._readings(slot, is_tied_to_embedding):
                    readings[slot] = found
        if len(self.problems) > problems_before:
            return
        if not readings:
            self.missing += [slot for slot in group if not _may_be_absent(slot)]
            return
        value = with_padding_row_zeroed(group, agreed_value(readings))
        self.values.update(dict.fromkeys(group, value))

    def _readings(self, slot: Slot, is_tied_to_embedding: bool) -> list[Tensor]:
        """What the state's value for a slot may mean, likeliest first. Empty if it has none."""
        if slot in self._norm_parts:
            part = self._norm_parts[slot]
            return [] if part is None else [part]
        layer, state = slot.layer, self._state
        if layer is None:
            raise Mismatch(f"{slot.key!r} names no submodule, so its layout in Paddle is unknown")
        is_sized = isinstance(slot.current, Tensor) and not nn.parameter.is_lazy(slot.current)
        shape = tuple(slot.current.shape) if is_sized else ()
        layout = layout_of(layer, _name_before_parametrizing(slot.name), shape, state)
        # `rename` may have given it torch's own name. Only that can fill a parametrization.
        spellings = [] if _is_parametrized(slot.name) else layout.spellings
        keys = take_keys(layer, spellings, state) or take_keys(layer, [(slot.name,)], state)
        if not keys:
            return []
        _check_has_memory(slot, keys[0])

        layouts = [layout]
        if is_tied_to_embedding and layout.transposed:
            # Paddle's tied head holds the embedding's own tensor, and transposes it in its product.
            # A file may also hold a true Linear's transposed copy.
            both = [Layout([]), layout]
            fitting = [each for each in both if each.stored_shape(shape) == state.shape(keys[0])]
            layouts = fitting or layouts
        return [read_tensor(layer, keys, each, slot.current, state) for each in layouts]


def _name_before_parametrizing(name: str) -> str:
    """The tensor whose layout a slot has. Pruning renames `weight` to `weight_orig`."""
    match name.split("."):
        case ["parametrizations", plain_name, "original"]:
            return plain_name
    return "weight" if name == "weight_orig" else name


def _is_parametrized(name: str) -> bool:
    return name == "weight_orig" or name.startswith("parametrizations.")


def _check_has_memory(slot: Slot, key: str) -> None:
    current = slot.current
    if not isinstance(current, Tensor) or nn.parameter.is_lazy(current) or current.is_meta:
        raise Mismatch(f"{key!r} has no tensor to fill; run a lazy module once, or call to_empty()")


def _may_be_absent(slot: Slot) -> bool:
    if slot.name == "num_batches_tracked":
        return True
    module = slot.layer.module if slot.layer else None
    return isinstance(module, PackageLayer) and slot.name in module.optional_buffers()
