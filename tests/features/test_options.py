"""Options as users bring them: 0-d tensors, NumPy scalars, and floats on a schedule."""

import dataclasses
import inspect

import numpy as np
import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend

import torch_paddle_ops as ops
from support.harness import evaluate, inputs, kernels_run, needs_kernels, over, with_one_output
from support.table import TABLE, supporting


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()


def options_of_type(row, kind):
    defaults = {name: p.default for name, p in inspect.signature(row.function).parameters.items()}
    return {name: value for name, value in (defaults | row.options).items() if type(value) is kind}


def one_row_a_kernel(rows):
    """The last of each, which has the most options."""
    return list({(row.function, row.kernel_name): row for row in rows}.values())


ROWS = one_row_a_kernel(supporting("compile"))
WITH_FLOATS = [row for row in ROWS if options_of_type(row, float)]
LARGE = (20, 8, 512)
SIZES = pytest.mark.parametrize("shape", [(4, 8, 4), LARGE], ids=["small", "large"])


def with_options(row, options):
    return dataclasses.replace(row, options=row.options | options)


def compile_row(row, backend="aot_eager"):
    """A function of the tensors and some options."""
    return torch.compile(
        lambda tensors, options: row.function(**tensors, **{**row.options, **options}),
        fullgraph=True,
        backend=backend,
    )


def assert_same(compiled, row, tensors, options):
    plain = {
        name: value.item() if hasattr(value, "item") else value for name, value in options.items()
    }
    torch.testing.assert_close(
        evaluate(lambda t: compiled(t, options), tensors, row.grads),
        evaluate(with_options(row, plain), tensors, row.grads),
    )


@over(ROWS)
@pytest.mark.parametrize("wrap", [torch.tensor, np.array, lambda v: np.array(v)[()]])
def test_tensors_and_numpy_scalars(row, wrap, device):
    tensors = inputs(row, device=device)
    options = options_of_type(row, float) | options_of_type(row, int)
    options = {name: wrap(value) for name, value in options.items()}
    with kernels_run(row.kernel_name):
        actual = evaluate(with_options(row, options), tensors, row.grads)
    torch.testing.assert_close(actual, evaluate(row, tensors, row.grads))
    assert_same(compile_row(row), row, tensors, options)


@pytest.mark.parametrize("wrap", [np.int64, torch.tensor])
def test_integer_option_that_changes(wrap):
    x, compiled = torch.randn(2, 12), torch.compile(ops.maxout, fullgraph=True, backend="aot_eager")
    for groups in (2, 3, 4):
        assert torch.equal(compiled(x, wrap(groups)), ops.maxout(x, groups))


@over(WITH_FLOATS)
@SIZES
@pytest.mark.parametrize("wrap", [float, np.float32, torch.tensor])
def test_schedule_does_not_recompile(row, shape, wrap, device):
    counter, tensors = CompileCounterWithBackend("aot_eager"), inputs(row, shape, device=device)
    compiled = compile_row(row, counter)
    for step in range(5):
        options = {n: wrap(v * 0.9**step + 0.01) for n, v in options_of_type(row, float).items()}
        # Dynamo takes a float for a constant until it has seen it change.
        with torch.compiler.set_stance(
            "default" if step < 1 + (wrap is float) else "fail_on_recompile"
        ):
            assert_same(compiled, row, tensors, options)


@needs_kernels
def test_scheduled_float_keeps_the_kernel_under_inductor():
    x, label = torch.randn(80_000, requires_grad=True), torch.rand(80_000).round()
    compiled = torch.compile(lambda a: ops.sigmoid_focal_loss(x, label, alpha=a), fullgraph=True)
    for step in range(12):
        alpha = 0.1 + step / 20
        with torch.profiler.profile() as profiler:
            loss = compiled(alpha)
            actual = loss, *torch.autograd.grad(loss, x)
        loss = ops.sigmoid_focal_loss(x, label, alpha=alpha)
        torch.testing.assert_close(actual, (loss, *torch.autograd.grad(loss, x)))
    assert "torch_paddle_ops::sigmoid_focal_loss_backward" in {e.name for e in profiler.events()}


@over(WITH_FLOATS)
def test_bad_tensor_options(row):
    tensors = inputs(row)
    for name, value in options_of_type(row, float).items():
        for bad, error, message in [
            (torch.tensor(value, requires_grad=True), TypeError, "should not require a gradient"),
            (torch.full((2,), value), TypeError, r"should be one real number.*\(2,\)"),
            (torch.tensor(torch.nan), ValueError, "should be"),
        ]:
            with pytest.raises(error, match=f"^{row.function.__name__}: {name} {message}"):
                with_options(row, {name: bad})(tensors)
        torch.compiler.reset()
        with pytest.raises(RuntimeError, match=f"{name} should be"):
            compile_row(row)(tensors, {name: torch.tensor(torch.nan)})


@over(list(map(with_one_output, WITH_FLOATS)))
def test_vmap_over_an_option(row):
    tensors = inputs(row)
    for name, value in options_of_type(row, float).items():
        values = torch.tensor([value, value / 2 + 0.01])
        actual = torch.vmap(lambda v, name=name: with_options(row, {name: v})(tensors))(values)
        expected = [with_options(row, {name: v})(tensors) for v in values.tolist()]
        torch.testing.assert_close(actual, torch.stack(expected))


@over(one_row_a_kernel(row for row in TABLE if row.layer and options_of_type(row, float)))
def test_layer_follows_a_tensor_that_changes_in_place(row):
    tensors = inputs(row)
    options = {name: torch.tensor(value) for name, value in options_of_type(row, float).items()}
    layer = row.layer(**(row.options | options))
    for value in options.values():
        value.mul_(0.5)
    assert torch.equal(layer(**tensors), with_options(row, options)(tensors))
    assert not layer.state_dict()


@pytest.mark.parametrize(
    "number", [np.sqrt(8.0), np.float32(1.001), np.int64(3), np.int32(3)], ids=repr
)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.int32], ids=str)
@pytest.mark.parametrize("shape", [(), (3,)], ids=str)
def test_numpy_operand_under_compile(number, dtype, shape):
    def both_sides(x, y):
        return (
            ops.elementwise_div(x, y),
            ops.elementwise_sub(y, x),
            ops.elementwise_div(x, np.sqrt(8.0)),
        )

    x = torch.full(shape, 7, dtype=dtype)
    compiled = torch.compile(both_sides, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(compiled(x, number), both_sides(x, number))


def test_compiled_ratio_is_counted_in_float32(device):
    compiled = torch.compile(ops.temporal_shift, fullgraph=True, backend="aot_eager")
    x = torch.ones(2, 100, 1, 1, device=device)
    for ratio in (0.1, 0.2, 0.29):
        with kernels_run("temporal_shift"):
            expected = ops.temporal_shift(x, 2, ratio)
        assert torch.equal(compiled(x, 2, ratio), expected)


def test_numpy_bool_given_to_a_layer_compiles(device):
    x, yes = torch.rand(2, 3, 4, device=device), np.True_
    for layer, arguments in [
        (ops.nn.CrossEntropyLoss(soft_label=yes, use_softmax=~yes), (x, x)),
        (ops.nn.ViterbiDecoder(x.new_ones(4, 4), yes), (x, torch.tensor([3, 2]))),
    ]:
        compiled = torch.compile(layer, fullgraph=True, backend="aot_eager")
        torch.testing.assert_close(compiled(*arguments), layer(*arguments))


@over([row for row in ROWS if options_of_type(row, bool)])
def test_numpy_bool_passed_into_a_compiled_call(row, device):
    tensors = inputs(row, device=device)
    for name, value in options_of_type(row, bool).items():
        options = {name: np.bool_(value)}
        torch.testing.assert_close(with_options(row, options)(tensors), row(tensors))
        torch.compiler.reset()
        with pytest.raises(Exception, match=rf"{name} should be a Python bool.*bool\(\)"):
            compile_row(row)(tensors, options)
