"""A ResNet, a transformer and a CRNN written in Paddle, each with a batch and a loss to train on.

The tests run this file in Paddle 2.6.2 too, where there is no torch.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import paddle
import paddle.nn.functional as F
from paddle import nn
from paddle.static import InputSpec

CLASSES = 20
WORDS = 1000


def conv_norm(inputs: int, outputs: int, kernel_size: int, stride: int = 1) -> Any:
    convolution = nn.Conv2D(inputs, outputs, kernel_size, stride, kernel_size // 2, bias_attr=False)
    return nn.Sequential(convolution, nn.BatchNorm2D(outputs))


class ResidualBlock(nn.Layer):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.first = conv_norm(inputs, outputs, 3, stride)
        self.second = conv_norm(outputs, outputs, 3)
        self.shortcut = conv_norm(inputs, outputs, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, x: Any) -> Any:
        return F.relu(self.second(F.relu(self.first(x))) + self.shortcut(x))


class ResNet(nn.Layer):
    """With a width of 64 and a depth of 2, this is ResNet-18."""

    def __init__(self, width: int, depth: int) -> None:
        super().__init__()
        self.stem = nn.Sequential(conv_norm(3, width, 7, 2), nn.ReLU(), nn.MaxPool2D(3, 2, 1))
        blocks, inputs = [], width
        for stage in range(4):
            for position in range(depth):
                stride = 2 if stage > 0 and position == 0 else 1
                blocks.append(ResidualBlock(inputs, width << stage, stride))
                inputs = width << stage
        self.blocks = nn.Sequential(*blocks)
        self.head = nn.Linear(inputs, CLASSES)

    def forward(self, image: Any) -> Any:
        features = F.adaptive_avg_pool2d(self.blocks(self.stem(image)), 1)
        return self.head(features.flatten(1))


class Transformer(nn.Layer):
    """Classifies a text, in which word 0 is padding. It has no dropout."""

    def __init__(self, width: int, depth: int) -> None:
        super().__init__()
        self.words = nn.Embedding(WORDS, width, padding_idx=0)
        self.positions = nn.Embedding(512, width)
        self.layers = nn.LayerList(
            nn.TransformerEncoderLayer(width, 4, 4 * width, dropout=0.0, activation="gelu")
            for _ in range(depth)
        )
        self.head = nn.Linear(width, CLASSES)

    def forward(self, tokens: Any) -> Any:
        x = self.words(tokens) + self.positions(paddle.arange(paddle.shape(tokens)[1]))
        mask = (tokens == 0).astype("float32").unsqueeze([1, 2]) * -1e9
        for layer in self.layers:
            x = layer(x, mask)
        return self.head(x[:, 0])


class CRNN(nn.Layer):
    """Reads a line that is 32 pixels high, and gives class scores for every fourth column."""

    def __init__(self, width: int, depth: int) -> None:
        super().__init__()
        stages, inputs = [], 3
        for stage, window in enumerate([(2, 2), (2, 2), (2, 1), (4, 1)]):
            outputs = width << min(stage, 2)
            stages += [conv_norm(inputs, outputs, 3), nn.ReLU(), nn.MaxPool2D(window)]
            inputs = outputs
        self.backbone = nn.Sequential(*stages)
        self.lstm = nn.LSTM(inputs, 2 * width, depth, direction="bidirect")
        self.head = nn.Linear(4 * width, CLASSES)

    def forward(self, image: Any) -> Any:
        columns = self.backbone(image).squeeze(2).transpose([0, 2, 1])
        return self.head(self.lstm(columns)[0])


def paddle_loss(scores: Any, labels: Any) -> Any:
    """Cross entropy for one label a sample, and CTC for several."""
    if labels.ndim == 1:
        return F.cross_entropy(scores, labels)
    batch, length = labels.shape
    steps, lengths = (paddle.full([batch], n, "int64") for n in (scores.shape[1], length))
    return F.ctc_loss(scores.transpose([1, 0, 2]), labels.astype("int32"), steps, lengths)


def torch_loss(scores: Any, labels: Any) -> Any:
    """The same loss."""
    from torch.nn import functional

    if labels.ndim == 1:
        return functional.cross_entropy(scores, labels)
    batch, length = labels.shape
    log_probabilities = scores.transpose(0, 1).log_softmax(-1)
    steps, lengths = (scores.shape[1],) * batch, (length,) * batch
    return functional.ctc_loss(log_probabilities, labels, steps, lengths)


@dataclass
class Network:
    kind: Callable[[int, int], Any]
    width: int
    depth: int
    declared_shape: tuple[int | None, ...]
    shape: tuple[int, ...]  # of a batch
    label_shape: tuple[int, ...] = ()  # of one sample

    def build(self) -> Any:
        return self.kind(self.width, self.depth)

    def batch(self, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
        """An input and its labels."""
        random = np.random.default_rng(seed)
        labels = random.integers(1, CLASSES, (self.shape[0], *self.label_shape))
        if self.kind is not Transformer:
            return random.normal(size=self.shape).astype("float32"), labels
        tokens = random.integers(1, WORDS, self.shape)
        tokens[::2, self.shape[1] // 2 :] = 0
        return tokens, labels

    def export(self, model: Any, folder: Path) -> None:
        """In eval mode, as models are published."""
        dtype: Any = "int64" if self.kind is Transformer else "float32"
        model.eval()
        spec = InputSpec(list(self.declared_shape), dtype, "x")
        paddle.jit.save(model, str(folder / "inference"), [spec])


FULL_SIZE = {
    "resnet": Network(ResNet, 64, 2, (None, 3, None, None), (8, 3, 128, 128)),
    "transformer": Network(Transformer, 256, 4, (None, None), (8, 128)),
    "crnn": Network(CRNN, 32, 2, (None, 3, 32, None), (16, 3, 32, 160), (10,)),
}
SMALL = {
    "resnet": Network(ResNet, 4, 1, (None, 3, None, None), (4, 3, 70, 64)),
    "transformer": Network(Transformer, 16, 2, (None, None), (4, 9)),
    "crnn": Network(CRNN, 4, 2, (None, 3, 32, None), (3, 3, 32, 40), (4,)),
}
