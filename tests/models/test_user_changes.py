"""What users do to a loaded model is kept by the optimiser, or is named by save_model."""

import copy
import inspect

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations, prune
from torch.testing import assert_close

import torch_paddle_ops as ops
from models.compare import converted_model
from models.graphs import NEW, OLD, JsonGraph
from torch_paddle_ops.models.convert import write_source


def patch_forward(model):
    original = model.head.forward
    model.head.forward = lambda x: original(x) * 3


def quantise(model):
    return torch.ao.quantization.quantize_dynamic(model, {nn.Linear})


def quantise_with_torchao(model):
    quantization = pytest.importorskip("torchao.quantization")
    quantization.quantize_(model, quantization.Int8WeightOnlyConfig())


CHANGES = {
    "patched forward": patch_forward,
    "pruned": lambda m: prune.l1_unstructured(m.blocks[1].conv, "weight", 0.5) and None,
    "old weight norm": lambda m: nn.utils.weight_norm(m.head) and None,
    "weight norm": lambda m: parametrizations.weight_norm(m.blocks[1].conv) and None,
    "stride as an int": lambda m: setattr(m.blocks[0].conv, "stride", 2),
    "quantised": quantise,
    "quantised by torchao": quantise_with_torchao,
}


@pytest.mark.host
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("change", CHANGES)
def test_optimiser_keeps_the_change(change):
    model, image = ops.load_model(OLD / "classifier"), torch.randn(2, 3, 7, 5)
    model = CHANGES[change](model) or model
    assert_close(ops.optimize_for_inference(model)(image), model(image))


def test_hook_that_is_a_method_writes_to_its_own_object(device):
    class Collector:
        def __init__(self):
            self.seen = []

        def hook(self, layer, inputs, output):
            self.seen.append(output)

    model, collector = ops.load_model(OLD / "classifier").to(device), Collector()
    model.head.register_forward_hook(collector.hook)
    model.register_forward_hook(collector.hook)
    ops.optimize_for_inference(model)(torch.randn(2, 3, 7, 5, device=device))
    assert len(collector.seen) == 2


@pytest.mark.host
def test_save_model_refuses_a_patched_forward_and_warns_of_a_hook(tmp_path):
    model = ops.load_model(OLD / "classifier")
    model.blocks[0].conv.stride = 1  # which is as it was
    model.blocks[0].conv.register_forward_hook(lambda layer, inputs, output: -output)
    with pytest.warns(UserWarning, match=r"\['blocks.0.conv'\] had hooks"):
        ops.save_model(model, tmp_path / "hooked")
    patch_forward(model)
    with pytest.raises(ValueError, match="'head' has had its forward replaced"):
        ops.save_model(model, tmp_path / "patched")
    model = ops.load_model(OLD / "classifier")
    model.forward = lambda image: image
    for call in (ops.optimize_for_inference, lambda each: ops.save_model(each, tmp_path / "whole")):
        with pytest.raises(ValueError, match="the model's forward has been replaced"):
            call(model)


@pytest.mark.host
def test_quantiser_is_told_to_go_first():
    fast = ops.optimize_for_inference(ops.load_model(OLD / "classifier"))
    if type(fast.head) is nn.Linear:
        pytest.skip("without the kernels, the layer is torch's and can be quantised")
    assert isinstance(fast.head, nn.Linear)
    with pytest.raises(RuntimeError, match="quantise or change the model first"):
        fast.head.weight = nn.Parameter(torch.ones(4, 4))


def test_optimised_model_takes_a_memory_format(device):
    model, image = ops.load_model(NEW / "classifier").to(device), torch.randn(2, 3, 7, 5).to(device)
    fast = ops.optimize_for_inference(model).to(memory_format=torch.channels_last)
    assert_close(fast(image), model(image))


@pytest.mark.host
def test_forward_takes_only_its_inputs():
    """Hugging Face's Trainer passes more to a forward that has **."""
    assert list(inspect.signature(ops.load_model(NEW / "classifier").forward).parameters) == [
        "image"
    ]


@pytest.mark.host
def test_converted_layer_may_be_named_like_an_input(tmp_path):
    graph, weight = JsonGraph(), torch.randn(2, 2)
    graph.save(
        tmp_path / "export",
        graph.add("matmul", graph.input(), graph.weight("_input_proj.w_0", weight)),
    )
    write_source(tmp_path / "export", tmp_path / "source")
    assert_close(converted_model(tmp_path / "source")(torch.eye(2)), weight)


@pytest.mark.host
def test_symbolic_trace(tmp_path):
    graph, shape = JsonGraph(), [-1, 2, -1, -1]
    options = {"strides": [2, 2], "paddings": [0, 0], "shape": shape}
    x = graph.input(shape=shape)
    x = graph.add(
        "conv2d", x, graph.weight("w", torch.randn(2, 2, 3, 3)), padding_algorithm="SAME", **options
    )
    x = graph.add("pool2d", x, graph.integers(3, 3), pooling_type="avg", ceil_mode=True, **options)
    for model in (ops.load_model(graph.save(tmp_path, x)), ops.load_model(OLD / "classifier")):
        image = torch.randn(2, model.declared_inputs[0].shape[1], 7, 9)
        assert_close(copy.deepcopy(torch.fx.symbolic_trace(model))(image), model(image))
