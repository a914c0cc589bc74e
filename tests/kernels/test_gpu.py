"""What only a real GPU can show. Run with --device cuda."""

import warnings

import pytest
import torch

import torch_paddle_ops as ops
from support.harness import check_against_reference, evaluate, every_row, inputs, kernels_run, over
from support.suites import run_python
from support.table import TABLE

SHAPE = (64, 12, 200)
WAIT_SEVERAL_TIMES = (ops.distribute_fpn_proposals,)


@pytest.fixture(autouse=True)
def _needs_gpu(device):
    if device.type != "cuda":
        pytest.skip("needs --device cuda")


def step(row, tensors):
    return evaluate(row, tensors, row.grads, torch.ones_like)


def assert_same_bits(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


@every_row
def test_side_stream(row, device):
    source = inputs(row, SHAPE, device=device)
    expected = step(row, source)
    tensors = {name: torch.zeros_like(tensor) for name, tensor in source.items()}
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()), kernels_run(row.kernel_name):
        # A kernel on any other stream would run during this wait, and read zeros.
        torch.cuda._sleep(50_000_000)
        for name, tensor in tensors.items():
            tensor.copy_(source[name])
        actual = step(row, tensors)
    torch.cuda.synchronize()
    assert_same_bits(actual, expected)


@over([row for row in TABLE if not row.syncs])
def test_graph_capture(row, device):
    tensors, graph = inputs(row, SHAPE, device=device), torch.cuda.CUDAGraph()
    step(row, tensors)
    with torch.cuda.graph(graph):
        captured = step(row, tensors)
    for name, tensor in inputs(row, SHAPE, device=device).items():
        tensors[name].copy_(tensor)
    graph.replay()
    with kernels_run(row.kernel_name):
        assert_same_bits(captured, step(row, tensors))


@over([row for row in TABLE if row.function not in WAIT_SEVERAL_TIMES])
def test_host_sync_only_for_the_size_of_a_result(row, device):
    tensors = inputs(row, SHAPE, device=device)
    torch.cuda.set_sync_debug_mode("warn")
    try:
        with kernels_run(row.kernel_name), warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            step(row, tensors)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert sum("called a synchronizing" in str(w.message) for w in caught) == row.syncs


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
@every_row
def test_second_device(row):
    results = check_against_reference(row, inputs(row, SHAPE, device="cuda:1"))
    assert {result.device.index for result in results} == {1}
    assert torch.cuda.current_device() == 0


@over([row for row in TABLE if len(inputs(row)) > 1 + len(row.on_host)])
def test_mixed_devices(row, device):
    first, *others = inputs(row).items()
    with pytest.raises(RuntimeError, match="same device"):
        row({first[0]: first[1].to(device), **dict(others)})


@over([row for row in TABLE if row.on_host])
def test_counts_may_stay_on_the_cpu(row, device):
    tensors = inputs(row, device=device)
    check_against_reference(row, tensors | {name: tensors[name].cpu() for name in row.on_host})


@over([row for row in TABLE if row.on_host])
def test_pinned_counts_may_be_refilled_at_once(row, device):
    tensors = inputs(row, device=device)
    pinned = {name: tensors[name].cpu().pin_memory() for name in row.on_host}
    expected = row(tensors)
    torch.cuda._sleep(50_000_000)
    actual = row(tensors | pinned)
    for tensor in pinned.values():
        tensor.zero_()
    assert_same_bits(actual, expected)


def test_cpu_scalar_meets_cuda_tensor(device):
    assert ops.elementwise_sub(torch.ones(2, device=device), torch.tensor(3.0)).tolist() == [-2, -2]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("modified_huber_loss(x, x * 2)", "label should hold 1"),
        ("varifocal_loss(x * 2, x, use_sigmoid=False)", "input should hold probabilities"),
        ("crf_loss(x[None], x, x[0, :1].long(), x[:1] * 3)", "label should hold a tag"),
        ("crf_loss(x[None], x, x[0, :1].long() * 4, x[:1])", "lengths should hold numbers"),
        ("label_smooth(x * 5, num_classes=5)", "label should hold class indices"),
        ("cross_entropy(x, x[0] * 3)", "label should hold class indices or ignore_index"),
        ("cross_entropy(x, x[0] * 3, use_softmax=False)", "label should hold class indices"),
    ],
)
def test_bad_label_asserts_on_the_device(call, message):
    program = "import torch, torch_paddle_ops as ops; x = torch.ones(3, 3, device='cuda')"
    result = run_python("-c", f"{program}; ops.{call}; torch.cuda.synchronize()", check=False)
    assert "device-side assert" in result.stderr
    assert message in result.stdout + result.stderr
