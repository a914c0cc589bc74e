"""Runs a row of the table on the kernels and on the reference, and compares the two."""

import contextlib
import ctypes
import dataclasses
import functools
import math
from unittest import mock

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from support.table import TABLE
from torch_paddle_ops._core.extension import HAS_LIBRARY, native

DTYPES = [torch.float32, torch.float64, torch.float16, torch.bfloat16]
SMALL = (4, 3, 2)
WAS_SKIPPED = pytest.StashKey[bool]()

emulation = None  # the library, when CPU tensors run through the CUDA kernels


def pytest_configure(config):
    global emulation
    if path := config.getoption("kernels"):
        ctypes.CDLL(native.__file__, ctypes.RTLD_GLOBAL)
        library = ctypes.CDLL(path)
        library.install_kernels()
        emulation = library if hasattr(library, "emulated_launches") else None


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """Tells a fixture's teardown whether its test skipped itself."""
    report = yield
    item.stash[WAS_SKIPPED] = report.skipped
    return report


@pytest.fixture
def library():
    """The emulation, for tests of its own."""
    if emulation is None:
        pytest.skip("runs inside test_sanitizers.py")
    emulation.run_fault.restype = ctypes.c_char_p
    return emulation


def over(rows):
    return pytest.mark.parametrize("row", rows, ids=lambda row: row.name)


needs_kernels = pytest.mark.skipif(not HAS_LIBRARY, reason="the kernels are off")
every_row = over(TABLE)
rows_with_kernel = over([row for row in TABLE if row.has_kernel])
rows_of_any_shape = over([row for row in TABLE if not row.shapes])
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
    """With the kernels off, the same tests check the references. None stands for no kernel."""
    names = [name for name in names if name]
    with KernelLog() as log:
        yield
    if HAS_LIBRARY:
        assert set(names) <= set(log.names), f"expected the kernels {names}, but {log.names} ran"


def forced_route(route):
    """Every eager call takes this route, whatever its tensors."""
    return mock.patch.multiple(
        native, route=lambda *args: route, elementwise_route=lambda *args: None
    )


@pytest.fixture
def _no_shortcut_to_torch():
    """A large elementwise call takes its kernel, even where torch's operator is faster."""
    with mock.patch.object(native, "elementwise_route", lambda *args: None):
        yield


def reference_route():
    """As on a device without kernels."""
    return forced_route(native.NO_KERNEL)


def transform_route():
    """As under a transform, where the reference runs without any check of values."""
    return forced_route(native.REFERENCE)


@pytest.fixture(params=["kernel", "reference"] if HAS_LIBRARY else ["reference"])
def route(request):
    """Runs a test on the kernels, which it must reach, and again on the reference."""
    with reference_route() if request.param == "reference" else KernelLog() as log:
        yield request.param
    if request.node.stash[WAS_SKIPPED]:
        return
    row = request.node.callspec.params.get("row")
    if request.param == "kernel" and (row is None or row.has_kernel):
        assert log.names, "no kernel ran"


def inputs(row, shape=SMALL, dtype=torch.float32, device="cpu"):
    """A row with shapes of its own takes its first in place of any other."""
    if row.shapes and shape not in row.shapes:
        shape = row.shapes[0]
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


def each(output):
    """The tensors of a result that may have one or several, or lists of them."""
    if not isinstance(output, tuple | list):
        return [output]
    return [tensor for part in output for tensor in each(part)]


def joined(output):
    """A result as one tensor, with several outputs side by side on the last dimension."""
    return output if torch.is_tensor(output) else torch.cat(output, -1)


def with_one_output(row):
    function = functools.wraps(row.function)(lambda **named: joined(row.function(**named)))
    return dataclasses.replace(row, function=function)


def evaluate(function, tensors, wrt, upstream=upstream_for):
    """The outputs, followed by the gradients of the arguments named in `wrt`."""
    tensors = leaves(tensors, wrt)
    outputs = each(function(tensors))
    roots, wanted = [o for o in outputs if o.requires_grad], [tensors[name] for name in wrt]
    grads = torch.autograd.grad(roots, wanted, list(map(upstream, roots))) if wrt else ()
    return [*(output.detach() for output in outputs), *grads]


def assert_rounded(actual, exact, terms=0.0, computed_in=None):
    """`actual` is `exact` up to one rounding, and the noise of adding up `terms`, a size each."""
    assert actual.shape == exact.shape
    if not actual.is_floating_point():
        return torch.testing.assert_close(actual.cpu().long(), exact.cpu().long())
    computed_in = computed_in or (torch.float64 if actual.dtype == torch.float64 else torch.float32)
    arithmetic, limits = torch.finfo(computed_in), torch.finfo(actual.dtype)
    actual, exact = actual.detach().cpu().double(), exact.detach().cpu().double()
    size = exact.abs().nan_to_num(0, 0)
    noise = 16 * arithmetic.eps * (size + torch.as_tensor(terms).nan_to_num(0, 0))
    underflow = arithmetic.smallest_normal + limits.smallest_normal * limits.eps
    close = (actual - exact).abs() <= limits.eps / 2 * size + noise + underflow
    overflowed = actual.isinf() & (exact * actual.sign() > limits.max)
    torch.testing.assert_close(
        torch.where(close | overflowed, exact, actual), exact, rtol=0, atol=0, equal_nan=True
    )


def assert_matches_exact(actual, row, tensors, wrt, upstream=upstream_for):
    """Compares what `evaluate` gave with the row's oracle, or its reference in float64."""
    wide = {n: t.cpu().double() if t.is_floating_point() else t.cpu() for n, t in tensors.items()}
    function = row.oracle or row.function
    with reference_route():
        exact = evaluate(lambda t: function(**t, **row.options), wide, wrt, upstream)
        terms = row.terms(wide, upstream(exact[0]).abs(), **row.options) if row.terms else {}
    names = ["output", *(f"output {i}" for i in range(1, len(exact) - len(wrt))), *wrt]
    computed_in = torch.float64 if actual[0].dtype == torch.float64 else torch.float32
    count = max(1, *(tensor.numel() for tensor in (*tensors.values(), actual[0])))
    for name, got, want in zip(names, actual, exact, strict=True):
        # Errors of either sign mostly cancel, so a long sum is held to far less than its terms.
        most = math.sqrt(count / max(1, want.numel()))
        if row.options.get("reduction") == "mean":
            most = 1.0 if name == "output" else most / max(1, row_count(row, tensors))
        # In float64 the reference is no more exact than the kernel, and its sums are cruder.
        sizes = torch.as_tensor(terms.get(name, 0.0)) * (64 if computed_in == torch.float64 else 1)
        assert_rounded(got, want, sizes.clamp(max=most), computed_in)


def row_count(row, tensors):
    """How many losses a mean is taken over."""
    main = next(iter(tensors.values()))
    if row.loss_a_sample:
        return len(main)
    return main.numel() // (1 if row.class_axis is None else main.shape[row.class_axis])


def check_against_reference(row, tensors, wrt=None, upstream=upstream_for):
    """Runs the kernels, checks their results, and returns them."""
    wrt = row.grads if wrt is None else wrt
    expected_kernels = [row.kernel_name]
    is_served = row.has_kernel and set(wrt) - set(row.torchs_grads) and set(wrt) <= set(row.grads)
    if is_served and not passes_gradient_through(row, tensors, wrt):
        expected_kernels.append(f"{row.kernel_name}_backward")
    before = {name: tensor.clone() for name, tensor in tensors.items()}
    with kernels_run(*expected_kernels):
        actual = evaluate(row, tensors, wrt, upstream)
    torch.testing.assert_close(tensors, before, rtol=0, atol=0, equal_nan=True)
    assert_matches_exact(actual, row, before, wrt, upstream)
    return actual


def passes_gradient_through(row, tensors, wrt):
    """Whether the incoming gradient is itself the answer, so that no grad kernel is due."""
    unchanged = {"elementwise_sub": ("x",), "elementwise_add": ("x", "y")}.get(row.kernel_name, ())
    shape = each(row(tensors))[0].shape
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
    if emulation and native.route() != native.NO_KERNEL:
        error, match = RuntimeError, "device-side assert triggered: .* should hold"
    with pytest.raises(error, match=match):
        yield


def bad_arguments(*cases):
    """A test that each (function, args, kwargs, error, message) is refused, on both routes."""

    @pytest.mark.parametrize("context", [contextlib.nullcontext, reference_route])
    @pytest.mark.parametrize(("function", "args", "kwargs", "error", "message"), cases)
    def test(function, args, kwargs, error, message, context, device):
        args = [arg.to(device) if torch.is_tensor(arg) else arg for arg in args]
        with context(), pytest.raises(error, match=f"^{function.__name__}: .*{message}"):
            function(*args, **kwargs)

    return test


def positional(row, names, device):
    """The row as a function of the float64 leaves in `names`, and those leaves."""
    tensors = leaves(inputs(row, (2, 3, 2), torch.float64, device), names)

    def function(*values):
        return joined(row({**tensors, **dict(zip(names, values, strict=True))}))

    return function, [tensors[name] for name in names]
