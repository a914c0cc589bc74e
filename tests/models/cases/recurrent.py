"""Recurrent networks."""

from .case import JSON, case, floats, given, paddle, weight

LENGTHS = given([2, 0, 4], "int32")


def network(kind, **options):
    def build(x, lengths=None, state=None):
        # The prefix keeps the weights as they start. Paddle 2 holds them all in one vector.
        with paddle.utils.unique_name.guard("given_"):
            layer = getattr(paddle.nn, kind)(3, 4, **options)
        output, last = layer(x, state, lengths)
        return [output, *last] if kind == "LSTM" else [output, last]

    return build


def with_computed_weights(x, state):
    tensors = [weight(12, 3) * 0.5, weight(12, 4), weight(12), weight(12)]
    dropout_state = paddle.full([1], 0, "uint8")
    options = (0.0, False, 3, 4, 1, "GRU", 0, False)
    return paddle._C_ops.rnn(x, [state], tensors, None, dropout_state, *options)[0]


DEEP = {"num_layers": 2, "direction": "bidirect"}

case("rnn", network("LSTM", **DEEP), floats(3, 5, 3), LENGTHS, layers=("LSTM",))
case("rnn", network("LSTM", time_major=True), floats(-5, -2, 3), layers=("LSTM",))
case("rnn", network("GRU", **DEEP), floats(-2, 5, 3), layers=("GRU",))
# With lengths, the gradient of Paddle's GRU is not the derivative of its output.
case("rnn", network("GRU", **DEEP), floats(3, 5, 3), LENGTHS, floats(4, 3, 4), gradients=False)
case("rnn", network("SimpleRNN", **DEEP), floats(-2, 5, 3), layers=("RNN",))
case("rnn", network("SimpleRNN", activation="relu"), floats(3, 5, 3), LENGTHS, layers=("RNN",))
case("rnn", with_computed_weights, floats(5, 2, 3), floats(1, 2, 4), only=JSON)
