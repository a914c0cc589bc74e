"""Runs a row of the table on the kernels and on the reference, and compares the two."""

import contextlib
import ctypes
import math
from unittest import mock

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from table import TABLE
from torch_paddle_ops import _operator

DTYPES = [torch.float32, torch.float64, torch.float16, torch.bfloat16]
SMALL = (4, 3, 2)

emulation = None  # the library, when CPU tensors run through the CUDA kernels


def pytest_configure(config):
    global emulation
    if path := config.getoption("kernels"):
        ctypes.CDLL(_operator.kernels.__file__, ctypes.RTLD_GLOBAL)
        library = ctypes.CDLL(path)
        library.install_kernels()
        emulation = library if hasattr(library, "emulated_launches") else None


def over(rows):
    return pytest.mark.parametrize("row", rows, ids=lambda row: row.name)


every_row = over(TABLE)
differentiable_rows = over([row for row in TABLE if row.grads or row.rare_grads])
every_dtype = pytest.mark.parametrize("dtype", DTYPES, ids=lambda d: str(d).removeprefix("torch."))


class KernelLog(TorchDispatchMode):
    """Collects the calls of our operators as they pass the dispatcher."""

    def __init__(self):
        super().__init__()
        self.calls = []

    @property
    def names(self):
        return [op.overloadpacket.__name__ for op, _ in self.calls]

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if func.namespace == "torch_paddle_ops":
            self.calls.append((func, args))
        return func(*args, **(kwargs or {}))


@contextlib.contextmanager
def kernels_run(*names):
    with KernelLog() as log:
        yield
    assert set(names) <= set(log.names), f"expected the kernels {names}, but {log.names} ran"


def reference_route():
    return mock.patch.object(_operator.kernels, "route", lambda *args: _operator.REFERENCE)


@pytest.fixture(params=["kernel", "reference"])
def route(request):
    """Runs a test on the kernels, which it must reach, and again on the reference."""
    with reference_route() if request.param == "reference" else KernelLog() as log:
        yield request.param
    assert request.param == "reference" or log.names, "no kernel ran"


def inputs(row, shape=SMALL, dtype=torch.float32, device="cpu"):
    return {
        name: tensor.to(device, dtype if tensor.is_floating_point() else None)
        for name, tensor in row.make(tuple(shape)).items()
    }


def leaves(tensors, names):
    return {name: t.detach().requires_grad_(name in names) for name, t in tensors.items()}


def upstream_for(output):
    """A gradient that every floating dtype holds exactly, the same on every call."""
    values = torch.randint(-8, 9, output.shape, generator=torch.Generator().manual_seed(1)) / 4
    return (values + 0.125).to(output.device, output.dtype)


def evaluate(function, tensors, wrt, upstream=upstream_for):
    """The output, followed by the gradients of the arguments named in `wrt`."""
    tensors = leaves(tensors, wrt)
    output = function(tensors)
    grads = torch.autograd.grad(output, [tensors[n] for n in wrt], upstream(output)) if wrt else ()
    return [output.detach(), *grads]


def assert_rounded(actual, exact, scale=1.0, computed_in=None):
    """`actual` is `exact` up to one rounding, and the noise of computing on terms of `scale`."""
    assert actual.shape == exact.shape
    computed_in = computed_in or (torch.float64 if actual.dtype == torch.float64 else torch.float32)
    noise, limits = 16 * torch.finfo(computed_in).eps, torch.finfo(actual.dtype)
    actual, exact = actual.detach().cpu().double(), exact.detach().cpu().double()
    overflowed = actual.isinf() & (exact * actual.sign() > limits.max)
    torch.testing.assert_close(
        torch.where(overflowed, exact, actual),
        exact,
        rtol=limits.eps / 2 + noise,
        atol=noise * scale + limits.smallest_normal * limits.eps,
        equal_nan=True,
    )


def check_against_reference(row, tensors, wrt=None, upstream=upstream_for):
    """Compares the kernels with the float64 reference, and returns what the kernels gave."""
    wrt = row.grads if wrt is None else wrt
    expected_kernels = [row.kernel_name]
    if wrt and set(wrt) <= set(row.grads) and not passes_gradient_through(row, tensors, wrt):
        expected_kernels.append(f"{row.kernel_name}_backward")
    before = {name: tensor.clone() for name, tensor in tensors.items()}
    with kernels_run(*expected_kernels):
        actual = evaluate(row, tensors, wrt, upstream)
    torch.testing.assert_close(tensors, before, rtol=0, atol=0, equal_nan=True)

    wide = {
        name: t.cpu().double() if t.is_floating_point() else t.cpu() for name, t in before.items()
    }
    with reference_route():
        exact = evaluate(row, wide, wrt, upstream)
    terms = max(1, *(tensor.numel() for tensor in (*tensors.values(), actual[0])))
    is_mean = row.options.get("reduction") == "mean"
    computed_in = torch.float64 if actual[0].dtype == torch.float64 else torch.float32
    for i, (got, want) in enumerate(zip(actual, exact, strict=True)):
        scale = math.sqrt(terms / max(1, want.numel()))  # terms that cancel in a sum
        if is_mean:
            scale = 1.0 if i == 0 else scale / max(1, row_count(row, tensors))
        assert_rounded(got, want, scale, computed_in)
    return actual


def row_count(row, tensors):
    """How many losses a mean is taken over."""
    main = next(iter(tensors.values()))
    return main.numel() // (1 if row.class_axis is None else main.shape[row.class_axis])


def passes_gradient_through(row, tensors, wrt):
    """Whether the incoming gradient is itself the answer, so that no grad kernel is due."""
    unchanged = {"elementwise_sub": ("x",), "elementwise_add": ("x", "y")}.get(row.kernel_name, ())
    shape = row(tensors).shape
    return all(name in unchanged and tensors[name].shape == shape for name in wrt)


def assert_values(actual, expected):
    expected = torch.tensor(expected, dtype=actual.dtype)
    torch.testing.assert_close(actual.detach().cpu(), expected, equal_nan=True)


def leaf(values, device, dtype=torch.float32):
    return torch.tensor(values, dtype=dtype, device=device, requires_grad=True)


@contextlib.contextmanager
def rejects_label(device, error, match):
    if device.type == "cuda":
        pytest.skip("a device-side assert ends the process; see test_gpu.py")
    if emulation:
        error, match = RuntimeError, "device-side assert triggered: .* label should hold"
    with pytest.raises(error, match=match):
        yield


def positional(row, names, device):
    """The row as a function of the float64 leaves in `names`, and those leaves."""
    tensors = leaves(inputs(row, (2, 3, 2), torch.float64, device), names)

    def function(*values):
        return row({**tensors, **dict(zip(names, values, strict=True))})

    return function, [tensors[name] for name in names]
