"""The base of the fused layers, whose weights lie as the back end that runs them wants.

They are *packed* while the CPU's kernels can run the layer, and otherwise have torch's layout. That
changes when the layer is moved or cast, and not in a call. A pickle always has torch's layout, so
that the kernels are free to change theirs.
"""

import threading
from collections.abc import Callable
from multiprocessing.reduction import ForkingPickler
from typing import Any

import torch
from torch import Tensor, nn
from torch.compiler import is_dynamo_compiling

from ..._core.torch_private import is_still_loading, with_buffers
from ...ops._support.fused_layers import kernels_take
from ._versions import STORED_FORMAT, UNMARKED_FORMAT, check_format

_PACKING = threading.Lock()


class LaidOut(nn.Module):
    _awaits_values = False  # whether it was unpickled before its tensors were filled

    def __init_subclass__(cls) -> None:
        ForkingPickler.register(cls, _reduce_for_another_process)

    def _any_tensor(self) -> Tensor:
        """One that has the layer's device and dtype."""
        raise NotImplementedError

    def _plain_buffers(self) -> dict[str, Tensor | None]:
        """What a pickle holds in place of those that are for the kernels."""
        raise NotImplementedError

    def _change_layout(self, packed: bool) -> None:
        """It does nothing if the weights already lie so."""
        raise NotImplementedError

    def _leave_format_3(self) -> None:
        """Renames what a pickle of that format holds. It cannot read a tensor's values yet."""

    def _lay_out(self) -> None:
        with _PACKING, torch.inference_mode(False), torch.no_grad():
            self._change_layout(packed=kernels_take(self._any_tensor()))
            vars(self).pop("_awaits_values", None)

    def packs_late(self) -> bool:
        """Whether a call has had to lay out the weights, and should start again."""
        if not self._awaits_values or is_dynamo_compiling():
            return False
        self._lay_out()
        return True

    def _apply(self, fn: Callable[[Tensor], Tensor], *args: Any, **kwargs: Any) -> "LaidOut":
        """torch has no hook for .to() and its kin."""
        will_be_packed = kernels_take(fn(self._any_tensor().new_empty(0)))
        if not will_be_packed:
            self._change_layout(packed=False)

        def convert(tensor: Tensor) -> Tensor:
            if tensor.dim() == 4 and not will_be_packed:
                return fn(tensor)
            # A flat tensor keeps its order under .to(memory_format=...).
            return fn(tensor.flatten()).view(tensor.shape)

        super()._apply(convert, *args, **kwargs)
        self._lay_out()
        return self

    def __getstate__(self) -> dict[str, Any]:
        return with_buffers(super().__getstate__(), self._plain_buffers()) | {
            "format": STORED_FORMAT
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        version = vars(self).pop("format", UNMARKED_FORMAT)
        check_format(version)
        if version == UNMARKED_FORMAT:
            self._leave_format_3()
        if is_still_loading(self._any_tensor()):
            self._awaits_values = True
        else:
            self._lay_out()


def _reduce_for_another_process(layer: LaidOut) -> tuple[Any, ...]:
    """It shares the tensors as they lie. Unpacked ones would be freed before it had opened them."""
    return _with_state, (type(layer), nn.Module.__getstate__(layer))


def _with_state(kind: type[LaidOut], state: dict[str, Any]) -> LaidOut:
    layer = kind.__new__(kind)
    nn.Module.__setstate__(layer, state)
    return layer
