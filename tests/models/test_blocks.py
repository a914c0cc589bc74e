"""A loaded model's blocks behave as modules written by hand do."""

import copy
import io

import pytest
import torch
from torch import nn
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper
from torch.testing import assert_close

import torch_paddle_ops as ops
from models.compare import converted_model
from models.graphs import NEW, OLD, each_version, recorded
from pipelines.trained import TRAINED, needs_trained
from support.harness import each
from torch_paddle_ops.models._show import describe_model
from torch_paddle_ops.models.convert import write_source
from torch_paddle_ops.models.model import Block

EVERY_MODEL = [folder for version in (OLD, NEW) for folder in sorted(version.iterdir())]


def resnet(version, device="cpu", **options):
    """The model with its blocks, its input, and its output."""
    inputs, (expected,) = recorded(version / "resnet", device)
    model = ops.load_model(version / "resnet", nested=True, **options).to(device)
    return model, inputs["image"], expected


def is_called(module):
    """A container without a forward is not, and says so if it is tried."""
    return type(module).forward is not nn.Module.forward


@pytest.mark.parametrize("folder", EVERY_MODEL, ids=lambda path: f"{path.parent.name}-{path.name}")
def test_the_hook_of_each_module_with_a_forward_fires(folder, device):
    model, called = ops.load_model(folder, nested=True).to(device), set()
    for module in model.modules():
        module.register_forward_hook(lambda module, *_: called.add(module))
    run = "expected.npz" if (folder / "expected.npz").exists() else "batch.npz"
    inputs, expected = recorded(folder, device, run)
    assert_close(each(model(**inputs)), expected, rtol=1e-5, atol=1e-5)
    assert called == set(filter(is_called, model.modules()))


@each_version
def test_a_block_has_its_sum_and_its_activation(version, device):
    model, image, _ = resnet(version, device)
    block = model.backbone.blocks[1] if version == OLD else model.backbone.residual_1
    conv = block.conv if version == OLD else block.conv2d
    x = torch.randn(2, 4, 3, 3, device=device)
    assert_close(block(x), (x + block.gate(conv(x))).relu())
    assert model.backbone(image).shape == (2, 4, 6, 6)


@each_version
def test_eval_of_a_block_turns_its_dropout_off(version, device):
    model, image, expected = resnet(version, device)
    assert not torch.allclose(model.train()(image), expected)
    model.backbone.eval()
    assert_close(model(image), expected)


def test_numbered_groups_are_torchs_own():
    model, _, _ = resnet(OLD)
    stem = model.backbone.stem
    assert type(stem) is nn.Sequential and isinstance(model.sides, nn.ModuleList)
    assert [type(layer) for layer in stem] == [nn.Conv2d, nn.Identity, nn.Conv2d]
    assert len(model.backbone.blocks[1:]) == 2


def test_a_list_refuses_a_member_that_would_not_be_called():
    model, image, before = resnet(OLD)
    with pytest.raises(IndexError, match=r"nn\.Sequential of the two"):
        model.sides.append(nn.Tanh())
    model.sides[-1] = nn.Sequential(model.sides[-1], nn.Tanh())
    assert not torch.allclose(model(image), before)
    model.sides.gaps = frozenset([1])
    with pytest.raises(IndexError, match="calls only the members"):
        model.sides[-1] = nn.Tanh()


@pytest.mark.parametrize("wrap", [checkpoint_wrapper, torch.compile])
def test_a_norm_stays_frozen_inside_a_wrapper(wrap):
    model = ops.load_model(OLD / "yoloe")
    model.frozen_norms.append("fine.0.1")
    frozen, other = model.fine[0][1], model.fine[1][1]
    model.fine = wrap(model.fine)
    assert model.train() and other.training and not frozen.training


def test_a_replaced_block_is_called_and_optimised_but_not_saved(device, tmp_path):
    model, image, before = resnet(OLD, device)
    model.backbone.blocks[1] = nn.Tanh()
    after = model(image)
    assert not torch.allclose(after, before)
    assert_close(ops.optimize_for_inference(model)(image), after)
    with pytest.raises(ValueError, match=r"the block 'backbone\.blocks\.1' has been changed"):
        ops.save_model(model, tmp_path)


def test_a_layer_put_into_a_gap_is_not_lost(device, tmp_path):
    model, image, before = resnet(OLD, device)
    model.backbone.stem[1] = nn.Tanh()
    assert not torch.allclose(model(image), before)
    assert_close(ops.optimize_for_inference(model)(image), model(image))
    with pytest.raises(ValueError, match=r"the block 'backbone\.stem'"):
        ops.save_model(model, tmp_path)


@each_version
def test_a_hooked_block_stays_hooked_when_optimised(version, device):
    model, image, before = resnet(version, device)
    model.backbone.register_forward_hook(lambda module, inputs, output: -output)
    assert not torch.allclose(model(image), before)
    assert_close(ops.optimize_for_inference(model)(image), model(image))


@each_version
def test_one_block_compiles_whole(version, device):
    model, image, expected = resnet(version, device)
    model.backbone = torch.compile(model.backbone, fullgraph=True, backend="eager")
    assert_close(model(image), expected)


@each_version
def test_copies_keep_their_blocks(version, device, tmp_path):
    model, image, expected = resnet(version, device)
    torch.save(model, file := io.BytesIO())
    restored = torch.load(io.BytesIO(file.getvalue()), weights_only=False)
    for other in (copy.deepcopy(model), restored):
        assert type(other.backbone) is type(model.backbone)
        assert_close(other(image), expected)
    ops.save_model(restored, tmp_path)
    assert_close(ops.load_model(tmp_path).to(device)(image), expected)


def test_state_dicts_load_across_the_flat_and_the_nested_form():
    (nested, image, expected), flat = resnet(NEW), ops.load_model(NEW / "resnet")
    assert not any(isinstance(module, Block) for module in flat.modules())
    for source, target in ((nested, flat), (flat, nested)):
        for tensor in target.state_dict().values():
            tensor.zero_()
        target.load_state_dict(source.state_dict())
        assert_close(target(image), expected)


def test_a_cut_at_a_block_takes_the_other_forms_state_dict():
    (backbone, image, _), flat = resnet(NEW, outputs=["backbone"]), ops.load_model(NEW / "resnet")
    expected = backbone(image)
    for tensor in backbone.state_dict().values():
        tensor.zero_()
    assert not backbone.load_state_dict(flat.state_dict(), strict=False).missing_keys
    assert_close(backbone(image), expected)


def saved_bytes_and_gradients(model, x):
    sizes = {}

    def note(tensor):
        sizes[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        loss = model(x).square().sum()
    trained = [each for each in model.parameters() if each.requires_grad]
    return sum(sizes.values()), torch.autograd.grad(loss, trained)


@needs_trained
def test_checkpointing_the_recognisers_blocks(device):
    model = ops.load_model(TRAINED["recognizer"]).to(device)
    x = torch.rand(4, 3, 48, 320, device=device)
    before, expected = saved_bytes_and_gradients(model, x)
    stages = [each for each in model.backbone.children() if isinstance(each, nn.Sequential)]
    assert sum(map(len, stages)) == 14
    for stage in stages:
        for index, block in enumerate(stage):
            stage[index] = checkpoint_wrapper(block)
    after, gradients = saved_bytes_and_gradients(model, x)
    assert after < before / 2
    assert_close(gradients, expected)


@each_version
def test_cuts_at_a_block_a_layer_and_the_logits(version, device):
    whole, image, probabilities = resnet(version, device)
    head = "head" if version == OLD else "model.linear"
    cut, _, _ = resnet(version, device, outputs=["backbone", head, "logits"])
    seen = []
    whole.backbone.register_forward_hook(lambda module, inputs, output: seen.append(output))
    whole(image)
    features, of_head, logits = cut(image)
    assert_close((features, of_head, logits.softmax(-1)), (seen[0], logits, probabilities))


def test_a_name_that_is_a_value_and_a_layer_means_the_value():
    inputs, _ = recorded(NEW / "classifier")
    at_value = ops.load_model(NEW / "classifier", outputs=["conv2d_0"])
    at_layer = ops.load_model(NEW / "classifier", outputs=["model.conv2d_0"])
    with_bias = at_layer.conv2d_0(inputs["image"])
    assert_close(at_layer(**inputs), with_bias)
    assert_close(at_value(**inputs), with_bias - at_layer.conv2d_0.bias[:, None, None])


@pytest.mark.parametrize(
    ("name", "words"),
    [("before_nms", "has no NMS"), ("backbon", "similar names.*'model.backbone'")],
)
def test_a_cut_that_is_not_there(name, words):
    with pytest.raises(ValueError, match=words):
        ops.load_model(OLD / "resnet", outputs=[name])


@pytest.mark.host
def test_show_starts_with_the_blocks():
    short = describe_model(OLD / "resnet")
    assert "\n    model.backbone.stem: (?, 4, ?, ?)\n" in short and "= conv2d(" not in short
    assert "= conv2d(" in describe_model(OLD / "resnet", lists_operators=True)
    assert "model.backbone.residual_1" in describe_model(NEW / "resnet", is_nested=True)


@each_version
def test_repeated_blocks_share_a_converted_class(version, device, tmp_path):
    write_source(version / "resnet", tmp_path, is_nested=True)
    source = converted_model(tmp_path, device)
    model, image, expected = resnet(version, device)
    assert_close(source(image), expected)
    assert source.state_dict().keys() == model.state_dict().keys()
    kinds = [type(each) for each in source.modules() if hasattr(each, "gate")]
    assert len(kinds) == 3 and len(set(kinds)) == 1
    assert version == OLD or kinds[0].__name__ == "Residual"


@needs_trained
def test_the_converted_recogniser_is_short(device, tmp_path):
    write_source(TRAINED["recognizer"], tmp_path)
    assert len((tmp_path / "model.py").read_text().splitlines()) <= 350
    x = torch.rand(2, 3, 48, 64, device=device)
    loaded = ops.load_model(TRAINED["recognizer"]).to(device)
    assert_close(converted_model(tmp_path, device)(x), loaded(x))
