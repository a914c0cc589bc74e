"""The layers of optimize_for_inference, which do the work of several in one kernel.

Where the kernel cannot run, as under autocast or an export, they make torch's own calls.
"""

from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ...ops._support import fused_layers
from ...ops._support.fused_layers import conv2d_kernel, linear_kernel, lstm_kernel, way_to_call
from ._laid_out import LaidOut

# Winograd's method needs enough channels to pay for its transforms, and four times the memory.
_LEAST_WINOGRAD_CHANNELS, _MOST_WINOGRAD_FILTERS = 16, 512 * 512

Pair = tuple[int, int]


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


class _FusedProduct(LaidOut):
    """While it is packed, `weight` is None, and `plain_weight()` computes it."""

    weight: Tensor | None
    bias: Tensor
    panels: Tensor
    coefficients: Tensor
    _packed_names: tuple[str, ...] = ("panels", "coefficients")
    _memory_format = torch.contiguous_format  # of the weight, for torch's calls

    def __init__(self, weight: Tensor, bias: Tensor, finish: Finish) -> None:
        super().__init__()
        self.finish = finish
        self.register_buffer("weight", weight)
        self.register_buffer("bias", bias.contiguous())

    def plain_weight(self) -> Tensor:
        """In torch's order of dimensions."""
        weight = self.weight
        return self._from_panels(self.panels) if weight is None else weight

    def _to_panels(self, weight: Tensor) -> Tensor:
        return fused_layers.pack(weight)

    def _from_panels(self, panels: Tensor) -> Tensor:
        return fused_layers.unpack(panels, self.bias.shape[0])

    def _finished(self, sums: Tensor, residual: Tensor | None) -> Tensor:
        return self.finish.apply(sums if residual is None else sums + residual)

    def _any_tensor(self) -> Tensor:
        return self.bias

    def _plain_buffers(self) -> dict[str, Tensor]:
        weight = self.weight
        if weight is None:
            weight = self.plain_weight().clone(memory_format=self._memory_format)
        return {"weight": weight, "bias": self.bias}

    def _pack(self) -> None:
        self.panels = self._to_panels(self.plain_weight())
        self.coefficients = self.bias.new_tensor(self.finish[1:])
        self.weight = None

    def _leave_format_3(self) -> None:
        panels, self.weight = self.weight, None
        assert panels is not None
        vars(self).pop("activation")
        self._clear_packed()
        self.panels = panels

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, *_: Any) -> None:
        destination[f"{prefix}weight"] = self.plain_weight().contiguous()
        destination[f"{prefix}bias"] = self.bias

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        self._unpack()
        # Format 3 stored the packed weights, which have an odd number of dimensions.
        state_dict.pop(f"{prefix}winograd", None)
        stored = state_dict.get(f"{prefix}weight")
        if isinstance(stored, Tensor) and stored.dim() in (3, 5):
            state_dict[f"{prefix}weight"] = self._from_panels(stored)
        super()._load_from_state_dict(state_dict, prefix, *args)
        self._lay_out()


class FusedLinear(_FusedProduct):
    def __init__(self, weight: Tensor, bias: Tensor, finish: Finish) -> None:
        super().__init__(weight, bias, finish)
        self._lay_out()

    def forward(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        bias = self.bias
        fits = residual is None or residual.shape == (*x.shape[:-1], bias.shape[0])
        kernel = way_to_call(linear_kernel, x, bias, residual) if fits else None
        if kernel is not None and (self.is_packed or self._packs_late()):
            activation = fused_layers.ACTIVATIONS[self.finish.activation]
            return kernel(x, self.panels, bias, residual, activation, self.coefficients)
        return self._finished(F.linear(x, self.plain_weight(), bias), residual)

    def extra_repr(self) -> str:
        inputs = (self.panels if self.weight is None else self.weight).shape[1]
        return f"{inputs}, {len(self.bias)}, {self.finish.activation}"


class FusedConv2d(_FusedProduct):
    """It has one group, or else one for each channel."""

    winograd: Tensor | None
    _packed_names = ("panels", "coefficients", "winograd")
    _memory_format = torch.channels_last

    def __init__(
        self,
        weight: Tensor,
        bias: Tensor,
        finish: Finish,
        *,
        stride: Pair = (1, 1),
        padding: Pair = (0, 0),
        dilation: Pair = (1, 1),
        is_depthwise: bool = False,
    ) -> None:
        super().__init__(weight, bias, finish)
        self.taps = tuple(weight.shape[2:])
        self.stride, self.padding, self.dilation = stride, padding, dilation
        self.is_depthwise = is_depthwise
        self._lay_out()

    def forward(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        bias = self.bias
        window = self.stride + self.padding + self.dilation  # as the kernel lists them
        fits = residual is None or residual.shape == fused_layers.convolved_shape(
            x, self.taps, window, bias.shape[0]
        )
        kernel = way_to_call(conv2d_kernel, x, bias, residual) if fits else None
        if kernel is not None and (self.is_packed or self._packs_late()):
            activation = fused_layers.ACTIVATIONS[self.finish.activation]
            return kernel(
                x, self.panels, self.winograd, bias, residual, window, activation, self.coefficients
            )
        groups = bias.shape[0] if self.is_depthwise else 1
        sums = F.conv2d(
            x, self.plain_weight(), bias, self.stride, self.padding, self.dilation, groups
        )
        return self._finished(sums, residual)

    def extra_repr(self) -> str:
        inputs = "depthwise" if self.is_depthwise else self.plain_weight().shape[1]
        return f"{inputs}, {len(self.bias)}, {self.taps}, {self.finish.activation}"

    def _to_panels(self, weight: Tensor) -> Tensor:
        if self.is_depthwise:
            return weight[:, 0].movedim(0, -1).contiguous()
        return super()._to_panels(weight.movedim(1, -1))

    def _from_panels(self, panels: Tensor) -> Tensor:
        if self.is_depthwise:
            return panels.movedim(-1, 0).unsqueeze(1)
        return super()._from_panels(panels).movedim(-1, 1)

    def _pack(self) -> None:
        weight = self.plain_weight()
        outputs, inputs = weight.shape[:2]
        has_window = self.taps == (3, 3) and self.stride == (1, 1)
        pays = min(inputs, outputs) >= _LEAST_WINOGRAD_CHANNELS
        if has_window and pays and inputs * outputs <= _MOST_WINOGRAD_FILTERS:
            self.winograd = fused_layers.pack_for_winograd(weight)
        super()._pack()

    def _leave_format_3(self) -> None:
        window = vars(self).pop("window")
        self.stride, self.padding, self.dilation = window[:2], window[2:4], window[4:]
        super()._leave_format_3()


class FusedLSTM(LaidOut):
    """torch's LSTM lays out its weights anew on each call, which is most of a short one's time."""

    first_input_panels: Tensor
    later_input_panels: Tensor  # these and the next two have a row for each layer
    recurrent_panels: Tensor
    biases: Tensor
    coefficients: Tensor
    _packed_names = (
        "first_input_panels",
        "later_input_panels",
        "recurrent_panels",
        "biases",
        "coefficients",
    )

    def __init__(self, lstm: nn.LSTM) -> None:
        super().__init__()
        self.lstm = lstm  # it holds the weights, and serves the calls that the kernel cannot
        self.directions = 1 + lstm.bidirectional
        self._lay_out()

    def forward(self, x: Tensor, state: tuple[Tensor, Tensor]) -> Any:
        weight = self._any_tensor().detach()
        project = way_to_call(linear_kernel, x, weight, state[0])
        run_steps = way_to_call(lstm_kernel, x, weight, state[1])
        if project is None or run_steps is None or not (self.is_packed or self._packs_late()):
            return self.lstm(x, state)
        hidden, cell = (list(each.split(self.directions)) for each in state)
        no_activation = fused_layers.ACTIVATIONS["none"]
        for i in range(self.lstm.num_layers):
            panels = self.later_input_panels[i - 1] if i else self.first_input_panels
            gates = project(x, panels, self.biases[i], None, no_activation, self.coefficients)
            x, hidden[i], cell[i] = run_steps(gates, self.recurrent_panels[i], hidden[i], cell[i])
        return x, (torch.cat(hidden), torch.cat(cell))

    def _any_tensor(self) -> Tensor:
        return self.biases if self.is_packed else next(self.lstm.parameters())

    def _plain_buffers(self) -> dict[str, Tensor]:
        return {}

    def _pack(self) -> None:
        cells: Any = self.lstm.all_weights
        inputs, recurrents, biases = [], [], []
        for first in range(0, len(cells), self.directions):
            weight_ih, weight_hh, bias_ih, bias_hh = zip(
                *cells[first : first + self.directions], strict=True
            )
            inputs.append(fused_layers.pack(torch.cat(weight_ih)))
            recurrents.append(torch.stack([fused_layers.pack(each) for each in weight_hh]))
            biases.append(torch.cat(bias_ih) + torch.cat(bias_hh))
        self.first_input_panels = inputs[0]
        if inputs[1:]:
            self.later_input_panels = torch.stack(inputs[1:])
        self.recurrent_panels, self.biases = torch.stack(recurrents), torch.stack(biases)
        self.coefficients = self.biases.new_tensor(Finish()[1:])

    def _leave_format_3(self) -> None:
        del self.input_layers, self.recurrent_weights
        self._clear_packed()

    def _load_from_state_dict(
        self, state_dict: dict[str, Any], prefix: str, metadata: dict[str, Any], *args: Any
    ) -> None:
        packed_in_format_3 = (f"{prefix}input_layers.", f"{prefix}recurrent_weights")
        for key in [key for key in state_dict if key.startswith(packed_in_format_3)]:
            del state_dict[key]
        super()._load_from_state_dict(state_dict, prefix, metadata, *args)
        # torch would fill the child only after this returns, which is too late to pack it.
        inner = f"{prefix}lstm."
        weights = {key.removeprefix(inner): each for key, each in state_dict.items()}
        assigns = metadata.get("assign_to_params_buffers", False)
        self.lstm.load_state_dict(weights, strict=False, assign=assigns)
        self._lay_out()


def channels_to_pixels(x: Tensor, side: int) -> Tensor:
    """Like F.pixel_shuffle, but each new pixel's channels are neighbours, so whole rows move."""
    images, _, height, width = x.shape
    squares = x.movedim(1, -1).unflatten(-1, (side, side, -1))
    pixels = squares.transpose(2, 3).reshape(images, height * side, width * side, squares.size(-1))
    return pixels.movedim(-1, 1)


def with_channels_last(x: Tensor) -> Tensor:
    return x.to(memory_format=torch.channels_last)
