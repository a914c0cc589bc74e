"""Compile, export and fake tensors, for the operators whose result has a size set by the data."""

import io

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv

import torch_paddle_ops as ops
from support.harness import each, inputs, kernels_run, over
from support.table import TABLE

ROWS = [row for row in TABLE if row.syncs]


class Model(torch.nn.Module):
    """It uses the result, as a program would."""

    def __init__(self, row):
        super().__init__()
        self.row = row

    def forward(self, tensors):
        return [result + 1 for result in each(self.row(tensors))]


def larger(row, device):
    return inputs(row, row.shapes[2], device=device)


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()


@over(ROWS)
def test_fullgraph_serves_other_sizes(row, device):
    compiled = torch.compile(Model(row), fullgraph=True, dynamic=True, backend="aot_eager")
    for tensors in (inputs(row, device=device), larger(row, device)):
        torch.testing.assert_close(compiled(tensors), Model(row)(tensors))


def test_inductor(device):
    def everything(batch):
        return [Model(row)(tensors) for row, tensors in zip(ROWS, batch, strict=True)]

    compiled = torch.compile(everything, fullgraph=True)
    for stance in ("default", "fail_on_recompile"):
        batch = [inputs(row, device=device) for row in ROWS]
        with torch.compiler.set_stance(stance):
            torch.testing.assert_close(compiled(batch), everything(batch))


@over([row for row in ROWS if "score_threshold" in row.options])
def test_threshold_that_changes_compiles_once_more(row):
    def call(threshold):
        return row.function(**tensors, **{**row.options, "score_threshold": threshold})

    tensors, compiled = inputs(row), torch.compile(call, fullgraph=True, backend="aot_eager")
    for step, threshold in enumerate([0.1, 0.5, 0.9, 0.99]):
        with torch.compiler.set_stance("default" if step < 2 else "fail_on_recompile"):
            torch.testing.assert_close(compiled(threshold), call(threshold))


@over(ROWS)
@pytest.mark.parametrize("strict", [False, True])
def test_export_can_keep_our_operator(row, strict, device):
    example = inputs(row, device=device)
    shapes = {name: [torch.export.Dim.AUTO] * t.dim() for name, t in example.items()}
    with ops.export_kernels():
        options = {"dynamic_shapes": (shapes,), "strict": strict}
        program = torch.export.export(Model(row), (example,), **options)
    assert (f"torch_paddle_ops.{row.kernel_name}" in program.graph_module.code) == row.has_kernel
    torch.export.save(program, saved := io.BytesIO())
    loaded, tensors = torch.export.load(io.BytesIO(saved.getvalue())).module(), larger(row, device)
    with kernels_run(row.kernel_name):
        actual = loaded(tensors)
    torch.testing.assert_close(actual, Model(row)(tensors))


@over(ROWS)
def test_fake_tensors(row, device):
    tensors = inputs(row, dtype=torch.float16, device=device)
    with FakeTensorMode(shape_env=ShapeEnv(), static_shapes=True) as mode:
        fakes = each(row({name: mode.from_tensor(tensor) for name, tensor in tensors.items()}))
    assert [(t.dim(), t.dtype) for t in fakes] == [(t.dim(), t.dtype) for t in each(row(tensors))]
    assert any(isinstance(size, torch.SymInt) for fake in fakes for size in fake.shape)


@over(ROWS)
def test_symbolic_trace(row, device):
    tensors = inputs(row, device=device)
    graph = torch.fx.symbolic_trace(lambda named: row({name: named[name] for name in tensors}))
    torch.testing.assert_close(graph(tensors), row(tensors))
