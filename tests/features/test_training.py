"""Autocast, checkpointing, hooks, tensors without data, subclasses and the profiler."""

import functools
import inspect

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.utils.checkpoint import (
    CheckpointPolicy,
    checkpoint,
    create_selective_checkpoint_contexts,
)

import torch_paddle_ops as ops
from support.harness import (
    KernelLog,
    assert_matches_exact,
    each,
    evaluate,
    every_row,
    forced_route,
    inputs,
    kernels_run,
    leaves,
    needs_kernels,
    over,
    rows_with_kernel,
    upstream_for,
    with_one_output,
)
from support.table import TABLE, supporting
from torch_paddle_ops._core.extension import native
from torch_paddle_ops._core.route import Route

rows_with_grad_kernel = over([with_one_output(row) for row in TABLE if row.grads])


@over(supporting("autocast"))
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64], ids=str)
def test_autocast(row, dtype, route, device):
    tensors = inputs(row, (5, 3, 20), dtype, device)
    with torch.autocast(device.type):
        results = evaluate(row, tensors, row.grads)
    widens = (row.is_loss or row.widens) and dtype != torch.float64
    assert results[0].dtype == (torch.float32 if widens else dtype)
    assert_matches_exact(results, row, tensors, row.grads)


@over([row for row in TABLE if row.options.get("reduction") == "mean"])
def test_grad_scaler_keeps_a_float32_gradient(row, device):
    """The default scale, 65536, is infinite in float16."""
    tensors, name = inputs(row, (50, 3, 20), torch.float16, device), row.grads[0]
    weight = tensors[name].float().requires_grad_()
    expected = evaluate(row, {**tensors, name: weight}, [name], torch.ones_like)[1]
    scaler, optimizer = torch.amp.GradScaler(device.type), torch.optim.SGD([weight], 0.1)
    with kernels_run(row.kernel_name, f"{row.kernel_name}_backward"):
        with torch.autocast(device.type, torch.float16):
            loss = row({**tensors, name: weight.half()})
        scaler.scale(loss).backward()
    scaler.unscale_(optimizer)
    torch.testing.assert_close(weight.grad, expected, rtol=1e-3, atol=1e-9)


def keep_ours(context, op, *args, **kwargs):
    ours = op.namespace == "torch_paddle_ops"
    return CheckpointPolicy.MUST_SAVE if ours else CheckpointPolicy.PREFER_RECOMPUTE


SELECTIVE = functools.partial(create_selective_checkpoint_contexts, keep_ours)


@rows_with_grad_kernel
@pytest.mark.parametrize(
    "options",
    [
        {"use_reentrant": True},
        {"use_reentrant": False},
        {"use_reentrant": False, "context_fn": SELECTIVE},
    ],
    ids=["reentrant", "plain", "selective"],
)
def test_checkpointing(row, options, device):
    tensors = leaves(inputs(row, device=device), row.grads)

    def block(*values):
        return row(dict(zip(tensors, values, strict=True))).square()

    with kernels_run(row.kernel_name):
        checkpoint(block, *tensors.values(), **options).sum().backward()
    expected = evaluate(lambda t: block(*t.values()), tensors, row.grads, torch.ones_like)
    torch.testing.assert_close([tensors[name].grad for name in row.grads], expected[1:])


@every_row
def test_inference_mode(row, device):
    tensors = leaves(inputs(row, device=device), row.grads)
    with torch.inference_mode(), kernels_run(row.kernel_name):
        outputs = [row(tensors), row({name: t.clone() for name, t in tensors.items()})]
    assert all(
        output.is_inference() and not output.requires_grad
        for output in each(outputs[0]) + each(outputs[1])
    )
    torch.testing.assert_close(outputs, [row(tensors)] * 2)


@rows_with_grad_kernel
def test_saved_tensor_hooks_hold_all_that_backward_reads(row, device):
    tensors = leaves(inputs(row, device=device), row.grads)
    expected = evaluate(row, tensors, row.grads)
    with torch.autograd.graph.saved_tensors_hooks(torch.clone, lambda tensor: tensor):
        output = row(tensors)
    for tensor in tensors.values():
        tensor.data.zero_()
    grads = torch.autograd.grad(output, [tensors[n] for n in row.grads], upstream_for(output))
    torch.testing.assert_close(list(grads), expected[1:])


@rows_with_grad_kernel
def test_input_changed_in_place_raises_or_was_not_needed(row, device):
    original = inputs(row, device=device)
    expected = evaluate(row, original, row.grads)
    for changed in original:
        tensors = leaves({name: t.clone() for name, t in original.items()}, row.grads)
        output = row(tensors)
        tensors[changed].detach().zero_()
        try:
            grads = torch.autograd.grad(
                output, [tensors[n] for n in row.grads], upstream_for(output)
            )
        except RuntimeError as error:
            assert "modified by an inplace operation" in str(error)
        else:
            torch.testing.assert_close(list(grads), expected[1:])


def described(tensors):
    return [(tensor.shape, tensor.dtype) for tensor in tensors]


@over(supporting("meta"))
def test_meta_tensors_take_the_reference(row):
    tensors = inputs(row, dtype=torch.float16)
    with KernelLog() as log:
        results = evaluate(row, {name: t.to("meta") for name, t in tensors.items()}, row.grads)
    assert not log.names
    assert all(result.is_meta for result in results)
    assert described(results) == described(evaluate(row, tensors, row.grads))


@over(supporting("meta"))
def test_fake_tensors(row, device):
    tensors = inputs(row, device=device)
    with FakeTensorMode() as mode:
        fakes = {name: mode.from_tensor(tensor) for name, tensor in tensors.items()}
        results = evaluate(row, fakes, row.grads, torch.ones_like)
    assert described(results) == described(evaluate(row, tensors, row.grads))


class Tagged(torch.Tensor):
    pass


@over(supporting("subclass"))
def test_subclass_and_default_device_keep_the_kernel(row, device):
    tensors = inputs(row, device=device)
    with torch.device("meta"), kernels_run(row.kernel_name):
        output = row({name: tensor.as_subclass(Tagged) for name, tensor in tensors.items()})
    assert all(type(tensor) is Tagged for tensor in each(output))
    assert all(map(torch.equal, each(output), each(row(tensors))))


@over(supporting("subclass"))
def test_any_one_tensor_can_override_the_call(row):
    class Overriding(torch.Tensor):
        @classmethod
        def __torch_function__(cls, function, types, args=(), kwargs=None):
            return function.__name__, inspect.signature(function).bind(*args, **kwargs).arguments

    function, tensors = getattr(ops, row.function.__name__), inputs(row)
    for name, tensor in tensors.items():
        given = {**tensors, **row.options, name: tensor.as_subclass(Overriding)}
        called, arguments = function(**given)
        assert called == function.__name__
        assert all(arguments[key] is value for key, value in given.items())


@rows_with_grad_kernel
def test_lazily_negated_input(row, device):
    tensors, name = inputs(row, device=device), row.grads[0]
    negated = torch.complex(tensors[name], -tensors[name]).conj().imag
    assert negated.is_neg()
    torch.testing.assert_close(
        *(evaluate(row, t, row.grads) for t in ({**tensors, name: negated}, tensors))
    )


@rows_with_kernel
@needs_kernels
def test_profiler_names_the_kernels(row, device):
    with torch.profiler.profile() as profiler, KernelLog() as log:
        evaluate(row, inputs(row, device=device), row.grads)
    assert log.names
    assert {f"torch_paddle_ops::{n}" for n in log.names} <= {e.name for e in profiler.events()}


# No graph holds their kernels without the Function around them.
EAGER_KERNELS = (ops.parallel_cross_entropy, ops.deform_conv2d)


@over([row for row in TABLE if row.has_kernel and row.function not in EAGER_KERNELS])
@needs_kernels
def test_calling_the_registered_operator_gives_gradients(row, device, monkeypatch):
    tensors, wrt = inputs(row, device=device), row.grads + row.rare_grads
    with KernelLog() as eager_log:
        expected = evaluate(row, tensors, wrt)
    monkeypatch.setattr(Route, "__call__", lambda route, *args: route.kernel(*args))
    with forced_route(native.TRACED), KernelLog() as log:
        torch.testing.assert_close(evaluate(row, tensors, wrt), expected)
    # Filling the context must not run the kernel again.
    assert log.names.count(row.kernel_name) == max(1, eager_log.names.count(row.kernel_name))
