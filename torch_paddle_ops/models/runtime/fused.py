"""The layers of optimize_for_inference, which do the work of several in one kernel.

Where the kernel cannot run, as under autocast or an export, they make torch's own calls.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ...ops._support import fused_layers
from ...ops._support.fused_layers import conv2d_kernel, linear_kernel, lstm_kernel, way_to_call

# Winograd's method needs enough channels to pay for its transforms, and four times the memory.
_LEAST_WINOGRAD_CHANNELS, _MOST_WINOGRAD_FILTERS = 16, 512 * 512


class Finish(NamedTuple):
    """activation(x) * scale + shift. csrc/jobs/convolution.h says what alpha and beta mean."""

    activation: str = "none"
    alpha: float = 0.0
    beta: float = 0.0
    scale: float = 1.0
    shift: float = 0.0

    def apply(self, x: Tensor) -> Tensor:
        if self.activation == "clamp":
            is_relu = (self.alpha, self.beta) == (0, torch.inf)
            x = x.relu() if is_relu else x.clamp(self.alpha, self.beta)
        elif self.activation == "leaky_relu":
            x = F.leaky_relu(x, self.alpha)
        elif self.activation == "hardsigmoid":
            x = (x * self.alpha + self.beta).clamp(0, 1)
        elif self.activation != "none":
            x = getattr(F, self.activation)(x)
        return x if (self.scale, self.shift) == (1, 0) else x * self.scale + self.shift


class _Fused(nn.Module):
    weight: Tensor
    bias: Tensor
    coefficients: Tensor

    def __init__(self, packed: Tensor, bias: Tensor, finish: Finish) -> None:
        super().__init__()
        self.finish = finish
        self.activation = fused_layers.ACTIVATIONS.index(finish.activation)
        self.register_buffer("weight", packed)
        self.register_buffer("bias", bias.contiguous())
        self.register_buffer("coefficients", bias.new_tensor(finish[1:]), persistent=False)

    def finished(self, sums: Tensor, residual: Tensor | None) -> Tensor:
        return self.finish.apply(sums if residual is None else sums + residual)


class FusedLinear(_Fused):
    def __init__(self, weight: Tensor, bias: Tensor, finish: Finish) -> None:
        super().__init__(fused_layers.pack(weight), bias, finish)

    def forward(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        weight, bias = self.weight, self.bias
        fits = residual is None or residual.shape == (*x.shape[:-1], bias.shape[0])
        if fits and (kernel := way_to_call(linear_kernel, x, weight, residual)) is not None:
            return kernel(x, weight, bias, residual, self.activation, self.coefficients)
        return self.finished(
            F.linear(x, fused_layers.unpack(weight, bias.shape[0]), bias), residual
        )

    def extra_repr(self) -> str:
        return f"{self.weight.shape[1]}, {len(self.bias)}, {self.finish.activation}"


class FusedConv2d(_Fused):
    """`window` holds the two strides, the two paddings and the two dilations."""

    winograd: Tensor | None

    def __init__(
        self,
        weight: Tensor,
        bias: Tensor,
        finish: Finish,
        window: Sequence[int],
        is_depthwise: bool,
    ) -> None:
        outputs, inputs, *taps = weight.shape
        if is_depthwise:
            packed = weight[:, 0].movedim(0, -1).contiguous()
        else:
            packed = fused_layers.pack(weight.movedim(1, -1))
        super().__init__(packed, bias, finish)
        self.taps, self.window, self.is_depthwise = tuple(taps), tuple(window), is_depthwise
        has_window = self.taps == (3, 3) and self.window[:2] == (1, 1)
        pays = min(inputs, outputs) >= _LEAST_WINOGRAD_CHANNELS
        uses_winograd = has_window and pays and inputs * outputs <= _MOST_WINOGRAD_FILTERS
        winograd = fused_layers.pack_for_winograd(weight) if uses_winograd else None
        self.register_buffer("winograd", winograd)

    def forward(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        weight, bias, window = self.weight, self.bias, self.window
        channels = bias.shape[0]
        fits = residual is None or residual.shape == fused_layers.convolved_shape(
            x, self.taps, window, channels
        )
        if fits and (kernel := way_to_call(conv2d_kernel, x, weight, residual)) is not None:
            return kernel(
                x, weight, self.winograd, bias, residual, window, self.activation, self.coefficients
            )
        if self.is_depthwise:
            filters, groups = weight.movedim(-1, 0).unsqueeze(1), channels
        else:
            filters, groups = fused_layers.unpack(weight, channels).movedim(-1, 1), 1
        sums = F.conv2d(x, filters, bias, window[:2], window[2:4], window[4:], groups)
        return self.finished(sums, residual)

    def extra_repr(self) -> str:
        inputs = "depthwise" if self.is_depthwise else self.weight.shape[3]
        return f"{inputs}, {len(self.bias)}, {self.taps}, {self.finish.activation}"


class FusedLSTM(nn.Module):
    """torch's LSTM lays out its weights anew on each call, which is most of a short one's time."""

    recurrent_weights: Tensor

    def __init__(self, lstm: nn.LSTM) -> None:
        super().__init__()
        self.lstm = lstm  # for the calls that the kernel cannot serve
        self.directions = directions = 1 + lstm.bidirectional
        self.input_layers = nn.ModuleList()
        recurrent_weights = []
        for first in range(0, len(lstm.all_weights), directions):
            cells = lstm.all_weights[first : first + directions]
            weights, recurrents, biases, other_biases = zip(*cells, strict=True)
            bias = torch.cat(biases) + torch.cat(other_biases)
            self.input_layers.append(
                FusedLinear(torch.cat(weights).detach(), bias.detach(), Finish())
            )
            recurrent_weights.append(torch.stack([fused_layers.pack(each) for each in recurrents]))
        self.register_buffer("recurrent_weights", torch.stack(recurrent_weights).detach())

    def forward(self, x: Tensor, state: tuple[Tensor, Tensor]) -> Any:
        weights = self.recurrent_weights
        kernel = way_to_call(lstm_kernel, x, weights, state[0])
        if kernel is None or way_to_call(lstm_kernel, x, weights, state[1]) is None:
            return self.lstm(x, state)
        hidden, cell = (list(each.split(self.directions)) for each in state)
        for i, input_layer in enumerate(self.input_layers):
            x, hidden[i], cell[i] = kernel(input_layer(x), weights[i], hidden[i], cell[i])
        return x, (torch.cat(hidden), torch.cat(cell))


def channels_to_pixels(x: Tensor, side: int) -> Tensor:
    """Like F.pixel_shuffle, but each new pixel's channels are neighbours, so whole rows move."""
    images, _, height, width = x.shape
    squares = x.movedim(1, -1).unflatten(-1, (side, side, -1))
    pixels = squares.transpose(2, 3).reshape(images, height * side, width * side, squares.size(-1))
    return pixels.movedim(-1, 1)


def with_channels_last(x: Tensor) -> Tensor:
    return x.to(memory_format=torch.channels_last)
