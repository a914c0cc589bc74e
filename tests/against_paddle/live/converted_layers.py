"""Run by test_live_paddle.py: each layer that set_state_dict converts, with square weights."""

import io

import paddle
import torch
from paddle import nn as pnn
from torch import nn

import torch_paddle_ops as ops

N = 4
BOTH_WAYS = {"direction": "bidirect"}, {"bidirectional": True}
PAIRS = [
    (pnn.Linear(N, N), nn.Linear(N, N)),
    (
        pnn.Sequential(pnn.Conv1D(N, N, 1), pnn.LayerNorm(N)),
        nn.Sequential(nn.Conv1d(N, N, 1), nn.LayerNorm(N)),
    ),
    (pnn.BatchNorm1D(N), nn.BatchNorm1d(N)),
    (pnn.InstanceNorm1D(N), nn.InstanceNorm1d(N, affine=True)),
    (pnn.PReLU(N), nn.PReLU(N)),
    (pnn.LSTM(N, N, 2), nn.LSTM(N, N, 2, batch_first=True)),
    (pnn.LSTM(N, N, 2, **BOTH_WAYS[0]), nn.LSTM(N, N, 2, batch_first=True, **BOTH_WAYS[1])),
    (pnn.LSTM(N, 6, proj_size=N), nn.LSTM(N, 6, proj_size=N, batch_first=True)),
    (pnn.GRU(N, N), nn.GRU(N, N, batch_first=True)),
    (pnn.GRU(N, N, 2, **BOTH_WAYS[0]), nn.GRU(N, N, 2, batch_first=True, **BOTH_WAYS[1])),
    (pnn.SimpleRNN(N, N, 2), nn.RNN(N, N, 2, batch_first=True)),
    (pnn.GRUCell(N, N), nn.GRUCell(N, N)),
    (pnn.MultiHeadAttention(N, 2), nn.MultiheadAttention(N, 2, batch_first=True)),
    (pnn.MultiHeadAttention(N, 2, kdim=2), nn.MultiheadAttention(N, 2, kdim=2, batch_first=True)),
    (pnn.TransformerEncoderLayer(N, 2, N), nn.TransformerEncoderLayer(N, 2, N, batch_first=True)),
    (pnn.Embedding(N, N), nn.Embedding(N, N)),
]


def arguments_for(layer):
    x = torch.randn(3, N, N)
    if isinstance(layer, nn.MultiheadAttention):
        return x, x[..., : layer.kdim].contiguous(), x.flip(1)
    return {nn.Embedding: [torch.arange(N)], nn.GRUCell: [x[0]]}.get(type(layer), [x])


def first(output):
    return output[0] if isinstance(output, tuple) else output


torch.manual_seed(0)
for theirs, ours in PAIRS:
    for key, value in theirs.state_dict().items():
        value.set_value((torch.rand(*value.shape) - 0.5 * ("variance" not in key)).numpy())
    paddle.save(theirs.state_dict(), saved := io.BytesIO())
    ops.set_state_dict(ours, ops.load(io.BytesIO(saved.getvalue())))
    theirs.eval()
    arguments = arguments_for(ours)
    expected = first(theirs(*(paddle.to_tensor(x.numpy()) for x in arguments))).numpy()
    torch.testing.assert_close(
        first(ours.eval()(*arguments)), torch.tensor(expected), msg=lambda m, o=ours: f"{o}: {m}"
    )
print(len(PAIRS))
