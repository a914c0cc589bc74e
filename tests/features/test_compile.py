"""torch.compile, compiled autograd and opcheck."""

import math
import re
from functools import partial

import pytest
import torch
from torch._dynamo import compiled_autograd
from torch._dynamo.testing import CompileCounterWithBackend, EagerAndRecordGraphs
from torch._subclasses import FakeTensorMode

from support import layouts
from support.harness import (
    KernelLog,
    each,
    evaluate,
    inputs,
    leaves,
    needs_kernels,
    over,
    rows_with_kernel,
    upstream_for,
    with_one_output,
)
from support.table import TABLE, supporting
from torch_paddle_ops._core.extension import HAS_LIBRARY, native

ROWS = supporting("compile")


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()


@over(ROWS)
def test_fullgraph_with_one_graph_for_every_batch_size(row, device):
    counter, wrt = CompileCounterWithBackend("aot_eager"), row.grads + row.rare_grads
    compiled = torch.compile(lambda t: row(t), fullgraph=True, dynamic=True, backend=counter)
    for batch in (7, 9, 13):
        tensors = inputs(row, (batch, 3, 2), device=device)
        with torch.compiler.set_stance("default" if batch == 7 else "fail_on_recompile"):
            actual = evaluate(compiled, tensors, wrt)
        torch.testing.assert_close(actual, evaluate(row, tensors, wrt))
    assert counter.frame_count


@over(ROWS)
def test_batch_that_depends_on_the_data(row, device):
    def on_chosen(tensors, mask):
        # Each tensor gets a size of its own, which the compiler cannot know to be equal.
        def chosen(tensor):
            samples = tensor.unflatten(0, (len(mask), -1))
            return samples[mask.clone().nonzero()[:, 0]].flatten(0, 1)

        return row({name: t if name in row.shared else chosen(t) for name, t in tensors.items()})

    tensors = inputs(row, (5, 3, 2), device=device)
    compiled = torch.compile(on_chosen, fullgraph=True, backend="aot_eager")
    for mask in torch.tensor([[1, 0, 1, 1, 0], [0, 0, 1, 0, 0]], device=device):
        torch.testing.assert_close(
            *(evaluate(partial(f, mask=mask), tensors, row.grads) for f in (compiled, on_chosen))
        )


def kernels_compiled(row, tensors):
    """The names of our operators in the graph that Dynamo hands to a backend."""
    backend = EagerAndRecordGraphs()
    torch.compiler.reset()
    torch.compile(lambda t: row(t), fullgraph=True, dynamic=False, backend=backend)(tensors)
    (graph,) = backend.graphs
    return set(re.findall(r"torch_paddle_ops\.(\w+)", graph.code))


def threshold(row, device):
    least = row.compiles_to_kernel_from
    if device.type == "cpu":
        return least
    return None if row.fuses_on_cuda else least and 2**16


def main_size(tensors):
    return next(iter(tensors.values())).numel()


def batch_reaching(row, size):
    """The least batch of samples of (4, 64) that gives the main tensor `size` elements."""
    return max(2, math.ceil(size / main_size(inputs(row, (1, 4, 64)))))


@over(ROWS)
@needs_kernels
def test_compiles_to_the_kernel_from_its_threshold(row, device):
    least = threshold(row, device)
    batch = batch_reaching(row, 2**18 if least is None else least)
    at_threshold = kernels_compiled(row, inputs(row, (batch, 4, 64), device=device))
    assert at_threshold == (set() if least is None else {row.kernel_name})
    if least:
        assert not kernels_compiled(row, inputs(row, (batch - 1, 4, 64), device=device))


@over(ROWS)
@pytest.mark.host
@pytest.mark.skipif(not native.has_cuda, reason="needs a CUDA build, but no GPU")
def test_threshold_on_a_fake_gpu(row):
    def kernels_at(batch):
        tensors = inputs(row, (batch, 4, 64))
        with FakeTensorMode():
            fakes = {
                n: torch.empty(t.shape, dtype=t.dtype, device="cuda") for n, t in tensors.items()
            }
            return kernels_compiled(row, fakes)

    least = threshold(row, torch.device("cuda"))
    batch = batch_reaching(row, 2**18 if least is None else least)
    assert kernels_at(batch) == (set() if least is None else {row.kernel_name})
    if least:
        assert not kernels_at(batch - 1)


def test_each_operator_has_its_own_limit_on_recompiling(device):
    """They share a decorator, and Dynamo counts the graphs of each code object."""
    for row in {row.function: row for row in ROWS}.values():
        compiled = torch.compile(row.function, fullgraph=True, backend="eager")
        tensors = inputs(row, device=device)
        torch.testing.assert_close(compiled(**tensors, **row.options), row(tensors))


@pytest.mark.parametrize(
    "large", [False, pytest.param(True, marks=needs_kernels)], ids=["small", "large"]
)
def test_inductor(large, device, fewer_if_short):
    """Many rows in one graph, since each call of the C++ compiler takes seconds."""
    rows = fewer_if_short([row for row in ROWS if not large or threshold(row, device) is not None])

    def inputs_for(row):
        if not large:
            return inputs(row, (7, 3, 2), device=device)
        shape = (batch_reaching(row, row.compiles_to_kernel_from), 4, 64)
        return {n: layouts.channels_last(t) for n, t in inputs(row, shape, device=device).items()}

    def everything(batch):
        return [o for row, tensors in zip(rows, batch, strict=True) for o in each(row(tensors))]

    def step(function):
        outputs = function(batch)
        wanted = [t for tensors in batch for t in tensors.values() if t.requires_grad]
        roots = [output for output in outputs if output.requires_grad]
        return outputs, torch.autograd.grad(roots, wanted, [upstream_for(root) for root in roots])

    batch = [leaves(inputs_for(row), row.grads) for row in rows]
    compiled = torch.compile(everything, fullgraph=True, dynamic=False)
    torch.testing.assert_close(step(compiled), step(everything))
    if not HAS_LIBRARY:
        return
    with torch.profiler.profile() as profiler:
        step(compiled)
    ran = {event.name.removeprefix("torch_paddle_ops::") for event in profiler.events()}
    for row in rows:
        expected = large or row.compiles_to_kernel_from == 0
        assert (row.kernel_name in ran) == expected, row.name
        assert (f"{row.kernel_name}_backward" in ran) == (expected and bool(row.grads)), row.name


@over([with_one_output(row) for row in ROWS if row.grads or row.rare_grads])
def test_compiled_autograd(row, device):
    tensors = inputs(row, device=device)
    for wrt in filter(None, {row.grads, row.grads + row.rare_grads}):
        counter, marked = CompileCounterWithBackend("aot_eager"), leaves(tensors, wrt)
        output = row(marked)
        with compiled_autograd._enable(torch.compile(fullgraph=True, backend=counter)):
            output.backward(upstream_for(output))
        # torch traces the backward of some references twice, to fix their floats.
        assert counter.frame_count in ((1,) if HAS_LIBRARY else (1, 2))
        torch.testing.assert_close([marked[n].grad for n in wrt], evaluate(row, tensors, wrt)[1:])


@over([with_one_output(row) for row in ROWS if row.grads and "func" in row.features])
def test_transform_inside_a_compiled_function(row, device):
    tensors, name = inputs(row, device=device), row.grads[0]
    gradient = torch.func.grad(lambda x: row({**tensors, name: x}).sum())
    actual = torch.compile(gradient, fullgraph=True, backend="aot_eager")(tensors[name])
    torch.testing.assert_close(actual, evaluate(row, tensors, [name], torch.ones_like)[1])


@over([row for row in ROWS if row.is_loss])
def test_autocast_inside_a_compiled_function(row, device):
    tensors = inputs(row, dtype=torch.bfloat16, device=device)
    compiled = torch.compile(lambda t: row(t), fullgraph=True, backend="aot_eager")
    with torch.autocast(device.type):
        torch.testing.assert_close(*(evaluate(f, tensors, row.grads) for f in (compiled, row)))


@rows_with_kernel
@needs_kernels
def test_opcheck(row, device):
    tensors = inputs(row, device=device)
    for layout in (torch.clone, layouts.channels_last, layouts.every_other):
        with KernelLog() as log:
            for wrt in (row.grads, row.rare_grads):
                evaluate(row, {name: layout(t) for name, t in tensors.items()}, wrt)
        assert log.calls
        for op, args in dict(reversed(log.calls)).items():
            if re.search("backward|parallel", op.name()):  # which only a Function calls
                args = [arg.detach() if torch.is_tensor(arg) else arg for arg in args]
            slow = ["test_aot_dispatch_dynamic"] * (layout is torch.clone)
            checks = ["test_schema", "test_autograd_registration", "test_faketensor", *slow]
            torch.library.opcheck(op, tuple(args), test_utils=checks)


@needs_kernels
def test_table_reaches_every_registered_operator(device):
    with KernelLog() as log:
        for row in TABLE:
            for wrt in (row.grads, row.rare_grads):
                evaluate(row, inputs(row, device=device), wrt)
    # The layers of optimize_for_inference are no public operators, and have tests of their own.
    names = [name for name in torch._C._dispatch_get_all_op_names() if "::fused_" not in name]
    names.remove("torch_paddle_ops::polygon_nms")  # it is plain torch, in test_nms_export.py
    assert {f"torch_paddle_ops::{name}" for name in log.names} == {
        name.partition(".")[0] for name in names if name.startswith("torch_paddle_ops::")
    }


@over([row for row in TABLE if row.name in ("hardsigmoid", "margin_rank_loss-none")])
@pytest.mark.host
def test_compiled_reference_saves_no_mask(row):
    tensors, saved = inputs(row), []
    next(iter(tensors.values()))[0, 0] = torch.tensor([torch.nan, -torch.inf])
    compiled = torch.compile(row, fullgraph=True, backend="aot_eager_decomp_partition")
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t) or t, lambda t: t):
        actual = evaluate(compiled, tensors, row.grads)
    assert saved and all(tensor.dtype != torch.bool for tensor in saved)
    torch.testing.assert_close(actual, evaluate(row, tensors, row.grads), equal_nan=True)
