"""Runs in Paddle 2.6.2 and in 3.3.1: saves small whole models as users do, with jit.save.

Paddle 2.6.2 also records the first case of each operator, so that CI need not install it.
"""

import shutil
import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np
import paddle
import paddle.nn.functional as F
from paddle import nn
from paddle.static import InputSpec

HERE = Path(__file__).parent
sys.path.insert(0, str(HERE.parents[1]))

from models.cases import select  # noqa: E402
from models.cases.case import PDMODEL  # noqa: E402
from models.live.export_cases import export_all, remove_call_stacks  # noqa: E402
from models.recordings import heads  # noqa: E402
from models.recordings.detectors import predict, record_detectors  # noqa: E402


class Block(nn.Layer):
    def __init__(self, channels):
        super().__init__()
        self.conv = nn.Conv2D(channels, 4, 3, padding=1)
        self.norm = nn.BatchNorm2D(4, momentum=0.75)

    def forward(self, x):
        return F.relu(self.norm(self.conv(x)))


class Classifier(nn.Layer):
    def __init__(self):
        super().__init__()
        self.blocks = nn.LayerList([Block(3), Block(4)])
        self.blocks[0].conv.weight.trainable = False
        self.gain = self.create_parameter([4])
        self.register_buffer("offset", paddle.rand([4]))
        self.drop = nn.Dropout(0.5)
        self.head = nn.Linear(4, 4)

    def forward(self, image):
        for block in self.blocks:
            image = block(image)
        features = F.adaptive_avg_pool2d(image, 1).reshape([paddle.shape(image)[0], 4])
        return F.softmax(self.head(self.drop(features * self.gain + self.offset)))


class Tagger(nn.Layer):
    """It has a tied head, a layer that is called twice, and a weight in two layouts."""

    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(7, 6, padding_idx=0)
        self.lstm = nn.LSTM(6, 3, direction="bidirect")
        self.norm = nn.LayerNorm(6)
        self.twice = nn.Linear(6, 6)
        self.both_ways = self.create_parameter([6, 6])

    def forward(self, tokens, lengths):
        states, _ = self.lstm(self.words(tokens), sequence_length=lengths)
        states = self.twice(paddle.tanh(self.twice(self.norm(states))))
        states = paddle.matmul(states @ self.both_ways, self.both_ways, transpose_y=True)
        logits = paddle.matmul(states, self.words.weight, transpose_y=True)
        return logits, logits.argmax(-1)


class Decoder(nn.Layer):
    """Python's own loop, branch and list, which jit.save turns into operators."""

    def __init__(self):
        super().__init__()
        self.cell = nn.Linear(4, 4)
        self.gain = self.create_parameter([4])

    def forward(self, x):
        state, states = paddle.zeros([paddle.shape(x)[0], 4]), []
        for step in range(paddle.shape(x)[1]):
            state = paddle.tanh(self.cell(state) + x[:, step] - 1)
            if state.mean() > 0:
                state = state * self.gain
            states.append(state)
        return paddle.stack(states, 1)


def image_specs(side):
    return [InputSpec([None, 3, side, side], "float32", "image")]


def images(side):
    return {"image": np.random.default_rng(0).normal(size=(2, 3, side, side)).astype("float32")}


SCALE = InputSpec([None, 2], "float32", "scale_factor")
MODELS = {
    "resnet": (heads.ResNet, image_specs(None), images(6)),
    "detr": (heads.Detr, image_specs(8), images(8)),
    "ssd": (heads.Ssd, image_specs(8), images(8)),
    "yoloe": (
        heads.Yoloe,
        [*image_specs(32), SCALE],
        images(32) | {"scale_factor": np.array([[1, 2], [0.5, 1]], "float32")},
    ),
    "decoder": (
        Decoder,
        [InputSpec([None, None, 4], "float32", "x")],
        {"x": np.random.default_rng(0).normal(size=(2, 8, 4)).astype("float32")},
    ),
    "classifier": (
        Classifier,
        [InputSpec([None, 3, None, None], "float32", "image")],
        {"image": np.random.default_rng(0).normal(size=(2, 3, 5, 6)).astype("float32")},
    ),
    "tagger": (
        Tagger,
        [InputSpec([None, None], "int64", "token/ids"), InputSpec([None], "int64", "lengths")],
        {"token/ids": np.array([[1, 5, 2, 6], [3, 4, 0, 0]]), "lengths": np.array([4, 2])},
    ),
}


def gradients(model, inputs, output):
    """From Paddle's dynamic mode, under the keys that compare.py reads."""
    upstream = paddle.rand(output.shape)
    output.backward(upstream)
    arrays = {"upstream 0": upstream.numpy()}
    arrays |= {f"weight {name}": each.numpy() for name, each in model.named_parameters()}
    for name, leaf in [*inputs.items(), *model.named_parameters()]:
        arrays[f"gradient {name}"] = leaf.grad.numpy()
    return arrays


def record_model(kind, specs, inputs, folder):
    paddle.seed(0)
    with paddle.utils.unique_name.guard():
        model = kind()
        for vector in (each for each in model.parameters() if each.ndim == 1):
            vector.set_value(paddle.rand(vector.shape) + 0.5)
        model.eval()
        tensors = {name: paddle.to_tensor(array) for name, array in inputs.items()}
        for tensor in tensors.values():
            tensor.stop_gradient = not tensor.is_floating_point()
        # Paddle 2 has NMS only in a graph.
        outputs = None if kind in (heads.Ssd, heads.Yoloe) else model(*tensors.values())
        arrays = gradients(model, tensors, outputs) if kind is Decoder else {}
        paddle.jit.save(model, str(folder / "inference"), specs)
    remove_call_stacks(folder / "inference.pdmodel")
    if outputs is None:
        outputs = list(map(paddle.to_tensor, predict(folder, inputs)))
    outputs = outputs if isinstance(outputs, tuple | list) else [outputs]
    arrays |= {f"input {name}": array for name, array in inputs.items()}
    arrays |= {f"output {position}": each.numpy() for position, each in enumerate(outputs)}
    np.savez(folder / "expected.npz", **arrays)


def export_detector_of_the_examples():
    paddle.seed(0)
    prefix = HERE.parents[2] / "examples/small_detector/inference"
    with paddle.utils.unique_name.guard():
        model = heads.Yoloe(width=32, classes=2)
        model.eval()
        paddle.jit.save(model, str(prefix), [*image_specs(96), SCALE])
    remove_call_stacks(prefix.with_suffix(".pdmodel"))


def without_owner_or_time(member):
    member.uid = member.gid = member.mtime = 0
    member.uname = member.gname = ""
    return member


def record_operators():
    paddle.enable_static()
    with tempfile.TemporaryDirectory() as scratch:
        export_all(select(PDMODEL), Path(scratch))
        with tarfile.open(HERE / "operators-2.6.2.tar.xz", "w:xz") as archive:
            archive.add(scratch, ".", filter=without_owner_or_time)


if __name__ == "__main__":
    shutil.rmtree(HERE / paddle.__version__, ignore_errors=True)
    for name, description in MODELS.items():
        record_model(*description, HERE / paddle.__version__ / name)
    record_detectors(HERE / paddle.__version__)
    if paddle.__version__ == "2.6.2":
        export_detector_of_the_examples()
        record_operators()
