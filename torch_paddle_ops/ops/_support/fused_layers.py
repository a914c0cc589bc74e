"""The kernels of optimize_for_inference's layers, and the layouts of their weights.

csrc/jobs/convolution.h and lstm.h describe both. They serve float32 on the CPU, with no gradient.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from ..._core.extension import HAS_LIBRARY, native
from ..._core.kernel import Kernel
from ..._core.route import needs_gradient, runs_plainly

_IN_ORDER = [
    "none",
    "clamp",
    "leaky_relu",
    "hardsigmoid",
    "hardswish",
    "sigmoid",
    "silu",
    "gelu",
    "tanh",
]
ACTIVATIONS = {name: number for number, name in enumerate(_IN_ORDER)}

_PANEL = 16
# Those of csrc/cpu/convolution/winograd.h, apart from the one at infinity.
_WINOGRAD_POINTS = (0.0, 0.625, -0.625, 1.5, -1.5)


def kernels_take(weight: Tensor) -> bool:
    return HAS_LIBRARY and weight.is_cpu and weight.dtype is torch.float32


def kernels_are_fast_on(weight: Tensor) -> bool:
    """On an x86 without AVX2, torch's own are the better choice."""
    return kernels_take(weight) and native.instruction_set != "baseline"


def pack(weight: Tensor) -> Tensor:
    """From (outputs, ...) to (panels, ..., 16)."""
    spare = weight.new_zeros(-len(weight) % _PANEL, *weight.shape[1:])
    return torch.cat([weight, spare]).unflatten(0, (-1, _PANEL)).movedim(1, -1).contiguous()


def unpack(panels: Tensor, outputs: int) -> Tensor:
    return panels.movedim(-1, 1).flatten(0, 1)[:outputs]


def pack_for_winograd(weight: Tensor) -> Tensor:
    """From (outputs, inputs, 3, 3) to (36, panels, inputs, 16)."""
    points = torch.tensor(_WINOGRAD_POINTS, dtype=torch.float64, device=weight.device)
    # Each row evaluates a filter at one point, and divides by that point's Lagrange denominator.
    denominators = (points[:, None] - points).fill_diagonal_(1).prod(1, keepdim=True)
    finite = torch.linalg.vander(points, N=3) / denominators
    rows = torch.cat([finite, finite.new_tensor([[0, 0, 1]])])
    transformed = torch.kron(rows, rows) @ pack(weight.flatten(2)).double()
    return transformed.movedim(2, 0).to(weight.dtype, memory_format=torch.contiguous_format)


def way_to_call(
    kernel: Kernel, x: Tensor, weight: Tensor, residual: Tensor | None
) -> Callable[..., Any] | None:
    """None where the kernel cannot run."""
    if not (HAS_LIBRARY and x.is_cpu and x.dtype is weight.dtype is torch.float32):
        return None
    if torch.is_autocast_enabled("cpu") or not (residual is None or residual.dtype is x.dtype):
        return None
    if not is_dynamo_compiling():
        return kernel.binding if native.route(x, weight, residual) == native.KERNEL else None
    has_gradient = needs_gradient(x) or (residual is not None and needs_gradient(residual))
    return kernel.registered if runs_plainly(x, weight, residual) and not has_gradient else None


def convolved_shape(
    x: Tensor, taps: Sequence[int], window: Sequence[int], channels: int
) -> tuple[int, ...]:
    """`window` holds the two strides, the two paddings and the two dilations."""
    down, across, top, left, row_dilation, column_dilation = window
    height = (x.shape[2] + 2 * top - (taps[0] - 1) * row_dilation - 1) // down + 1
    width = (x.shape[3] + 2 * left - (taps[1] - 1) * column_dilation - 1) // across + 1
    return x.shape[0], channels, height, width


def _fake_conv2d(
    x: Tensor, weight: Tensor, _: Any, bias: Tensor, __: Any, window: Sequence[int], *___: Any
) -> Tensor:
    taps = weight.shape[:2] if weight.dim() == 3 else weight.shape[1:3]
    images, channels, height, width = convolved_shape(x, taps, window, len(bias))
    return x.new_empty(images, height, width, channels).permute(0, 3, 1, 2)


def _fake_linear(x: Tensor, weight: Tensor, bias: Tensor, *_: Any) -> Tensor:
    return x.new_empty(*x.shape[:-1], len(bias))


def _fake_lstm(gates: Tensor, weight: Tensor, hidden: Tensor, cell: Tensor) -> tuple[Tensor, ...]:
    out = gates.new_empty(*gates.shape[:2], gates.shape[2] // 4)
    return out, gates.new_empty(hidden.shape), gates.new_empty(cell.shape)


lstm_kernel = Kernel("fused_lstm", _fake_lstm)
conv2d_kernel = Kernel("fused_conv2d", _fake_conv2d)
linear_kernel = Kernel("fused_linear", _fake_linear)
