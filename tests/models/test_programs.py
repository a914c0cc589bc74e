"""Hard random programs: Paddle beside the loaded, optimised, converted and exported forms."""

import random

import numpy as np
import pytest
import torch

import torch_paddle_ops as ops
from models.cases.case import JSON, PDMODEL
from models.cases.hard_programs import hard_program
from models.compare import (
    arrays_of,
    assert_all_match,
    assert_close,
    compare,
    tensors_of,
)
from models.test_exporting import through_export, through_onnx
from models.test_operators import run_in_paddle
from support.harness import each

IN_ONE_TEST = 50
ONNX_EVERY = 25  # since it takes seconds


def pytest_generate_tests(metafunc):
    count = metafunc.config.getoption("programs")
    size = min(IN_ONE_TEST, count // 2)
    batches = [
        pytest.param(PDMODEL, range(first, first + size), marks=pytest.mark.slow)
        if first // size % 2
        else pytest.param(JSON, range(first, first + size))
        for first in range(0, count, size)
    ]
    metafunc.parametrize(("format", "seeds"), batches, ids=str)


def test_programs(format, seeds, device, tmp_path):
    run_in_paddle(format, "export_programs.py", tmp_path, str(seeds.start), str(seeds.stop))
    cases = [hard_program(seed, format) for seed in seeds]
    assert_all_match(cases, tmp_path, device, compare_every_form)


def compare_every_form(case, folder, device):
    compare(case, folder, device)
    model, seed = ops.load_model(folder).to(device), int(case.id.removeprefix("hard-"))
    with torch.no_grad():
        compare_exported(model, folder, through_export, device)
        if seed % ONNX_EVERY == 0:
            compare_exported(model, folder, through_onnx, device)
        compare_hooked(model, folder, random.Random(seed), device)


def compare_exported(model, folder, route, device):
    """An export may be refused, and so may a call at another size. It must never be wrong."""
    example = tuple(tensors_of(np.load(folder / "expected.npz"), "input", device).values())
    sizes = [dict.fromkeys([0, 2, 3], torch.export.Dim.AUTO)]
    try:
        exported = route(model, example, sizes)
    except Exception as error:
        assert "this model cannot be exported" in str(error)
        return
    for path in folder.glob("*.npz"):
        saved = np.load(path)
        try:
            outputs = each(exported(*tensors_of(saved, "input", device).values()))
        except Exception:
            assert path.stem != "expected"
            continue
        for position, array in arrays_of(saved, "output").items():
            what = f"{route.__name__}, {path.stem}, output {position}"
            assert_close(outputs[int(position)], array, 1e-4, what)


def compare_hooked(model, folder, generator, device):
    layers = [
        layer for layer in model.modules() if layer is not model and not any(layer.children())
    ]
    if not layers:
        return
    generator.choice(layers).register_forward_hook(lambda layer, inputs, output: 1 - output / 2)
    inputs = tensors_of(np.load(folder / "expected.npz"), "input", device)
    outputs = zip(ops.optimize_for_inference(model)(**inputs), model(**inputs), strict=True)
    for position, (fast, expected) in enumerate(outputs):
        assert_close(fast, expected.numpy(force=True), 1e-4, f"with a hook, output {position}")
