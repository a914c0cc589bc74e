"""Compile, export and ONNX on a loaded model, each at other sizes than its example's."""

import pytest
import torch
from torch import nn
from torch._dynamo.testing import EagerAndRecordGraphs
from torch._dynamo.utils import counters
from torch.export import Dim
from torch.testing import assert_close

import torch_paddle_ops as ops
from models.graphs import NEW, OLD, JsonGraph, each_version, recorded
from support.harness import each
from torch_paddle_ops.models.runtime import control_flow, recurrent
from torch_paddle_ops.models.runtime._in_torch import RNN_LAYERS
from torch_paddle_ops.models.runtime._unpacked import run_unpacked

slow = pytest.mark.slow

OTHER_INPUTS = {
    "classifier": lambda: (torch.randn(3, 3, 9, 4),),
    "tagger": lambda: (torch.randint(7, (3, 6)), torch.tensor([2, 6, 0])),
}


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()


def open_sizes(model):
    """As the manual has it."""
    return [
        {axis: Dim.DYNAMIC for axis, size in enumerate(each.shape) if size is None}
        for each in model.declared_inputs
    ]


def example_of(folder, device="cpu"):
    return tuple(recorded(folder, device)[0].values())


def other_inputs(name, device="cpu"):
    return tuple(x.to(device) for x in OTHER_INPUTS[name]())


def through_export(model, example, sizes):
    return torch.export.export(model, example, dynamic_shapes=sizes).module()


def as_real(x):
    """torch's exporter makes a complex input or output a pair of floats on a last axis."""
    return torch.view_as_real(x.resolve_conj()) if x.is_complex() else x


def through_onnx(model, example, sizes):
    onnxruntime = pytest.importorskip("onnxruntime")
    program = torch.onnx.export(model, example, dynamic_shapes=sizes, verbose=False)
    session = onnxruntime.InferenceSession(program.model_proto.SerializeToString())

    def run(*inputs):
        ports = zip(session.get_inputs(), inputs, strict=True)
        feed = {port.name: as_real(x).numpy(force=True) for port, x in ports}
        return tuple(torch.as_tensor(y, device=inputs[0].device) for y in session.run(None, feed))

    return run


each_route = pytest.mark.parametrize(
    "route",
    [through_export, pytest.param(through_onnx, marks=[slow, pytest.mark.host])],
    ids=["export", "onnx"],
)


@each_route
@pytest.mark.parametrize("version", [pytest.param(OLD, marks=slow), NEW], ids=lambda v: v.name)
def test_every_open_size_stays_open(route, version, device):
    model = ops.load_model(version / "classifier").to(device)
    exported = route(model, example_of(version / "classifier", device), open_sizes(model))
    other = other_inputs("classifier", device)
    assert_close(each(exported(*other)), each(model(*other)))


@pytest.mark.parametrize("dynamic", [False, True])
def test_larger_of_two_sizes_compiles(dynamic, device, tmp_path):
    graph = JsonGraph()
    sizes = graph.add("shape64", graph.input(), shape=[2], of="i64")
    graph.save(tmp_path, graph.add("maximum", sizes, graph.integers(3, 3), shape=[2], of="i64"))
    model, backend = ops.load_model(tmp_path).to(device), EagerAndRecordGraphs()
    compiled = torch.compile(model, fullgraph=True, dynamic=dynamic, backend=backend)
    assert compiled(torch.ones(5, 2, device=device)).tolist() == [5, 3]
    # torch 2.11 refuses a call of sym_max on fixed numbers.
    assert ("sym_max" in backend.graphs[0].code) == dynamic


def test_model_compiles_inside_another_module(device):
    model = nn.Sequential(ops.load_model(NEW / "classifier"), nn.Tanh()).to(device)
    (image,) = other_inputs("classifier", device)
    assert_close(torch.compile(model, fullgraph=True, backend="eager")(image), model(image))


@slow
@each_version
def test_compiled_training_step(version, device):
    eager, compiled = (ops.load_model(version / "classifier").to(device).train() for _ in range(2))
    compiled.compile(fullgraph=True, dynamic=True, backend="aot_eager")
    (image,) = other_inputs("classifier", device)
    for model in (eager, compiled):
        torch.manual_seed(0)
        model(image)[:, 0].sum().backward()
    assert_close(compiled.state_dict(), eager.state_dict())
    assert_close([p.grad for p in compiled.parameters()], [p.grad for p in eager.parameters()])


@slow
@each_route
def test_quotients_of_negative_sizes(route, device, tmp_path):
    graph = JsonGraph()
    size = graph.add("shape64", graph.input(shape=[-1]), shape=[1], of="i64")
    below = graph.add("subtract", size, graph.integers(6), shape=[1], of="i64")
    quotients = [
        graph.add(name, below, graph.integers(4), shape=[1], of="i64")
        for name in ("floor_divide", "trunc_divide")
    ]
    model = ops.load_model(graph.save(tmp_path, *quotients)).to(device)
    exported = route(model, (torch.ones(11, device=device),), open_sizes(model))
    for size, expected in [(3, [-1, 0]), (15, [2, 2])]:
        assert torch.cat(exported(torch.ones(size, device=device))).tolist() == expected
        assert torch.cat(model(torch.ones(size, device=device))).tolist() == expected


@each_route
@pytest.mark.parametrize("kind", ["avg", "max", "conv"])
def test_same_padding_follows_odd_and_even_sizes(route, kind, device, tmp_path):
    graph = JsonGraph()
    x = graph.input(shape=[1, 2, -1, -1])
    options = {"strides": [2, 2], "paddings": [0, 0], "padding_algorithm": "SAME"}
    options["shape"] = [1, 2, -1, -1]
    if kind == "conv":
        result = graph.add("conv2d", x, graph.weight("w", torch.randn(2, 2, 3, 3)), **options)
    else:
        result = graph.add("pool2d", x, graph.integers(3, 3), pooling_type=kind, **options)
    model = ops.load_model(graph.save(tmp_path, result)).to(device)
    exported = route(model, (torch.ones(1, 2, 9, 11, device=device),), open_sizes(model))
    for sizes in [(8, 8), (7, 10), (12, 5)]:
        other = torch.randn(1, 2, *sizes, device=device)
        assert_close(each(exported(other)), each(model(other)))


@pytest.mark.host
@slow
def test_rrelu_in_onnx(tmp_path):
    graph = JsonGraph()
    result = graph.add("rrelu", graph.input(), lower=0.25, upper=0.75)
    model = ops.load_model(graph.save(tmp_path, result))
    exported = through_onnx(model, (torch.ones(2, 2),), open_sizes(model))
    assert exported(torch.tensor([[-1.0, 2.0]]))[0].tolist() == [[-0.5, 2]]


@pytest.mark.parametrize("mode", RNN_LAYERS)
@pytest.mark.parametrize("bidirectional", [False, True])
def test_rnn_without_packing_equals_the_packed_one(mode, bidirectional, device):
    kind, options = RNN_LAYERS[mode]
    layer = kind(3, 4, num_layers=2, bidirectional=bidirectional, **options, device=device)
    x, lengths = torch.randn(5, 3, 3, device=device), torch.tensor([2, 5, 1], device=device)
    x[2:, 0] = torch.nan  # padding may hold anything
    shape = (2 + 2 * bidirectional, 3, 4)
    states = [torch.randn(shape, device=device) for _ in range(1 + (mode == "LSTM"))]
    state = tuple(states) if mode == "LSTM" else states[0]
    output, last = recurrent.with_lengths(layer, x, state, lengths)
    assert_close(run_unpacked(layer, x, states, lengths), (output, list(each(last))))


@slow
def test_rnn_with_lengths_exports_with_fixed_steps(device):
    model = ops.load_model(NEW / "tagger").to(device)
    example = torch.randint(7, (2, 6), device=device), torch.tensor([6, 3], device=device)
    exported = through_export(model, example, [{0: Dim.DYNAMIC}] * 2)
    other = other_inputs("tagger", device)
    assert_close(exported(*other), model(*other))


@slow
def test_rnn_with_lengths_compiles_whole_if_dynamo_may_trace_it(device):
    model, other = ops.load_model(NEW / "tagger").to(device), other_inputs("tagger", device)
    assert_close(torch.compile(model, backend="eager")(*other), model(*other))
    torch.compiler.reset()
    with torch._dynamo.config.patch(allow_rnn=True):
        assert_close(torch.compile(model, fullgraph=True, backend="eager")(*other), model(*other))


@pytest.mark.host
@each_version
def test_export_of_a_loop_is_refused_with_the_reason(version):
    model, example = ops.load_model(version / "decoder"), example_of(version / "decoder")
    with pytest.raises(RuntimeError, match=r"depends on the values of a tensor.*outputs="):
        through_export(model, example, None)


@pytest.mark.host
def test_branch_on_a_size_exports_only_with_that_size_fixed():
    class Branching(nn.Module):
        def forward(self, x):
            return x + 1 if control_flow.truth(x.size(0) > 3) else x

    example = (torch.zeros(4, 2),)
    with pytest.raises(RuntimeError, match=r"depends on a size that can change.* with it fixed"):
        through_export(Branching(), example, [{0: Dim.AUTO}])
    assert through_export(Branching(), example, [{1: Dim.DYNAMIC}])(torch.zeros(4, 3)).sum() == 12


@slow
@each_version
def test_compiled_graph_breaks_only_at_conditions(version, device):
    model = ops.load_model(version / "decoder").to(device)
    example = example_of(version / "decoder", device)
    counters.clear()
    assert_close(torch.compile(model, backend="eager", dynamic=True)(*example), model(*example))
    reasons = {reason.splitlines()[0] for reason in counters["graph_break"]}
    assert reasons == {"Data-dependent branching"}
