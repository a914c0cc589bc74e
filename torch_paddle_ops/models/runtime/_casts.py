"""Casts a model without making a finite number infinite, or dropping an imaginary part."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from ..._core.torch_private import holds_its_values
from ._in_torch import BATCH_NORMS
from .linear import at_least_float32

Conversion = Callable[[Tensor], Tensor]


def overflows(tensor: Tensor, dtype: torch.dtype) -> bool:
    limit = torch.finfo(dtype).max
    if not tensor.is_floating_point() or torch.finfo(tensor.dtype).max <= limit:
        return False
    if not (holds_its_values(tensor) and tensor.numel()):
        return False
    lowest, highest = torch.aminmax(tensor.detach())
    is_inside = -limit <= lowest and highest <= limit  # which is quick, and usually so
    return not is_inside and bool((tensor.isfinite() & tensor.to(dtype).isinf()).any())


@dataclass
class _Cast:
    """A conversion with exceptions, which it knows by their ids."""

    convert: Conversion
    example: Tensor  # of its results
    kept: set[int] = field(default_factory=set)
    saturated: set[int] = field(default_factory=set)

    def __call__(self, tensor: Tensor) -> Tensor:
        if tensor.is_complex():  # torch's .to(torch.float64) would keep only the real part
            parts = self.convert(torch.view_as_real(tensor.resolve_conj()))
            return torch.view_as_complex(at_least_float32(parts).contiguous())
        if id(tensor) in self.kept and tensor.is_floating_point():
            return tensor.to(self.example.device, torch.float32)
        if id(tensor) in self.saturated:
            lowest = torch.finfo(self.example.dtype).min
            tensor = torch.where(tensor.isinf(), tensor, tensor.clamp(min=lowest))
        return self.convert(tensor)


def without_loss(model: nn.Module, convert: Conversion) -> Conversion:
    """`convert` is what Module.to would apply to each tensor. It raises before anything changes."""
    if isinstance(convert, _Cast):  # a module around this one has looked already
        return convert
    example = convert(torch.empty(0, dtype=torch.float32, device="cpu"))
    cast = _Cast(convert, example)
    if example.dtype not in (torch.float16, torch.bfloat16):
        return cast
    for path, layer in model.named_modules():
        tensors = dict(layer.named_parameters(recurse=False)) | dict(
            layer.named_buffers(recurse=False)
        )
        for name, tensor in tensors.items():
            if not overflows(tensor, example.dtype):
                continue
            if isinstance(layer, BATCH_NORMS):
                # torch's batch norm takes half precision beside float32 tensors of its own.
                gradients = [each.grad for each in layer.parameters() if each.grad is not None]
                cast.kept.update(map(id, [*tensors.values(), *gradients]))
            elif re.fullmatch(r"constant(_\d+)?", name):
                cast.kept.add(id(tensor))
            elif _is_mask(tensor, example.dtype):
                cast.saturated.add(id(tensor))
            else:
                key = f"{path}.{name}" if path else name
                raise ValueError(
                    f"{key!r} holds {tensor.abs().max().item():.3g}, which "
                    f"{example.dtype} cannot. Use autocast, or a dtype of larger range"
                )
    return cast


def _is_mask(tensor: Tensor, dtype: torch.dtype) -> bool:
    """Zeros and very low numbers, which only need to stay very low."""
    return not tensor.requires_grad and bool(
        ((tensor == 0) | (tensor < torch.finfo(dtype).min)).all()
    )
