import pytest
import torch


def pytest_runtest_setup(item):
    if item.get_closest_marker("slow") and not item.config.getoption("all_cases"):
        pytest.skip("`make test-models` runs it")


@pytest.fixture(autouse=True)
def _full_precision(device):
    """On CUDA, TF32 keeps 10 bits of each factor, and some of cuDNN's sums differ between runs."""
    if device.type != "cuda":
        yield
        return
    cudnn, matmul = torch.backends.cudnn, torch.backends.cuda.matmul
    before = cudnn.allow_tf32, matmul.allow_tf32, cudnn.deterministic
    cudnn.allow_tf32, matmul.allow_tf32, cudnn.deterministic = False, False, True
    yield
    cudnn.allow_tf32, matmul.allow_tf32, cudnn.deterministic = before
