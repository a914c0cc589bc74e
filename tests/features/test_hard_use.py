"""Long sums, impossible sizes, long runs, threads and forked workers."""

import itertools
import re
import resource
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import pytest
import torch

import torch_paddle_ops as ops
from support.harness import each, evaluate, inputs, kernels_run, leaves, needs_kernels, over
from support.table import TABLE
from torch_paddle_ops._core.extension import HAS_LIBRARY

TERMS = 10**8


def assert_within_a_millionth(actual, exact):
    torch.testing.assert_close(actual.double(), exact.expand_as(actual), rtol=1e-6, atol=0)


@pytest.fixture(params=["equal", "random"])
def block(request, device):
    """A million values. Equal terms are the worst case, since all of them round the same way."""
    values = torch.rand(10**6, device=device)
    return values.fill_(0.3) if request.param == "equal" else values


def is_mean_of_one_score(row):
    return row.name == f"{row.kernel_name}-mean" and len(row.grads) == 1


@over(list(filter(is_mean_of_one_score, TABLE)))
@needs_kernels
def test_loss_of_1e8_terms(row, block):
    loss = row.function
    x, label = block.expand(TERMS // len(block), -1), block.new_ones(())
    exact = loss(block.double(), torch.ones_like(block), reduction="mean")
    with kernels_run(loss.__name__):
        assert_within_a_millionth(loss(x, label.expand_as(x), reduction="mean"), exact)


@needs_kernels
def test_cross_entropy_of_1e8_terms(block):
    logits = block.view(-1, 2)
    label = torch.zeros(len(logits), dtype=torch.uint8, device=block.device)
    exact = ops.cross_entropy(logits.double(), label)
    with kernels_run("cross_entropy"):
        assert_within_a_millionth(
            ops.cross_entropy(logits.expand(200, -1, 2), label.expand(200, -1)), exact
        )


@pytest.mark.parametrize("kept", [1, 4])
@needs_kernels
def test_gradient_of_1e8_terms(kept, block):
    grad = block.view(-1, kept).expand(TERMS // len(block) * kept, -1, -1)
    kernel = torch.ops.torch_paddle_ops.elementwise_add_backward
    actual = kernel(grad, grad.shape, [kept], -1, False, True)[1]
    assert_within_a_millionth(actual, grad[0].double().sum(0) * len(grad))


@pytest.mark.parametrize("nms", [ops.multiclass_nms, partial(ops.matrix_nms, post_threshold=0.0)])
@needs_kernels
def test_100000_candidates_in_one_class_need_little_memory(nms, device):
    corners = 2.0 * torch.cartesian_prod(torch.arange(500), torch.arange(200)).to(device)
    boxes, scores = torch.cat([corners, corners + 1], 1)[None], torch.rand(1, 1, 100_000) + 1
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = peak_kilobytes()
    options = {"score_threshold": 0.0, "nms_top_k": -1, "keep_top_k": -1, "background_label": -1}
    out = nms(boxes, scores.to(device), **options)[0]
    assert torch.equal(out[:, 1].cpu(), scores.flatten().sort(descending=True).values)
    assert device.type == "cuda" or peak_kilobytes() - before < 50_000  # a bit a pair takes 1.25 GB


def peak_kilobytes():
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def test_output_too_large_to_allocate(device):
    vast = torch.ones((), device=device).expand(2**24, 2**24)
    for call in [
        lambda: ops.label_smooth(torch.zeros(4, device=device), num_classes=2**48),
        lambda: ops.elementwise_mul(vast[0], vast[:, :1]),
        lambda: ops.modified_huber_loss(vast, vast),
        lambda: ops.maxout(vast, 2),
    ]:
        with pytest.raises(RuntimeError, match=r"can't allocate memory|out of memory"):
            call()


@pytest.mark.host
@needs_kernels
def test_memory_stays_flat_over_100000_steps():
    def resident_bytes():
        return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()

    def run(count):
        for row, tensors in itertools.islice(itertools.cycle(steps), count):
            output = each(row(tensors))[0]
            if output.requires_grad:
                output.sum().backward()

    steps = [(row, leaves(inputs(row), row.grads)) for row in TABLE if row.has_kernel]
    run(2000)
    before = resident_bytes()
    run(100_000)
    assert resident_bytes() - before < 1e6  # 10 bytes a step


@pytest.mark.usefixtures("_no_shortcut_to_torch")
def test_calls_from_several_threads(device):
    cases = [(row, inputs(row, (16, 9, 500), device=device)) for row in TABLE]

    def step(case):
        with kernels_run(case[0].kernel_name):
            return evaluate(*case, case[0].grads)

    expected = list(map(step, cases))
    with ThreadPoolExecutor(4) as pool:
        torch.testing.assert_close(list(pool.map(step, cases * 2)), expected * 2, rtol=0, atol=0)


@pytest.mark.host
@needs_kernels
def test_kernels_release_the_gil():
    x, seen, state = torch.zeros(1000, 1000), [], ["before"]

    def work():
        state[0] = "inside"
        for _ in range(1000):
            if not seen:
                ops.modified_huber_loss(x, x, reduction="sum")
        state[0] = "after"

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)  # threads now change only where one lets go
    try:
        (worker := threading.Thread(target=work)).start()
        seen.append(state[0])
        worker.join()
    finally:
        sys.setswitchinterval(interval)
    assert seen == ["inside"]


@pytest.mark.host
@pytest.mark.filterwarnings("ignore:.*fork")
def test_forked_data_loader_workers():
    cases = [(row, inputs(row, (16, 9, 500))) for row in TABLE]
    expected = [each(row(tensors)) for row, tensors in cases]  # starts the parent's thread pool
    loader = torch.utils.data.DataLoader(
        cases,
        batch_size=None,
        collate_fn=lambda case: each(case[0](case[1])),
        num_workers=2,
        multiprocessing_context="fork",
        timeout=120,
    )
    # A worker has one thread. The kernels' sums do not depend on that, but torch's own do.
    exactly = {"rtol": 0, "atol": 0} if HAS_LIBRARY else {}
    torch.testing.assert_close(list(loader), expected, **exactly)
