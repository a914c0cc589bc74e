"""Several processes with gloo on loopback."""

import re
import socket

import pytest

from support.harness import needs_kernels
from support.suites import ROOT, run_python
from torch_paddle_ops._core.extension import HAS_LIBRARY

pytestmark = pytest.mark.host


def torchrun(*arguments, ranks=2):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    options = [f"--nproc-per-node={ranks}", "--master-addr=127.0.0.1", f"--master-port={port}"]
    loopback = socket.if_indextoname(1)
    environment = {"GLOO_SOCKET_IFNAME": loopback, "PYTHONPATH": str(ROOT / "tests")}
    return run_python("-m", "torch.distributed.run", *options, *arguments, environment=environment)


def test_dtensor_ddp_and_fsdp2_match_one_process():
    output = torchrun(ROOT / "tests/features/distributed_worker.py").stdout
    assert "rank 0 matches" in output
    assert "rank 1 matches" in output


@needs_kernels
def test_demo_under_torchrun(tmp_path):
    pytest.importorskip("sklearn")
    output = torchrun(ROOT / "examples/digits.py", "--picture", tmp_path / "curve.png").stdout
    (accuracy,) = re.findall(r"accuracy: ([\d.]+)%", output)
    assert float(accuracy) >= 97
    assert "2 processes" in output


@pytest.mark.parametrize("ranks", [2, 3, 4] if HAS_LIBRARY else [3])
def test_sharded_cross_entropy_matches_one_process(ranks, pytestconfig):
    if ranks != 3 and pytestconfig.getoption("short"):
        pytest.skip("`make test-long` runs it")
    output = torchrun(ROOT / "tests/features/sharded_worker.py", ranks=ranks).stdout
    assert output.count("matches") == ranks


def test_sharded_head_example():
    output = torchrun(ROOT / "examples/sharded_head.py").stdout
    first, last = map(float, re.search(r"fell from (\S+) to (\S+)", output).groups())
    assert last < first / 2
    assert float(re.search(r"differ by at most (\S+)", output)[1]) < 1e-5
