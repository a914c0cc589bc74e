"""The base of the fused layers, whose weights lie as the back end that runs them wants.

A layer is *packed* while the CPU's kernels can run it, and otherwise has torch's layout. It changes
layout when it is moved or cast, and never in a usual call. What is stored is always in torch's
layout, so that the kernels are free to change theirs.
"""

import threading
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.compiler import is_dynamo_compiling

from ..._core.torch_private import is_still_loading, with_buffers
from ...ops._support import fused_layers
from ._versions import STORED_FORMAT, UNMARKED_FORMAT, check_format

_PACKING = threading.Lock()


class LaidOut(nn.Module):
    # The buffers that `_pack` fills. Neither a pickle nor a state dict holds them.
    _packed_names: tuple[str, ...]
    is_packed: bool

    def _any_tensor(self) -> Tensor:
        """One that has the layer's device and dtype in either layout."""
        raise NotImplementedError

    def _pack(self) -> None:
        raise NotImplementedError

    def _plain_buffers(self) -> dict[str, Tensor]:
        """Those that are stored, in torch's layout."""
        raise NotImplementedError

    def _leave_format_3(self) -> None:
        """Gives today's members to a layer of that format, without reading any tensor's values."""
        raise NotImplementedError

    def _unpack(self) -> None:
        for name, tensor in self._plain_buffers().items():
            self.register_buffer(name, tensor)
        self._clear_packed()

    def _clear_packed(self) -> None:
        self.is_packed = False
        for name in self._packed_names:
            self.register_buffer(name, None, persistent=False)

    def _lay_out(self) -> None:
        with torch.inference_mode(False), torch.no_grad():
            self._unpack()
            if fused_layers.kernels_take(self._any_tensor()):
                self._pack()
                self.is_packed = True

    def _packs_late(self) -> bool:
        """For a call that the kernels could serve, on a layer that was unpickled without values."""
        if not is_dynamo_compiling():
            with _PACKING:
                if not self.is_packed:
                    self._lay_out()
        return self.is_packed

    def _apply(self, fn: Callable[[Tensor], Tensor], *args: Any, **kwargs: Any) -> "LaidOut":
        """torch has no hook for .to() and its kin."""
        if self.is_packed and fused_layers.kernels_take(fn(self._any_tensor().new_empty(0))):
            # Flat tensors keep their order under .to(memory_format=...).
            return super()._apply(lambda each: fn(each.flatten()).view(each.shape), *args, **kwargs)
        self._unpack()
        super()._apply(fn, *args, **kwargs)
        self._lay_out()
        return self

    def __getstate__(self) -> dict[str, Any]:
        state = with_buffers(super().__getstate__(), self._plain_buffers())
        del state["is_packed"]
        return state | {"format": STORED_FORMAT}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        version = vars(self).pop("format", UNMARKED_FORMAT)
        check_format(version)
        if version == UNMARKED_FORMAT:
            self._leave_format_3()
        else:
            self._clear_packed()
        if not is_still_loading(self._any_tensor()):
            self._lay_out()
