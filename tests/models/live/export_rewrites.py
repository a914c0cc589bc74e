"""Runs in Paddle: exports small networks that optimize_for_inference rewrites, or must not.

Usage: export_rewrites.py FORMAT FOLDER
"""

import sys
from pathlib import Path

import numpy as np
import paddle
import paddle.nn.functional as F
from paddle import nn
from paddle.static import InputSpec


class Network(nn.Layer):
    def __init__(self):
        super().__init__()
        self.wide = nn.Conv2D(8, 8, 3, padding=1)
        self.depthwise = nn.Conv2D(8, 8, 5, padding=2, groups=8, bias_attr=False)
        self.pointwise = nn.Conv2D(8, 8, 1)
        self.up = nn.Conv2DTranspose(8, 8, 2, stride=2)
        self.norm, self.other_norm = nn.BatchNorm2D(8), nn.BatchNorm2D(8)
        self.linear = nn.Linear(6, 6)
        self.lstm = nn.LSTM(6, 5, 2, direction="bidirect")
        self.gain, self.vector = self.create_parameter([1]), self.create_parameter([6])


class Folded(Network):
    def forward(self, x):
        y = F.hardswish(self.norm(self.wide(x * 0.5)) * self.gain + 1) * self.gain - 2
        y = self.pointwise(self.other_norm(F.relu(self.depthwise(y))))
        return F.leaky_relu(y + x, 0.125)


class SpelledOut(Network):
    def forward(self, x):
        x = self.wide(x)
        x = self.depthwise(x * F.relu6(x + 3) / 6)
        x = self.linear(x * F.sigmoid(x))
        x = 0.5 * x * (1 + paddle.erf(x / 2**0.5))
        centred = x - x.mean(-1, keepdim=True)
        x = centred / paddle.sqrt((centred**2).mean(-1, keepdim=True) + 1e-3) * self.vector
        return F.softmax(paddle.matmul(x * 0.25, x, transpose_y=True)) @ x


class ShiftBeforePadding(Network):
    def forward(self, x):
        return self.wide(x + 1)


class Shared(Network):
    """A sum that is read twice, and a layer that is called with and without a norm."""

    def forward(self, x):
        y = self.wide(x)
        return self.norm(y) + y, self.other_norm(self.pointwise(x)), self.pointwise(y)


class Upsampled(Network):
    def forward(self, x):
        return F.relu(self.norm(self.up(x)))


class Gated(Network):
    """Squeeze and excitation, with and without a shortcut."""

    def forward(self, x):
        x = self.depthwise(x * F.hardsigmoid(self.pointwise(F.adaptive_avg_pool2d(x, 1))))
        return x + x * F.sigmoid(self.pointwise(F.adaptive_avg_pool2d(x, 1)))


class FromTokens(Network):
    def forward(self, x):
        tokens = self.linear(x).flatten(1, 2)
        image = tokens.transpose([0, 2, 1]).reshape([0, 6, 8, -1])
        return F.interpolate(image, scale_factor=2, mode="bilinear")


class Recurrent(Network):
    def forward(self, x):
        return self.lstm(self.wide(x).flatten(1, 2))[0]


class Looping(Network):
    """Two loops that each project `x` in every step. The second takes no step."""

    def forward(self, x):
        def step(i, state):
            return i + 1, self.linear(paddle.tanh(self.linear(x)) * state)

        zero = paddle.full([1], 0, "int64")
        _, y = paddle.static.nn.while_loop(lambda i, _: i < 3, step, [zero, x * 1])
        zero = paddle.full([1], 0, "int64")
        return paddle.static.nn.while_loop(lambda _, z: z.max() > 1e9, step, [zero, y])[1]


NETWORKS = {
    "looping": Looping,
    "recurrent": Recurrent,
    "folded": Folded,
    "spelled_out": SpelledOut,
    "shift_before_padding": ShiftBeforePadding,
    "shared": Shared,
    "upsampled": Upsampled,
    "gated": Gated,
    "from_tokens": FromTokens,
}

for name, kind in NETWORKS.items():
    paddle.seed(0)
    model, x, folder = kind(), paddle.randn([2, 8, 5, 6]), Path(sys.argv[2], name)
    for vector in (each for each in model.parameters() if each.ndim == 1):
        vector.set_value(paddle.rand(vector.shape) + 0.5)
    model.eval()
    outputs = model(x)
    paddle.jit.save(model, str(folder / "inference"), [InputSpec([None, 8, None, 6], name="x")])
    outputs = outputs if isinstance(outputs, tuple) else [outputs]
    arrays = {f"output {position}": each.numpy() for position, each in enumerate(outputs)}
    np.savez(folder / "expected.npz", **arrays, **{"input x": x.numpy()})
