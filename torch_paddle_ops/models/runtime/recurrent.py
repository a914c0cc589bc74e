"""Recurrent networks over padded sequences, whose first dimension is the steps."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence, pad_packed_sequence

from ..._core.torch_private import is_exporting, is_tracing_rnns
from ._in_torch import RNN_LAYERS, rnn_weight_names
from ._open_sizes import refuse_if_open
from ._unpacked import run_unpacked

State = Tensor | tuple[Tensor, ...]  # an LSTM has two


def with_fixed_steps(x: Tensor) -> Tensor:
    """`x` itself. An export of torch's recurrent layers keeps its example's number of steps."""
    refuse_if_open("the number of steps of a recurrent layer", x.size(0))
    return x


def _pack(x: Tensor, lengths: Tensor) -> PackedSequence:
    """torch cannot pack a sequence of no steps, so it gets one, which `_unpack` clears."""
    return pack_padded_sequence(x, lengths.clamp(1, x.shape[0]).cpu(), enforce_sorted=False)


def _unpack(packed: PackedSequence, lengths: Tensor, steps: int) -> Tensor:
    padded, _ = pad_packed_sequence(packed, total_length=steps)
    return padded.masked_fill((lengths <= 0).unsqueeze(-1), 0)


def with_lengths(
    layer: nn.RNNBase, x: Tensor, state: State, lengths: Tensor
) -> tuple[Tensor, State]:
    """Calls the layer on padded sequences. Its output is zero in the padding."""
    is_lstm = isinstance(state, tuple)
    firsts = list(state) if isinstance(state, tuple) else [state]
    if x.is_meta or is_exporting() or is_tracing_rnns():
        counted = lengths.long().clamp(1, x.size(0))
        output, lasts = run_unpacked(layer, x, firsts, counted)
        output = output.masked_fill((lengths <= 0).unsqueeze(-1), 0)
    else:
        packed, last = layer(_pack(x, lengths), state)
        output, lasts = _unpack(packed, lengths, x.size(0)), list(last) if is_lstm else [last]

    # A sequence of no steps keeps its first state.
    has_steps = (lengths > 0).unsqueeze(-1)
    lasts = [torch.where(has_steps, *pair) for pair in zip(lasts, firsts, strict=True)]
    return output, tuple(lasts) if is_lstm else lasts[0]


def run(
    x: Any,
    state: State,
    weights: list[Tensor],
    mode: str,
    training: bool,
    lengths: Tensor | None = None,
    **options: Any,
) -> Any:
    """Calls the layer that has these options, with weights that it does not hold."""
    kind, options_of_mode = RNN_LAYERS[mode]
    layer = kind(**options, **options_of_mode, device="meta").train(training)
    names = rnn_weight_names(options["num_layers"], options["bidirectional"])
    tensors = dict(zip(names, weights, strict=True))
    for name, tensor in tensors.items():
        # torch's kernels trust these shapes.
        if tensor.shape != (expected := getattr(layer, name).shape):
            raise ValueError(
                f"rnn: {name} should have shape {tuple(expected)}, but has {tuple(tensor.shape)}"
            )
        # The layer is this call's own, so it can hold tensors that are no Parameters.
        delattr(layer, name)
        setattr(layer, name, tensor)
    return layer(x, state) if lengths is None else with_lengths(layer, x, state, lengths)
