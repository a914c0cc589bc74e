"""torch.compile, compiled autograd and opcheck."""

import pytest
import torch
from torch._dynamo import compiled_autograd
from torch._dynamo.testing import CompileCounterWithBackend

import layouts
from harness import KernelLog, evaluate, every_row, inputs, leaves, over, upstream_for
from table import TABLE
from torch_paddle_ops._operator import Operator


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()


@every_row
def test_fullgraph_with_one_graph_for_every_batch_size(row, device):
    counter, wrt = CompileCounterWithBackend("aot_eager"), row.grads + row.rare_grads
    compiled = torch.compile(lambda t: row(t), fullgraph=True, dynamic=True, backend=counter)
    for batch in (7, 9, 13):
        tensors = inputs(row, (batch, 3, 2), device=device)
        with torch.compiler.set_stance("default" if batch == 7 else "fail_on_recompile"):
            actual = evaluate(compiled, tensors, wrt)
        torch.testing.assert_close(actual, evaluate(row, tensors, wrt))
    assert counter.frame_count


def operators(base=Operator):
    return [c for child in base.__subclasses__() for c in (child, *operators(child))]


@pytest.mark.parametrize("kernels", [False, True], ids=["references", "kernels"])
def test_inductor(kernels, device, monkeypatch):
    """All rows in one graph, since each call of the C++ compiler takes seconds."""
    for operator in operators():
        monkeypatch.setattr(operator, "compiles_to_kernel_from", 0 if kernels else None)
    rows, layout = TABLE, layouts.channels_last if kernels else torch.clone

    def everything(batch):
        return [row(tensors) for row, tensors in zip(rows, batch, strict=True)]

    def step(function):
        outputs = function(batch)
        wanted = [t for tensors in batch for t in tensors.values() if t.requires_grad]
        roots = [output for output in outputs if output.requires_grad]
        return outputs, torch.autograd.grad(roots, wanted, [upstream_for(root) for root in roots])

    batch = [
        leaves({n: layout(t) for n, t in inputs(row, (7, 3, 2), device=device).items()}, row.grads)
        for row in rows
    ]
    compiled = torch.compile(everything, fullgraph=True, dynamic=False)
    torch.testing.assert_close(step(compiled), step(everything))
    with torch.profiler.profile() as profiler:
        step(compiled)
    assert any("torch_paddle_ops::" in event.name for event in profiler.events()) == kernels


@over([row for row in TABLE if row.grads or row.rare_grads])
def test_compiled_autograd(row, device):
    tensors = inputs(row, device=device)
    for wrt in filter(None, {row.grads, row.grads + row.rare_grads}):
        counter, marked = CompileCounterWithBackend("aot_eager"), leaves(tensors, wrt)
        output = row(marked)
        with compiled_autograd._enable(torch.compile(fullgraph=True, backend=counter)):
            output.backward(upstream_for(output))
        assert counter.frame_count == 1
        torch.testing.assert_close([marked[n].grad for n in wrt], evaluate(row, tensors, wrt)[1:])


@over([row for row in TABLE if row.grads])
def test_transform_inside_a_compiled_function(row, device):
    tensors, name = inputs(row, device=device), row.grads[0]
    gradient = torch.func.grad(lambda x: row({**tensors, name: x}).sum())
    actual = torch.compile(gradient, fullgraph=True, backend="aot_eager")(tensors[name])
    torch.testing.assert_close(actual, evaluate(row, tensors, [name], torch.ones_like)[1])


@over([row for row in TABLE if row.is_loss])
def test_autocast_inside_a_compiled_function(row, device):
    tensors = inputs(row, dtype=torch.bfloat16, device=device)
    compiled = torch.compile(lambda t: row(t), fullgraph=True, backend="aot_eager")
    with torch.autocast(device.type):
        torch.testing.assert_close(*(evaluate(f, tensors, row.grads) for f in (compiled, row)))


@every_row
def test_opcheck(row, device):
    tensors = inputs(row, device=device)
    for layout in (torch.clone, layouts.channels_last, layouts.every_other):
        with KernelLog() as log:
            evaluate(row, {name: layout(t) for name, t in tensors.items()}, row.grads)
        assert log.calls
        for op, args in log.calls:
            if "backward" in op.name():
                args = [arg.detach() if torch.is_tensor(arg) else arg for arg in args]
            slow = ["test_aot_dispatch_dynamic"] * (layout is torch.clone)
            checks = ["test_schema", "test_autograd_registration", "test_faketensor", *slow]
            torch.library.opcheck(op, tuple(args), test_utils=checks)


def test_table_reaches_every_registered_operator(device):
    with KernelLog() as log:
        for row in TABLE:
            evaluate(row, inputs(row, device=device), row.grads)
    names = torch._C._dispatch_get_all_op_names()
    assert {f"torch_paddle_ops::{name}" for name in log.names} == {
        name for name in names if name.startswith("torch_paddle_ops::")
    }
