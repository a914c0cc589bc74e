"""Recurrent networks. Paddle's gates and layouts are torch's, with the steps first."""

from typing import Any, Literal

from torch import Tensor, fx

from ..runtime import recurrent
from ..runtime._in_torch import RNN_LAYERS, rnn_weight_names
from ..translate import LayerCall, Old, UnsupportedError, call, is_training, rule_for, translates


@translates(
    "rnn", Old("rnn", x="Input", outputs=["Out", "DropoutState", "State"]), ignores=["seed"]
)
def rnn(
    x: Tensor,
    pre_state: list[Tensor],
    weight_list: list[Tensor],
    sequence_length: Tensor | None,
    dropout_state_in: Tensor | None,  # which has no value
    *,
    mode: Literal["LSTM", "GRU", "RNN_TANH", "RNN_RELU"] = "RNN_TANH",
    input_size: int = 10,
    hidden_size: int = 100,
    num_layers: int = 1,
    is_bidirec: bool = False,
    dropout_prob: float = 0.0,
) -> tuple[Tensor, None, list[Tensor]]:
    is_lstm = mode == "LSTM"
    if len(weight_list) != num_layers * (8 if is_bidirec else 4):
        raise UnsupportedError(f"{len(weight_list)} weights for {num_layers} layers")
    if len(pre_state) != (2 if is_lstm else 1):
        raise UnsupportedError(f"{len(pre_state)} states for mode={mode}")

    result: Any = call(
        recurrent.run,
        call(recurrent.with_fixed_steps, x),
        tuple(pre_state) if is_lstm else pre_state[0],
        _in_torch_order(weight_list),
        mode,
        is_training(),
        sequence_length,
        input_size=input_size,
        hidden_size=hidden_size,
        num_layers=num_layers,
        bidirectional=is_bidirec,
        dropout=dropout_prob if num_layers > 1 else 0.0,  # it acts between layers
    )
    output, state = result[0], result[1]
    return output, None, [state[0], state[1]] if is_lstm else [state]


def _in_torch_order(tensors: list[Tensor]) -> list[Tensor]:
    """Paddle lists the two weights of every cell, and then the two biases of every cell."""
    half = len(tensors) // 2
    weights, biases = tensors[:half], tensors[half:]
    return [each for i in range(0, half, 2) for each in weights[i : i + 2] + biases[i : i + 2]]


@rule_for(recurrent.run)
def _as_layer(
    x: fx.Node,
    state: Any,
    weights: list[fx.Node],
    mode: str,
    training: fx.Node,
    lengths: fx.Node | None,
    **options: Any,
) -> LayerCall:
    kind, options_of_mode = RNN_LAYERS[mode]
    names = rnn_weight_names(options["num_layers"], options["bidirectional"])
    tensors = dict(zip(names, weights, strict=True))
    options |= options_of_mode
    if lengths is None:
        return LayerCall(kind, options, (x, state), tensors)
    return LayerCall(kind, options, (x, state, lengths), tensors, through=recurrent.with_lengths)
