"""Writes the files of test_load.py with the installed Paddle. `make recordings` runs it."""

import argparse
import datetime
from pathlib import Path, PurePosixPath

import numpy as np
import paddle

DTYPES = "float32 float64 float16 bfloat16 int8 uint8 int16 int32 int64 bool complex64 complex128"

folder = Path(__file__).parent / paddle.__version__
state = {name: paddle.to_tensor([1.0, 0.0, 2.5]).astype(name) for name in DTYPES.split()}
state |= {"scalar": paddle.to_tensor(-2.5), "empty": paddle.zeros([0, 3])}
state["层.权重"] = paddle.arange(6).reshape([2, 3])
if hasattr(paddle, "float8_e4m3fn"):
    state["float8"] = paddle.to_tensor([1.0]).astype("float8_e4m3fn")

layer = paddle.nn.Linear(2, 2)
layer.weight.set_value(np.array([[1, 2], [3, 4]], "float32"))
rate = paddle.optimizer.lr.StepDecay(0.5, 10)
optimizer = paddle.optimizer.Momentum(rate, parameters=layer.parameters())
layer(paddle.ones([1, 2])).sum().backward()
optimizer.step()
checkpoint = {
    "model": layer.state_dict(),
    "epoch": 3,
    "best": np.float32(0.5),
    "curve": np.arange(2),
}
checkpoint["extra"] = [(paddle.to_tensor([7]), "é"), None]

for protocol in (2, 3, 4):
    paddle.save(state, str(folder / f"state-{protocol}.pdparams"), protocol)
    paddle.save(checkpoint, str(folder / f"checkpoint-{protocol}.pdparams"), protocol)
paddle.save(optimizer.state_dict(), str(folder / "momentum.pdopt"))
paddle.save(paddle.to_tensor([7]), str(folder / "tensor.pdtensor"))
paddle.save(layer.weight.value().get_tensor(), str(folder / "static.pdtensor"))
paddle.save(
    layer.weight.value().get_tensor(), str(folder / "raw.pdiparams"), use_binary_format=True
)

variables = {name: state[name] for name in [*DTYPES.split(), "scalar", "empty"]}
for name, tensor in {**variables, "fc_0.w_0": layer.weight}.items():
    paddle.save(tensor, str(folder / "variables" / name), use_binary_format=True)
extras = {
    "model": layer.state_dict(),
    "args": argparse.Namespace(lr=0.1, output=PurePosixPath("runs/a")),
    "started": datetime.datetime(2020, 1, 2),
    "numpy_random": np.random.RandomState(0),
}
if paddle.__version__ >= "3":
    extras["paddle_random"] = paddle.get_rng_state()
    tensors = {"weight": layer.weight, "half": paddle.to_tensor([1, 2.5]).astype("bfloat16")}
    paddle.save(tensors, str(folder / "state.safetensors"), safetensors=True)
paddle.save(extras, str(folder / "extras.pdparams"))

paddle.enable_static()
with paddle.static.program_guard(
    program := paddle.static.Program(), startup := paddle.static.Program()
):
    ones = paddle.nn.initializer.Constant(1.0)
    paddle.static.create_parameter([2, 3], "float32", name="w", default_initializer=ones)
paddle.static.Executor().run(startup)
paddle.save({"model": program.state_dict(), "epoch": 3}, str(folder / "program.pdparams"))
