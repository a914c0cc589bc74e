"""The operators' cases through torch.export and onnxruntime, at other sizes than the example's.

Each must give the loaded model's results, or an error. Which cases give an error is listed here,
so that a new one is noticed. By default only the cases that matter most run, and
--every-onnx-case runs the rest.
"""

import functools
import gc
import re
import tempfile
from pathlib import Path

import numpy as np
import pytest
import torch

import torch_paddle_ops as ops
from models.cases import select
from models.cases.case import JSON, PDMODEL
from models.compare import assert_close, converted_model
from models.test_exporting import as_real, through_export, through_onnx
from models.test_operators import run_in_paddle
from support.harness import each
from torch_paddle_ops.models.convert import write_source

pytestmark = [pytest.mark.host, pytest.mark.slow]

PARTS = [(JSON, part, 6) for part in range(6)] + [(PDMODEL, part, 2) for part in range(2)]

# By default, all cases of these names run, and the first case of each other name.
MOST_AT_RISK = ".*interp.*|pool.d|pad.*|arange|arg.*|cast|put_along_axis|.*_shift|.*median|rnn"
# At a larger size its integers overflow, where onnxruntime saturates and Paddle is undefined.
AT_ITS_OWN_SIZE = ["prod-2"]
# Converted source is exported too for these, whose plainest spelling would be wrong.
ALSO_CONVERTED = "pool.d|while.*|if.*|arange"

# Neither torch.export nor ONNX takes these.
REFUSED_BY_BOTH = """
    arange-1 array_copies-0 array_pop-0 array_pop-1 arrays-0 bilinear_interp-16 bilinear_interp-20
    concat-2 dropout-2 gather-8 if-0 if_changes_rank-0 if_not-0 loop_backwards-0 loop_changes_rank-0
    nearest_interp-10 one_hot-1 rnn-1 select_input-0 select_input-1 slice-4 split-3 squeeze-0
    squeeze_open-0 strided_slice-5 strided_slice-6 strided_slice-7 sum-9 unsqueeze-1 while-0
    while_counter-0 while_nested-0 while_no_times-0 while_on_data-0
"""
# torch.export raises. ONNX's exporter goes on to other ways of tracing.
REFUSED_BY_EXPORT = "crop-1"
# ONNX's exporter raises, or onnxruntime does when it opens the file.
REFUSED_BY_ONNX = """
    all-1 amax-1 amin-1 any-2 argsort-0 argsort-1 atan2-1 bincount-1 cholesky-0 clip-1
    complex_arithmetic-4 complex_products-1 complex_scalar-1 complex_shapes-0 conj-0 conj-1
    copysign-0 copysign-1 cummax-0 cummax-1 cummin-0 cumprod-0 cumprod-1 cumprod-2 diag-0 diag-1
    digamma-0 erfinv-0 fft_c2c-1 fft_c2r-3 fft_r2c-4 fill_diagonal_tensor-0 fill_diagonal_tensor-1
    floor-1 fmax-0 fmax-1 fmin-0 fmin-1 gammaln-0 histogram-4 histogram-5 histogram-9 i0-0 i0e-0
    i1-0 i1e-0 inverse-0 kthvalue-0 lgamma-0 masked_select-0 masked_select-1 matrix_power-0 max-1
    min-1 mode-0 multiplex-0 polygamma-0 prod-1 randperm-0 repeat_interleave-0 roll-1 searchsorted-0
    slogdet-0 slogdet-1 slogdet_v2-0 solve-0 split-0 strided_slice-1 svd-0 svd-1 svd-2 svd-3 svd-4
    triangular_solve-0 triangular_solve-1 trunc-1 unique_consecutive-0 unique_consecutive-1
"""
# onnxruntime raises at some of the sizes.
REFUSED_AT_SOME_SIZES = """
    affine_grid-2 conv2d_transpose-2 fft_c2r-0 fft_c2r-4 linear_interp-7 old_linear_interp-1
    reshape-3
"""


@pytest.fixture(autouse=True)
def _share_the_exporters_registry(monkeypatch):
    """The exporter builds it again in each call, which takes most of the time of a small export."""
    pytest.importorskip("onnxruntime")
    from torch.onnx._internal.exporter._registration import ONNXRegistry

    shared = functools.cache(ONNXRegistry.from_torchlib)
    monkeypatch.setattr(ONNXRegistry, "from_torchlib", staticmethod(shared))


@pytest.fixture(autouse=True)
def _collect_garbage_less_often():
    """Each export makes enough objects to start a collection over all of torch's."""
    thresholds = gc.get_threshold()
    gc.set_threshold(100_000)
    yield
    gc.set_threshold(*thresholds)


def chosen_cases(format, config):
    """Both formats have the same translation, so a case of both runs once."""
    cases = select(format, all_cases=True, only=config.getoption("only"))
    cases = [case for case in cases if not case.refused and (format == JSON or case.only)]
    if config.getoption("every_onnx_case") or config.getoption("only"):
        return cases
    firsts = {case.id for case in select(format)}
    return [case for case in cases if case.id in firsts or re.fullmatch(MOST_AT_RISK, case.name)]


def other_sizes(inputs):
    """Each maps the table's open sizes to others. Those that are equal in the table stay equal."""
    sizes = sorted({-size for operand in inputs for size in operand.shape if size < 0})
    choices = [dict.fromkeys(sizes, new) for new in (1, 2, 3)]
    choices += [{old: factor * old + more for old in sizes} for factor, more in [(2, 0), (3, 2)]]
    choices += [{old: new} for old in sizes for new in (1, 2, max(old - 1, 1), old + 1, 14)]
    return [{}, *choices] if sizes else [{}]


def tensors_for(inputs, new_sizes, random):
    def shape_of(operand):
        return tuple(new_sizes.get(-size, -size) if size < 0 else size for size in operand.shape)

    return tuple(torch.tensor(operand.make(random, shape_of(operand))) for operand in inputs)


def valid_runs(model, inputs, choices):
    """The inputs and the outputs, for each choice of sizes that the model takes."""
    random = np.random.default_rng(0)
    for new_sizes in choices:
        tensors = tensors_for(inputs, new_sizes, random)
        try:
            yield tensors, each(model(*tensors))
        except (RuntimeError, ValueError, IndexError):
            assert new_sizes, "the model should take the table's own sizes"


def outcome_of(route, model, example, sizes, runs, tolerance, kind):
    """A wrong result is an AssertionError."""
    try:
        exported = route(model, example, sizes or None)
    except Exception as error:
        return "refused", error
    outcome = "matches", None
    for tensors, expected in runs:
        try:
            results = each(exported(*tensors))
        except Exception as error:
            outcome = "refused at some sizes", error
            continue
        shapes = [tuple(tensor.shape) for tensor in tensors]
        for position, (result, wanted) in enumerate(zip(results, expected, strict=True)):
            what = f"the {kind} model {route.__name__} at {shapes}, output {position}"
            wanted = as_real(wanted) if route is through_onnx else wanted
            assert_close(result, wanted.numpy(), tolerance, what)
    return outcome


def listed_outcomes(case):
    """For each route, the outcomes that are allowed."""
    name = case.id.replace(" ", "_")
    if name in REFUSED_BY_BOTH.split():
        return {through_export: ["refused"], through_onnx: ["refused"]}
    if name in REFUSED_BY_EXPORT.split():
        return {through_export: ["refused"], through_onnx: ["matches"]}
    in_onnx = "matches"
    if name in REFUSED_BY_ONNX.split():
        in_onnx = "refused"
    elif name in REFUSED_AT_SOME_SIZES.split():
        in_onnx = "refused at some sizes"
    # An exported program checks what torch has assumed about its sizes, such as that none is 1.
    return {through_export: ["matches", "refused at some sizes"], through_onnx: [in_onnx]}


@torch.no_grad()
def check(case, folder):
    model = ops.load_model(folder)
    inputs = [case.inputs[int(name.removeprefix("x"))] for name in model.input_names]
    choices = [{}] if case.id in AT_ITS_OWN_SIZE else other_sizes(inputs)
    runs = list(valid_runs(model, inputs, choices))
    # torch fixes a size that is 1 in the example.
    example, _ = next(valid_runs(model, inputs, [{1: 2}, {}]))
    sizes = [
        {axis: torch.export.Dim.AUTO for axis, size in enumerate(operand.shape) if size < 0}
        for operand in inputs
    ]
    forms = {"loaded": model}
    if re.fullmatch(ALSO_CONVERTED, case.name):
        with tempfile.TemporaryDirectory() as scratch:
            write_source(folder, Path(scratch))
            forms["converted"] = converted_model(Path(scratch))
    for kind, form in forms.items():
        for route, allowed in listed_outcomes(case).items():
            outcome, error = outcome_of(route, form, example, sizes, runs, case.tolerance, kind)
            what = f"the {kind} model {route.__name__}: {outcome}, but is listed as {allowed[0]}"
            assert outcome in allowed, f"{what}\n{first_cause(error)}"


def first_cause(error):
    return first_cause(error.__cause__) if error and error.__cause__ else error


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("format", "part", "parts"), PARTS)
def test_each_case_matches_or_is_refused(format, part, parts, tmp_path, pytestconfig):
    cases = chosen_cases(format, pytestconfig)[part::parts]
    if not cases:
        pytest.skip("no case is chosen")
    only = "|".join(f"^{re.escape(case.id)}$" for case in cases)
    run_in_paddle(format, "export_cases.py", tmp_path, "--all-cases", "--only", only)
    failures = []
    for case in cases:
        try:
            check(case, tmp_path / case.id)
        except Exception as error:
            failures.append(f"--- {case.id}\n{str(error).strip()[:600]}")
    if failures:
        pytest.fail(f"{len(failures)} of {len(cases)} differ:\n" + "\n".join(failures), False)


def test_the_lists_name_only_cases_of_the_table():
    names = {
        case.id.replace(" ", "_") for format in (JSON, PDMODEL) for case in select(format, True)
    }
    lists = [REFUSED_BY_BOTH, REFUSED_BY_EXPORT, REFUSED_BY_ONNX, REFUSED_AT_SOME_SIZES]
    assert set(" ".join(lists).split()) <= names
