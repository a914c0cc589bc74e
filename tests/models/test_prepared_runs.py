"""An optimised model on a CPU makes its calls in prepared runs, and stays a torch module."""

import copy
import pickle
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn
from torch.overrides import TorchFunctionMode
from torch.testing import assert_close

import torch_paddle_ops as ops
from models.graphs import NEW, JsonGraph, each_version, recorded
from support.harness import KernelLog, each
from torch_paddle_ops.models.runtime.fused import FusedConv2d
from torch_paddle_ops.ops._support.fused_layers import kernels_are_fast_on

pytestmark = [
    pytest.mark.host,
    pytest.mark.skipif(not kernels_are_fast_on(torch.ones(1)), reason="there are no fused layers"),
]


def with_run_count(call, *arguments, **named):
    with torch.profiler.profile() as profile:
        result = call(*arguments, **named)
    return result, [event.name for event in profile.events()].count(
        "torch_paddle_ops::prepared_run"
    )


def ordinary(model, *arguments, **named):
    with KernelLog() as log:
        result = model(*arguments, **named)
    assert log.names
    return result


def assert_prepared_is_ordinary(model, *arguments, **named):
    result, runs = with_run_count(model, *arguments, **named)
    assert runs > 0
    assert_close(result, ordinary(model, *arguments, **named), rtol=1e-4, atol=1e-5)


@pytest.fixture
def fast():
    return ops.optimize_for_inference(ops.load_model(NEW / "resnet"))


@pytest.fixture
def x(fast):
    """The model has been called with it, and so has its plan."""
    (images,) = recorded(NEW / "resnet")[0].values()
    fast(images)
    return images


def first_convolution(model):
    return next(pair for pair in model.named_modules() if isinstance(pair[1], FusedConv2d))


@each_version
@pytest.mark.parametrize("name", ["classifier", "resnet", "detr", "ssd", "yoloe"])
def test_runs_give_paddles_outputs(version, name):
    model = ops.optimize_for_inference(ops.load_model(version / name))
    inputs, expected = recorded(version / name)
    outputs, runs = with_run_count(model, **inputs)
    assert runs > 0
    assert_close(each(outputs), expected, rtol=1e-4, atol=1e-4)


def test_whole_classifier_is_one_run_at_any_batch_and_strides(fast, x):
    assert with_run_count(fast, x)[1] == 1
    for other in (x[:1], x.repeat(3, 1, 1, 1)[1::2], x.to(memory_format=torch.channels_last), x.mT):
        assert_prepared_is_ordinary(fast, other)


def test_outputs_belong_to_the_caller(fast, x):
    first = fast(x)
    kept = first.clone()
    fast(-x).zero_()
    assert torch.equal(first, kept)
    assert torch.equal(first.requires_grad_().square(), kept.square())


def test_run_lays_out_an_output_before_the_cast_of_another(tmp_path):
    graph, shape = JsonGraph(), (3, 3)
    scores = graph.add("tanh", graph.input(shape=shape), shape=shape)
    turned = graph.add("transpose", scores, shape=shape, perm=[1, 0])
    other = graph.add("sigmoid", scores, shape=shape)
    labels = graph.add("cast", other, shape=shape, of="i32", dtype="int32")
    model = ops.optimize_for_inference(ops.load_model(graph.save(tmp_path, labels, turned)))
    x = torch.randn(shape)
    with torch.profiler.profile() as profile:
        _, result = model(x)
    assert result.is_contiguous() and "aten::clone" not in {e.name for e in profile.events()}
    assert_close(result, x.tanh().mT)


def test_hook_gets_the_ordinary_calls_until_it_is_removed(fast, x):
    seen = []
    layer = first_convolution(fast)[1]
    for register in (
        layer.register_forward_hook,
        layer.register_forward_pre_hook,
        nn.modules.module.register_module_forward_hook,
    ):
        with register(lambda module, *_: seen.append(module)):
            assert with_run_count(fast, x)[1] == 0
        assert layer in seen
        seen.clear()
        assert with_run_count(fast, x)[1] == 1


def test_modes_and_gradients_get_the_ordinary_calls(fast, x):
    class Passing(TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            return func(*args, **(kwargs or {}))

    for mode in (KernelLog(), Passing(), torch.autocast("cpu")):
        with mode:
            assert with_run_count(fast, x)[1] == 0
    assert fast(x.clone().requires_grad_()).requires_grad
    assert_close(torch.vmap(fast)(x[None])[0], fast(x))
    with torch.inference_mode():
        assert_prepared_is_ordinary(fast, x.clone())


def test_changes_to_a_layer_are_followed(fast, x):
    name, layer = first_convolution(fast)
    twin = copy.deepcopy(layer)
    twin.bias += 2
    for change in (
        lambda: layer.bias.add_(1),
        lambda: setattr(layer, "bias", layer.bias - 2),
        lambda: setattr(layer.weight, "data", layer.weight * 2),
        lambda: fast.load_state_dict({k: v * 0.9 for k, v in fast.state_dict().items()}),
        lambda: fast.load_state_dict(
            {k: v * 0.9 for k, v in fast.state_dict().items()}, assign=True
        ),
        lambda: fast.set_submodule(name, twin),
    ):
        before = fast(x)
        change()
        assert not torch.equal(fast(x), before)
        assert_prepared_is_ordinary(fast, x)
    fast.set_submodule(name, nn.Sequential(twin, nn.Tanh()))
    assert torch.equal(fast(x), ordinary(fast, x))
    fast.set_submodule(name, twin)
    twin.forward = lambda images: -FusedConv2d.forward(twin, images)
    assert torch.equal(fast(x), ordinary(fast, x))


def test_copies_have_runs_of_their_own(fast, x):
    copies = [copy.deepcopy(fast), pickle.loads(pickle.dumps(fast)), copy.deepcopy(fast).double()]
    expected = fast(x)
    first_convolution(fast)[1].bias += 1
    for other in copies:
        result, runs = with_run_count(other.float(), x)
        assert runs == 1
        assert_close(result, expected)


def test_model_that_has_run_compiles_and_exports(fast, x):
    assert_close(torch.compile(fast, fullgraph=True, backend="aot_eager")(x), fast(x))
    assert_close(torch.export.export(fast, (x,)).module()(x), fast(x))


def test_threads_share_a_model(fast, x):
    batches = [x.repeat(1 + i % 5, 1, 1, 1) + i for i in range(40)]
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(copy.deepcopy(fast), batches))
    assert_close(results, list(map(fast, batches)), rtol=0, atol=0)


def test_ctrl_c_stops_a_run_and_leaves_the_model_whole(tmp_path):
    graph, shape = JsonGraph(), (-1, 64)
    value = graph.input(shape=shape)
    for _ in range(600):
        value = graph.add("tanh", value, shape=shape)
    model = ops.optimize_for_inference(ops.load_model(graph.save(tmp_path, value)))
    many = torch.ones(2**19, 64)
    previous = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        began = time.process_time()
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.3)
        with pytest.raises(KeyboardInterrupt):
            model(many)
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)
    assert time.process_time() - began < 0.3 + torch.get_num_threads()
    result, runs = with_run_count(model, many[:2])
    assert runs == 1
    assert_close(result, ops.load_model(tmp_path)(many[:2]))
