"""The base of the layers: their repr, and the weights and priors that they hold."""

from collections.abc import Callable
from typing import Any, ClassVar

import torch
from torch import Tensor

from ..ops._support import checks as check
from ..ops._support.options import warn


class Layer(torch.nn.Module):
    _options: ClassVar[tuple[str, ...]]
    _per_class: ClassVar[tuple[str, ...]] = ()
    # Those that left the meta device, and have not been loaded since.
    _without_values: frozenset[str] = frozenset()

    def extra_repr(self) -> str:
        def show(value: object) -> str:
            return f"Tensor{tuple(value.shape)}" if isinstance(value, Tensor) else repr(value)

        options = {name: getattr(self, name) for name in self._options}
        return ", ".join(f"{k}={show(v)}" for k, v in options.items() if v is not None)

    def _hold_number(self, name: str, given: Any, checked: float) -> None:
        """A tensor is kept as it is, so that a schedule can change it in place."""
        setattr(self, name, given if isinstance(given, Tensor) else checked)

    def _hold_per_class(self, name: str, values: Tensor | None, classes: int | None = None) -> None:
        if values is not None:
            check.per_class(type(self).__name__, name, values, classes)
        self._hold(name, values)

    def _hold(self, name: str, values: Tensor | None) -> None:
        if isinstance(values, torch.nn.Parameter):
            self.register_parameter(name, values)
        else:
            self.register_buffer(name, values)

    def _held(self) -> dict[str, Tensor]:
        buffers = dict(self.named_buffers(recurse=False, remove_duplicate=False))
        return {name: buffers[name] for name in self._per_class if name in buffers}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        for name in self._per_class:  # format 1 left them out of state_dict
            if name in self._buffers:
                self.register_buffer(name, self._buffers[name])

    def _apply(self, fn: Callable[[Tensor], Tensor], *args: Any, **kwargs: Any) -> "Layer":
        """Keeps the values through to_empty(), since a checkpoint may lack them."""
        before = self._held()
        super()._apply(fn, *args, **kwargs)
        for name, tensor in self._held().items():
            if before[name].is_meta:
                self._without_values |= {name}
            elif tensor is not before[name]:
                tensor.detach().copy_(before[name].detach())
        return self

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: Any,
        strict: bool,
        missing_keys: list[str],
        *rest: Any,
    ) -> None:
        layer, held, absent = type(self).__name__, self._held(), set()
        for name in self._per_class:
            key = prefix + name
            if key in state_dict and getattr(self, name) is None:
                warn(f"{layer}: passing over {key!r}, since this layer was built without {name}")
                state_dict = {k: value for k, value in state_dict.items() if k != key}
            elif key in state_dict:
                self._without_values -= {name}
            elif name in held:
                absent.add(key)
                if held[name].is_meta or name in self._without_values:
                    warn(
                        f"{layer}: the checkpoint has no {key!r}, and {name} was on the meta "
                        "device, so it holds no values; assign them"
                    )
        super()._load_from_state_dict(
            state_dict, prefix, local_metadata, strict, missing_keys, *rest
        )
        missing_keys[:] = [key for key in missing_keys if key not in absent]
