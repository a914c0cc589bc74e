"""optimize_for_inference. compare.py also optimises every case of the operators, and runs it."""

import copy
import io

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import torch_paddle_ops as ops
from models.cases.case import JSON, PDMODEL
from models.graphs import NEW, OLD, each_version, recorded
from models.test_detectors import each_detector, recorded_run
from models.test_exporting import each_route, open_sizes
from models.test_module import each_model
from models.test_operators import run_in_paddle
from support.harness import KernelLog, each, kernels_run

pytestmark = pytest.mark.usefixtures("_no_gradients")

# The calls of torch that each network of live/export_rewrites.py must still make, and no others.
LEFT_OVER = {
    "folded": set(),
    "recurrent": {"fused_lstm", "full", "split", "select", "cat"},
    "spelled_out": {
        *("native_layer_norm", "_scaled_dot_product_flash_attention_for_cpu"),
        *("select", "all", "_local_scalar_dense"),  # the look for a NaN that torch has hidden
    },
    "shift_before_padding": {"add"},
    "shared": {"native_batch_norm", "add"},
    "upsampled": set(),
    "gated": {"mean", "mul"},
    "from_tokens": {"upsample_bilinear2d"},
}
LAYOUT_CALLS = {
    "clone",
    "view",
    "_unsafe_view",
    "permute",
    "transpose",
    "empty",
    "detach",
    "_to_copy",
}


@pytest.fixture
def _no_gradients():
    with torch.no_grad():
        yield


@pytest.fixture(scope="module", params=[JSON, pytest.param(PDMODEL, marks=pytest.mark.slow)])
def networks(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("rewrites")
    run_in_paddle(request.param, "export_rewrites.py", folder)
    return folder


def has_fused_kernels(device):
    """Elsewhere, and with the kernels off, an optimised model makes torch's own calls."""
    return device.type == "cpu" and ops.build_info()["instruction_set"] in (
        "AVX2",
        "AVX-512",
        "NEON",
    )


class TorchLog(KernelLog):
    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self.calls.append((func, args))
        return func(*args, **(kwargs or {}))


def test_rewrites(networks, device):
    """One test, so that Paddle starts once."""
    for name, left_over in LEFT_OVER.items():
        inputs, expected = recorded(networks / name, device)
        model = ops.load_model(networks / name).to(device)
        for dtype in (torch.float64, torch.float32):
            fast = ops.optimize_for_inference(copy.deepcopy(model).to(dtype))
            with TorchLog() as log:
                outputs = each(fast(**inputs))
            assert_close(outputs, expected, check_dtype=False, rtol=1e-5, atol=1e-5, msg=name)
            assert all(output.is_contiguous() for output in outputs)
        if not has_fused_kernels(device):
            continue
        fused = {"fused_conv2d", "fused_linear"}
        assert fused & set(log.names), name
        assert set(log.names) - LAYOUT_CALLS - fused == left_over, name

    inputs, expected = recorded(networks / "looping", device)
    fast = ops.optimize_for_inference(ops.load_model(networks / "looping").to(device))
    with TorchLog() as log:
        assert_close(each(fast(**inputs)), expected, rtol=1e-5, atol=1e-5)
    assert sum(name in ("fused_linear", "addmm") for name in log.names) == 1 + 3


@each_version
@each_model
def test_same_outputs_from_a_separate_module(version, name, device):
    model = ops.load_model(version / name).to(device).train()
    inputs, expected = recorded(version / name, device)
    before = copy.deepcopy((model.state_dict(), inputs))
    fast = ops.optimize_for_inference(model)
    assert model.training and not fast.training
    assert_close((model.state_dict(), inputs), before, rtol=0, atol=0)
    for parameter in model.parameters():
        nn.init.zeros_(parameter)
    torch.save(fast, saved := io.BytesIO())
    unpickled = torch.load(io.BytesIO(saved.getvalue()), weights_only=False)
    for other in (fast, copy.deepcopy(fast), unpickled):
        with kernels_run("fused_linear" if has_fused_kernels(device) else None):
            assert_close(each(other(**inputs)), expected)
        with pytest.raises(RuntimeError, match="cannot train"):
            other.train()
    assert_close(inputs, before[1], rtol=0, atol=0)


@each_version
@each_detector
def test_detectors(version, name, device):
    model = ops.load_model(version / name).to(device)
    fast = ops.optimize_for_inference(model)
    for run in ("batch", "nothing"):
        inputs, _ = recorded_run(version / name, run, device)
        assert_close(fast(**inputs), model(**inputs), rtol=1e-4, atol=1e-4)


def test_optimised_on_the_cpu_and_then_moved(device):
    """Its layers then hold weights that were laid out for the CPU's kernels."""
    for name in ("classifier", "tagger", "decoder"):
        fast = ops.optimize_for_inference(ops.load_model(NEW / name)).to(device)
        inputs, expected = recorded(NEW / name, device)
        assert_close(each(fast(**inputs)), expected)


def test_present_weights_replaced_layers_and_hooks_are_kept(device):
    model = ops.load_model(OLD / "classifier").to(device)
    image = torch.randn(2, 3, 7, 5, device=device)
    model.blocks[0].norm.running_mean += 1
    model.head = nn.Sequential(nn.Linear(4, 9), nn.Tanh()).to(device)
    model.blocks[1].conv.register_forward_hook(lambda layer, inputs, output: -output)
    fast = ops.optimize_for_inference(model)
    assert_close(fast(image), model(image))
    assert sum(isinstance(layer, nn.BatchNorm2d) for layer in fast.modules()) == 1


def test_hooks_of_the_whole_model_are_kept(device):
    model = ops.load_model(OLD / "classifier").to(device)
    image = torch.randn(2, 3, 7, 5, device=device)
    model.register_forward_pre_hook(lambda _, inputs: (inputs[0] * 2,))
    model.register_forward_hook(lambda _, inputs, output: output.log())
    assert_close(ops.optimize_for_inference(model)(image), model(image))


def test_other_dtypes_afterwards(device):
    (inputs, (expected,)) = recorded(NEW / "classifier", device)
    fast = ops.optimize_for_inference(ops.load_model(NEW / "classifier").to(device))
    with torch.autocast(device.type, torch.bfloat16):
        assert_close(fast(**inputs).float(), expected, rtol=0.05, atol=0.05)
    assert_close(fast.double()(**inputs).float(), expected)


def test_compiled_model_keeps_the_kernels(device):
    model = ops.load_model(NEW / "classifier").to(device)
    compiled = torch.compile(ops.optimize_for_inference(model), fullgraph=True, dynamic=True)
    for stance, shape in [("default", (2, 3, 5, 6)), ("fail_on_recompile", (7, 3, 8, 9))]:
        image = torch.randn(shape, device=device)
        with torch.compiler.set_stance(stance), torch.profiler.profile() as profile:
            assert_close(compiled(image), model(image))
    ran = {event.name for event in profile.events()}
    assert ("torch_paddle_ops::fused_conv2d" in ran) == has_fused_kernels(device)


@each_route
def test_export_has_only_torchs_operators(route, device):
    model = ops.load_model(NEW / "classifier").to(device)
    image = torch.randn(3, 3, 9, 4, device=device)
    example = (torch.randn(2, 3, 5, 6, device=device),)
    exported = route(ops.optimize_for_inference(model), example, open_sizes(model))
    with KernelLog() as log:
        assert_close(each(exported(image)), [model(image)])
    assert not log.names


@pytest.mark.host
def test_refusals():
    model = ops.load_model(OLD / "classifier")
    with pytest.raises(TypeError, match="should come from load_model"):
        ops.optimize_for_inference(model.head)
    with pytest.raises(ValueError, match="on the meta device"):
        ops.optimize_for_inference(model.to("meta"))
