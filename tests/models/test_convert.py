"""The convert command. compare.py also converts every case of the operators, and runs it."""

import ast

import pytest
import safetensors
import torch
from torch.testing import assert_close

import torch_paddle_ops as ops
from models.compare import converted_model
from models.graphs import NEW, OLD, JsonGraph, each_version, recorded
from models.test_detectors import each_detector, recorded_run
from models.test_module import each_model, last_value_from
from support.harness import each
from support.suites import run_python
from torch_paddle_ops.models.convert import write_source


@each_version
@each_model
def test_same_outputs_and_names(version, name, device, tmp_path):
    write_source(version / name, tmp_path)
    model, (inputs, expected) = converted_model(tmp_path, device), recorded(version / name, device)
    assert_close(each(model(*inputs.values())), expected)
    loaded = ops.load_model(version / name).to(device)
    assert_close(model.state_dict(), loaded.state_dict(), rtol=0, atol=0)
    trained = [
        {name: each.requires_grad for name, each in module.named_parameters(remove_duplicate=False)}
        for module in (model, loaded)
    ]
    assert trained[0] == trained[1]
    assert len(list(model.parameters())) == len(list(loaded.parameters()))


@each_version
@each_detector
def test_detectors(version, name, device, tmp_path):
    write_source(version / name, tmp_path)
    model, loaded = converted_model(tmp_path, device), ops.load_model(version / name).to(device)
    for run in ("batch", "nothing"):
        named, _ = recorded_run(version / name, run, device)
        inputs = [named[each] for each in loaded.input_names]
        assert_close(model(*inputs), loaded(*inputs))


@pytest.mark.host
def test_source_passes_ruff_and_has_pythons_own_control_flow(tmp_path):
    pytest.importorskip("ruff")
    for folder in [*OLD.iterdir(), *NEW.iterdir()]:
        write_source(folder, tmp_path / f"{folder.name}{folder.parent.name[0]}")
    options = ["--isolated", "--no-cache", "--line-length=100", tmp_path]
    run_python("-m", "ruff", "check", "--select=E,F,W,I,B,UP", *options)
    run_python("-m", "ruff", "format", "--diff", *options)
    source = (tmp_path / "decoder3/model.py").read_text()
    assert {ast.While, ast.If} <= set(map(type, ast.walk(ast.parse(source))))


@pytest.mark.host
def test_command_writes_source_that_runs_without_this_package(tmp_path):
    folder = OLD / "classifier"
    logits = last_value_from(folder, "elementwise_add")
    command = ["-m", "torch_paddle_ops", "convert", folder, tmp_path, "--outputs", logits]
    run_python(*command)
    assert safetensors.safe_open(tmp_path / "model.safetensors", "pt").metadata() == {
        "format": "pt"
    }
    program = """
import sys, torch, safetensors.torch, model
net = model.Model()
net.load_state_dict(safetensors.torch.load_file("model.safetensors"))
torch.save(net(torch.ones(2, 3, 4, 4)), "logits.pt")
assert "torch_paddle_ops" not in sys.modules"""
    run_python("-c", program, cwd=tmp_path)
    expected = ops.load_model(folder, outputs=[logits])(torch.ones(2, 3, 4, 4))
    assert_close(torch.load(tmp_path / "logits.pt"), expected)
    again = run_python(*command, check=False)
    assert again.returncode == 1 and "Traceback" not in again.stderr
    assert "not an empty folder" in again.stderr


@pytest.mark.host
@pytest.mark.parametrize("name", ['"""\nraise SystemExit #', "class", "torch", "self", "0", "名"])
def test_names_in_the_file_never_become_code(name, tmp_path):
    graph, weight = JsonGraph(), torch.randn(2)
    result = graph.add("multiply", graph.input(name), graph.weight(f"{name}_", weight))
    write_source(graph.save(tmp_path / "export", graph.add("sin", result)), tmp_path / "source")
    assert_close(converted_model(tmp_path / "source")(torch.ones(1, 2)), weight.sin()[None])
