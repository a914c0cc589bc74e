"""Two processes with gloo on loopback."""

import re
import socket

import pytest

from suites import ROOT, run_python

pytestmark = pytest.mark.host


def torchrun(*arguments):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    options = ["--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    loopback = socket.if_indextoname(1)
    environment = {"GLOO_SOCKET_IFNAME": loopback, "PYTHONPATH": str(ROOT / "tests")}
    return run_python("-m", "torch.distributed.run", *options, *arguments, environment=environment)


def test_dtensor_ddp_and_fsdp2_match_one_process():
    output = torchrun(ROOT / "tests/features/distributed_worker.py").stdout
    assert "rank 0 matches" in output
    assert "rank 1 matches" in output


def test_demo_under_torchrun(tmp_path):
    pytest.importorskip("sklearn")
    output = torchrun(ROOT / "examples/digits.py", "--picture", tmp_path / "curve.png").stdout
    (accuracy,) = re.findall(r"accuracy: ([\d.]+)%", output)
    assert float(accuracy) >= 97
    assert "2 processes" in output
