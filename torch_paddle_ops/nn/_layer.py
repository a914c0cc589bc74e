"""The base of the layers: their repr, and the tensors that they are built with."""

from collections.abc import Callable
from typing import Any, ClassVar

import torch
from torch import Tensor

from .._core.torch_private import without_load_hook
from .._core.warning import warn
from ..ops._support import checks as check


class Layer(torch.nn.Module):
    """A layer whose options are attributes, some of which may be tensors.

    A tensor option, such as class weights, is a buffer unless it was given as a Parameter. It is
    saved in ``state_dict``. A checkpoint may lack it, as Paddle's and those of format 1 do, and the
    layer then keeps the values that it was built with.
    """

    _options: ClassVar[tuple[str, ...]]  # the attributes that repr shows
    _tensor_options: ClassVar[tuple[str, ...]] = ()
    # The buffers that to_empty() took off the meta device, and that have not been loaded since.
    _without_values: frozenset[str] = frozenset()

    def __init__(self) -> None:
        super().__init__()
        self._register_load_hook()

    def extra_repr(self) -> str:
        def show(value: object) -> str:
            return f"Tensor{tuple(value.shape)}" if isinstance(value, Tensor) else repr(value)

        options = self._option_values().items()
        return ", ".join(f"{name}={show(value)}" for name, value in options if value is not None)

    def _option_values(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._options}

    def _set_number(self, name: str, given: Any, checked: float) -> None:
        """A 0-d tensor is kept as it was given, so that a schedule can change it in place."""
        setattr(self, name, given if isinstance(given, Tensor) else checked)

    def _set_per_class(self, name: str, values: Tensor | None, classes: int | None = None) -> None:
        if values is not None:
            check.per_class(type(self).__name__, name, values, classes)
        self._set_tensor(name, values)

    def _set_tensor(self, name: str, values: Tensor | None) -> None:
        if isinstance(values, torch.nn.Parameter):
            self.register_parameter(name, values)
        else:
            self.register_buffer(name, values)

    def optional_buffers(self) -> dict[str, Tensor]:
        """The buffers that a checkpoint may lack."""
        buffers = dict(self.named_buffers(recurse=False, remove_duplicate=False))
        return {name: buffers[name] for name in self._tensor_options if name in buffers}

    def _register_load_hook(self) -> None:
        if self._tensor_options:
            self.register_load_state_dict_pre_hook(Layer._reconcile_checkpoint)

    def _reconcile_checkpoint(self, state_dict: dict[str, Any], prefix: str, *_: Any) -> None:
        """Gives torch's copy of a checkpoint just those tensor options that this layer has."""
        layer = type(self).__name__
        buffers = self.optional_buffers()
        for name in self._tensor_options:
            key = prefix + name
            if key in state_dict and getattr(self, name) is None:
                warn(f"{layer}: passing over {key!r}, since this layer was built without {name}")
                del state_dict[key]
            elif key in state_dict:
                self._without_values -= {name}
            elif name in buffers:
                state_dict[key] = buffers[name]
                if buffers[name].is_meta or name in self._without_values:
                    warn(
                        f"{layer}: the checkpoint has no {key!r}, and {name} was on the meta "
                        "device, so it holds no values; assign them"
                    )

    def __getstate__(self) -> dict[str, Any]:
        # The hook would write private names, ours and torch's, into every user's pickle.
        return without_load_hook(super().__getstate__(), Layer._reconcile_checkpoint)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._register_load_hook()
        for name in self._tensor_options:
            if name in self._buffers:  # format 1 left them out of state_dict
                self.register_buffer(name, self._buffers[name], persistent=True)

    def _apply(self, fn: Callable[[Tensor], Tensor], *args: Any, **kwargs: Any) -> "Layer":
        """Keeps the buffers' values through to_empty(), since a checkpoint may lack them.

        torch has no hook for this, and a parent's to_empty() calls only its children's _apply.
        """
        before = self.optional_buffers()
        super()._apply(fn, *args, **kwargs)
        for name, tensor in self.optional_buffers().items():
            if before[name].is_meta:
                self._without_values |= {name}
            elif tensor is not before[name]:
                tensor.detach().copy_(before[name].detach())
        return self
