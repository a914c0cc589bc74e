"""Compares load_model with what Paddle computed for an exported case."""

import runpy
import tempfile
import traceback
from contextlib import nullcontext
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import safetensors.torch
import torch

import torch_paddle_ops as ops
from support.harness import each
from torch_paddle_ops.models.convert import write_source

# Half precision cannot hold the coordinates and the class numbers that these give.
AT_LEAST_FLOAT32 = {"yolo_box", "prior_box", "box_clip", "generate_proposals", "matrix_nms"}
AT_LEAST_FLOAT32 |= {"multiclass_nms", "multiclass_nms2", "multiclass_nms3"}
AT_LEAST_FLOAT32 |= {"anchor_generator", "density_prior_box"}


def assert_close(actual, expected, tolerance, what):
    actual = actual.detach().numpy(force=True)
    found, wanted = (actual.dtype, actual.shape), (expected.dtype, expected.shape)
    assert found == wanted, f"{what} is {found}, and Paddle's {wanted}"
    if expected.dtype.kind not in "fc":
        return np.testing.assert_array_equal(actual, expected, what)
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=0.1)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * scale, err_msg=what)


def arrays_of(saved, kind):
    return {key.split(" ", 1)[1]: saved[key] for key in saved.files if key.startswith(kind)}


def tensors_of(saved, kind, device="cpu"):
    arrays = arrays_of(saved, kind)
    return {name: torch.tensor(array, device=device) for name, array in arrays.items()}


def compare(case, folder, device="cpu"):
    if (folder / "error.txt").exists():
        raise AssertionError(f"Paddle failed:\n{(folder / 'error.txt').read_text()[-1500:]}")
    if case.refused:
        with pytest.raises(ValueError, match=case.refused):
            ops.load_model(folder)
        return
    model, saved = ops.load_model(folder).to(device), np.load(folder / "expected.npz")
    assert set(case.layers) <= {type(layer).__name__ for layer in model.modules()}, model

    arrays, inputs = arrays_of(saved, "input"), tensors_of(saved, "input", device)
    for tensor in inputs.values():
        tensor.requires_grad_(tensor.is_floating_point())
    # cuDNN has no gradient for a recurrent layer in eval mode. It runs in the other forms below.
    with torch.backends.cudnn.flags(enabled=False) if case.name == "rnn" else nullcontext():
        outputs = each(model(**inputs))
    expected = arrays_of(saved, "output")
    assert len(outputs) == len(expected)
    for position, array in expected.items():
        assert_close(outputs[int(position)], array, case.tolerance, f"output {position}")
    for name, tensor in inputs.items():
        assert_close(tensor, arrays[name], 0, f"afterwards, the input {name}")
    compare_gradients(model, inputs, outputs, saved, case.tolerance * 10)
    in_order = [inputs[name].detach() for name in model.input_names]
    with tempfile.TemporaryDirectory() as scratch, torch.no_grad():
        assert_saves_the_same_files(model, folder, Path(scratch, "saved"))
        write_source(folder, Path(scratch, "source"))
        others = {"optimised": ops.optimize_for_inference(model)}
        others["converted"] = converted_model(Path(scratch, "source"), device)
        for kind, other in {"loaded": model, **others}.items():
            assert_gives_every_run(other, model.input_names, folder, case.tolerance, kind, device)
    assert_runs_in_other_dtypes(model, in_order, outputs, case.name in AT_LEAST_FLOAT32, device)


def assert_gives_every_run(model, input_names, folder, tolerance, kind, device="cpu"):
    """Each output is then overwritten, which must change no other, no input and no later call."""
    for path in [*sorted(folder.glob("*.npz")), folder / "expected.npz"]:
        saved = np.load(path)
        inputs = tensors_of(saved, "input", device)
        outputs = each(model(*(inputs[name] for name in input_names)))
        for position, array in arrays_of(saved, "output").items():
            what = f"{kind}, {path.stem}, output {position}"
            assert_close(outputs[int(position)], array, tolerance, what)
            outputs[int(position)].copy_(torch.tensor(~array if array.dtype == bool else array + 3))
        for name, array in arrays_of(saved, "input").items():
            assert_close(inputs[name], array, 0, f"{kind}, afterwards, the input {name}")


def converted_model(folder, device="cpu"):
    model = runpy.run_path(folder / "model.py")["Model"]()
    model.load_state_dict(safetensors.torch.load_file(folder / "model.safetensors"))
    return model.to(device)


def assert_saves_the_same_files(model, original, path):
    ops.save_model(model, path)
    saved = {file.name: file.read_bytes() for file in path.iterdir()}
    assert saved == {file.name: file.read_bytes() for file in original.iterdir()}


@torch.no_grad()
def assert_runs_in_other_dtypes(model, inputs, outputs, widens, device="cpu"):
    kind = torch.device(device).type
    # oneDNN's LSTM fails under autocast on a processor without bfloat16 instructions.
    with torch.autocast(kind), torch.backends.mkldnn.flags(False, allow_tf32=None):
        model(*inputs)
        # Inside a model, any one operand may come from a layer that autocast has lowered.
        for lowered in (x for x in inputs if x.dtype == torch.float32):
            mixed = [x.to(torch.get_autocast_dtype(kind)) if x is lowered else x for x in inputs]
            with mock.patch.object(model, "checked_inputs", return_value=mixed):
                model(*inputs)
    for dtype in (torch.float64, torch.bfloat16, torch.float16):
        largest = max((x.abs().max() for x in model.parameters() if x.numel()), default=0)
        if torch.finfo(dtype).max < largest < torch.inf:
            with pytest.raises(ValueError, match=r"cannot\. Use autocast"):
                model.to(dtype)
            continue
        result = torch.promote_types(dtype, torch.float32) if widens else dtype
        expected = [dtype_in_module(y.dtype, result) for y in outputs]
        assert [output.dtype for output in each(model.to(dtype)(*inputs))] == expected


def dtype_in_module(declared, modules):
    if declared.is_complex:
        return torch.promote_types(modules, torch.complex64)
    return modules if declared.is_floating_point else declared


def compare_gradients(model, inputs, outputs, saved, tolerance):
    upstreams = tensors_of(saved, "upstream", outputs[0].device).items()
    loss = sum((outputs[int(position)] * up).sum() for position, up in upstreams)
    if torch.is_tensor(loss) and loss.requires_grad:
        loss.backward()
    for name, expected in arrays_of(saved, "gradient").items():
        leaf = inputs.get(name)
        if name in arrays_of(saved, "weight"):
            leaf, expected = find_weight(model, saved[f"weight {name}"], expected)
        if leaf is None:
            assert not expected.any(), f"{name} has a gradient in Paddle, but is no Parameter"
        else:
            gradient = torch.zeros_like(leaf) if leaf.grad is None else leaf.grad
            assert_close(gradient, expected, tolerance, f"the gradient of {name}")


def find_weight(model, value, gradient):
    """The parameter that has this value, and Paddle's gradient in that parameter's layout."""
    for parameter in model.parameters():
        for layout in (np.asarray, np.transpose):
            if np.array_equal(parameter.numpy(force=True), layout(value)):
                return parameter, layout(gradient)
    return None, gradient


def assert_all_match(cases, root, device="cpu", compare=compare):
    """One test serves many cases, since Paddle takes seconds to start."""
    assert cases
    failures = []
    for case in cases:
        try:
            compare(case, root / case.id, device)
        except (Exception, pytest.fail.Exception) as error:
            is_plain = isinstance(error, AssertionError | ValueError)
            details = str(error).strip() if is_plain else traceback.format_exc(limit=-3)
            failures.append(f"--- {root / case.id}\n{details[:1800]}")
    if failures:
        pytest.fail(f"{len(failures)} of {len(cases)} differ:\n" + "\n".join(failures), False)
