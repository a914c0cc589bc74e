"""Every wrong argument of a registered operator is refused by name, and every odd one is safe.

The runs under AddressSanitizer are what show that the odd calls stay in bounds.
"""

import warnings
from unittest.mock import ANY

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv

import torch_paddle_ops as ops
from support.harness import KernelLog, each, evaluate, inputs, rows_with_kernel

ANY_REAL_DTYPE = {"label", "weight", "prior", "normalizer", "target", "img_size"}
INTEGERS = {"rois_num", "boxes_num", "lengths", "extent"}
FLOATING_LABELS = {("label_smooth", "label"), ("cross_entropy_label_backward", "label")}
EXTREMES = [-(2**63), -2]
OUT_OF_RANGE = {
    "reduction": [*EXTREMES, -1, 3, 2**62],
    "axis": [*EXTREMES, 300, 2**62],
    "groups": [*EXTREMES, 0, 2**62],
    "frames": [*EXTREMES, 0, 2**62],
    "classes": [*EXTREMES, 0],
    "nms_top_k": EXTREMES,
    "keep_top_k": EXTREMES,
    "rows": [*EXTREMES, 0, 2**62],
    "columns": [*EXTREMES, 0, 2**62],
    "sampling_ratio": [1025, 2**62],
    "ratio": [0.0, 0.5, -1e30, float("nan")],
    "dtype": [torch.int64, torch.complex64],
}
SPARE = 1009  # a size that fits nothing else


def wrong_values(kernel, name, arguments):
    """Values that the kernel must refuse."""
    value = arguments[name]
    if name == "anchors":
        return [[], value[:-1], value * 2, value * 100]
    if isinstance(value, list):
        return [[*value[:-1], SPARE], [SPARE] * 5]
    if value is None:
        return [torch.ones(SPARE), torch.ones(2, SPARE)]
    if not torch.is_tensor(value):
        x, y = (
            tuple(getattr(arguments.get(n), "shape", arguments.get(f"{n}_shape", n))) for n in "xy"
        )
        return [] if name == "axis" and x == y else OUT_OF_RANGE.get(name, [])
    wrong = [value.to(torch.complex64)]
    is_operand = name in ("x", "y") and kernel.startswith("elementwise")
    takes_integers = name in ANY_REAL_DTYPE or (is_operand and not arguments.get(f"need_{name}"))
    if name in INTEGERS:
        wrong.append(value.float())
    elif not takes_integers or (kernel, name) in FLOATING_LABELS:
        wrong.append(value.to(torch.int32))
    others = [v for n, v in arguments.items() if n != name and isinstance(v, torch.Tensor | list)]
    has_free_shape = (kernel, name) == ("label_smooth_indices", "label") or not others
    if not has_free_shape and not any(1 in getattr(other, "shape", other) for other in others):
        wrong.append(value.new_ones([SPARE] * max(1, min(value.dim(), 2))))
    return wrong


def odd_values(value):
    """Values that may or may not be valid."""
    if isinstance(value, bool):
        return [not value]
    if isinstance(value, int):
        return [-1, 0, value + 1, 300, 2**62, -(2**63)]
    if isinstance(value, float):
        return [float("nan"), -1e30]
    if isinstance(value, list):
        return [[], [*value, 2], [-1] * len(value), [1] * len(value), [2**40] * len(value)]
    if isinstance(value, torch.dtype):
        return [torch.int64, torch.complex64, torch.float16]
    if value is None:
        return [torch.ones(0), torch.ones(1), torch.ones(2, 2)]
    flat = value.flatten()
    return [
        flat[:0],
        flat[:-1].clone(),
        flat.new_ones(()),
        value[None],
        value[..., :1].clone() if value.dim() else flat,
        value.transpose(0, -1),
        torch.full_like(value, 255),
        torch.full_like(value, -(2**40), dtype=torch.int64),
        *(
            value.to(dtype)
            for dtype in (torch.uint8, torch.float16, torch.float64, torch.complex64)
        ),
    ]


def recorded_calls(row):
    with KernelLog() as log:
        evaluate(row, inputs(row, (4, 3, 20)), row.grads + row.rare_grads[:1])
    assert log.calls
    for op, args in log.calls:
        names = [argument.name for argument in op._schema.arguments]
        args = [arg.detach() if torch.is_tensor(arg) else arg for arg in args]
        yield op, op.overloadpacket.__name__, dict(zip(names, args, strict=True))


def described(outputs):
    def shape(tensor):
        return [size if isinstance(size, int) else ANY for size in tensor.shape]

    return [None if t is None else (shape(t), t.dtype) for t in each(outputs)]


@rows_with_kernel
@pytest.mark.host
def test_each_wrong_argument_is_refused(row):
    for op, kernel, arguments in recorded_calls(row):
        calls = [(name, v) for name in arguments for v in wrong_values(kernel, name, arguments)]
        assert calls
        for name, value in calls:
            with pytest.raises(
                (TypeError, ValueError), match=f"^{kernel.removesuffix('_indices')}: "
            ):
                op(**{**arguments, name: value})
                pytest.fail(f"{kernel} took {name}={value!r}")


@rows_with_kernel
@pytest.mark.host
def test_each_odd_argument_is_refused_or_gives_what_the_fake_says(row):
    refusals = (
        row.kernel_name.removesuffix("_indices"),
        "device-side assert",
        "size calculation overflow",
    )
    for op, _, arguments in recorded_calls(row):
        expected = op(**arguments)
        for name, value in arguments.items():
            for odd in odd_values(value):
                changed = {**arguments, name: odd}
                try:
                    outputs = op(**changed)
                except (TypeError, ValueError, IndexError, RuntimeError) as error:
                    assert any(cause in str(error) for cause in refusals), (name, odd)
                    continue
                with FakeTensorMode(
                    allow_non_fake_inputs=True, shape_env=ShapeEnv(), static_shapes=True
                ):
                    assert described(outputs) == described(op(**changed)), (name, odd)
        torch.testing.assert_close(op(**arguments), expected, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("groups", "inner", "index"),
    [(2, 1, 255), (4, 1, 4), (3, 1, 200), (3, 40, 3), (300, 1, 300), (300, 2, -1), (300, 1, 2**40)],
)
def test_saved_index_outside_its_pool_writes_only_its_own_gradient(groups, inner, index, device):
    grad = torch.ones(2, 50, inner, device=device)
    saved = torch.full_like(grad, index, dtype=torch.uint8 if groups <= 256 else torch.int64)
    result = torch.ops.torch_paddle_ops.maxout_backward(grad, saved, groups, 1)
    assert set(result.view(2, 50, groups, inner).sum(2).unique().tolist()) <= {0, 1}


@pytest.mark.host
def test_warning_in_cpp_reaches_python():
    # vmap has no rule for a kernel, so torch's dispatcher warns from within the binding.
    batched = torch.vmap(lambda x: ops._C.hardsigmoid(x, 0.25, 0.5))
    with pytest.warns(UserWarning, match="batching rule for torch_paddle_ops::hardsigmoid"):
        assert batched(torch.ones(2, 1)).tolist() == [[0.75], [0.75]]
    with warnings.catch_warnings(), pytest.raises(UserWarning, match="batching rule"):
        warnings.simplefilter("error")
        batched(torch.ones(2, 1))
