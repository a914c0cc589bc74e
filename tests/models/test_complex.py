"""Complex weights, which torch's own casts of a module would spoil or pass over."""

import pickle

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import torch_paddle_ops as ops
from models.compare import assert_saves_the_same_files, converted_model
from models.graphs import STORED_TYPES, JsonGraph
from torch_paddle_ops.models.convert import write_source

pytestmark = pytest.mark.host

WEIGHT = torch.tensor([[1 + 2j, -3], [1j, 2 - 1j]])  # which every dtype holds exactly
X = torch.tensor([[1.0, -2.0], [0.5, 4.0], [3.0, 0.0]])


def save_filter(folder, weight=WEIGHT):
    graph, of = JsonGraph(), STORED_TYPES[weight.dtype][1]
    z = graph.add("cast", graph.input(), of=of, dtype=str(weight.dtype).removeprefix("torch."))
    product = graph.add("matmul", z, graph.weight("w", weight), of=of)
    shifted = graph.add("add", product, graph.weight("b", weight[0]), of=of)
    return graph.save(folder, shifted, graph.add("imag", shifted))


def assert_filters(model, dtype=torch.float32):
    expected = (X.cfloat() @ WEIGHT + WEIGHT[0]).to(torch.promote_types(dtype, torch.complex64))
    assert_close(model(X), (expected, expected.imag.to(dtype)))


@pytest.mark.parametrize("optimised", [False, True])
@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.float16, torch.bfloat16])
def test_casts_keep_the_imaginary_parts(dtype, optimised, tmp_path):
    model = ops.load_model(save_filter(tmp_path))
    model = ops.optimize_for_inference(model) if optimised else model
    assert_filters(nn.Sequential(model).to(dtype), dtype)
    assert_filters(model.double(), torch.float64)
    assert_filters(ops.optimize_for_inference(model) if not optimised else model, torch.float64)
    assert_filters(model.half(), torch.float16)


def test_complex_weights_train_and_are_stored(tmp_path):
    folder = save_filter(tmp_path / "export")
    model = ops.load_model(folder)
    assert_saves_the_same_files(model, folder, tmp_path / "saved")
    write_source(folder, tmp_path / "source")
    assert_filters(converted_model(tmp_path / "source"))
    assert_filters(pickle.loads(pickle.dumps(model)))
    with torch.autocast("cpu"):
        assert_filters(model)
    model(X)[1].sum().backward()
    model.to(torch.float64)
    assert [each.grad.dtype for each in model.parameters()] == [torch.complex128] * 2


def test_convert_names_a_weight_that_safetensors_cannot_hold(tmp_path):
    folder = save_filter(tmp_path / "export", WEIGHT.cdouble())
    with pytest.raises(ValueError, match="is complex128"):
        write_source(folder, tmp_path / "source")
