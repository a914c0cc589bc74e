"""What load_model returns: its call, its layers and names, its cuts, and its use as a module."""

import copy
import io
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import torch_paddle_ops as ops
from models.graphs import NEW, OLD, JsonGraph, each_version, recorded
from support.harness import each
from support.suites import run_python

each_model = pytest.mark.parametrize("name", ["classifier", "tagger", "decoder"])


def layers_of(model, kind):
    return [layer for layer in model.modules() if type(layer) is kind]


def last_value_from(folder, *types):
    """The name that `show` gives the result of the last operator of these types."""
    from torch_paddle_ops.models._show import describe_model

    lines = describe_model(folder, lists_operators=True).splitlines()
    return (
        [line for line in lines if any(f"= {t}(" in line for t in types)][-1].split(":")[0].strip()
    )


@each_version
@each_model
def test_outputs_by_position_and_by_name(version, name, device):
    model = ops.load_model(version / name).to(device)
    inputs, expected = recorded(version / name, device)
    assert model.input_names == list(inputs) and len(model.output_names) == len(expected)
    assert not any(layer.training for layer in model.modules())
    before = copy.deepcopy(inputs)
    result = model(**inputs)
    assert isinstance(result, tuple if name == "tagger" else torch.Tensor)
    assert_close(each(result), expected)
    assert_close(each(model(*inputs.values())), expected)
    assert_close(inputs, before, rtol=0, atol=0)


@each_version
def test_inputs_as_users_bring_them(version, device):
    model, (inputs, (expected,)) = (
        ops.load_model(version / "classifier").to(device),
        recorded(version / "classifier", device),
    )
    image = inputs["image"]
    for variant in (image.double(), image.to(memory_format=torch.channels_last)):
        assert_close(model(variant), expected)
    assert model(torch.ones(5, 3, 9, 2, device=device)).shape == (5, 4)
    wanted = r"the input 'image' should be a tensor of float32 with shape \(\?, 3, \?, \?\), but "
    for bad, error, message in [
        (image[0], ValueError, r"has shape \(3, 5, 6\)"),
        (image[:, :2], ValueError, r"has shape \(2, 2, 5, 6\)"),
        (image.numpy(force=True), TypeError, "got ndarray; use torch.as_tensor"),
        (image.byte(), TypeError, "is uint8"),
        (None, TypeError, "got nothing"),
    ]:
        with pytest.raises(error, match=wanted + message):
            model(bad)
    with pytest.raises(TypeError, match="unexpected keyword argument 'x'"):
        model(x=image)

    tagger = ops.load_model(version / "tagger").to(device)
    inputs, expected = recorded(version / "tagger", device)
    tokens, lengths = inputs.values()
    assert_close(each(tagger(tokens.int(), lengths=lengths.short())), expected)
    with pytest.raises(
        TypeError, match=r"'token/ids' should be a tensor of int64 .* but is float32"
    ):
        tagger(tokens.float(), lengths)
    with pytest.raises(TypeError, match=r"no input 'x', only \['token/ids', 'lengths'\]"):
        tagger(x=tokens)
    with pytest.raises(TypeError, match="'token/ids' twice"):
        tagger(tokens, **inputs)


@pytest.mark.host
def test_structured_names_and_marks():
    model = ops.load_model(OLD / "classifier")
    assert [type(block.conv) for block in model.blocks] == [nn.Conv2d] * 2
    assert len(model.blocks) == 2 and model.blocks[-1] is model.blocks[1]
    assert type(model.blocks[1].norm) is nn.BatchNorm2d and model.blocks[1].norm.momentum == 0.25
    assert type(model.head) is nn.Linear
    frozen = [name for name, each in model.named_parameters() if not each.requires_grad]
    assert frozen == ["blocks.0.conv.weight"]
    assert {"gain", "head.bias", "blocks.0.conv.bias"} < dict(model.named_parameters()).keys()
    assert {"offset", "blocks.0.norm.running_var"} < dict(model.named_buffers()).keys()
    assert {"offset", "gain"} < model.state_dict().keys()


@pytest.mark.host
def test_internal_names_and_marks():
    model = ops.load_model(NEW / "classifier")
    assert type(model.conv2d_1) is nn.Conv2d and type(model.linear_0) is nn.Linear
    # This format marks a buffer just as it marks a frozen parameter.
    frozen = {name for name, each in model.named_parameters() if not each.requires_grad}
    assert frozen == {"conv2d_0.weight", "eager_tmp_0"}
    assert "batch_norm2d_0.running_mean" in dict(model.named_buffers())


@each_version
def test_shared_weights(version, device):
    model = ops.load_model(version / "tagger").to(device)
    (embedding,), linears = layers_of(model, nn.Embedding), layers_of(model, nn.Linear)
    assert len(layers_of(model, nn.LSTM)) == len(layers_of(model, nn.LayerNorm)) == 1
    # One is called twice and one is the tied head. The weight in two layouts has no layer.
    assert [layer.weight is embedding.weight for layer in linears] == [False, True]
    assert len(list(model.parameters())) == 1 + 8 + 2 + 2 + 1


@each_version
def test_training(version, device):
    model = ops.load_model(version / "classifier").to(device).train()
    image = recorded(version / "classifier", device)[0]["image"]
    norm, conv = layers_of(model, nn.BatchNorm2d)[0], layers_of(model, nn.Conv2d)[0]
    expected_mean = 0.75 * norm.running_mean + 0.25 * conv(image).mean((0, 2, 3))
    first = model(image)
    assert_close(norm.running_mean, expected_mean)
    assert not torch.equal(first, model(image))  # by dropout
    first[:, 0].sum().backward()
    assert all((each.grad is not None) == each.requires_grad for each in model.parameters())


@pytest.mark.host
@each_version
def test_cuts_keep_the_names_and_drop_the_rest(version):
    folder = version / "classifier"
    whole, (inputs, (expected,)) = ops.load_model(folder), recorded(folder)
    logits = last_value_from(folder, "add", "elementwise_add")
    product = last_value_from(folder, "matmul", "matmul_v2")
    features = last_value_from(folder, "relu")
    (head,) = layers_of(whole, nn.Linear)
    models = {
        cut: ops.load_model(folder, outputs=cut)
        for cut in [(logits,), (product,), (features,), (product, logits)]
    }
    for cut, model in models.items():
        assert model.output_names == list(cut)
        assert not model.load_state_dict(whole.state_dict(), strict=False).missing_keys

    assert_close(models[logits,](**inputs).softmax(-1), expected)
    assert_close((models[product,](**inputs) + head.bias).softmax(-1), expected)
    assert layers_of(models[product,], nn.Linear)[0].bias is None
    before, after = models[product, logits](**inputs)
    assert_close((before + head.bias, after.softmax(-1)), (after, expected))
    assert not layers_of(models[features,], nn.Linear)
    with pytest.raises(ValueError, match=f"or block '{logits}x'; similar names are"):
        ops.load_model(folder, outputs=[f"{logits}x"])
    with pytest.raises(TypeError, match="outputs should be a list of names"):
        ops.load_model(folder, outputs=logits)


@pytest.mark.host
def test_cut_drops_inputs_and_operators_that_we_lack(tmp_path):
    graph = JsonGraph()
    result = graph.add("unheard_of", graph.add("relu", graph.input("x")), graph.input("y"))
    model = ops.load_model(graph.save(tmp_path, result), outputs=["relu_0"])
    assert model.input_names == ["x"]
    assert model(torch.tensor([[-1.0, 2.0]])).tolist() == [[0, 2]]


@each_version
@each_model
def test_copies(version, name, device):
    model = ops.load_model(version / name).to(device)
    inputs, expected = recorded(version / name, device)
    torch.save(model, saved := io.BytesIO())
    loaded = torch.load(io.BytesIO(saved.getvalue()), weights_only=False)
    refilled = ops.load_model(version / name).to(device)
    for parameter in refilled.parameters():
        nn.init.zeros_(parameter)
    refilled.load_state_dict(model.state_dict())
    calls = []
    model.register_forward_hook(lambda *_: calls.append(1))
    for other in (copy.deepcopy(model), loaded, refilled):
        assert_close(each(other(**inputs)), expected)
        assert (other.input_names, other.code) == (model.input_names, model.code)
        assert len(list(other.parameters())) == len(list(model.parameters()))
    assert calls == [1]
    if name == "classifier":
        assert not torch.equal(loaded.train()(**inputs), expected[0])


@each_version
@each_model
def test_dtypes_and_devices(version, name, device):
    inputs, expected = recorded(version / name, device)
    for dtype, tolerance in [(torch.float64, 1e-5), (torch.bfloat16, 0.1)]:
        result = each(ops.load_model(version / name).to(device, dtype)(**inputs))[0]
        assert_close(result, expected[0].to(dtype), rtol=tolerance, atol=tolerance)
    with torch.autocast(device.type, torch.bfloat16):
        result = each(ops.load_model(version / name).to(device)(**inputs))[0]
    assert_close(result.float(), expected[0], rtol=0.1, atol=0.1)
    if name != "decoder":  # whose branch must read a value
        on_meta = ops.load_model(version / name).to("meta")
        result = each(on_meta(*(tensor.to("meta") for tensor in inputs.values())))[0]
        assert result.is_meta and result.shape == expected[0].shape


@each_version
def test_one_compiled_graph_for_all_sizes(version, device):
    model = ops.load_model(version / "classifier").to(device)
    compiled = torch.compile(model, fullgraph=True, dynamic=True, backend="aot_eager")
    for stance, shape in [("default", (2, 3, 5, 6)), ("fail_on_recompile", (7, 3, 8, 9))]:
        image = torch.randn(shape, device=device)
        with torch.compiler.set_stance(stance):
            assert_close(compiled(image), model(image))


def test_calls_from_several_threads(device):
    model = ops.load_model(NEW / "tagger").to(device)
    inputs, expected = recorded(NEW / "tagger", device)
    with ThreadPoolExecutor(4) as pool:
        assert_close(list(pool.map(lambda _: each(model(**inputs)), range(40))), [expected] * 40)


@pytest.mark.host
def test_loading_draws_no_random_number_and_ignores_the_defaults():
    state = torch.get_rng_state()
    with torch.device("meta"):
        model = ops.load_model(NEW / "classifier")
    assert torch.equal(torch.get_rng_state(), state)
    inputs, expected = recorded(NEW / "classifier")
    assert_close(each(model(**inputs)), expected)


@pytest.mark.host
def test_import_leaves_the_loader_for_later():
    program = "import sys, torch_paddle_ops; print([m for m in sys.modules if '_ops.models.' in m])"
    assert run_python("-c", program).stdout == "['torch_paddle_ops.models._api']\n"
