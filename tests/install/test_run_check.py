"""run_check() and `python -m torch_paddle_ops`."""

import pytest
import torch

import torch_paddle_ops as ops
from support.harness import KernelLog
from support.suites import run_python
from torch_paddle_ops.ops import hardsigmoid, maxout


def test_every_kernel_is_checked(device, capsys):
    state = torch.get_rng_state()
    with KernelLog() as log, torch.no_grad():
        ops.run_check()
    registered = set(torch._C._dispatch_get_all_op_names())
    registered.remove("torch_paddle_ops::polygon_nms")  # it is plain torch
    assert {f"torch_paddle_ops::{name}" for name in log.names} == {
        name.partition(".")[0] for name in registered if name.startswith("torch_paddle_ops::")
    }
    assert device in {torch.device(args[0].device.type) for _, args in log.calls}
    assert ops.build_info()["instruction_set"] in capsys.readouterr().out
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.host
def test_wrong_last_element_and_failing_kernel_are_named(monkeypatch, capsys):
    grad_kernel = hardsigmoid._grad_kernel

    def with_wrong_tail(*args):
        result = grad_kernel(*args)
        result.view(-1)[-1] += 0.1
        return result

    def failing(*args):
        raise RuntimeError("no kernel image is available")

    monkeypatch.setattr(hardsigmoid, "_grad_kernel", with_wrong_tail)
    monkeypatch.setattr(maxout, "_grad_kernel", failing)
    with pytest.raises(RuntimeError, match=r"does not match plain torch on cpu.*_KERNELS=0"):
        ops.run_check()
    lines = capsys.readouterr().out.splitlines()
    assert any("hardsigmoid" in line and "the gradient of x differs" in line for line in lines)
    assert any("maxout" in line and "no kernel image" in line for line in lines)


@pytest.mark.host
def test_exit_status(tmp_path):
    assert run_python("-m", "torch_paddle_ops", cwd=tmp_path).stdout.endswith("checks passed.\n")
    program = """
import runpy, torch_paddle_ops.ops.maxout as module
kernel = module._grad_kernel
module._grad_kernel = lambda *args: -kernel(*args)
runpy.run_module("torch_paddle_ops", run_name="__main__")"""
    broken = run_python("-c", program, cwd=tmp_path, check=False)
    assert broken.returncode == 1
    assert "does not match plain torch" in broken.stderr
